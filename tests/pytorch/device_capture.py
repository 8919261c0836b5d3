"""nngrad.torch.compile: a replay does what the Python would, or the step says why it cannot."""

import collections
import dataclasses
import functools
import itertools
import os
import random
import sys
import tempfile
import types
import unittest

import nngrad.torch
import numpy as np
import torch
from device_behaviour import DEVICE, OPTIMIZERS, Case, count, network
from torch import nn
from torch.nn import functional as F
from torch.optim import swa_utils
from torch.testing import assert_close


class Trainer:
    def __init__(self, device, name="AdamW", **options):
        self.device = device
        self.model = network().to(device)
        self.optimizer = getattr(torch.optim, name)(self.model.parameters(), 1e-2, **options)
        self.settings = types.SimpleNamespace(weight=1.0)
        self.step = nngrad.torch.compile(self.train) if device == DEVICE else self.train

    def train(self, x):
        self.optimizer.zero_grad()
        y = self.model(x)
        loss = (y - 1).square().mean() * self.settings.weight
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.detach(), "scores": y.detach(), "kind": "train"}

    def run(self, steps, size=5):
        return [self.step(torch.randn(size, 2, 4, 4).to(self.device))["loss"] for _ in range(steps)]

    def state(self):
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        return self.model.state_dict(), self.optimizer.state_dict()["state"], gradients


CLOSE = {"rtol": 1e-3, "atol": 1e-4}


class Replays(Case):
    def test_every_optimizer_follows_its_schedule(self):
        def program(device):
            trainer = Trainer(device, name, **options)
            cycles = name in ("AdamW", "SGD")  # then the momentum changes too
            schedule = torch.optim.lr_scheduler.OneCycleLR(
                trainer.optimizer, 0.02, 12, cycle_momentum=cycles
            )
            losses = [(trainer.run(1), schedule.step())[0] for _ in range(11)]
            self.assertEqual(getattr(trainer.step, "replays", 8), 8)
            return losses, trainer.state()

        for name, options in OPTIMIZERS:
            with self.subTest(name=name, **options):
                self.agree(program, **CLOSE)

    def test_a_replay_builds_nothing_and_runs_once(self):
        trainer = Trainer(DEVICE)
        trainer.run(5)
        before = [count(name) for name in ("plans", "traces", "runs")]
        trainer.run(3)
        self.assertEqual(
            [count(name) for name in ("plans", "traces", "runs")], [*before[:2], before[2] + 3]
        )

    def test_changes_between_calls_are_followed(self):
        def reload(trainer):
            saved = trainer.optimizer.state_dict()
            trainer.kept = saved["state"]  # the old tensors stay alive
            saved["state"] = {
                k: {n: x * 1 for n, x in s.items()} for k, s in saved["state"].items()
            }
            trainer.optimizer.load_state_dict(saved)

        def swap(trainer):
            trainer.kept = trainer.model[4].weight.data
            trainer.model[4].weight.data = trainer.kept * 2

        changes = {
            "shape": lambda t: t.run(4, size=7),
            "mode": lambda t: t.model.eval(),
            "attribute": lambda t: setattr(t.settings, "weight", 3.0),
            "layer setting": lambda t: setattr(t.model[1], "momentum", 0.5),
            "frozen": lambda t: t.model[0].requires_grad_(False),
            "weights": lambda t: t.model.load_state_dict(network().state_dict()),
            "zero rate": lambda t: t.optimizer.param_groups[0].update(lr=0.0),
            "hook": lambda t: t.model[2].register_forward_hook(lambda m, x, y: y * 2),
            "by hand": lambda t: t.train(torch.randn(5, 2, 4, 4).to(t.device)),
            "optimizer": reload,
            "data": swap,
        }

        def program(device):
            trainer = Trainer(device)
            losses = trainer.run(5)
            change(trainer)
            losses += trainer.run(5)
            self.assertGreaterEqual(getattr(trainer.step, "replays", 4), 4)
            return losses, trainer.state()

        for name, change in changes.items():  # noqa: B007
            with self.subTest(name):
                self.agree(program, **CLOSE)

    def test_steps_share_gradients(self):
        def program(device):
            wrap = nngrad.torch.compile if device == DEVICE else lambda function: function
            trainer = Trainer(device)
            accumulate = wrap(lambda x: trainer.model(x).square().mean().backward())
            update = wrap(lambda: (trainer.optimizer.step(), trainer.optimizer.zero_grad()))
            for _ in range(8):
                for _ in range(3):
                    accumulate(torch.randn(5, 2, 4, 4))  # a captured step moves its arguments
                update()
            self.assertGreater(
                getattr(accumulate, "replays", 99) + getattr(update, "replays", 0), 20
            )
            return trainer.state()

        self.agree(program, **CLOSE)

    def test_a_branch_is_tested_at_each_replay(self):
        step = nngrad.torch.compile(lambda x: x * 2 if (x > 0).all() else x - 1)
        for value in [1.0, 2.0, 3.0, -1.0, 4.0, -2.0, -3.0, 5.0]:
            self.assertEqual(
                step(torch.tensor([value])).item(), value * 2 if value > 0 else value - 1
            )
        self.assertEqual(step.replays, 4)

    def test_arguments_change_in_place_and_differ_from_what_is_captured(self):
        def program(device):
            total, rows = torch.ones(3, device=device), torch.zeros(6, 3, device=device)

            def function(x, y):
                x += total + y
                return x * 2

            step = nngrad.torch.compile(function) if device == DEVICE else function
            return [step(rows[at], total if at < 3 else total * at) for at in range(6)], rows

        self.agree(program)

    def test_a_scaler_skips_and_grows_in_a_method(self):
        class Scaled(Trainer):
            @nngrad.torch.compile
            def scaled(self, x):
                self.optimizer.zero_grad()
                self.scaler.scale(self.model(x).square().mean()).backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()

        def program(device):
            trainer = Scaled(device, fused=True)
            trainer.model[1].eval()
            trainer.scaler = torch.amp.GradScaler(device, growth_interval=3)
            step = (
                trainer.scaled
                if device == DEVICE
                else functools.partial(Scaled.scaled.__wrapped__, trainer)
            )
            for at in range(10):
                step(torch.randn(5, 2, 4, 4) * (torch.inf if at == 7 else 1))
            return trainer.state(), trainer.scaler.get_scale()

        self.agree(program, **CLOSE)
        self.assertGreaterEqual(Scaled.scaled.replays, 6)

    def test_draws_go_on_as_without_capture(self):
        def function(x):
            return F.dropout(x) + torch.rand_like(x)

        found = []
        for step in function, nngrad.torch.compile(function):
            torch.manual_seed(5)
            found.append([step(torch.ones(20, device=DEVICE)) for _ in range(5)])
        assert_close(*found)
        self.assertEqual(step.replays, 3)


