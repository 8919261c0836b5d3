"""Writes the first inputs of each fuzz target: seeds.py FOLDER NNTRAIN."""

import gzip
import io
import json
import pathlib
import struct
import subprocess
import sys
import zipfile

DATA = pathlib.Path(__file__).parent.parent / "data"

TABLES = [
    b"a,b,y\n1,u,p\n2,v,q\n4,u,q\n",
    b'Title;;\r\n\r\nid;b;y\r\n1;"x;""z""";1.234,5\r\n2;caf\xe9;-0,5e3\r\n3;;NA\r\n',
    "sep=\t\nday\tcost\ty\n2024-01-02\t5 kg\t1\n3 Mar 24\t$7\t0\nTotal\t1\t1\n".encode("utf-16"),
    b"# a b y\n0.12345678901234567890 1 2\n1e-30  3 4\n",
    gzip.compress(b"1|2\n3|4\n", mtime=0),
]


def npy(kind: str, shape: tuple[int, ...], body: bytes) -> bytes:
    header = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + body


def safetensors(arrays: dict[str, tuple[str, list[int], bytes]]) -> bytes:
    header, body = {}, b""
    for name, (dtype, shape, data) in arrays.items():
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def datasets() -> list[bytes]:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("x.npy", npy("<f4", (3, 1), struct.pack("<3f", 1, 2, 3)))
        members.writestr("y.npy", npy("|S1", (3,), b"aba"))
    pixels, labels = ("U8", [2, 5, 2, 1], bytes(range(20))), ("I8", [2, 2], b"\0\1\1\0")
    parts = {"x_train": pixels, "y_train": labels, "x_test": pixels, "y_test": labels}
    return [archive.getvalue(), safetensors(parts), safetensors({"x": pixels, "y": labels})]


def train(folder: pathlib.Path, nntrain: str, layers: str, name: str) -> bytes:
    table, model = folder / "table.csv", folder / name
    table.write_bytes(TABLES[0])
    options = ["--target", "y", "--epochs", "1", "--validation", "0", "--model", layers]
    command = [nntrain, "--data", str(table), *options, "--out", str(model)]
    subprocess.run(command, check=True, capture_output=True)
    return model.read_bytes()


def models(folder: pathlib.Path, nntrain: str) -> list[bytes]:
    plain = train(folder, nntrain, "linear,leaky_relu,dropout", "model.safetensors")
    metadata = json.loads(plain[8 : 8 + struct.unpack_from("<Q", plain)[0]])["__metadata__"]
    return [
        plain,
        train(folder, nntrain, "linear:2,batchnorm,layernorm,prelu", "model.safetensors"),
        f"{metadata['nngrad.layers']}\n{metadata['nngrad.data']}".encode(),
        b"conv:2:3:1,groupnorm:2,maxpool:2,avgpool:1,globalpool,flatten,elu:0.5,linear:1",
    ]


def protobuf(*fields: tuple[int, int | str | bytes]) -> bytes:
    def varint(number: int) -> bytes:
        return (
            bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)
        )

    message = b""
    for number, value in fields:
        if isinstance(value, int):
            message += varint(number << 3) + varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            message += varint(number << 3 | 2) + varint(len(content)) + content
    return message


def nested_graph() -> bytes:
    """A loop around a branch, which calls a function that quantises, and collects a sequence."""

    def node(kind: str, inputs: str, outputs: str, **attributes: int | bytes) -> bytes:
        fields = [(1, name) for name in inputs.split()] + [(2, name) for name in outputs.split()]
        message = protobuf(*fields, (4, kind))
        for name, value in attributes.items():
            place, tag = (3, 2) if isinstance(value, int) else (6, 5)
            message += protobuf((5, protobuf((1, name), (place, value), (20, tag))))
        return message

    def graph(inputs: str, outputs: str, *nodes: bytes) -> bytes:
        ports = [(11, name) for name in inputs.split()] + [(12, name) for name in outputs.split()]
        named = [(field, protobuf((1, name))) for field, name in ports]
        return protobuf(*((1, each) for each in nodes), *named)

    def stored(name: str, element_type: int, data: bytes) -> tuple[int, bytes]:
        return 5, protobuf((8, name), (2, element_type), (9, data))

    steps = (
        node("QuantizeLinear", "a s", "q", output_dtype=22),
        node("DequantizeLinear", "q s", "b"),
    )
    function = protobuf(
        (1, "Rounded"), (4, "a"), (4, "s"), (5, "b"), *((7, each) for each in steps)
    )
    ways = graph("", "r", node("Rounded", "v w", "r")), graph("", "r", node("Neg", "v", "r"))
    branch = node("If", "test", "next", then_branch=ways[0], else_branch=ways[1])
    body = graph("i go v", "go next next", node("Less", "v w", "test"), branch)
    nodes = node("Loop", "n yes w", "last all", body=body), node("SplitToSequence", "all", "parts")
    whole = graph("", "y", *nodes, node("ConcatFromSequence", "parts", "y", axis=0))
    whole += protobuf(
        stored("n", 7, b"\3" + bytes(7)), stored("yes", 9, b"\1"), stored("w", 1, b"\0\0\0?")
    )
    return protobuf((1, 10), (7, whole), (8, protobuf((2, 21))), (25, function))


