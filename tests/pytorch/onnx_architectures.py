"""Small models of many kinds. Each function gives one, and its inputs for a batch size."""

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional


class Formula(nn.Module):
    """A function of some modules and parameters, which it gets as attributes of `self`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def floats(*shape):
    return lambda count: (torch.randn(count, *shape),)


def tokens(length=6):
    return lambda count: (torch.randint(1, 30, (count, length)),)


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


def convnext():
    stage = torchvision.models.convnext.CNBlockConfig
    stages = [stage(8, 16, 2), stage(16, None, 1)]
    return torchvision.models.ConvNeXt(stages, layer_scale=0.5, num_classes=5), floats(3, 32, 32)


def swin():
    model = torchvision.models.SwinTransformer([2, 2], 8, [2, 2], [2, 2], [4, 4], num_classes=5)
    return model, floats(3, 16, 16)


def from_timm(name, size=32, **options):
    return lambda: (timm.create_model(name, num_classes=5, **options), floats(3, size, size))


def poolformer():
    return timm.models.MetaFormer(num_classes=5, depths=(1, 1), dims=(8, 16)), floats(3, 16, 16)


def from_transformers(family, inputs, **options):
    def build():
        sizes = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "use_cache": False}
        sizes |= {"num_attention_heads": 2, "intermediate_size": 24}
        config = transformers.AutoConfig.for_model(family, **(sizes | options))
        inner = transformers.AutoModel.from_config(config)
        inner = inner.encoder if family == "t5" else inner
        return Formula(lambda self, x: self.inner(x)[0], inner=inner), inputs

    return build


def bags(mode):
    return lambda: (nn.Sequential(nn.EmbeddingBag(30, 8, mode=mode), nn.Linear(8, 3)), tokens())


def ragged_bags():
    def inputs(count):
        return torch.randint(30, (4 * count,)), torch.arange(count) * 3, torch.rand(4 * count)

    bag = nn.EmbeddingBag(30, 8, mode="sum")
    return Formula(lambda self, *x: self.bag(*x), bag=bag), inputs


def volumes():
    layers = nn.Conv3d(2, 4, 3, padding=1), nn.InstanceNorm3d(4, affine=True), nn.MaxPool3d(2)
    layers += nn.ConvTranspose3d(4, 3, 2, 2), nn.AvgPool3d(2), nn.Upsample(None, 2, "trilinear")
    return nn.Sequential(*layers), floats(2, 4, 6, 4)


def spatial_transformer():
    def run(self, x):
        theta = self.locate(x.flatten(1)).view(-1, 2, 3)
        grid = functional.affine_grid(theta, x.shape, align_corners=False)
        return functional.grid_sample(x, grid, align_corners=False)

    return Formula(run, locate=nn.Linear(50, 6)), floats(2, 5, 5)


def fourier():
    def run(self, x):
        spectrum = torch.view_as_real(torch.fft.rfft(self.lift(x))) * self.modes
        return torch.fft.irfft(torch.view_as_complex(spectrum), 12)

    return Formula(run, lift=nn.Conv1d(2, 4, 1), modes=weight(4, 7, 2)), floats(2, 12)


def spectrogram():
    def run(self, x):
        window = torch.hann_window(16)
        frames = torch.stft(self.gain * x, 16, 4, window=window, return_complex=True)
        return self.out(torch.view_as_real(frames).square().sum(-1).mT)

    return Formula(run, gain=weight(64), out=nn.Linear(9, 3)), floats(64)


def patches():
    def run(self, x):
        columns = self.mix(functional.unfold(x, 3, padding=1, stride=2))
        y = functional.fold(columns, 6, 3, padding=1, stride=2)
        return functional.lp_pool2d(functional.pixel_shuffle(y, 2).abs() + 1, 2, 2)

    return Formula(run, mix=nn.Conv1d(18, 36, 1)), floats(2, 6, 6)


def deformable():
    def run(self, x):
        y = self.deform(x, self.offsets(x))
        boxes = torch.tensor([[0, 0.5, 0.5, 3, 4], [0, -1, 1, 4.5, 2]])
        return torchvision.ops.roi_align(y, boxes, 2, sampling_ratio=2, aligned=True)

    deform = torchvision.ops.DeformConv2d(2, 3, 3, padding=1)
    return Formula(run, deform=deform, offsets=nn.Conv2d(2, 18, 1)), floats(2, 5, 5)


def graph_network():
    def run(self, x):
        sources, targets = torch.tensor([[0, 1, 2, 3, 3], [1, 2, 0, 0, 1]])
        messages = self.edge(x[:, sources])
        return (
            torch.zeros_like(x).index_add(1, targets, messages).roll(1, 1) * x.det()[:, None, None]
        )

    return Formula(run, edge=nn.Linear(4, 4)), floats(4, 4)


def branching():
    """The exporter folds the weights of these branches, and merges their norms."""

    def run(self, x):
        h, ways = self.first(x), (self.up.forward, self.down.forward)
        return torch.cond(h.sum() > 0, *ways, (h,)) * torch.cond(h.sum() < 0, *ways, (h,))

    up, down = (nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 3)) for _ in range(2))
    return Formula(run, first=nn.Linear(4, 4), up=up, down=down), floats(5, 4)


def chunks():
    def run(self, x):
        first, second, third = self.wide(x).chunk(3, -1)
        return torch.stack([*first.unbind(1), *(second * third).unbind(1)]).repeat_interleave(2, -1)

    return Formula(run, wide=nn.Linear(4, 9)), floats(2, 4)


def recurrent():
    gru = nn.GRU(3, 4, 2, batch_first=True, bidirectional=True)
    return Formula(lambda self, x: self.gru(x)[0], gru=gru), floats(5, 3)


MODELS = {
    "convnext": convnext,
    "convnext_v2": from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "swin": swin,
    "poolformer": poolformer,
    "nfnet": from_timm("test_nfnet"),
    "bag_mean": bags("mean"),
    "bag_max": bags("max"),
    "ragged_bags": ragged_bags,
    "t5": from_transformers("t5", tokens(), d_kv=8, d_ff=24, attn_implementation="eager"),
    "deberta": from_transformers("deberta-v2", tokens(), relative_attention=True),
    "gemma": from_transformers("gemma2", tokens(), num_key_value_heads=1, head_dim=8),
    "mamba": from_transformers("mamba", tokens(4), state_size=4),
    "volumes": volumes,
    "spatial_transformer": spatial_transformer,
    "fourier": fourier,
    "spectrogram": spectrogram,
    "patches": patches,
    "deformable": deformable,
    "graph_network": graph_network,
    "branching": branching,
    "chunks": chunks,
    "recurrent": recurrent,
}
