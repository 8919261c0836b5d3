"""Checks the two fine-tuning examples against PyTorch, on the published weights.

For each model: the outputs and a gradient, ten steps of the example program itself, and what it
saved, exported to ONNX Runtime.
"""

import ctypes as c
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import onnx
import onnxruntime
import torch
from binding import ROOT, Context
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

EXAMPLES = ROOT / "build/examples"
RESNET, GPT2 = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
STEPS = 10


def check(what, ours, theirs, tolerance=1e-4):
    ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
    error = ((ours - theirs).abs().max() / theirs.abs().max()).item()
    print(f"{what}: within {error:.1e}", flush=True)
    if ours.shape != theirs.shape or not error <= tolerance:
        sys.exit(f"that is more than {tolerance}:\n{ours}\n{theirs}")


def load(context, name, path):
    function = getattr(c.CDLL(EXAMPLES / "libpretrained-models.so"), f"load_{name}")
    function.restype = c.c_void_p
    model = function(c.c_void_p(context.handle), path.encode())
    context.check()
    return model


def check_export(what, context, model, weights, x):
    """Loads what an example saved, and exports it from one sample to run on all of x."""
    io, model = c.CDLL(ROOT / "build/lib/libnngrad-io.so"), c.c_void_p(model)
    for name, value in load_file(weights).items():
        context.assign(context.layer_variable(model, name), context.upload(value))
    context.set_training(model, False)
    path = str(weights.with_suffix(".onnx"))
    io.nn_onnx_write(model, c.byref(context.upload(x[:1])), 1, path.encode(), None)
    ours = context.download(context.forward(model, context.upload(x)))
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    check(what, ours, session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


def run_example(name, *arguments):
    command = [EXAMPLES / name, *map(str, arguments)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)], output


def train(optimizer, loss_at, factor_at=lambda step: 1):
    losses = []
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor_at)
    for step in range(STEPS):
        optimizer.zero_grad()
        losses.append(loss_at(step))
        losses[-1].backward()
        optimizer.step()
        schedule.step()
    return [loss.item() for loss in losses]


