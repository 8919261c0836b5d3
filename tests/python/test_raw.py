"""nngrad.raw: conversions, lifetimes, callbacks, threads and Ctrl-C."""

import gc
import os
import re
import signal
import threading
import unittest
import weakref
from array import array
from pathlib import Path

from nngrad import errors, raw

ROOT = Path(__file__).parents[2]


def values(x):
    result = array("d", [0] * raw.nn_element_count(x))
    raw.nn_to_f64(x, result, len(result))
    return list(result)


class Case(unittest.TestCase):
    def setUp(self):
        self.nn = raw.nn_context_create()

    def tensor(self, *numbers):
        return raw.nn_from_f32(self.nn, numbers, len(numbers))

    def nodes(self):
        return raw.nn_get_counters(self.nn)["nodes"]


class Conversions(Case):
    def test_every_exported_function_is_there(self):
        names = (ROOT / "tests/compat/symbols.txt").read_text().split()
        unbound = r"nn_mpi_\w+|nn_\w+_destroy|nn_layer_(retain|release)"
        missing = [n for n in names if not hasattr(raw, n) and not re.fullmatch(unbound, n)]
        self.assertEqual(missing, [])

    def test_lists_and_results_through_pointers(self):
        joined = raw.nn_concat([self.tensor(3, 1), self.tensor(2)], 0)
        best, places = raw.nn_topk(joined, 2, 0, True)
        self.assertEqual((values(best), values(places)), ([3, 2], [0, 2]))
        self.assertEqual([values(x) for x in raw.nn_split(joined, 0, [1, 2], 2)], [[3], [1, 2]])
        total = raw.nn_sum(raw.nn_square(joined), None, False)
        self.assertEqual([values(x) for x in raw.nn_grads(total, [joined])], [[6, 2, 4]])

    def test_options_start_from_their_defaults(self):
        image = raw.nn_ones(self.nn, raw.NN_F32, (1, 1, 5, 5))
        window = raw.nn_ones(self.nn, raw.NN_F32, (1, 1, 3, 3))
        for options, sizes in (None, (3, 3)), ({"stride": 2}, (2, 2)), ({"padding": [1]}, (5, 3)):
            self.assertEqual(
                raw.nn_shape_of(raw.nn_conv2d(image, window, None, options))[2:], sizes
            )
        self.assertEqual(raw.nn_adamw_options_init()["weight_decay"], 0.01)
        with self.assertRaisesRegex(TypeError, "no option 'strides'.*'stride'"):
            raw.nn_conv2d(image, window, None, {"strides": 2})
        optimizer = raw.nn_optimizer_create(self.nn, raw.NN_ADAM)
        with self.assertRaisesRegex(ValueError, "init function"):
            raw.nn_optimizer_add_variables(optimizer, [], 0.1, {"beta1": 0.5})

    def test_a_singular_matrix_has_its_own_exception(self):
        x = self.tensor(1, 1)
        with self.assertRaisesRegex(ArithmeticError, "singular"):
            raw.nn_to_f32(raw.nn_solve(raw.nn_stack([x, x], 0), x), array("f", [0, 0]), 2)

    def test_bad_arguments_are_refused_before_the_call(self):
        x = self.tensor(1, 2)
        for error, message, function, *arguments in [
            (TypeError, "`b` must be a tensor", raw.nn_add, x, 1),
            (TypeError, "`b` is missing", raw.nn_add, x),
            (TypeError, "takes 1 arguments", raw.nn_neg, x, x),
            (TypeError, "must be an integer", raw.nn_select, x, 0, 0.5),
            (OverflowError, "`axis` cannot be", raw.nn_select, x, 2**32, 0),
            (ValueError, "9 axes", raw.nn_reshape, x, [1] * 9),
            (ValueError, "4 bytes, but 8", raw.nn_from_data, self.nn, b"1234", raw.NN_F32, 2),
            (ValueError, "1 elements, but 2", raw.nn_to_f32, x, array("f", [0]), 2),
            (TypeError, "must hold float", raw.nn_to_f32, x, array("i", [0, 0]), 2),
            (BufferError, "writable", raw.nn_to_data, x, bytes(8), 8),
            (ValueError, "null", raw.nn_einsum, "i\0", [x]),
            (ValueError, "got none", raw.nn_concat, [], 0),
            (TypeError, "Layer", raw.nn_forward, self.nn, x),
        ]:
            with self.subTest(message), self.assertRaisesRegex(error, message):
                function(*arguments)

    def test_a_failure_is_raised_and_cleared(self):
        with self.assertRaisesRegex(errors.ShapeError, r"add: .*\[2\].*\[3\]"):
            raw.nn_add(self.tensor(1, 2), self.tensor(1, 2, 3))
        self.assertEqual(values(self.tensor(4)), [4])
        with self.assertRaisesRegex(errors.Error, "nonesuch") as caught:
            raw.nn_context_create({"backend": "nonesuch"})
        self.assertEqual(caught.exception.code, raw.NN_ERROR_BACKEND)

    def test_a_copy_belongs_to_its_new_context(self):
        other = raw.nn_context_create()
        self.assertIs(raw.nn_copy_to(self.tensor(1), other)._context, other)


