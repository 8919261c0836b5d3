"""Tensors: arrays in and out, operators and indexing, against NumPy."""

import itertools
import operator
import pickle
import unittest
from decimal import Decimal

import nngrad as nn
import numpy as np
from nngrad import errors
from numpy.testing import assert_allclose, assert_array_equal

BLOCK = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)


def assert_same(x, array):
    assert x.shape == np.shape(array), (x.shape, np.shape(array))
    assert_array_equal(x.numpy(), array)


class Arrays(unittest.TestCase):
    def test_every_dtype_keeps_its_values_in_either_byte_order(self):
        kept = {"?": "bool", "u1": "u8", "f2": "f16", "f4": "f32", "f8": "f64", "g": "f64"}
        kept |= {"i1": "i32", "i2": "i32", "u2": "i32", "i4": "i32", "u4": "i64", "i8": "i64"}
        for (code, name), order in itertools.product(kept.items(), "<>"):
            dtype = np.dtype(code).newbyteorder(order)
            ends = [np.iinfo(code).min, np.iinfo(code).max] if dtype.kind in "iu" else [0, -1.5]
            with self.subTest(dtype):
                x = nn.tensor(np.array(ends, dtype))
                self.assertEqual((x.dtype, x.tolist()), (name, np.array(ends, dtype).tolist()))

    def test_every_layout_keeps_its_elements(self):
        misaligned = np.frombuffer(b"." + BLOCK.tobytes(), np.float32, offset=1)
        record = np.array([(1, 2.5), (3, 4.5)], "i1,f8")["f1"]
        views = [np.asfortranarray(BLOCK), BLOCK.T, BLOCK[::-1, :, 1::2], BLOCK[:, :0], misaligned]
        for array in [*views, record, np.broadcast_to(BLOCK[0, 0, 0], (2, 5)), np.array(2.5)]:
            assert_same(nn.tensor(array), array)

    def test_a_tensor_is_a_copy(self):
        array = np.ones(2, np.float32)
        x = nn.tensor(array)
        array[:] = x.numpy()[:] = 5
        assert_same(x, [1, 1])

    def test_pythons_own_numbers_and_other_kinds(self):
        self.assertEqual(nn.tensor([[0.5]]).dtype, "f32")
        self.assertEqual(nn.tensor([np.zeros(1)]).dtype, "f64")
        self.assertEqual(nn.tensor(0.1, "f64").item(), 0.1)
        self.assertEqual(nn.tensor(2**60 + 1).item(), 2**60 + 1)
        assert_same(nn.tensor(np.array([1 + 2j, 3j])), [[1, 2], [0, 3]])
        assert_same(nn.tensor(np.array([1, 2.5], object)), [1, 2.5])
        assert_same(nn.tensor(np.array([2**63 - 1], np.uint64)), [2**63 - 1])
        assert_same(nn.tensor([1 + 2**-7, 1 + 2**-9], "bf16"), [1 + 2**-7, 1])

    def test_a_pickle_has_the_value(self):
        again = pickle.loads(pickle.dumps(nn.variable([1.5], "bf16")))
        self.assertEqual((again.tolist(), again.dtype, again.is_variable), ([1.5], "bf16", True))

    def test_no_gradient_is_lost_by_accident(self):
        x = nn.tensor(1.0)
        with self.assertRaisesRegex(TypeError, "use stack"):
            nn.sum([[2.0, x]])
        with self.assertRaises(TypeError):
            np.sin(x)

    def test_what_would_be_changed_is_refused(self):
        masked = np.ma.array([1, 2], mask=[0, 1])
        dates = np.array(["2020"], "M8[Y]")
        for data in [np.array([2**63], np.uint64), ["1"], dates, masked, [None], [Decimal(1)]]:
            with self.subTest(data), self.assertRaises(errors.DTypeError):
                nn.tensor(data)
        with self.assertRaisesRegex(errors.DTypeError, "'f8x' is none of the dtypes f32"):
            nn.zeros(1, "f8x")