def resnet18(weights, x, training):
    def normalised(x, convolution, norm, stride):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        names = "running_mean", "running_var", "weight", "bias"
        learns = training and weights[f"{norm}.weight"].requires_grad
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names), learns)

    x = functional.max_pool2d(normalised(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in [f"layer{stage}.{block}." for stage in range(1, 5) for block in range(2)]:
        shrinks = f"{at}downsample.0.weight" in weights
        branch = normalised(x, f"{at}conv1", f"{at}bn1", 1 + shrinks).relu()
        skip = normalised(x, f"{at}downsample.0", f"{at}downsample.1", 2) if shrinks else x
        x = (normalised(branch, f"{at}conv2", f"{at}bn2", 1) + skip).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def write_pictures(folder):
    """Three classes of noisy stripes."""
    pictures, labels = [], torch.arange(6) % 3
    for index, label in enumerate(labels.tolist()):
        places = torch.arange(224.0)
        stripes = torch.sin((places * (label != 0) + places[:, None] * (label != 1)) / (3 + index))
        pictures.append((100 + 60 * stripes + 90 * torch.rand(3, 224, 224)).byte())
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pictures[-1].permute(1, 2, 0).numpy()).save(folder / f"{label}/{index}.png")
    return torch.stack(pictures).float(), labels


def check_resnet18(folder):
    path = hf_hub_download(RESNET, "model.safetensors")
    weights, context = load_file(path), Context()
    model = load(context, "resnet18", path)
    context.set_training(model, False)
    x = torch.randn(2, 3, 96, 96)
    ours = context.forward(model, context.upload(x))
    kernel = weights["layer3.0.conv1.weight"].requires_grad_()
    theirs = resnet18(weights, x, False)
    check("ResNet-18 outputs", context.download(ours), theirs)
    our_kernel = context.layer_variable(model, "layer3.0.conv1.weight")
    gradient = context.grad(context.sum(context.square(ours), None, False), our_kernel)
    wanted = torch.autograd.grad(theirs.square().sum(), kernel)[0]
    check("ResNet-18 gradient", context.download(gradient), wanted)

    x, labels = write_pictures(folder / "pictures")
    tuned = folder / "resnet18.safetensors"
    losses, _ = run_example("finetune_resnet18", path, folder / "pictures", tuned, STEPS, 0)
    x = (x - x.mean((0, 2, 3), True)) / x.std((0, 2, 3), correction=0, keepdim=True)
    weights |= {"fc.weight": torch.zeros(3, 512), "fc.bias": torch.zeros(3)}
    names = [name for name in weights if re.match(r"(layer[34]|fc).*(weight|bias)", name)]
    optimizer = torch.optim.SGD([weights[name].requires_grad_() for name in names], 0.01, 0.9)
    # For pretrained weights, nn_fit lets the rate fall to zero after a tenth of the steps.
    wanted = train(
        optimizer,
        lambda _: functional.cross_entropy(resnet18(weights, x, True), labels),
        lambda step: min(1, (STEPS - step) / (STEPS - 1)),
    )
    check("ResNet-18 fine-tuning losses", losses, wanted)
    check("ResNet-18 saved head", load_file(tuned)["fc.weight"], weights["fc.weight"])
    context.layer_set_child(model, "fc", context.linear(512, 3, None))
    check_export("ResNet-18 exported", context, model, tuned, x[:3])


def check_gpt2(folder):
    path = hf_hub_download(GPT2, "model.safetensors")
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    tokens = torch.tensor(tokenizer((ROOT / "LICENSE").read_text() * 3)["input_ids"])
    numpy.save(folder / "tokens.npy", tokens.numpy())
    # In f32, PyTorch's own gradient is 2e-4 away from this one.
    reference = AutoModelForCausalLM.from_pretrained(GPT2).eval().double()

    context = Context()
    model = load(context, "gpt2", path)
    ours = context.forward(model, context.upload(tokens[None, :20]))
    theirs = reference(tokens[None, :20]).logits
    check("GPT-2 outputs", context.download(ours), theirs)
    loss = context.cross_entropy(context.select(ours, 0, 0), context.upload(tokens[1:21]), None)
    gradient = context.grad(loss, context.layer_variable(model, "h.0.self_attn.in_proj_weight"))
    functional.cross_entropy(theirs[0], tokens[1:21]).backward()
    wanted = reference.transformer.h[0].attn.c_attn.weight.grad.T
    check("GPT-2 gradient", context.download(gradient), wanted)
    reference.zero_grad()
    reference.float()

    def loss_at(step):
        start = step % ((len(tokens) - 1) // 128) * 128
        scores = reference(tokens[start : start + 128].view(2, 64)).logits
        return functional.cross_entropy(scores.flatten(0, 1), tokens[start + 1 : start + 129])

    arguments = path, folder / "tokens.npy", folder / "gpt2.safetensors", STEPS
    losses, output = run_example("finetune_gpt2", *arguments)
    wanted = train(torch.optim.AdamW(reference.parameters(), 5e-5), loss_at)
    check("GPT-2 fine-tuning losses", losses, wanted)
    print(repr(tokenizer.decode([int(word) for word in output.split("sample:")[1].split()])))

    adapted, _ = run_example("finetune_gpt2", *arguments, 4)
    check("GPT-2 first loss with adapters", adapted[0], wanted[0])
    saved = load_file(folder / "gpt2.safetensors")
    if not all("_lora." in name for name in saved) or sum(adapted[-4:]) > 0.9 * sum(adapted[:4]):
        sys.exit(f"the adapters did not train alone: {list(saved)}, {adapted}")
    context.lora_attach(model, "h.*.self_attn", 4, 8)
    check_export("GPT-2 exported", context, model, arguments[2], tokens[:32].view(2, 16))


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        check_resnet18(Path(name))
        check_gpt2(Path(name))
