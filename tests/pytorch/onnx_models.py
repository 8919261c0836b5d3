"""Well-known architectures in plain PyTorch, to be exported with random weights."""

import torch
from torch import nn


def conv_norm(inputs, outputs, size, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class Residual(nn.Module):
    def __init__(self, main, skip):
        super().__init__()
        self.main, self.skip = main, skip

    def forward(self, x):
        return self.main(x) + self.skip(x)


def classifier(width):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)]


def resnet18():
    layers, inputs = [conv_norm(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = outputs // inputs
        main = nn.Sequential(
            conv_norm(inputs, outputs, 3, stride),
            conv_norm(outputs, outputs, 3, activation=nn.Identity),
        )
        skip = (
            conv_norm(inputs, outputs, 1, 2, activation=nn.Identity)
            if stride == 2
            else nn.Identity()
        )
        layers += [Residual(main, skip), nn.ReLU()]
        inputs = outputs
    return nn.Sequential(*layers, *classifier(512))


def mobilenet_v2():
    layers, inputs = [conv_norm(3, 32, 3, 2, activation=nn.ReLU6)], 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, outputs, count, stride in stages:
        for i in range(count):
            hidden = inputs * expansion
            block = nn.Sequential(
                conv_norm(inputs, hidden, 1, activation=nn.ReLU6)
                if expansion > 1
                else nn.Identity(),
                conv_norm(hidden, hidden, 3, 1 if i else stride, hidden, nn.ReLU6),
                conv_norm(hidden, outputs, 1, activation=nn.Identity),
            )
            layers.append(Residual(block, nn.Identity()) if i else block)
            inputs = outputs
    return nn.Sequential(
        *layers, conv_norm(320, 1280, 1, activation=nn.ReLU6), nn.Dropout(0.2), *classifier(1280)
    )


class VisionTransformer(nn.Module):
    """ViT-Tiny, for pictures of 64 by 64."""

    def __init__(self, width=192):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, 17, width))
        options = {"activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 3, 4 * width, **options) for _ in range(12))
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 32, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


# Each with the shape of one sample.
MODELS = {
    "resnet18": (resnet18, (3, 64, 64)),
    "mobilenet_v2": (mobilenet_v2, (3, 64, 64)),
    "vit": (VisionTransformer, (3, 64, 64)),
    "lstm": (Lstm, (12, 16)),
}
