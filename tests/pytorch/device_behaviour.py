"""How the device "nngrad" behaves: views, dtypes, seeds, files, autocast, errors and memory."""

import copy
import gc
import io
import pickle
import random
import resource
import threading
import unittest
import warnings

import nngrad.torch
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

DEVICE = "nngrad"


def count(name):
    return torch.nngrad.counters()[name]


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, 3))


class Case(unittest.TestCase):
    def setUp(self):
        nngrad.torch.fallbacks.clear()
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", nngrad.torch.FallbackWarning)
        warnings.simplefilter("error", nngrad.torch.CaptureWarning)

    def agree(self, program, **tolerance):
        """The program, a function of a device, gives the CPU's results."""
        results = []
        for device in DEVICE, "cpu":
            torch.manual_seed(0)
            random.seed(0)
            results.append(program(device))
        assert_close(*results, check_device=False, **tolerance)


def some_view(x):
    axis = random.randrange(x.dim())
    size = x.shape[axis]
    return random.choice(
        [
            lambda: x.transpose(axis, random.randrange(x.dim())),
            lambda: x[
                (slice(None),) * axis + (slice(random.randrange(size), None, random.randint(1, 3)),)
            ],
            lambda: x.narrow(axis, 0, random.randint(1, size)),
            lambda: x.select(axis, random.randrange(size)) if x.dim() > 1 else x,
            lambda: x.unsqueeze(axis) if x.dim() < 5 else x,
            lambda: x.diagonal(0, 0, -1) if x.dim() > 1 else x,
            lambda: x.view(-1) if x.is_contiguous() else x,
        ]
    )()


class Views(Case):
    def test_writes_through_random_views_reach_every_alias(self):
        def program(device):
            seen = []
            for trial in range(60):
                base = torch.randn(6, 4, 5).permute(*random.sample(range(3), 3)).to(device)
                views = [base]
                for _ in range(6):
                    views.append(some_view(random.choice(views)))
                    random.choice(views).mul_(2).add_(1)
                    seen.append(random.choice(views) * 1)
                    if trial % 3 == 0:
                        seen[-1].cpu()
                seen += views
            return seen

        self.agree(program)

    def test_results_have_the_cpus_strides(self):
        def program(device):
            x = torch.randn(2, 3, 4, 5).to(device).permute(0, 3, 1, 2)
            weight = torch.randn(6, 5, 1, 1).to(device)
            results = x + 1, x.clone(), x.double(), x.contiguous(), F.conv2d(x, weight), x.cpu()
            return [y.stride() for y in results]

        self.agree(program)

    def test_new_offsets_and_numbers_need_no_new_plans(self):
        data, totals = torch.arange(400.0).view(100, 4).to(DEVICE), torch.zeros(50, device=DEVICE)
        for at in range(1, 50):
            totals[at] = (data[2 * at : 2 * at + 2] * (at + 0.5)).sum()
            self.assertEqual(totals[at].item(), (64 * at + 28) * (at + 0.5))
            if at == 5:
                plans, traces = count("plans"), count("traces")
        self.assertEqual((count("plans"), count("traces")), (plans, traces))

    def test_other_dtypes_are_kept_and_viewed(self):
        def program(device):
            x = torch.randn(3, 4).to(device)
            small = (x * 9).to(torch.int8)
            small[1] = torch.tensor([1, 2, 3, 4])
            pairs = torch.view_as_complex(x.view(6, 2))
            deep = torch.randn([2] * 9).to(device)[1]
            return (
                small.T.float(),
                pairs.conj().imag * 1,
                pairs * 2j,
                deep + 1,
                x.view(torch.int32) + 0,
            )

        self.agree(program)

    def test_a_lone_number_acts_as_any_tensor(self):
        def program(device):
            steps = torch.zeros((), device=device)
            before, alias = steps * 1, steps.view(1)
            steps += 1
            middle = alias + 10
            steps += 1
            alias.mul_(3)
            steps += 1
            return before, middle, steps, torch.tensor(7, device=device).add_(1)

        self.agree(program)

    def test_a_result_lives_while_anything_holds_its_storage(self):
        x = torch.ones(4, device=DEVICE)
        kept = [(x * 2).untyped_storage(), (x * 3)[1:].data, torch.ones_like(x).set_(x * 4)]
        for factor in range(5, 9):
            torch.nngrad.synchronize()
            self.assertEqual((x * factor + x * factor).sum().item(), 8 * factor)
        kept[0] = torch.empty(0, device=DEVICE).set_(kept[0])
        self.assertEqual([y.tolist() for y in kept], [[2] * 4, [3] * 3, [4] * 4])
        with torch.inference_mode():
            (x / 2 + 1).cpu()
        self.assertFalse((x / 2).is_inference())

    def test_the_gradients_of_slices_add_up_however_they_overlap(self):
        def program(device):
            found = []
            for _ in range(40):
                x = torch.randn(3, 3).to(device).requires_grad_()
                picks = [0, 1, 2, -1, slice(1, None), slice(2), slice(None, None, 2), slice(None)]
                pieces = [x[pick] for pick in random.choices(picks, k=4)] + [x[:, 0], x[:, 1:]]
                random.shuffle(pieces)
                found += torch.autograd.grad(sum((y * 2).sin().sum() for y in pieces), x)
            return found

        self.agree(program)

    def test_resizing_keeps_the_elements(self):
        self.agree(lambda device: torch.arange(6.0, device=device).resize_(4, 4).view(-1)[:6])
        self.agree(lambda d: torch.add(torch.ones(3, device=d), 2, out=torch.empty(0, device=d)))


