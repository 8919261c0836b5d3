"""nngrad.torch.compile: a replay does what the Python would, or the step says why it cannot."""

import functools
import random
import types
import unittest

import nngrad.torch
import torch
from device_behaviour import DEVICE, OPTIMIZERS, Case, count, network
from torch import nn
from torch.nn import functional as F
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


class Obstacles(Case):
    def test_each_is_named_and_the_results_stay_right(self):
        def functions(device):
            trainer, history, calls = Trainer(device), [], 0
            schedule = torch.optim.lr_scheduler.StepLR(trainer.optimizer, 6)
            state = {"hidden": torch.zeros(1, device=device)}
            layer = nn.BatchNorm2d(2, momentum=None).to(device).requires_grad_(False)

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

            return {
                "changes and keeps": keeping,
                r"reads a value at .*device_capture.py:\d+": lambda x: x * x.sum().item(),
                "draws random numbers on the host": lambda x: x * (random.random() < 0.8),
                "changes `calls`": counting,
                "changes `history.length`": lambda x: history.append(x) or x * len(history),
                "changes `schedule._step_count`": lambda x: (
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
