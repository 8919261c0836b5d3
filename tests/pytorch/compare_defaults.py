"""nntrain with default options, beside sound recipes in PyTorch and scikit-learn."""

import argparse
import gzip
import json
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision import transforms

# Of Fashion-MNIST: T-shirt, pullover, dress, coat and shirt, which are the most alike.
CLASSES = [0, 2, 3, 4, 6]
EACH, FRESH_EACH = 20, 100
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PREPROCESS = transforms.Compose(
    [
        transforms.Resize(256, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def fresh_score(options, folder, training, fresh, pattern):
    """Trains with nntrain, and returns the figure that nnrun prints for the fresh data."""
    model = str(folder / "model.onnx")
    train = [options.tools / "nntrain", *training, "--out", model, "--force", "--json"]
    lines = subprocess.run(train, check=True, capture_output=True, text=True).stdout
    assert json.loads(lines.splitlines()[-1])["test_samples"] > 0
    score = [options.tools / "nnrun", model, fresh, "--score"]
    return float(re.search(pattern, subprocess.check_output(score, text=True))[1])


def write_pictures(options, folder, first, count):
    def read(name, header):
        return np.frombuffer(gzip.open(options.fashion / name).read()[header:], np.uint8)

    pixels = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read("t10k-labels-idx1-ubyte.gz", 8)
    for label in CLASSES:
        (folder / str(label)).mkdir(parents=True)
        for i, picture in enumerate(pixels[labels == label][first : first + count]):
            Image.fromarray(picture).save(folder / str(label) / f"{i}.png")
    return folder


def resnet(options):
    model = torchvision.models.resnet18()
    missing = model.load_state_dict(load_file(options.weights), strict=False).missing_keys
    assert all(name.startswith("fc.") for name in missing)
    return model


def batches(folder, shuffle):
    pictures = list(torchvision.datasets.ImageFolder(folder, PREPROCESS))
    return torch.utils.data.DataLoader(pictures, 16, shuffle)


def pytorch_accuracy(options, training, fresh):
    """Every weight trains, on all the pictures, with the model's own preprocessing."""
    model = resnet(options)
    model.fc = torch.nn.Linear(512, len(CLASSES))
    body = [p for name, p in model.to(DEVICE).named_parameters() if not name.startswith("fc.")]
    groups = [{"params": body, "lr": options.rate}, {"params": model.fc.parameters(), "lr": 1e-3}]
    optimizer = torch.optim.AdamW(groups)
    loader, epochs = batches(training, True), 15
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE)).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    with torch.no_grad():
        right = [model(x.to(DEVICE)).argmax(1).cpu() == y for x, y in batches(fresh, False)]
    return 100 * torch.cat(right).float().mean().item()


def check_resnet(options, folder):
    exported = str(folder / "resnet18.onnx")
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(resnet(options).eval(), example, exported, verbose=False)
    fresh = write_pictures(options, folder / "fresh", 500, FRESH_EACH)
    results = []
    for draw in range(options.draws):
        torch.manual_seed(draw)
        training = write_pictures(options, folder / f"training{draw}", draw * EACH, EACH)
        command = ["--data", training, "--model", exported]
        results.append(
            [
                fresh_score(options, folder, command, fresh, r"accuracy ([\d.]+)%"),
                fresh_score(
                    options, folder, [*command, "--freeze", "*"], fresh, r"accuracy ([\d.]+)%"
                ),
                pytorch_accuracy(options, training, fresh),
            ]
        )
    ours, frozen, theirs = np.mean(results, 0)
    print(f"ResNet-18: nntrain {ours:.1f}%, with --freeze '*' {frozen:.1f}%, PyTorch {theirs:.1f}%")
    return ours >= theirs - 3


def noisy_rows(random, count):
    x = random.normal(size=(count, 5))
    return np.c_[x, x[:, 0] + np.abs(x[:, 1]) + random.normal(size=count)]


def check_regression(options, folder):
    def write(name, rows):
        np.savetxt(folder / name, rows, "%.4f", ",", header="a,b,c,d,e,y", comments="")
        return folder / name

    random = np.random.default_rng(0)
    fresh = noisy_rows(random, 2000)
    results = []
    for draw in range(20):
        rows = noisy_rows(random, 95)
        command = ["--data", write("rows.csv", rows), "--target", "y"]
        ours = fresh_score(options, folder, command, write("fresh.csv", fresh), r"R² (\S+)")
        peer = make_pipeline(StandardScaler(), MLPRegressor(early_stopping=True, random_state=draw))
        peer.fit(rows[:, :-1], rows[:, -1])
        results.append([ours, peer.score(fresh[:, :-1], fresh[:, -1])])
    ours, theirs = np.mean(results, 0)
    print(f"95 noisy rows: R² {ours:.3f} by nntrain, {theirs:.3f} by scikit-learn's MLP")
    return ours >= theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, default=Path("build/bin"))
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--weights", help="default: those of timm/resnet18.tv_in1k")
    parser.add_argument("--rate", type=float, default=1e-4, help="of PyTorch's recipe")
    parser.add_argument("--draws", type=int, default=1, help="of 100 pictures; 0 skips them")
    options = parser.parse_args()
    if options.draws and not options.weights:
        from huggingface_hub import hf_hub_download

        options.weights = hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        passed = check_regression(options, Path(folder))
        passed &= not options.draws or check_resnet(options, Path(folder))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
