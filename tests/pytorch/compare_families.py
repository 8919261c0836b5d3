"""Compares each family of pretrained models with transformers, timm and PEFT.

Arguments, if any, pick the cases to run by name."""

import ctypes as c
import shutil
import sys
import tempfile
from pathlib import Path

import family_cases as cases
import peft
import timm
import torch
import transformers as tf
from binding import ROOT, Context, Tensor
from huggingface_hub import snapshot_download
from llama_cpp_check import llama_cpp_probabilities
from PIL import Image

PUBLISHED = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "distilbert/distilgpt2": "gpt2",
    "distilbert/distilbert-base-uncased": "distilbert",
    "FacebookAI/roberta-base": "roberta",
    "google/vit-base-patch16-224": "vit",
    "microsoft/resnet-50": "resnet",
    "timm/resnet18.a1_in1k": "resnet18",
}
RATE = 0.01
failures = []


class Ours:
    """A folder's model in the library."""

    def __init__(self, name, **options):
        self.nn = nn = Context("nngrad-io", ["io/pretrained.h"])
        self.model = nn.pretrained_load(str(name), nn.options("pretrained", **options))
        nn.check()
        self.network = nn.pretrained_network(self.model)

    def __del__(self):
        self.nn.context_destroy()

    def forward(self, inputs):
        given, result = [self.nn.upload(x) for x in inputs.values()], Tensor()
        self.nn.forward_many(self.network, given, len(given), c.byref(result), 1)
        return result

    def logits(self, inputs):
        return self.nn.download(self.forward(inputs))

    def losses(self, inputs, targets):
        nn = self.nn
        nn.set_training(self.network, True)
        optimizer, losses = nn.sgd(self.network, RATE, None), []
        for _ in range(10):
            scope = nn.scope_begin()
            logits = nn.flatten(self.forward(inputs), 0, -2)
            loss = nn.cross_entropy(logits, nn.upload(targets), None)
            nn.want(loss)
            nn.minimize(optimizer, loss)
            losses.append(nn.item(loss))
            nn.scope_end(scope)
        nn.set_training(self.network, False)
        nn.check()
        return torch.tensor(losses)

    def generate(self, ids, prompt_length):
        """The logits after the prompt, and after each further token."""
        nn = self.nn
        nn.pretrained_set_cache(self.model, len(ids), ids.shape[1] + 3)
        parts = [ids[:, :prompt_length], *ids[:, prompt_length:].split(1, 1)]
        return torch.stack(
            [nn.download(nn.pretrained_next(self.model, nn.upload(x))) for x in parts], 1
        )

    def set_classes(self, *names):
        listed = (c.c_char_p * len(names))(*(name.encode() for name in names))
        self.nn.pretrained_set_classes(self.model, c.cast(listed, c.c_char_p), len(names))

    def save(self, path, **options):
        options = self.nn.options("pretrained_save", **options)
        self.nn.pretrained_save(self.model, str(path), options)
        self.nn.check()
        return path


def compare(what, got, want, tolerance=1e-4):
    """The tolerance is a share of the largest wanted value."""
    error = ((got - want).abs().max() / want.abs().max()).item()
    good = got.shape == want.shape and error <= tolerance
    print(f"  {what:34} {error:.1e}{'' if good else '  FAILED'}", flush=True)
    if not good:
        failures.append(what)