class Operators(unittest.TestCase):
    def test_with_tensors_arrays_and_numbers_on_either_side(self):
        a, b = np.array([[1, 2], [7, 4]], np.int32), np.array([[3, 2], [2, 1]], np.int32)
        names = "add sub mul truediv floordiv mod pow lt le gt ge eq ne and_ or_ xor matmul"
        for op in (getattr(operator, name) for name in names.split()):
            x, y = nn.tensor(a), nn.tensor(b)
            cases = [(x, y, a, b), (x, b, a, b), (a, y, a, b)]
            cases += [(x, 3, a, 3), (3, y, 3, b)] * (op is not operator.matmul)
            for left, right, *arrays in cases:
                with self.subTest(op=op, left=left, right=right):
                    self.assertIsInstance(op(left, right), nn.Tensor)
                    assert_allclose(op(left, right).numpy(), op(*arrays), 1e-6)
        assert_same(abs(-nn.tensor(a)) << 1, 2 * a)
        assert_same(~(nn.tensor(a) > 2), a <= 2)

    def test_a_number_takes_the_tensors_dtype(self):
        self.assertEqual((nn.ones(1, "f16") * 0.5).dtype, "f16")
        self.assertEqual((nn.ones(1, "f64") * 0.1).item(), 0.1)

    def test_ops_take_keywords_words_and_arrays(self):
        assert_same(nn.sum(BLOCK, (0, -1), keep=True), BLOCK.sum((0, -1), keepdims=True))
        assert_same(nn.pad([1, 2, 3], 0, 2, 0, "reflect"), [3, 2, 1, 2, 3])
        assert_same(nn.max_pool2d(BLOCK, 2, stride=(2, 3)), BLOCK[:, :, 1::2, 1::3])
        assert_same(nn.concat(nn.split(BLOCK, 1, [1, 2])[::-1], 1), BLOCK[:, [1, 2, 0]])
        assert_same(nn.mse_loss([1.0, 2], [0.0, 0], reduction="none", weight=[1.0, 3]), [1, 12])
        with self.assertRaisesRegex(ValueError, "'avg' is none of 'mean', 'sum', 'none'"):
            nn.mse_loss([1.0], [0.0], reduction="avg")
        with self.assertRaisesRegex(TypeError, "no option 'strides'"):
            nn.max_pool2d(BLOCK, 2, strides=2)

    def test_numpys_reductions_are_the_tensors(self):
        x = nn.tensor(BLOCK)
        for reduce in np.sum, np.mean, np.min, np.max, np.argmin, np.argmax, np.any, np.all:
            for options in {}, {"axis": 1}, {"axis": -1, "keepdims": True}:
                with self.subTest(reduce.__name__, **options):
                    assert_same(reduce(x, **options), reduce(BLOCK, **options))
        self.assertEqual(np.sum(x, dtype=np.float64).dtype, "f64")
        self.assertRaisesRegex(TypeError, "out", np.sum, x, out=np.zeros(()))

    def test_reading(self):
        x = nn.tensor([1.5, 2])
        self.assertEqual((f"{x.sum():.2f}", repr(x)), ("3.50", "tensor([1.5, 2. ], 'f32')"))
        self.assertEqual([float(row) for row in x], [1.5, 2])
        with self.assertRaisesRegex(errors.ShapeError, r"\(2,\) is not one number"):
            bool(x)


class Indexing(unittest.TestCase):
    def test_every_combination_is_numpys(self):
        mask = np.array([True, False, True])
        entries = [1, -1, None, ..., np.s_[:], np.s_[::-2], np.s_[9:0], [1, -1], [[0], [1]], mask]
        x = nn.tensor(BLOCK[:, :, :3, :2])
        for index in itertools.product(entries, repeat=3):
            try:
                wanted = BLOCK[:, :, :3, :2][index]
            except IndexError:
                with self.assertRaises(nn.Error, msg=index):
                    x[index]
            else:
                with self.subTest(index):
                    assert_same(x[index], wanted)

    def test_tensors_as_indices(self):
        x, rows = nn.tensor(BLOCK), np.array([-1, 0, 2])
        assert_same(x[0, nn.tensor(rows), :, nn.tensor(rows)], BLOCK[0, rows, :, rows])
        assert_same(x[:, nn.tensor(rows), :, 1], BLOCK[:, rows, :, 1])  # parted, so they go first
        assert_same(x[x % 7 == 0], BLOCK[BLOCK % 7 == 0])
        assert_same(x[[]], BLOCK[[]])

    def test_bad_indices(self):
        x = nn.tensor(BLOCK)
        for index in [2, [-3], 0.5, (0,) * 5, np.ones(3, bool), (0, nn.tensor([3]))]:
            with self.subTest(index), self.assertRaises(IndexError):
                x[index].numpy()

    def test_gradients_pass(self):
        x = nn.tensor([1.0, 2, 3])
        assert_same(nn.grad(x[[0, 0, 2]].sum() + x[::-1][1], x), [2, 1, 1])

    def test_only_a_variable_changes(self):
        array, v = BLOCK.copy(), nn.variable(BLOCK)
        before = v[...]
        for index, value in (np.s_[0, :, [1, 3]], 7), (np.s_[..., ::2], [1, 2, 3]):
            array[index] = value
            v[index] = value
        v *= 2
        assert_same(v, 2 * array)
        assert_same(before, BLOCK)
        with self.assertRaisesRegex(TypeError, "only a variable"):
            before[0] = 1


if __name__ == "__main__":
    unittest.main()