class Modules(Case):
    def test_moving_keeps_parameters_and_their_ties(self):
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
        weight = model[1].weight = model[0].weight
        for device in DEVICE, "cpu":
            model.to(device)
            self.assertTrue(model[0].weight is model[1].weight is weight)
            self.assertEqual(weight.device.type, device)

    def test_files_and_copies_keep_values_and_shared_memory(self):
        x = torch.arange(12.0).to(DEVICE) * 2
        state = {"whole": x, "part": x[4:].view(2, 4).T, "half": x.bfloat16(), "none": x[:0] + 1}
        state |= network().to(DEVICE, memory_format=torch.channels_last).state_dict()
        expected = {name: y.cpu() for name, y in state.items()}
        torch.save(state, file := io.BytesIO())
        torch.save(expected, from_cpu := io.BytesIO())

        def load(source, **options):
            return torch.load(io.BytesIO(source.getvalue()), **options)

        assert_close(load(file, map_location="cpu"), expected)
        torch.save(state, old := io.BytesIO(), _use_new_zipfile_serialization=False)
        for other in (
            load(old),
            load(from_cpu, map_location=DEVICE),
            pickle.loads(pickle.dumps(state)),
        ):
            assert_close(other, state)
        for other in load(file), copy.deepcopy(state):
            assert_close(other, state)
            other["whole"].zero_()
            self.assertEqual((other["part"].sum().item(), x.sum().item()), (0, 132))

    def test_a_storage_moves_by_itself(self):
        storage = torch.arange(3.0).untyped_storage().to(device=torch.device(DEVICE))
        assert_close(torch.empty(0, device=DEVICE).set_(storage).cpu(), torch.arange(3.0))

    def test_a_loader_pins_memory_and_its_workers_leave_the_device_alone(self):
        total = torch.rand(1, device=DEVICE) * 0
        for x in torch.utils.data.DataLoader(range(10), 4, pin_memory=True, num_workers=1):
            total += x.to(DEVICE, non_blocking=True).sum()
        torch.accelerator.synchronize()
        self.assertEqual(total.item(), 45)
        loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: total.item())
        with self.assertRaisesRegex(RuntimeError, "forked process"):
            list(loader)

    def test_layers_with_ops_of_their_own_follow_the_cpu(self):
        def program(device):
            encoder = nn.TransformerEncoder(
                nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True), 1
            )
            normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
            model = nn.Sequential(nn.Embedding(5, 4, max_norm=1), normed, encoder).to(device)
            ids = torch.tensor([[1, 3, 1], [0, 2, 2]], device=device)
            model(ids).sin().sum().backward()
            with torch.inference_mode():
                y = encoder.eval()(model[:2](ids), src_key_padding_mask=ids == 2)
            return y, model.state_dict(), [p.grad for p in model.parameters()]

        self.agree(program, rtol=1e-4, atol=1e-5)

    def test_every_optimizer_follows_the_cpu(self):
        def program(device):
            model = network().to(device)
            optimizer = getattr(torch.optim, name)(model.parameters(), 1e-2, **options)
            x = torch.randn(5, 2, 4, 4).to(device)

            def closure():
                optimizer.zero_grad()
                (loss := model(x).square().mean()).backward()
                return loss

            return [optimizer.step(closure).detach() for _ in range(4)], model.state_dict()

        for name, options in OPTIMIZERS + [("LBFGS", {"max_iter": 2}), ("Adafactor", {})]:
            with self.subTest(name=name, **options):
                self.agree(program, rtol=1e-4, atol=1e-5)

    def test_reading_before_backward_changes_no_gradient(self):
        def gradients(reads):
            torch.manual_seed(1)
            x = torch.randn(2, 4, 6, 8).to(DEVICE).requires_grad_()
            norms = nn.Sequential(
                nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm(8), nn.RMSNorm(8)
            )
            y = F.max_pool2d(norms.to(DEVICE)(x), 2).softmax(-1)
            y = F.scaled_dot_product_attention(y * 9, y, y * 5, dropout_p=0.3)
            loss = F.cross_entropy(y.flatten(1), torch.tensor([3, 7], device=DEVICE))
            if reads:
                loss.item()
            return torch.autograd.grad(loss, [x, *norms.parameters()])

        assert_close(gradients(True), gradients(False))

    def test_autocast_chooses_dtypes_as_on_cuda(self):
        model, x = network().to(DEVICE), torch.randn(5, 2, 4, 4).to(DEVICE).requires_grad_()
        exact = model(x)
        with torch.autocast(DEVICE, torch.bfloat16):
            y = model(x)
            wide = y.softmax(1), y.sum(), F.layer_norm(y, [3]), F.mse_loss(y, y), y + exact
            self.assertEqual({y.dtype, (exact @ exact.T).dtype, y.relu().dtype}, {torch.bfloat16})
        self.assertEqual({each.dtype for each in wide}, {torch.float32})
        assert_close(y.float(), exact, rtol=0, atol=0.03)
        found = []
        for output in y, exact:
            (slope,) = torch.autograd.grad(output.float().square().sum(), x, create_graph=True)
            found.append(torch.autograd.grad(slope.square().sum(), model[4].weight)[0])
        self.assertLess((found[0] - found[1]).norm() / found[1].norm(), 0.1)

    def test_layers_that_share_an_input_give_the_same_gradients_when_joined(self):
        def gradients(reads):
            torch.manual_seed(0)
            layers = nn.ModuleList(nn.Linear(8, width) for width in (8, 4, 8, 8)).to(DEVICE)
            x = torch.randn(3, 5, 8).to(DEVICE).requires_grad_()
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = x.sin().sum()
                for at, layer in enumerate(layers):
                    y = layer(x) * (at + 1)
                    loss = loss + (layers[0](y) if at == 2 else y).square().sum()
                    if reads:  # so no two layers are on one tape, forward or backward
                        loss.item()
                        y.register_hook(lambda grad: torch.nngrad.synchronize())
            found = torch.autograd.grad(loss, [x, *layers.parameters()])
            return [each.cpu() / each.abs().max().cpu() for each in found]

        assert_close(gradients(False), gradients(True), rtol=0, atol=0.02)

    def test_the_scaler_skips_a_step_that_overflows(self):
        for is_fused in False, True:
            weight = nn.Parameter(torch.ones(1, 1, device=DEVICE))
            optimizer = torch.optim.SGD([weight], 0.25, fused=is_fused)
            scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**16)
            for expected in 1, 0.75, 0.5:
                optimizer.zero_grad()
                with torch.autocast(DEVICE, torch.float16):
                    loss = F.linear(torch.ones_like(weight), weight).sum()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                self.assertEqual((weight.item(), scaler.get_scale()), (expected, 2.0**15))


