"""The training workloads of nnbench in PyTorch, each set up in the fastest way known to us."""

# PyTorch is optional, so its types may be unknown.
# mypy: allow-subclassing-any

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from cases import Sizes
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn import functional

Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]


@dataclass
class Training:
    model: nn.Module
    loss: Loss
    x: Tensor
    y: Tensor
    rule: str = "adamw"
    is_per_sample: bool = False


def regress(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return functional.mse_loss(model(x), y)


def classify(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return functional.cross_entropy(model(x).flatten(0, -2), y.flatten())


def burgers(model: nn.Module, x: Tensor, _: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    u = model(x)
    (slopes,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    (bends,) = torch.autograd.grad(slopes[:, 0].sum(), x, create_graph=True)
    return (slopes[:, 1] + u[:, 0] * slopes[:, 0] - 0.01 * bends[:, 0]).square().mean()


def linear(sizes: Sizes) -> Training:
    x, y = torch.randn(sizes.batch, 2), torch.randn(sizes.batch, sizes.width)
    return Training(nn.Linear(2, sizes.width), regress, x, y, "sgd")


def mlp(sizes: Sizes) -> Training:
    width, half = sizes.width, (sizes.width + 1) // 2
    model = nn.Sequential(
        nn.Linear(784, width), nn.ReLU(), nn.Linear(width, half), nn.ReLU(), nn.Linear(half, 10)
    )
    labels = torch.randint(10, (sizes.batch,))
    return Training(model, classify, torch.randn(sizes.batch, 784), labels)


def pinn(sizes: Sizes) -> Training:
    model = nn.Sequential()
    for index in range(sizes.depth):
        model.extend([nn.Linear(sizes.width if index else 2, sizes.width), nn.Tanh()])
    model.append(nn.Linear(sizes.width, 1))
    return Training(model, burgers, torch.rand(sizes.batch, 2), torch.zeros(1))


def cnn(sizes: Sizes) -> Training:
    model = nn.Sequential()
    for inputs, outputs in (1, sizes.width), (sizes.width, 2 * sizes.width):
        model.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)])
    model.extend([nn.Flatten(), nn.Linear(2 * sizes.width * (sizes.length // 4) ** 2, 10)])
    x = torch.randn(sizes.batch, 1, sizes.length, sizes.length)
    return Training(model, classify, x, torch.randint(10, (sizes.batch,)))


def normalised(inputs: int, outputs: int, window: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first, second = normalised(inputs, outputs, 3, stride), normalised(outputs, outputs, 3, 1)
        self.main = nn.Sequential(*first, nn.ReLU(), *second)
        self.skip = nn.Sequential(*(normalised(inputs, outputs, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + self.skip(x)


def resnet18(sizes: Sizes) -> Training:
    channels = sizes.width
    model = nn.Sequential(*normalised(3, channels, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for stride in 1, 1, 2, 1, 2, 1, 2, 1:
        model.extend([Residual(channels, channels * stride, stride), nn.ReLU()])
        channels *= stride
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)])
    x = torch.randn(sizes.batch, 3, sizes.length, sizes.length)
    return Training(model, classify, x, torch.randint(1000, (sizes.batch,)), "momentum")


def unet_block(inputs: int, outputs: int) -> nn.Module:
    layers = nn.Sequential()
    for channels in inputs, outputs:
        convolution = nn.Conv3d(channels, outputs, 3, padding=1, bias=False)
        layers.extend([convolution, nn.GroupNorm(outputs, outputs), nn.ReLU()])
    return layers


class UnetLevel(nn.Module):
    def __init__(self, inputs: int, width: int, count: int) -> None:
        super().__init__()
        self.before, self.after = unet_block(inputs, width), unet_block(2 * width, width)
        up = nn.ConvTranspose3d(2 * width, width, 2, 2)
        self.coarse = nn.Sequential(nn.MaxPool3d(2), unet_levels(width, 2 * width, count - 1), up)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.before(x)
        return self.after(torch.cat([fine, self.coarse(fine)], 1))


def unet_levels(inputs: int, width: int, count: int) -> nn.Module:
    return UnetLevel(inputs, width, count) if count > 1 else unet_block(inputs, width)


def label_voxels(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return functional.cross_entropy(model(x), y)


def unet3d(sizes: Sizes) -> Training:
    model = nn.Sequential(unet_levels(1, sizes.width, sizes.depth), nn.Conv3d(sizes.width, 3, 1))
    sides = (sizes.length,) * 3
    x, y = torch.randn(sizes.batch, 1, *sides), torch.randint(3, (sizes.batch, *sides))
    return Training(model, label_voxels, x, y)


class FourierLayer(nn.Module):
    def __init__(self, modes: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(modes, width, width, 2) / width)
        self.local = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        modes = torch.fft.rfft(x, dim=1)[:, : len(self.weight)].transpose(0, 1).contiguous()
        modes = torch.bmm(modes, torch.view_as_complex(self.weight)).transpose(0, 1)
        return functional.gelu(torch.fft.irfft(modes, x.shape[1], dim=1) + self.local(x))


def fno(sizes: Sizes) -> Training:
    width, modes = sizes.width, (sizes.length + 7) // 8
    layers = (FourierLayer(modes, width) for _ in range(sizes.depth))
    model = nn.Sequential(nn.Linear(2, width), *layers)
    model.extend([nn.Linear(width, 128), nn.GELU(), nn.Linear(128, 1)])
    x, y = torch.randn(sizes.batch, sizes.length, 2), torch.randn(sizes.batch, sizes.length, 1)
    return Training(model, regress, x, y)


class Covariance(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.log_lengths = nn.Parameter(torch.zeros(features))
        self.log_signal = nn.Parameter(torch.zeros(1))
        self.log_noise = nn.Parameter(torch.full((1,), -2.0))

    def forward(self, x: Tensor) -> Tensor:
        x = x / self.log_lengths.exp()
        halves = 0.5 * x.square().sum(1, keepdim=True)
        exponent = torch.addmm(self.log_signal - halves, x, x.T) - halves.T
        return exponent.exp() + self.log_noise.exp().expand(len(x)).diag()


def unlikelihood(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    factor = torch.linalg.cholesky_ex(model(x)).L  # which does not wait for a GPU
    whitened = torch.linalg.solve_triangular(factor, y, upper=False)
    return 0.5 * whitened.square().sum() + factor.diagonal().log().sum()


def gp(sizes: Sizes) -> Training:
    x, y = torch.randn(sizes.batch, sizes.width), torch.randn(sizes.batch, 1)
    return Training(Covariance(sizes.width), unlikelihood, x, y)


class Integrator(nn.Module):
    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.field = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 2))
        self.steps = steps

    def forward(self, y: Tensor) -> Tensor:
        first, last, h = self.field[0], self.field[2], 1 / self.steps
        inner, inner_bias, outer, outer_bias = first.weight.T, first.bias, last.weight.T, last.bias

        def field(y: Tensor) -> Tensor:  # without the cost of calling modules
            return torch.addmm(outer_bias, torch.addmm(inner_bias, y, inner).tanh(), outer)

        for _ in range(self.steps):
            k1 = field(y)
            k2 = field(y.add(k1, alpha=h / 2))
            k3 = field(y.add(k2, alpha=h / 2))
            k4 = field(y.add(k3, alpha=h))
            y = y.add(k1.add(k2, alpha=2).add(k3, alpha=2) + k4, alpha=h / 6)
        return y


def ode(sizes: Sizes) -> Training:
    x, y = torch.randn(2, sizes.batch, 2)
    return Training(Integrator(sizes.width, sizes.length), regress, x, y)


class CharacterLstm(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.token = nn.Embedding(96, sizes.width)
        self.lstm = nn.LSTM(sizes.width, sizes.width, sizes.depth, batch_first=True)
        self.head = nn.Linear(sizes.width, 96)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.token(ids))[0])


class Block(nn.Module):
    """TransformerEncoderLayer's weights, without the copies that its forward pass makes."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(width, heads)
        self.linear1, self.linear2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        attention = self.self_attn
        packed = functional.linear(self.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
        q, k, v = packed.unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + attention.out_proj(mixed.transpose(1, 2).flatten(2))
        return x + self.linear2(functional.gelu(self.linear1(self.norm2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, sizes: Sizes, rows: int, head_width: int) -> None:
        super().__init__()
        width = sizes.width
        self.token, self.position = nn.Embedding(rows, width), nn.Embedding(sizes.length, width)
        for table in self.token, self.position:
            nn.init.normal_(table.weight, std=0.02)
        blocks = (Block(width, max(1, width // head_width)) for _ in range(sizes.depth))
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.blocks(self.token(ids) + self.position.weight)
        return functional.linear(self.norm(x), self.token.weight)


def language_model(model: nn.Module, sizes: Sizes, tokens: int) -> Training:
    x, y = torch.randint(tokens, (2, sizes.batch, sizes.length))
    return Training(model, classify, x, y)


def gpt_small(sizes: Sizes) -> Training:
    return language_model(Gpt(sizes, 96, 32), sizes, 96)


def per_sample(build: Callable[[Sizes], Training]) -> Callable[[Sizes], Training]:
    return lambda sizes: replace(build(sizes), is_per_sample=True)


def clipped_gradients(work: Training, x: Tensor, y: Tensor) -> tuple[list[Tensor], Tensor]:
    """The mean of the samples' gradients, each clipped to a norm of 1; and the mean loss."""

    def loss_of(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return work.loss(partial(functional_call, work.model, weights), x[None], y[None])

    weights = {name: weight.detach() for name, weight in work.model.named_parameters()}
    gradients, losses = vmap(grad_and_value(loss_of), (None, 0, 0))(weights, x, y)
    norms = torch.stack([each.flatten(1).norm(dim=1) for each in gradients.values()]).norm(dim=0)
    shares = norms.reciprocal().clamp(max=1) / len(x)
    return [torch.tensordot(shares, each, 1) for each in gradients.values()], losses.mean()


WORKLOADS: dict[str, tuple[Callable[[Sizes], Training], Sizes]] = {
    "linear": (linear, Sizes(100, 16)),
    "mlp": (mlp, Sizes(128, 256)),
    "cnn": (cnn, Sizes(128, 32, 0, 28)),
    "pinn": (pinn, Sizes(4096, 64, 4)),
    "lstm": (lambda s: language_model(CharacterLstm(s), s, 96), Sizes(32, 256, 1, 64)),
    "gpt_small": (gpt_small, Sizes(16, 128, 4, 64)),
    "resnet18": (resnet18, Sizes(8, 64, 0, 224)),
    "gpt2": (lambda s: language_model(Gpt(s, 50304, 64), s, 50257), Sizes(2, 768, 12, 128)),
    "fno": (fno, Sizes(8, 32, 4, 8192)),
    "gp": (gp, Sizes(1000, 4)),
    "ode": (ode, Sizes(16, 32, 0, 10000)),
    "unet3d": (unet3d, Sizes(2, 16, 3, 48)),
    "per_sample_mlp": (per_sample(mlp), Sizes(128, 256)),
    "per_sample_cnn": (per_sample(cnn), Sizes(128, 32, 0, 28)),
    "per_sample_gpt": (per_sample(gpt_small), Sizes(16, 128, 4, 64)),
}
GPU_SIZES = {
    "fno": Sizes(batch=32, width=64),
    "unet3d": Sizes(width=32, depth=4, length=96),
    "resnet18": Sizes(batch=128),
    "gpt2": Sizes(batch=8, length=1024),
}


def sizes_for(name: str, device: str, asked: Sizes) -> Sizes:
    if device == "cuda":
        asked = asked.filled_from(GPU_SIZES.get(name, Sizes()))
    return asked.filled_from(WORKLOADS[name][1])


def replayed(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """The step as a CUDA graph."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay(_keeps_the_model: object = step) -> Tensor:
        graph.replay()
        return loss

    return replay


def make_step(work: Training, device: str, precision: str, mode: str) -> Callable[[], Tensor]:
    """A function that takes one training step, and returns its loss."""
    gpu, mixed, exact = device == "cuda", precision == "bf16", precision == "fp32"
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = not exact
    model, x, y = work.model.to(device).train(), work.x.to(device), work.y.to(device)
    if x.dim() >= 4 and not (exact and gpu) and not work.is_per_sample:
        layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        model, x = model.to(memory_format=layout), x.contiguous(memory_format=layout)
    parameters = model.parameters()
    if work.rule == "adamw":
        optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True, capturable=mode == "graph")
    else:
        momentum = 0.9 if work.rule == "momentum" else 0
        optimizer = torch.optim.SGD(parameters, 1e-3, momentum, fused=True)
    loss_of, gradients_of = work.loss, clipped_gradients
    if mode == "compile":
        compiled = partial(torch.compile, mode="reduce-overhead" if gpu else None)
        loss_of, gradients_of = compiled(loss_of), compiled(gradients_of)

    def step() -> Tensor:
        optimizer.zero_grad()
        autocast = torch.autocast(device, torch.bfloat16, cache_enabled=False)
        with autocast if mixed else contextlib.nullcontext():
            gradients, loss = (
                gradients_of(work, x, y) if work.is_per_sample else ([], loss_of(model, x, y))
            )
        if work.is_per_sample:
            for weight, gradient in zip(model.parameters(), gradients, strict=True):
                weight.grad = gradient
        else:
            loss.backward()
        optimizer.step()
        return loss

    return replayed(step) if mode == "graph" else step