@dataclasses.dataclass(slots=True)
class Slotted:
    w: float = 1.0


class Loss:
    w = 1.0

    def __call__(self, x):
        return x * self.w

    @property
    def beta(self):
        return self.w


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config

    @torch.no_grad()
    def forward(self, x):
        return x * self.config.w


class Aliased:
    def __getattr__(self, name):
        return self.w


class PythonState(Case):
    def test_every_way_to_read_a_number_is_followed(self):
        args, slotted, aliased = types.SimpleNamespace(weight_0=1.0), Slotted(), Aliased()
        config, loss, base = types.SimpleNamespace(), Loss(), type("Base", (), {})
        layer, derived = Layer(config), type("Derived", (base,), {})()
        other, options = types.ModuleType("other"), types.SimpleNamespace()
        exec("def scale(x): return x * w", vars(other))
        array, host, deep = np.ones(3), torch.ones(2), [{"a": [{"b": [{"c": 1.0}]}]}]
        optimizer = torch.optim.SGD([torch.ones(1, device=DEVICE, requires_grad=True)])
        inner, number = nngrad.torch.compile(lambda x: x * loss.w), 0
        steps = {
            "rate": lambda x: x * optimizer.param_groups[0]["lr"],
            "stepped rate": lambda x: optimizer.step() or x * optimizer.param_groups[0]["lr"],
            "returned rate": lambda x: optimizer.step() or optimizer.param_groups[0]["lr"],
            "layer's config": layer,
            "call": lambda x: loss(x),
            "property": lambda x: x * loss.beta,
            "computed name": lambda x: x * getattr(args, f"weight_{number}"),
            "vars": lambda x: x * max(vars(options).values()),
            "slot": lambda x: x * slotted.w,
            "alias": lambda x: x * aliased.anything,
            "base class": lambda x: x * derived.w,
            "another module's global": other.scale,
            "array": lambda x: x * float(array[1]),
            "tensor's data": lambda x: x * host.tolist()[1],
            "deep item": lambda x: x * deep[0]["a"][0]["b"][0]["c"],
            "default": lambda x, given=slotted: x * given.w,
            "inner step": lambda x: inner(x),
        }
        for name, function in steps.items():
            with self.subTest(name):
                step = nngrad.torch.compile(function)
                for w in [1.0] * 5 + [2.0] * 5:
                    config.w = loss.w = slotted.w = aliased.w = base.w = other.w = w
                    args.weight_0 = options.unspelt = array[1] = host.data[1] = w
                    optimizer.param_groups[0]["lr"] = deep[0]["a"][0]["b"][0]["c"] = w
                    self.assertEqual(float(step(torch.ones(1))), w)
                self.assertGreaterEqual(step.replays, 4)

    def test_what_the_step_does_not_read_may_change(self):
        trainer = Trainer(DEVICE)
        for at in range(10):
            trainer.iteration = trainer.settings.epoch = trainer.model.seen = at
            trainer.run(1)
        self.assertEqual(trainer.step.replays, 7)

    def test_a_check_passes_a_steady_step(self):
        trainer = Trainer(DEVICE)
        for at in range(110):
            trainer.optimizer.param_groups[0]["lr"] = 0.01 / (1 + at)
            trainer.run(1)
        self.assertEqual(trainer.step.replays, 106)

    def test_a_check_finds_what_cannot_be_watched(self):
        file = self.enterContext(tempfile.TemporaryFile(buffering=0))
        step = nngrad.torch.compile(lambda x: x * (2 + os.fstat(file.fileno()).st_size))
        while step.replays < 100:
            step(torch.ones(1))
        file.write(b"1")
        words = r"now uses other numbers \(2, then 3, at .*device_capture.py:\d+\)"
        with self.assertWarnsRegex(nngrad.torch.CaptureWarning, words):
            self.assertEqual(step(torch.ones(1)).item(), 3)
        for expected in range(4, 9):
            file.write(b"1")
            self.assertEqual([step(torch.ones(1)).item() for _ in range(4)], [expected] * 4)

    def test_a_profiler_and_the_builtins_are_left_as_they_were(self):
        step, before = nngrad.torch.compile(lambda x: x + 1), (getattr, vars)
        self.addCleanup(sys.setprofile, None)
        sys.setprofile(profiler := lambda *_: None)
        with self.assertWarnsRegex(nngrad.torch.CaptureWarning, "profiler"):
            self.assertEqual([step(torch.ones(1)).item() for _ in range(3)], [2] * 3)
        self.assertIs(sys.getprofile(), profiler)
        sys.setprofile(None)
        self.assertEqual([step(torch.ones(1)).item() for _ in range(4)], [2] * 4)
        self.assertEqual((step.replays, sys.getprofile(), (getattr, vars)), (2, None, before))