OPTIMIZERS = [
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "fused": True}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "maximize": True, "fused": True}),
    ("Adam", {"foreach": False, "betas": (0.0, 0.9)}),
    ("Adagrad", {"lr_decay": 0.1}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    *((name, {}) for name in "AdamW Adadelta Adamax ASGD NAdam RAdam Rprop".split()),
]


class Random(Case):
    def test_a_seed_or_a_state_repeats_the_draws_however_they_are_read(self):
        def draws(reads):
            first = torch.randn(9, device=DEVICE)
            torch.rand(5, device=DEVICE)
            if reads:
                first.cpu()
            return first, F.dropout(first), torch.randperm(9, device=DEVICE)

        torch.manual_seed(3)
        state, first, second = torch.nngrad.get_rng_state(), draws(False), draws(False)
        torch.manual_seed(3)
        assert_close(draws(True), first)
        torch.nngrad.set_rng_state(state)
        assert_close(draws(True), first)
        self.assertFalse(torch.equal(first[0], second[0]))

    def test_draws_have_their_distributions(self):
        x = torch.empty(40_000, device=DEVICE)
        weights = torch.tensor([0.5, 0, 1.5], device=DEVICE)
        for draw, mean, variance in [
            (lambda: x.uniform_(1, 4), 2.5, 0.75),
            (lambda: x.normal_(1, 2), 1, 4),
            (lambda: torch.normal(torch.ones_like(x), 2), 1, 4),
            (lambda: x.bernoulli_(0.25), 0.25, 0.1875),
            (lambda: torch.full_like(x, 0.25).bernoulli(), 0.25, 0.1875),
            (lambda: x.exponential_(2), 0.5, 0.25),
            (lambda: x.geometric_(0.5), 2, 2),
            (lambda: x.log_normal_(0, 0.5).log(), 0, 0.25),
            (lambda: x.cauchy_(1, 2).sub(1).div(2).atan(), 0, torch.pi**2 / 12),
            (lambda: torch.randint(2, 6, x.shape, device=DEVICE), 3.5, 1.25),
            (lambda: F.dropout(torch.ones_like(x), 0.2), 1, 0.25),
            (lambda: F.rrelu(-torch.ones_like(x), 0.1, 0.7, True), -0.4, 0.03),
            (lambda: weights.multinomial(len(x), True), 1.5, 0.75),
            (lambda: weights.expand(len(x), 3).multinomial(1), 1.5, 0.75),
            (lambda: nn.init.trunc_normal_(x), 0, 0.7737),
        ]:
            values = draw().cpu().double()
            self.assertAlmostEqual(values.mean().item(), mean, delta=0.025 * variance**0.5)
            self.assertAlmostEqual(values.var().item(), variance, delta=0.07 * variance)

    def test_checkpointing_repeats_dropout(self):
        x = torch.ones(100, device=DEVICE, requires_grad=True)
        y = torch.utils.checkpoint.checkpoint(lambda z: F.dropout(z) * z, x, use_reentrant=False)
        y.sum().backward()
        assert_close(x.grad, 2 * y)