def their_losses(name, model, inputs, targets):
    optimizer, losses = torch.optim.SGD(model.train().parameters(), RATE), []
    with torch.enable_grad():
        for _ in range(10):
            logits = cases.logits(name, model, inputs).flatten(0, -2)
            loss = torch.nn.functional.cross_entropy(logits, targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    model.eval()
    return torch.tensor(losses)


def check_losses(what, name, ours, theirs, inputs, targets):
    """ResNets train in f64: in f32, rounding switches a few ReLUs, and the runs drift apart."""
    if "res" in name:
        ours.nn.layer_convert(ours.network, torch.float64)
        theirs, inputs = theirs.double(), {key: x.double() for key, x in inputs.items()}
    compare(what, ours.losses(inputs, targets), their_losses(name, theirs, inputs, targets))
    ours.nn.layer_convert(ours.network, torch.float32)


def check_whole(name, work, inputs, targets):
    ours, theirs = Ours(work / "base"), cases.load(name, work / "base")
    want = cases.logits(name, theirs, inputs)
    compare("logits", ours.logits(inputs), want)
    if name in cases.DECODERS:
        compare("logits with the cache", ours.generate(inputs["input_ids"], 6), want[:, 5:])
    check_losses("ten losses", name, ours, theirs, inputs, targets)
    trained = cases.load(name, ours.save(work / "trained", shard_bytes=30000))
    compare("the trained folder", cases.logits(name, trained, inputs), ours.logits(inputs))


def check_our_adapter(name, work, inputs, targets):
    ours, base = Ours(work / "base"), cases.load(name, work / "base")
    if name not in cases.DECODERS:
        ours.set_classes("no", "yes")
        if name in cases.TIMM:
            base.reset_classifier(2)
        else:
            base = cases.load(name, work / "base", num_labels=2, ignore_mismatched_sizes=True)
    ours.nn.pretrained_add_lora(ours.model, None, 4, 32)
    ours.losses(inputs, targets)
    got = ours.logits(inputs)
    adapted = peft.PeftModel.from_pretrained(base, ours.save(work / "adapter"))
    compare("our adapter in PEFT", cases.logits(name, adapted, inputs), got)
    compare("our adapter, read back", Ours(work / "adapter").logits(inputs), got)
    merged = cases.load(name, ours.save(work / "merged", merge=True))
    compare("the merged folder", cases.logits(name, merged, inputs), got)


def check_their_adapter(name, work, inputs, targets):
    """Also trains it on, with each block recomputed."""
    task = "CAUSAL_LM" if name in cases.DECODERS else "SEQ_CLS" if name in cases.ENCODERS else None
    base = cases.load(name, work / "base")
    head = (
        None if task else [base.default_cfg["classifier"] if name in cases.TIMM else "classifier"]
    )
    config = peft.LoraConfig(
        r=4,
        lora_alpha=4,
        use_rslora=True,
        fan_in_fan_out="gpt2" in name,
        task_type=task,
        target_modules=r".*(conv1|layer\.1\.convolution)" if "res" in name else "all-linear",
        exclude_modules=head,
        modules_to_save=head,
    )
    theirs = cases.shake(peft.get_peft_model(base, config)).eval()
    theirs.save_pretrained(work / "peft")
    ours = Ours(work / "base", adapter=str(work / "peft").encode())
    compare("PEFT's adapter", ours.logits(inputs), cases.logits(name, theirs, inputs))
    ours.nn.pretrained_set_recompute(ours.model, True)
    check_losses("ten losses with LoRA", name, ours, theirs, inputs, targets)
    if name in cases.DECODERS:
        check_gguf(name, ours, theirs, work, inputs["input_ids"][:1])


def check_gguf(name, ours, theirs, work, ids):
    if name not in ("llama", "qwen3", "gpt2") or not shutil.which("llama-server"):
        return
    adapter = ours.save(work / "adapter.gguf")
    got = llama_cpp_probabilities(cases.load(name, work / "base"), adapter, ids[0].tolist())
    want = theirs(input_ids=ids).logits[0, -1].softmax(0)
    compare("our adapter in llama.cpp", got, want, 1e-2)  # it looks GELU up in 16 bits


def check_tiny(name, work):
    cases.save_tiny(name, work / "base")
    side = 64 if name in cases.TIMM and "res" in name else 32
    inputs, targets = cases.batch(name, cases.load(name, work / "base"), side)
    for check in check_whole, check_our_adapter, check_their_adapter:
        check(name, work, inputs, targets)


def check_picture(name, folder, ours, theirs, work):
    """Returns the inputs. The resized levels may differ by rounding."""
    picture = Image.open(ROOT / "tests/data/noise.png").convert("RGB").resize((401, 300))
    picture.save(work / "picture.png")
    if name in cases.TIMM:
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
        want = prepare(picture)[None]
    else:
        want = tf.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt")
        want = want["pixel_values"]
    got = ours.nn.download(ours.nn.pretrained_read_picture(ours.model, str(work / "picture.png")))
    compare("a prepared picture", got, want, 2e-2)
    return {"pixel_values": want}


def check_published(hub_name, work):
    name = PUBLISHED[hub_name]
    folder = snapshot_download(
        hub_name, allow_patterns=["config.json", "*_config.json", "model.safetensors"]
    )
    ours = Ours(hub_name)
    if name in cases.ENCODERS:  # the body from the hub, under our new head
        ours.set_classes("no", "yes")
        theirs = cases.load(name, ours.save(work / "with-head"))
        body = tf.AutoModel.from_pretrained(folder).state_dict()
        assert not theirs.base_model.load_state_dict(body, strict=False).missing_keys
    else:
        theirs = cases.load(name, folder)
    if name in cases.DECODERS or name in cases.ENCODERS:
        inputs = cases.batch(name, theirs)[0]
    else:
        inputs = check_picture(name, folder, ours, theirs, work)
    want = cases.logits(name, theirs, inputs)
    compare("logits", ours.logits(inputs), want)
    if name in cases.DECODERS:
        compare("logits with the cache", ours.generate(inputs["input_ids"], 9), want[:, 8:])


def main():
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or [*cases.NAMES, *PUBLISHED]:
        print(name)
        with tempfile.TemporaryDirectory() as work:
            (check_published if name in PUBLISHED else check_tiny)(name, Path(work))
    return f"{len(failures)} failed" if failures else None


if __name__ == "__main__":
    sys.exit(main())
