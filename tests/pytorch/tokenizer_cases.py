"""Texts and tokenizers for compare_tokenizers.py. A tokenizer is a function that gives its JSON."""

import functools
import json
import random

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers as norm,
    pre_tokenizers as pre,
    processors,
    trainers,
)

PUBLISHED = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]

WORDS = (
    "the The quick brown fox isn't WE'LL they've I'm do not it's IT'S tokenization camelCase "
    'x_1 3.14159 1234567 2024-01-02 ... ?! -- ## ##ing (a) {"k":[1]} http://a.b/c?d=e <0x41> '
    "caf\xe9 cafe\u0301 na\xefve Stra\xdfe \u0130stanbul \u01c4 \ufb01n \uff21\uff42 \xbd x\xb2 "
    "'\u017f \u212b Vi\u1ec7t e\u0301\u0323 \u039f\u0394\u039f\u03a3 привет мир 你好世界 "
    "東京タワー \uff76\uff9e 한국어 \u1112\u1161\u11ab \uac00\u11a7 مرحبا \u0663\u0664 \ufdfa שָׁלוֹם "
    "नमस्ते \u0958 ক\u09cb தமிழ் สวัสดี \u0f73 ሰላም \u2581 \u0120 \ufffd \U0001d400 \u32ff 😀 👍🏽 🇩🇪 "
    "👨\u200d👩\u200d👧 ❤\ufe0f 1\ufe0f\u20e3 \U0001fae9"
).split(" ")
SPACES = [" "] * 24 + ["", "", "", "  ", "    ", "\n", "\n\n", "\r\n", " \n ", "\t"]
SPACES += "\0\v\f\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u2009\u200b\u2028\u202f\u3000\ufeff"
BLOCKS = [(0x20, 0x7F), (0xA0, 0x250), (0x300, 0x370), (0x370, 0x3400), (0x4E00, 0xD800)]
BLOCKS += [(0xF900, 0x10000), (0x10000, 0x20100), (0x1F300, 0x1FB00)]


def mixed_text(chance, size, added=()):
    """At least so many bytes of words, added tokens, odd spaces and random characters."""
    parts = []
    while size > 0:
        kind = chance.random()
        if kind < 0.06 and added:
            part = chance.choice(added)
        elif kind < 0.1:  # spellings of a run tie, but for the last bit of their scores
            part = chance.choice("aelo01.-=_*!\u2026\u3002\u30fc\u54c8") * chance.randrange(2, 24)
        elif kind < 0.25:
            blocks = chance.choices(BLOCKS, k=chance.randrange(1, 4))
            part = "".join(chr(chance.randrange(*block)) for block in blocks)
        else:
            part = chance.choice(WORDS) if kind < 0.9 else ""
        parts.append(part + chance.choice(SPACES))
        size -= len(parts[-1].encode())
    return "".join(parts)


def characters():
    """Every character of the planes in use, beside a letter, a digit and marks."""
    starts = [*range(0, 0xD800, 0x800), *range(0xE000, 0x20800, 0x800), 0x2A000, 0x2A800]
    for start in [*starts, 0x2B800, 0x2C800, 0x2E800, 0x2F800, 0x32000, 0xE0000, 0x10F800]:
        codes = map(chr, range(start, start + 0x800))
        yield "".join(f"\xaa{x}1{x}. {x}\u0323a\u0301{x} " for x in codes)


# ---- Styles of models that cannot be downloaded without an account ----

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
ENDING = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}" + ENDING
QWEN = LLAMA.replace("{1,3}", "")
BY_CASE = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|\p{P}+|\p{S}+|\p{N}" + ENDING


