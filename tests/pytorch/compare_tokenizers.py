"""Compares ids, ranges and decoded text with those of Hugging Face's `tokenizers`.

Arguments choose cases by the start of their names.
"""

import ctypes as c
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizer_cases import PUBLISHED, assembled, characters, mixed_text, one_part_each, styles
from tokenizers import Tokenizer

BUILD = Path(__file__).resolve().parents[2] / "build"


class Options(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("add_special", c.c_bool),
        ("plain", c.c_bool),
        ("plain_ranges", c.c_void_p),
        ("plain_range_count", c.c_int64),
        ("max_tokens", c.c_int64),
        ("pair", c.c_char_p),
        ("pair_bytes", c.c_size_t),
    )


class Tokens(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("count", c.c_int64),
        ("ids", c.POINTER(c.c_int32)),
        ("type_ids", c.POINTER(c.c_int32)),
        ("ranges", c.POINTER(c.c_int64)),
        ("dropped", c.c_int64),
    )


lib = c.CDLL(str(BUILD / "lib/libnngrad-io.so"))
for function in "context_create tokenizer_read text_stream_create text_stream_add".split():
    getattr(lib, f"nn_{function}").restype = c.c_void_p
lib.nn_text_stream_finish.restype = c.c_void_p
lib.nn_error_message.restype = c.c_char_p
nn = c.c_void_p(lib.nn_context_create(None))


class Ours:
    def __init__(self, path):
        self.handle = c.c_void_p(lib.nn_tokenizer_read(nn, bytes(path)))
        assert self.handle, lib.nn_error_message(nn)

    def encode(self, text, pair=None, add_special=True, max_tokens=0):
        """Gives ids, type ids and ranges."""
        first, second = text.encode(), None if pair is None else pair.encode()
        options = Options(c.sizeof(Options), add_special, max_tokens=max_tokens)
        options.pair, options.pair_bytes = second, len(second or "")
        got, size = Tokens(), c.c_size_t(c.sizeof(Tokens))
        arguments = first, c.c_size_t(len(first)), c.byref(options), c.byref(got), size
        assert lib.nn_tokenizer_encode(self.handle, *arguments) == 0, lib.nn_error_message(nn)
        ends = got.ranges[: 2 * got.count]
        ranges = list(zip(ends[::2], ends[1::2], strict=True))
        return got.ids[: got.count], got.type_ids[: got.count], ranges

    def decode(self, ids, keep_special, step):
        """Each piece must be UTF-8 by itself."""
        stream = c.c_void_p(lib.nn_text_stream_create(self.handle, keep_special))
        size, pieces = c.c_size_t(), []
        for at in range(0, len(ids), step):
            some = ids[at : at + step]
            array, count = (c.c_int32 * len(some))(*some), c.c_int64(len(some))
            piece = lib.nn_text_stream_add(stream, array, count, c.byref(size))
            pieces.append(c.string_at(piece, size.value).decode())
        piece = lib.nn_text_stream_finish(stream, c.byref(size))
        pieces.append(c.string_at(piece, size.value).decode())
        lib.nn_text_stream_destroy(stream)
        return "".join(pieces)


def same(what, got, want, show=lambda some: some):
    if got != want:
        pairs = enumerate(zip(got, want, strict=False))
        at = next((i for i, (a, b) in pairs if a != b), min(len(got), len(want)))
        near = slice(max(at - 3, 0), at + 5)
        raise AssertionError(f"{what}, at {at}: {show(got[near])!a}, not {show(want[near])!a}")


def check_text(ours, theirs, text, step=1):
    ids, _, ranges = ours.encode(text)
    what = ascii(text[:60])
    same(f"ids of {what}", ids, theirs.encode(text).ids, lambda s: [*map(theirs.id_to_token, s)])
    size = len(text.encode())
    assert all(0 <= start <= end <= size for start, end in ranges), f"ranges of {what}"
    check_decoding(ours, theirs, ids, step)


def check_decoding(ours, theirs, ids, step=1):
    # Their skip_special_tokens misses a special token that the normaliser changes.
    special = {i for i, token in theirs.get_added_tokens_decoder().items() if token.special}
    for keep in (True, False):
        want = theirs.decode([i for i in ids if keep or i not in special], False)
        same(f"text of {ids[:40]}", ours.decode(ids, keep, step), want)


