"""Times a training step of ResNet-18: imported from PyTorch's ONNX file, and built from layers."""

import argparse
import statistics
import tempfile
import time
import warnings

import torch
from binding import Context
from onnx_models import resnet18


def imported(nn):
    with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            resnet18(),
            (torch.randn(2, 3, 64, 64),),
            file.name,
            dynamo=False,
            input_names=["x"],
            dynamic_axes={"x": [0, 2, 3]},
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
        return nn.onnx_read(file.name)


def from_layers(nn, module):
    """The library's own layers for a module of that model."""
    match module:
        case torch.nn.Conv2d():
            options = nn.options("conv_layer", stride=module.stride, padding=module.padding, bias=0)
            return nn.conv2d_layer(
                module.in_channels, module.out_channels, *module.kernel_size, options
            )
        case torch.nn.BatchNorm2d():
            return nn.batch_norm_layer(module.num_features, None)
        case torch.nn.ReLU():
            return nn.layer_build("relu", None, 0)
        case torch.nn.MaxPool2d():
            return nn.max_pool2d_layer(3, 3, nn.options("pool", stride=(2, 2), padding=(1, 1)))
        case torch.nn.AdaptiveAvgPool2d():
            return nn.adaptive_avg_pool2d_layer(1, 1)
        case torch.nn.Flatten():
            return nn.flatten_layer()
        case torch.nn.Linear():
            return nn.linear(module.in_features, module.out_features, None)
        case torch.nn.Sequential() | torch.nn.Identity():
            sequence = nn.sequential()
            for child in module.children():
                nn.append(sequence, from_layers(nn, child))
            return sequence
    return nn.residual_layer(from_layers(nn, module.main), from_layers(nn, module.skip))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    nn = Context("nngrad-io", ["io/onnx.h"])
    models = {"imported": imported(nn), "layers": from_layers(nn, resnet18())}
    optimizers = {name: nn.sgd(model, 1e-3, None) for name, model in models.items()}
    x = nn.upload(torch.randn(arguments.batch, 3, 224, 224))
    labels = nn.upload(torch.randint(1000, (arguments.batch,)))
    seconds = {name: [] for name in models}
    for _ in range(1 + arguments.rounds):
        for name, model in models.items():
            start, scope = time.perf_counter(), nn.scope_begin()
            nn.minimize(optimizers[name], nn.cross_entropy(nn.forward(model, x), labels, None))
            nn.scope_end(scope)
            nn.synchronize()
            seconds[name].append(time.perf_counter() - start)
            nn.check()
    for name, times in seconds.items():
        print(f"{name}: {1e3 * statistics.median(times[1:]):.0f} ms")


if __name__ == "__main__":
    main()