@functools.cache
def trained(kind, size=3000, **settings):
    """A model's JSON. Byte-level ones are trained on bytes, and the others lack most characters."""
    tokenizer = Tokenizer(
        {"unigram": models.Unigram, "wordpiece": models.WordPiece}.get(kind, models.BPE)()
    )
    tokenizer.pre_tokenizer = pre.Metaspace()
    common = {
        "vocab_size": size,
        "show_progress": False,
        "special_tokens": ["<unk>", "<s>", "</s>"],
    }
    trainer = trainers.BpeTrainer(limit_alphabet=400, **common, **settings)
    if kind == "bytes":
        tokenizer.pre_tokenizer = pre.ByteLevel(use_regex=False)
        trainer = trainers.BpeTrainer(initial_alphabet=pre.ByteLevel.alphabet(), **common)
    elif kind == "unigram":
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **common)
    elif kind == "wordpiece":
        trainer = trainers.WordPieceTrainer(limit_alphabet=400, **common)
    chance = random.Random(0)
    tokenizer.train_from_iterator([mixed_text(chance, 50) for _ in range(600)], trainer)
    return tokenizer.to_str()


def with_model(source, byte_tokens=BYTES, **settings):
    file = json.loads(source)
    model = file["model"]
    model |= settings
    if model["type"] != "Unigram":
        model["unk_token"] = "<unk>"
    if model.get("byte_fallback") and model["type"] == "Unigram":
        model["vocab"] += [[token, 0.0] for token in byte_tokens]
    elif model.get("byte_fallback"):
        for token in byte_tokens:
            model["vocab"].setdefault(token, len(model["vocab"]))
    return Tokenizer.from_str(json.dumps(file))


def template(single="<s> $A", pair="<s> $A <s>:1 $B:1"):
    return processors.TemplateProcessing(single, pair, [("<s>", 1), ("</s>", 2)])


def byte_level(pattern, normalizer=None, **settings):
    tokenizer = with_model(trained("bytes"), **settings)
    tokenizer.normalizer = normalizer
    words = pre.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre.Sequence([words, pre.ByteLevel(False, use_regex=False)])
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), template()]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer.to_str()


def fallback_decoder(strips):
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strips)


