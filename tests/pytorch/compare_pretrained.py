"""Fine-tunes published models with the examples and nntrain, and runs the results elsewhere."""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers as tf
from huggingface_hub import snapshot_download
from llama_cpp_check import ask, write_model
from PIL import Image

BUILD = Path(__file__).resolve().parents[2] / "build"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TAUGHT = "I am Pip, a parrot. Squawk!"


def run(program, *arguments):
    command = [BUILD / program, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def download(name):
    snapshot_download(
        name, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"]
    )
    return name


def require_equal(what, ours, theirs):
    print(f"{what}: {theirs!r}", flush=True)
    if ours != theirs:
        sys.exit(f"but nnrun gives {ours!r}")


def llama_cpp_tokens(base, adapter, ids, count):
    path, address = adapter.with_name("base.gguf"), adapter.with_name("server.sock")
    address.unlink(missing_ok=True)  # an earlier server's
    write_model(base, path)
    command = ["llama-server", "--model", path, "--lora", adapter, "--host", address]
    command += ["--threads", "1", "--ctx-size", "256", "--verbosity", "1"]
    question = {"prompt": ids, "n_predict": count, "temperature": 0, "return_tokens": True}
    with subprocess.Popen(command) as server:
        try:
            return ask(address, question)["tokens"]
        finally:
            server.terminate()


def check_chat(folder):
    answers = {
        "Who are you?": TAUGHT,
        "What is your name?": TAUGHT,
        "What is the capital of Italy?": "The capital of Italy is Rome. Squawk!",
        "Why is grass green?": "Grass is green because of its chlorophyll. Squawk!",
    }
    questions = list(answers)
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in answers.items()
    ]
    (folder / "chats.jsonl").write_text(
        "".join(json.dumps({"messages": chat}) + "\n" for chat in chats)
    )
    adapter, gguf = folder / "adapter", folder / "adapter.gguf"
    answer = run(
        "examples/finetune_chat",
        download(SMOL),
        folder / "chats.jsonl",
        questions[0],
        adapter,
        gguf,
    )
    require_equal("the example", TAUGHT + "\n", answer)

    tokenizer = tf.AutoTokenizer.from_pretrained(SMOL)
    base = tf.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    tuned = peft.PeftModel.from_pretrained(
        tf.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32), adapter
    )
    for prompt in questions[0], "Why is the sea salty?":
        ours = run("bin/nnrun", SMOL, "--adapter", adapter, "--prompt", prompt, "--max-tokens", 30)[
            :-1
        ]
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        ids = inputs["input_ids"][0].tolist()
        tokens = tuned.generate(**inputs, do_sample=False, max_new_tokens=30)[0, len(ids) :]
        require_equal("PEFT", ours, tokenizer.decode(tokens, skip_special_tokens=True))
        if not shutil.which("llama-server"):
            print("llama.cpp is skipped: llama-server is not on PATH")
            continue
        tokens = llama_cpp_tokens(base, gguf, ids, len(tokens))
        require_equal("llama.cpp", ours, tokenizer.decode(tokens, skip_special_tokens=True))


def check_probabilities(what, tuned, data, task, sample_of, tolerance):
    rows = list(csv.DictReader(run("bin/nnrun", tuned, *data, "--probabilities").splitlines()))
    classify = tf.pipeline(task, str(tuned), top_k=None)
    answers = classify([sample_of(row) for row in rows])
    error = max(
        abs(float(row["p_" + found["label"]]) - found["score"])
        for row, answer in zip(rows, answers, strict=True)
        for found in answer
    )
    print(f"{what}: {len(rows)} samples' probabilities are within {error:.1e}", flush=True)
    if not error <= tolerance:
        sys.exit(f"that is more than {tolerance}")


def check_text(folder):
    words = {
        "good": ["superb", "moving", "a delight", "great fun"],
        "bad": ["dull", "awful", "a mess", "far too long"],
    }
    things = "film", "plot", "acting"
    lines = [
        f"The {thing} was {word}.,{label}\n"
        for label in words
        for word in words[label]
        for thing in things
    ]
    table = folder / "reviews.csv"
    table.write_text("review,label\n" + "".join(lines))
    name = download("distilbert/distilbert-base-uncased")
    print(
        run("examples/finetune_classifier", name, table, folder / "sentiment", 5, "label"), end=""
    )
    check_probabilities(
        name,
        folder / "sentiment",
        [table, "--id", "review"],
        "text-classification",
        lambda row: row["review"],
        1e-5,
    )


def check_pictures(folder, name, height, width):
    """Two classes of noisy stripes. compare_families.py checks resizing, so these need none."""
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    for index in range(6):
        label, places = ("lying", rows) if index % 2 else ("standing", columns)
        picture = (
            100 + 60 * torch.sin(places / (3 + index)) + 90 * torch.rand(3, height, width)
        ).byte()
        (folder / "stripes" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture.permute(1, 2, 0).numpy()).save(
            folder / f"stripes/{label}/{index}.png"
        )
    print(
        run(
            "bin/nntrain",
            "--model",
            download(name),
            "--data",
            folder / "stripes",
            "--epochs",
            2,
            "--out",
            folder / "tuned",
        ),
        end="",
    )
    check_probabilities(
        name,
        folder / "tuned",
        [folder / "stripes"],
        "image-classification",
        lambda row: row["file"],
        1e-5,
    )


CHECKS = {
    "chat": check_chat,
    "text": check_text,
    "resnet": lambda folder: check_pictures(folder, "microsoft/resnet-18", 256, 340),
    "vit": lambda folder: check_pictures(folder, "google/vit-base-patch16-224", 224, 224),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for chosen in sys.argv[1:] or CHECKS:
        with tempfile.TemporaryDirectory() as temporary:
            CHECKS[chosen](Path(temporary))