def graphs(folder: pathlib.Path, nntrain: str) -> list[bytes]:
    try:
        trained = train(folder, nntrain, "linear:2,batchnorm,gelu,layernorm", "model.onnx")
    except subprocess.CalledProcessError:  # a build without ONNX
        return []
    return [trained, nested_graph()]


def templates() -> list[bytes]:
    lines = (DATA / "chat/constructs.jsonl").read_bytes().splitlines()
    whole = [path.read_bytes() for path in DATA.glob("chat/*.jinja")]
    return whole + [json.loads(line)["template"].encode() for line in lines]


def tokenizers() -> list[bytes]:
    vocabulary = {"[UNK]": 0, "a": 1, "aa": 2, "##a": 3, "<0xC3>": 4, "\0": 5}
    words = {"type": "Split", "pattern": {"Regex": r"[^\s[a]]\p{L}{,2}|(?i:\w)"}}
    mark = {"type": "Metaspace", "replacement": "_"}
    kinds = [
        (
            {"vocab": vocabulary, "merges": ["a a"], "byte_fallback": True, "unk_token": "[UNK]"},
            {"type": "NFKC"},
            {"type": "Sequence", "pretokenizers": [words, {"type": "ByteLevel"}]},
            {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "ByteLevel"}]},
        ),
        (
            {"type": "WordPiece", "vocab": vocabulary},
            {"type": "BertNormalizer"},
            {"type": "BertPreTokenizer"},
            {"type": "WordPiece"},
        ),
        (
            {"vocab": [[token, -1.5] for token in vocabulary], "unk_id": 0},
            {"type": "Precompiled", "precompiled_charsmap": "DAAAAAAAAAABDQAAAAAAgHh5AA=="},
            mark,
            mark,
        ),
    ]
    shared = {
        "added_tokens": [{"content": " a", "lstrip": True, "rstrip": True}],
        "post_processor": {"type": "BertProcessing", "cls": ["a", 1], "sep": ["a", 2]},
    }
    roles = ("model", "normalizer", "pre_tokenizer", "decoder")
    files = [shared | dict(zip(roles, kind, strict=True)) for kind in kinds]
    return [json.dumps(file).encode() + "\0aaa \1\xe9\u0323 a 猫".encode() for file in files]


def main() -> None:
    folder, nntrain = pathlib.Path(sys.argv[1]), sys.argv[2]
    folder.mkdir(parents=True, exist_ok=True)
    arrays = [path.read_bytes() for path in DATA.rglob("*.*") if path.suffix != ".py"]
    arrays += [b"\0\0\x0b\2\0\0\0\1\0\0\0\2\1\2\3\4", b'{"weight_map": {"a": "b"}}']
    arrays += [npy(">U2", (1,), b"\0\0\0a\0\0\0b"), npy("<i2", (1, 2), b"abcd")]
    seeds = {
        "arrays": arrays + datasets(),
        "chat": templates(),
        "table": TABLES,
        "dataset": TABLES + datasets(),
        "model": models(folder, nntrain),
        "onnx": graphs(folder, nntrain),
        "tokenizer": tokenizers(),
    }
    for target, inputs in seeds.items():
        (folder / target).mkdir(exist_ok=True)
        for index, content in enumerate(inputs):
            (folder / target / f"seed{index}").write_bytes(content)


main()