def byte_fallback(normalizer, pre_tokenizer, strips, added=()):
    tokenizer = with_model(trained("bpe"), byte_fallback=True, fuse_unk=True)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.post_processor, tokenizer.decoder = template(), fallback_decoder(strips)
    tokenizer.add_special_tokens(["[INST]", "<start_of_turn>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in added])
    return tokenizer.to_str()


def styles():
    spaces = norm.Replace(" ", "\u2581")
    return {
        "Llama 3": lambda: byte_level(LLAMA, ignore_merges=True),
        "Qwen": lambda: byte_level(QWEN, norm.NFC()),
        "Gemma": lambda: byte_fallback(
            spaces, pre.Split(" ", "merged_with_previous"), False, ["\n", "\n\n", "\u2581\u2581"]
        ),
        "Mistral": lambda: byte_fallback(
            None, pre.Metaspace(prepend_scheme="first", split=False), True
        ),
        "Llama 2": lambda: byte_fallback(
            norm.Sequence([norm.Prepend("\u2581"), spaces]), None, True
        ),
    }


# ---- Each part by itself, and random assemblies ----


def revealing(normalizer=None, pre_tokenizer=None):
    """Its ids show each byte of the normalised text, and where each word ends."""
    alphabet = pre.ByteLevel.alphabet()
    vocabulary = {
        token: i for i, token in enumerate(sorted(alphabet + [f"{a}$" for a in alphabet]))
    }
    tokenizer = Tokenizer(models.BPE(vocabulary, [], end_of_word_suffix="$"))
    tokenizer.normalizer = normalizer
    steps = [pre_tokenizer or pre.WhitespaceSplit(), pre.ByteLevel(False, use_regex=False)]
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    return tokenizer.to_str()


def one_part_each(with_character_map):
    normalizers = [norm.NFC, norm.NFKD, norm.BertNormalizer, norm.StripAccents, norm.Nmt]
    splitters = [pre.BertPreTokenizer, pre.Whitespace, pre.Digits]
    patterns = {"Llama 3": LLAMA, "by case": BY_CASE, "words": r"\w+|\d", "classes": r"[^\w\s]+"}
    cases = {kind.__name__: lambda kind=kind: revealing(kind()) for kind in normalizers}
    cases |= {kind.__name__: lambda kind=kind: revealing(None, kind()) for kind in splitters}
    for name, pattern in patterns.items():
        cases[name] = lambda p=pattern: revealing(None, pre.Split(Regex(p), "isolated"))
    cases["Precompiled"] = lambda: revealing(Tokenizer.from_str(with_character_map()).normalizer)
    return cases


def assembled(seed):
    chance = random.Random(seed)

    def flip():
        return chance.random() < 0.5

    def some(parts, sequence):
        chosen = chance.sample(parts, chance.randrange(4))
        return sequence(chosen) if chosen else None

    def pattern():
        expressions = [r" {2,}", r"\s+", r"\b", r"e*", r"^.|.$", r" ?[^(\s|[.,!?])]+", r"\h{,2}"]
        expressions += [r"\p{Han}+|[\u3040-\u30ff]", r"\W", LLAMA]
        return Regex(chance.choice(expressions)) if flip() else chance.choice([" ", "e", "'s", "."])

    rule = chance.choice(
        ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
    )
    scheme = chance.choice(["always", "first", "never"])
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    some_bytes = BYTES[: chance.choice([0xE4, 0x100])]
    tokenizer = chance.choice([
        lambda: with_model(trained("bytes"), ignore_merges=flip()),
        lambda: with_model(trained("bpe"), some_bytes, byte_fallback=flip(), fuse_unk=flip()),
        lambda: with_model(trained("bpe", **affixes)),
        lambda: with_model(trained("wordpiece"), max_input_chars_per_word=chance.choice([6, 100])),
        lambda: with_model(trained("unigram"), some_bytes, byte_fallback=flip()),
    ])()  # fmt: skip
    normalizers = [norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.Nmt()]
    normalizers += [norm.BertNormalizer(flip(), flip(), chance.choice([None, True, False]), flip())]
    normalizers += [
        norm.Strip(flip(), flip()),
        norm.StripAccents(),
        norm.Prepend("\u2581"),
        norm.ByteLevel(),
    ]
    normalizers += [
        norm.Replace(
            chance.choice([Regex(" {2,}"), Regex(r"\s"), "'s"]), chance.choice(["", " ", "ab"])
        )
    ]
    tokenizer.normalizer = some(normalizers, norm.Sequence)
    splitters = [
        pre.BertPreTokenizer(),
        pre.Whitespace(),
        pre.WhitespaceSplit(),
        pre.Digits(flip()),
    ]
    splitters += [
        pre.ByteLevel(flip(), use_regex=flip()),
        pre.CharDelimiterSplit("e"),
        pre.Punctuation(rule),
    ]
    splitters += [pre.Metaspace(prepend_scheme=scheme, split=flip())]
    splitters += [pre.Split(pattern(), rule, flip()) for _ in range(4)]
    tokenizer.pre_tokenizer = some(splitters, pre.Sequence)
    tokenizer.post_processor = chance.choice([
        None,
        processors.ByteLevel(),
        processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
        template("$A </s>", "$B:1 </s>:1 $A <s>:2"),
    ])  # fmt: skip
    steps = [decoders.ByteLevel(), decoders.WordPiece(cleanup=flip()), fallback_decoder(flip())]
    steps += [decoders.Metaspace(prepend_scheme=scheme), decoders.Replace(pattern(), "_")]
    steps += [decoders.Strip("\u2581", 2, 0), decoders.Fuse(), decoders.ByteFallback()]
    tokenizer.decoder = some(steps, decoders.Sequence)
    if tokenizer.decoder is None and flip():
        tokenizer.decoder = decoders.BPEDecoder()
    for text in chance.sample(
        ["<mask>", "<mask>2", "The", "fox", "caf\xe9", "猫", "a b", "ing"], 4
    ):
        flags = {
            name: flip() for name in ("single_word", "lstrip", "rstrip", "normalized", "special")
        }
        tokenizer.add_tokens([AddedToken(text, **flags)])
    return tokenizer.to_str()
