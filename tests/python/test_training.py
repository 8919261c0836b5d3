"""Gradients, layers, optimizers, compiled steps, loops and host ops."""

import collections
import gc
import tempfile
import unittest
from pathlib import Path

import nngrad as nn
import numpy as np
from nngrad import errors
from numpy.testing import assert_allclose, assert_array_equal

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
XOR = np.array([0, 1, 1, 0])


class Case(unittest.TestCase):
    def setUp(self):
        self.context = self.enterContext(nn.Context())


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(2, 2)
        self.gain = nn.variable([2.0, 3.0])

    def forward(self, x):
        return self.inner(x) * self.gain


class Layers(Case):
    def test_a_sequence_computes_with_its_named_variables(self):
        model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.relu, Gated(), lambda x: -x)
        gc.collect()
        w = {name: x.numpy() for name, x in model.state().items()}
        hidden = np.maximum(X @ w["0.weight"].T, 0) @ w["2.inner.weight"].T + w["2.inner.bias"]
        assert_allclose(model(X), -hidden * [2, 3], 1e-6)
        self.assertIsInstance(model[2], Gated)
        self.assertEqual(list(model.parameters("*.bias")), ["2.inner.bias"])

    def test_attributes_replace_children_and_tie_weights(self):
        model = Gated()
        model.inner = nn.Linear(2, 2)
        model.inner.bias = model.gain
        model.gain += 1
        assert_array_equal(model.inner.bias, [3, 4])
        self.assertEqual(len(model.parameters()), 2)

    def test_what_would_not_be_trained_is_refused(self):
        model = Gated()
        for name, value in ("blocks", [nn.Linear(1, 1)]), ("gain", nn.ones(2)):
            with self.subTest(name), self.assertRaises(TypeError):
                setattr(model, name, value)
        with self.assertRaisesRegex(nn.Error, "clone"):
            model.clone()
        with self.assertRaisesRegex(ValueError, "neither a layer"):
            nn.Sequential(nn.Flatten)

    def test_several_outputs(self):
        output, hidden, _ = nn.LSTM(2, 3)(X[None])
        assert_array_equal(output[:, -1], hidden[0])

    def test_files(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        model, gated, other = nn.Sequential(nn.Linear(2, 3), nn.tanh), Gated(), Gated()
        model.save(folder / "größe.safetensors")
        assert_array_equal(nn.load_network(folder / "größe.safetensors")(X), model(X))
        gated.save_weights(folder / "gated.npz")
        other.load_weights(folder / "gated.npz")
        assert_array_equal(other(X), gated(X))
        with self.assertRaisesRegex(OSError, "absent"):
            other.load_weights(folder / "absent")


class Training(Case):
    def test_derivatives_of_any_order(self):
        x = nn.tensor(2.0)
        self.assertEqual(nn.grad(nn.grad(x**4, x), x).item(), 48)
        self.assertEqual(nn.grad(x * x, {"x": x})["x"].item(), 4)

    def test_groups_have_their_rules_defaults_and_their_own_rates(self):
        a, b = nn.variable(1.0), nn.variable(1.0)
        adamw = nn.AdamW([a, b], 0.5)
        adamw.add_group(b, 0.25, weight_decay=0)
        adamw.minimize(a + b)
        assert_allclose([a.item(), b.item()], [1 - 0.5 * 0.01 - 0.5, 0.75], 1e-6)

    def test_lbfgs_finds_the_minimum(self):
        p = nn.variable([0.0, 0.0], "f64")
        nn.LBFGS(p, 1, iterations=99).minimize_function(
            lambda: (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2
        )
        assert_allclose(p, [1, 1], 1e-3)

    def losses(self, wrap):
        nn.seed(1)
        model = nn.Sequential(nn.Linear(2, 32), nn.tanh, nn.Dropout(0.1), nn.Linear(32, 2))
        adam = nn.Adam(model, 0.05)

        @wrap
        def step(x, y):
            logits = model(x)
            adam.minimize(loss := nn.cross_entropy(logits, y))
            return {"loss": loss, "sizes": (logits.shape[0], "two")}

        losses = [step(X, XOR)["loss"].item() for _ in range(60)]
        assert_array_equal(model.eval()(X).argmax(-1), XOR)
        return losses

    def test_a_compiled_step_follows_the_plain_one(self):
        assert_allclose(self.losses(nn.compile), self.losses(lambda f: f), 1e-3)

    def test_memory_is_flat_in_loops_that_read_nothing(self):
        w, model = nn.variable(X), nn.Linear(2, 2)
        sgd = nn.SGD(model, 0.1)
        step = nn.compile(lambda x: x + 1)
        held = []
        for _ in range(3):
            for _ in range(200):
                w -= 0.1 * nn.grad((w * w).sum(), w)
            held.append(self.context.counters()["nodes"])
            for _ in range(200):
                sgd.minimize(model(step(X)).mean())
            held.append(self.context.counters()["device_bytes"])
        self.assertLess(held[0], 100)
        self.assertEqual(held[2:4], held[4:])


class Compiling(Case):
    def test_numbers_are_data_and_other_arguments_are_constants(self):
        Pair = collections.namedtuple("Pair", "x factor")
        step = nn.compile(lambda pair, negates: pair.x * (-pair.factor if negates else pair.factor))
        for factor in 2.0, 3.0:
            for negates in True, False:
                wanted = X * (-factor if negates else factor)
                assert_array_equal(step(Pair(X, factor), negates=negates), wanted)
        self.assertEqual(self.context.counters()["traces"], 2)

    def test_a_step_with_no_result_runs_once_a_call(self):
        total = nn.variable(0)

        @nn.compile
        def count():
            total.assign(total + 1)

        self.assertEqual((count(), count(), total.item()), (None, None, 2))

    def test_the_result_may_depend_on_the_shapes(self):
        rows = nn.compile(list)
        for count in 2, 3, 2:
            assert_array_equal([row.numpy() for row in rows(X[:count])], X[:count])

    def test_reading_inside_says_why_not(self):
        with self.assertRaisesRegex(nn.Error, "cannot be read inside a compiled step"):
            nn.compile(lambda x: x if x.sum() > 0 else -x)(X)
        self.assertEqual(nn.compile(repr)(X), "<a traced tensor: f32 (4, 2)>")

    def test_each_sample_has_its_own_gradient(self):
        w = nn.variable([1.0, 2])
        (gradients,) = nn.vmap(lambda x: nn.grad((w @ x) ** 2, w), X)
        assert_array_equal(gradients, 2 * (X @ [1, 2])[:, None] * X)

    def test_loops_and_branches(self):
        rate = nn.tensor(2.0)
        last, each = nn.loop(
            lambda s, x: (rate * s + x, s), [nn.tensor(1.0)], [[1.0, 2, 3]], outputs=1
        )
        self.assertEqual((last.item(), each.tolist()), (19, [1, 3, 8]))
        self.assertEqual(nn.grad(last, rate).item(), 18)
        _, trips = nn.loop(lambda s: (s * 2, s > 3), [rate], steps=9, stops=True)
        self.assertEqual(trips.item(), 2)
        self.assertEqual(nn.cond(rate > 3, lambda: rate, lambda: -rate)[0].item(), -2)
        self.assertEqual(nn.grad(nn.recompute(nn.square, rate)[0], rate).item(), 4)


@nn.host_op(like=lambda a, b: b)
def solve(a, b):
    return np.linalg.solve(a, b)


@solve.gradient
def solve_gradient(inputs, outputs, upstreams):
    adjoint = solve(inputs[0].T, upstreams[0])
    return -adjoint[:, None] * outputs[0], adjoint


class HostOps(Case):
    def test_a_solver_has_the_derivatives_of_the_built_in_one(self):
        a, b = nn.tensor([[2.0, 1], [0.5, 3]]), nn.tensor([1.0, 2])
        results = []
        for x in solve(a, b), nn.solve(a, b[:, None]):
            first = nn.grad((x * x).sum(), a)
            results.append([first.numpy(), nn.grad(first.sum(), a).numpy()])
        assert_allclose(*results, 1e-5)

    def test_an_exception_fails_the_step_and_changes_nothing(self):
        b = nn.variable([1.0, 2])
        sgd = nn.SGD(b, 1)
        step = nn.compile(lambda a: sgd.minimize(solve(a, b).sum()))
        with self.assertRaises(np.linalg.LinAlgError):
            step(np.zeros((2, 2), np.float32))
        assert_array_equal(b, [1, 2])
        step(np.diag([2, 4]).astype(np.float32))
        assert_array_equal(b, [0.5, 1.75])

    def test_in_a_loop_and_with_several_results(self):
        halves = nn.host_op(lambda x: (x, x > 0))(lambda x: (x / 2, x < 3))
        last, trips = nn.loop(halves, [nn.tensor(16.0)], steps=9, stops=True)
        self.assertEqual((last.item(), trips.item()), (1, 4))

    def test_misuse_is_refused(self):
        x = nn.tensor(X)
        with self.assertRaisesRegex(errors.ShapeError, r"shapes \[\(2,\)\], not \[\(4, 2\)\]"):
            nn.HostOp(lambda a: a[0])(x).numpy()
        with self.assertRaisesRegex(nn.Error, "cannot use its own context"):
            nn.HostOp(lambda a: (x + 1).numpy())(x).numpy()
        with self.assertRaisesRegex(errors.UnsupportedError, "no gradient rule"):
            nn.grad(nn.HostOp(np.sin)(x).sum(), x)
        assert_array_equal(x, X)


class Contexts(unittest.TestCase):
    def test_a_context_ends_with_the_last_thing_made_on_it(self):
        def contexts():
            gc.collect()
            return sum(isinstance(item, nn.raw.Context) for item in gc.get_objects())

        before = contexts()
        with nn.Context():
            model = nn.Sequential(Gated())
            y = nn.compile(nn.HostOp(np.sin))(model(X).detach())
        del model
        self.assertEqual((contexts(), y.numpy().shape), (before + 1, (4, 2)))
        del y
        self.assertEqual(contexts(), before)

    def test_tensors_move_only_when_told(self):
        with nn.Context(precision="bf16") as other:
            x = nn.tensor(X)
        self.assertEqual((other.precision, (x @ X.T).dtype), ("bf16", "bf16"))
        with self.assertRaisesRegex(nn.Error, "different contexts"):
            x + nn.tensor(X)
        assert_array_equal(x + nn.tensor(X).to(other), 2 * X)


if __name__ == "__main__":
    unittest.main()