def check_short_texts(ours, theirs, rounds):
    """Starts and ends of texts, pairs, truncation, and ids that no text would give."""
    chance = random.Random(1)
    added = [token.content for token in theirs.get_added_tokens_decoder().values()]
    for _ in range(rounds):
        text, pair = (mixed_text(chance, chance.randrange(40), added) for _ in range(2))
        check_text(ours, theirs, text)
        top = chance.choice([300, theirs.get_vocab_size() + 5])
        check_decoding(ours, theirs, [chance.randrange(top) for _ in range(chance.randrange(9))])
        pair = chance.choice([pair, None])
        add_special, limit = chance.random() < 0.7, chance.choice([0, chance.randrange(6, 40)])
        if limit:
            theirs.enable_truncation(limit)
        want = theirs.encode(text, pair, add_special_tokens=add_special)
        theirs.no_truncation()
        ids, type_ids, _ = ours.encode(text, pair, add_special, limit)
        what = f"{text!a} and {pair!a} in {limit}, special {add_special}"
        same(f"ids of {what}", ids, want.ids)
        same(f"types of {what}", type_ids, want.type_ids)


def check_ranges(ours, theirs):
    """`tokenizers` counts characters, and may trim spaces."""
    text = "Déjà vu: 12 naïve 猫 ate 🐟, Ελληνικά too."
    want = [text[start:end].strip() for start, end in theirs.encode(text).offsets]
    got = [text.encode()[start:end].decode().strip() for start, end in ours.encode(text)[2]]
    same("ranges", got, want)


def check_megabytes(path, ours, theirs, folder):
    added = [token.content for token in theirs.get_added_tokens_decoder().values()]
    text = "A" + mixed_text(random.Random(2), 1 << 20, added)
    (folder / "text").write_bytes(text.encode())
    printed = subprocess.check_output([BUILD / "bin/nnrun", path, "--tokenize", folder / "text"])
    ids = theirs.encode(text).ids
    same("nnrun's ids", json.loads(printed), ids, lambda some: [*map(theirs.id_to_token, some)])
    check_decoding(ours, theirs, ids, step=101)
    letters = "".join(random.Random(3).choices("etaoinshr", k=1 << 20))
    for run in (letters, "a" * (1 << 20), " " * (1 << 20), "e" + "\u0301\u0323" * (1 << 18)):
        start = time.process_time()
        ours.encode(run)
        assert time.process_time() - start < 10, f"a megabyte like {run[:9]!a} is slow"
        check_text(ours, theirs, run[:20000], step=101)


def check(name, source, folder):
    path = folder / "tokenizer.json"
    path.write_text(source())
    ours, theirs = Ours(path), Tokenizer.from_file(str(path))
    assert lib.nn_tokenizer_size(ours.handle) == theirs.get_vocab_size()
    if name.startswith("characters"):
        for text in characters():
            check_text(ours, theirs, text, step=1 << 20)
    elif name.startswith("assembled"):
        check_short_texts(ours, theirs, 60)
    else:
        check_short_texts(ours, theirs, 500)
        check_ranges(ours, theirs)
        check_megabytes(folder, ours, theirs, folder)
    lib.nn_tokenizer_destroy(ours.handle)


def main():
    def published(name):
        return lambda: Path(hf_hub_download(name, "tokenizer.json")).read_text()

    cases = {f"published {name}": published(name) for name in PUBLISHED}
    cases |= {f"style {name}": make for name, make in styles().items()}
    character_map = published("google-t5/t5-small")
    cases |= {f"characters {name}": make for name, make in one_part_each(character_map).items()}
    cases |= {f"assembled {seed}": lambda seed=seed: assembled(seed) for seed in range(300)}
    chosen = [name for name in cases if name.startswith(tuple(sys.argv[1:]) or "")]
    failures = 0
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(name, cases[name], Path(folder))
            except AssertionError as error:
                print(f"{name}: FAILED: {error}", flush=True)
                lib.nn_clear_error(nn)
                failures += 1
    print(f"{len(chosen) - failures} of {len(chosen)} tokenizers match")
    return 1 if failures or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