class Obstacles(Case):
    def test_each_is_named_and_the_results_stay_right(self):
        def functions(device):
            trainer, history, calls = Trainer(device), [], 0
            schedule = torch.optim.lr_scheduler.StepLR(trainer.optimizer, 6)
            state = {"hidden": torch.zeros(1, device=device), "counts": {"calls": np.int64(0)}}
            window = collections.deque([torch.ones(1, device=device) for _ in range(3)], 3)
            counter, generator = itertools.count(), np.random.default_rng(0)
            layer = nn.BatchNorm2d(2, momentum=None).to(device).requires_grad_(False)
            average = swa_utils.AveragedModel(layer, multi_avg_fn=swa_utils.get_ema_multi_avg_fn())

            def counting(x):
                nonlocal calls
                calls += 1
                return x * 2 if calls > 6 else x

            def rebinding(x):
                state["hidden"] = state["hidden"] + x.mean()
                return state["hidden"]

            def keeping(x):
                state["last"] = torch.tensor([1.0, 2.0]).to(device).add_(x.mean())
                return state["last"]

            def replacing(x):
                state["counts"] = {"calls": state["counts"]["calls"] + np.int64(1)}
                return x * 2 if state["counts"]["calls"] > 6 else x

            def averaging(x):
                average.update_parameters(layer)
                return x * 1 if average.n_averaged < 7 else x * 2

            return {
                "changes `state.counts.calls`": replacing,
                "changes `average.*n_averaged`": averaging,
                "draws from `counter`": lambda x: x * (1 if next(counter) < 6 else 2),
                "draws from `generator`": lambda x: x * bool(generator.random() < 0.8),
                "changes `window`": lambda x: window.append(x + 1) or x * 2,
                "changes and keeps": keeping,
                r"reads a value at .*device_capture.py:\d+": lambda x: x * x.sum().item(),
                "draws random numbers on the host": lambda x: x * (random.random() < 0.8),
                "changes `calls`": counting,
                "changes `history.length`": lambda x: history.append(x) or x * len(history),
                "changes `schedule.last_epoch`": lambda x: (
                    trainer.train(x)["loss"],
                    schedule.step(),
                )[0],
                "reads other tensors": rebinding,
                "reads a value": lambda x: layer(x) + layer.running_mean.sum(),
                "backward pass outside it": lambda x: trainer.model(x),
            }

        def program(device):
            step = functions(device)[words]
            step = nngrad.torch.compile(step) if device == DEVICE else step
            return [step(torch.randn(5, 2, 4, 4).to(device)) for _ in range(9)]

        for words in functions("cpu"):
            with self.subTest(words), self.assertWarnsRegex(nngrad.torch.CaptureWarning, words):
                self.agree(program, **CLOSE)

    def test_an_exception_leaves_the_optimizer_and_the_device_usable(self):
        trainer = Trainer(DEVICE)
        with self.assertRaisesRegex(RuntimeError, "channels"):
            trainer.step(torch.randn(5, 3, 4, 4))
        self.assertTrue(all(loss.item() > 0 for loss in trainer.run(5)))
        self.assertIsNone(trainer.optimizer.param_groups[0]["fused"])
        self.assertGreater(trainer.step.replays, 0)


if __name__ == "__main__":
    unittest.main()