class Lifetimes(Case):
    def test_tensors_and_layers_die_with_their_last_reference(self):
        before = self.nodes()
        layer = raw.nn_linear(self.nn, 2, 2)
        y = raw.nn_forward(layer, self.tensor(1, 2))
        raw.nn_synchronize(self.nn)
        self.assertGreater(self.nodes(), before)
        del layer, y
        self.assertLessEqual(self.nodes(), before + 1)  # the random state has a value now

    def test_what_is_borrowed_outlives_its_owner(self):
        model = raw.nn_sequential(raw.nn_context_create())
        raw.nn_append(model, raw.nn_linear(raw.nn_layer_context(model), 2, 3))
        raw.nn_layer_variable(model, "0.bias")
        child, bias = raw.nn_layer_child(model, 0), raw.nn_layer_variable(model, "0.bias")
        del model
        self.assertEqual(raw.nn_layer_parameter_count(child, False), 9)
        del child
        self.assertEqual(len(values(bias)), 3)

    def test_wrapped_memory_is_held_until_the_library_lets_go(self):
        numbers = array("f", [1, 2])
        alive = weakref.ref(numbers)
        x = raw.nn_wrap_data(self.nn, numbers, raw.NN_F32, 2, None)
        del numbers
        self.assertEqual((values(x), alive() is None), ([1, 2], False))
        del x
        self.assertIsNone(alive())

    def test_a_step_that_refers_to_itself_is_collected(self):
        class Owner:
            def double(self, inputs):
                return raw.nn_add(*inputs, *inputs)

        owner = Owner()
        owner.step = raw.nn_compile(self.nn, owner.double, 1, 1)
        alive = weakref.ref(owner)
        del owner
        gc.collect()
        self.assertIsNone(alive())


class Callbacks(Case):
    def test_a_compiled_step_is_traced_once(self):
        traces = []
        total = raw.nn_variable(self.tensor(0))

        def add(inputs):
            traces.append(1)
            raw.nn_assign(total, raw.nn_add(total, inputs[0]))
            return [raw.nn_neg(total), inputs[0]]

        step = raw.nn_compile(self.nn, add, 1, 2)
        results = [raw.nn_call(step, [self.tensor(n)]) for n in (1, 2)]
        self.assertEqual(
            [[values(x) for x in pair] for pair in results], [[[-1], [1]], [[-3], [2]]]
        )
        self.assertEqual(len(traces), 1)
        with self.assertRaisesRegex(ValueError, "`inputs` has 0 elements, but 1"):
            raw.nn_call(step, [])

    def test_an_exception_crosses_the_library(self):
        with self.assertRaises(ZeroDivisionError):
            raw.nn_call(raw.nn_compile(self.nn, lambda inputs: 1 / 0, 0, 1), [])
        with self.assertRaisesRegex(ValueError, "must return 2 outputs, not 1"):
            raw.nn_recompute(lambda inputs: inputs, [self.tensor(1)], 2)
        self.assertEqual(values(self.tensor(4)), [4])

    def test_a_custom_op_and_a_custom_layer(self):
        description = {"name": "scaled", "input_count": 1, "output_count": 1, "attribute_count": 1}
        description["decompose"] = lambda use: raw.nn_mul_scalar(*use["inputs"], *use["attributes"])
        description["gradient"] = lambda use: raw.nn_neg(*use["upstreams"])
        op = raw.nn_define_op(self.nn, description)
        model = raw.nn_sequential(self.nn)
        raw.nn_append(
            model, raw.nn_layer_create(self.nn, "own", lambda _, xs: raw.nn_apply_op(op, xs, [-3]))
        )
        raw.nn_append(model, raw.nn_activation(self.nn, raw.nn_abs))
        del description
        gc.collect()
        x = self.tensor(2)
        y = raw.nn_forward(model, x)
        self.assertEqual((values(y), values(raw.nn_grad(y, x))), ([6], [1]))


class Threads(Case):
    def test_threads_take_turns_on_a_context(self):
        sums = []

        def work(number):
            sums.append(sum(raw.nn_item(raw.nn_neg(self.tensor(number))) for _ in range(300)))

        threads = [threading.Thread(target=work, args=[number]) for number in (1, 2, 3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(sorted(sums), [-900, -600, -300])

    def test_ctrl_c_from_another_thread_stops_a_long_run(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        y = matrix = raw.nn_keep(raw.nn_eye(self.nn, raw.NN_F32, 1024, 1024))
        for _ in range(3000):
            y = raw.nn_matmul(y, matrix)
        total = raw.nn_variable(self.tensor(0))
        raw.nn_assign(total, raw.nn_reshape(raw.nn_sum(y, None, False), 1))
        # The timer's thread runs only if the call has given up the GIL.
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        with self.assertRaises(KeyboardInterrupt):
            raw.nn_synchronize(self.nn)
        self.assertEqual(values(total), [0])


if __name__ == "__main__":
    unittest.main()