class Failures(Case):
    def test_a_missing_op_warns_once_and_runs_on_the_cpu(self):
        x = torch.rand(3)
        with self.assertWarnsRegex(nngrad.torch.FallbackWarning, "aten::special_airy_ai") as caught:
            torch.special.airy_ai(x.to(DEVICE))
        self.assertEqual(caught.filename, __file__)
        assert_close(torch.special.airy_ai(x.to(DEVICE)), torch.special.airy_ai(x).to(DEVICE))

    def test_lazy_conjugates_and_negations_are_kept(self):
        def program(device):
            z = torch.randn(3, 3, dtype=torch.complex64).to(device).conj()
            return [torch.linalg.solve_triangular(x, x.T, upper=True) for x in (z, z.imag)]

        with self.assertWarns(nngrad.torch.FallbackWarning):
            self.agree(program, rtol=1e-4, atol=1e-4)

    def test_bad_arguments_give_pytorchs_errors_at_once(self):
        x = torch.ones(2, 3, device=DEVICE)
        for call, words in [
            (lambda: x @ x, "cannot be multiplied"),
            (lambda: x + x.T, "broadcast"),
            (lambda: x + x.cpu(), "same device"),
            (lambda: x.cpu().add_(x), "same device"),
            (lambda: x.T.view(-1), "view size is not compatible"),
            (lambda: x.long().add_(0.5), "can't be cast"),
            (lambda: x[0].expand(2, 3).add_(1), "more than one element"),
            (lambda: F.linear(x, x.double()), "same dtype"),
            (lambda: F.layer_norm(x, [3], x[0, :2]), "normalized_shape"),
            (lambda: torch.ones(1, device="nngrad:1"), "no nngrad:1"),
        ]:
            with self.subTest(words), self.assertRaisesRegex(RuntimeError, words):
                call()

    def test_a_bad_index_is_reported_and_changes_no_weight(self):
        table = nn.Embedding(4, 2).to(DEVICE)
        before, optimizer = table.weight.detach().cpu(), torch.optim.SGD(table.parameters(), 1)
        with self.assertRaisesRegex(IndexError, "index 9 is out of range for size 4"):
            (loss := table(torch.tensor([1, 9], device=DEVICE)).sum()).backward()
            optimizer.step()
            loss.item()
        assert_close(table.weight.detach().cpu(), before)

    def test_threads_share_the_device(self):
        def work(at):
            totals[at] = sum(
                (torch.full((3,), at + i).to(DEVICE) * 2).sum().item() for i in range(200)
            )

        totals = [0] * 3
        threads = [threading.Thread(target=work, args=[at]) for at in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(totals, [6 * (200 * at + 19900) for at in range(3)])


class Memory(Case):
    def assert_flat(self, step, steps=10_000):
        def held():
            torch.nngrad.synchronize()
            gc.collect()
            return [count(name) for name in ("device_bytes", "nodes", "plans")] + [
                len(gc.get_objects())
            ]

        for at in range(steps):
            step(at)
            if at == steps // 5:
                *exact, objects = held()
                resident = resident_kib()
        self.assertLess(resident_kib() - resident, 2048)
        *now, objects_now = held()
        self.assertLess(objects_now - objects, 500)
        self.assertTrue(
            all(a <= b * 1.1 + 2 for a, b in zip(now, exact, strict=True)), (now, exact)
        )

    def test_training_is_flat(self):
        for wrap in (lambda function: function), nngrad.torch.compile:
            model = network().append(nn.Dropout(0.1)).to(DEVICE)
            optimizer = torch.optim.AdamW(model.parameters())
            schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)
            total = torch.zeros(1, device=DEVICE)

            @wrap
            def train(x, model=model, optimizer=optimizer):
                optimizer.zero_grad()
                (loss := model(x).square().mean()).backward()
                optimizer.step()
                return loss.detach()

            def step(_, train=train, schedule=schedule):
                nonlocal total
                total = total + train(torch.randn(5, 2, 4, 4).to(DEVICE))
                schedule.step()

            self.assert_flat(step)

    def test_a_loop_that_reads_nothing_still_runs(self):
        weight = torch.ones(3, device=DEVICE, requires_grad=True)
        runs = count("runs")
        for _ in range(40):
            weight.square().sum().backward()
            with torch.no_grad():
                weight -= 0.1 * weight.grad
                weight.grad = None
        self.assertGreaterEqual(count("runs") - runs, 19)
        assert_close(weight.detach().cpu(), torch.full([3], 0.8**40))


def resident_kib():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() // 1024


if __name__ == "__main__":
    unittest.main()
