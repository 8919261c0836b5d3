"""Writes the parts of `import nngrad` that only repeat the headers: options, ops and layers.

Usage: python_api.py INCLUDE_FOLDER _options.py ops.py layers.py HEADER...
"""

import json
import keyword
import os
import re
import sys
from pathlib import Path

import headers
from fields import Field, describe_all, describe_result
from headers import Api, Function

# The package has classes or other ways for what these declare.
OTHER_HEADERS = r"(tensor|compile|exchange|inspect|layer|io/\w+)\.h"
WRITTEN_BY_HAND = r"nn_(\w*scalar|integer|grads?|split|sequential|linear_from)"

# By a parameter's name, or a function's and a parameter's. One counts if all that follow have one.
DEFAULTS = {
    "axes": "None",
    "keep": "False",
    "dtype": '"f32"',
    "bias": "None",
    "diagonal": "0",
    "upper": "False",
    "unit": "False",
    "descending": "False",
    "largest": "True",
    "interleaved": "False",
    "correction": "1",
    "epsilon": "1e-5",
    "step": "1",
    "norm": '"backward"',
    "skip": "None",
    "normalize.epsilon": "1e-12",
    r"\w+_norm(_training)?.weight": "None",
    r"(\w*softmax\w*|\w*sort|topk).axis": "-1",
    "(concat|stack).axis": "0",
    "cast.dtype": "",
    "flatten.first": "0",
    "flatten.last": "-1",
    "clip.(low|high)": "None",
    "pad.mode": '"constant"',
    "pad.value": "0",
    r"leaky_relu\w*.slope": "0.01",
    r"elu\w*.alpha": "1",
    r"random_\w*normal.mean|random_uniform.low": "0",
    r"random_\w*normal.deviation|random_uniform.high": "1",
    "random_integers.dtype": '"i32"',
}
CAPITALS = {"Lstm": "LSTM", "Gru": "GRU", "Rnn": "RNN", "Rms": "RMS", "Elu": "ELU"}
CAPITALS |= {"Prelu": "PReLU", "Relu": "ReLU"}

PLAIN = {"bool": "bool", "char": "str", "float": "float", "double": "float", "text": "Text"}
PLAIN |= dict.fromkeys(["int32_t", "int64_t", "uint32_t", "uint64_t", "size_t"], "int")
PLAIN |= {"nn_shape": "Shape", "nn_axes": "Shape | None", "nn_tensor": "ArrayLike | None"}

START = '''"""{}

Generated from the C headers by tools/bindings/python_api.py.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from . import raw
from ._arrays import ArrayLike, DType, Shape, Text, dtype_code
'''


def camel(name: str) -> str:
    words = [word.capitalize() for word in name.removeprefix("nn_").split("_")]
    return "".join(CAPITALS.get(word, word) for word in words)


def enum_of(api: Api, field: Field) -> str | None:
    name = "nn_decay" if field.item.name == "decay" else field.item.type  # also where it may be -1
    return name if name in api.enums else None


def hint(api: Api, field: Field, prefix: str = "") -> str | None:
    """None for what the package does not offer."""
    if field.item.is_padding:
        return None
    if field.item.type == "nn_dtype":
        return "DType"
    if enum := enum_of(api, field):
        return prefix + camel(enum)
    if field.form == "POINTER" and field.type.endswith("_options"):
        return f'"{camel(field.type)}"'
    if field.type in api.callbacks:
        return "Callable[..., Any]"
    name = PLAIN.get(field.type)
    if field.form == "INLINE":
        return f"{name} | Sequence[{name}]"
    if field.form == "LIST" and name:
        return f"Sequence[{name}]"
    return name if field.form == "VALUE" else None


def options_module(api: Api) -> str:
    lines = [START.format("The words for each enum's values, and the keys of each set of options.")]
    words, converted = {}, {}
    for enum, names in api.enums.items():
        if enum:
            start = os.path.commonprefix(names).rpartition("_")[0] + "_"
            words[enum] = {name.removeprefix(start).lower(): api.constants[name] for name in names}
            lines.append(f"{camel(enum)}: TypeAlias = Literal{list(words[enum])}")
    for struct, items in api.structs.items():
        if struct.endswith("_options"):
            fields = [f for f in describe_all(api, items) if f.role == "GIVEN" and hint(api, f)]
            lines.append(f"\n\nclass {camel(struct)}(TypedDict, total=False):")
            lines += [f"    {field.item.name}: {hint(api, field)}" for field in fields]
            converted[struct] = {f.item.name: enum_of(api, f) or f.type for f in fields}
    lines.append(f"\n\nWORDS: dict[str, dict[str, int]] = {json.dumps(words, indent=4)}")
    lines.append(f"TYPES: dict[str, dict[str, str]] = {json.dumps(converted, indent=4)}")
    return "\n".join(lines) + "\n"


class Signature:
    """A function's parameters in Python, and the statements that call it."""

    def __init__(self, api: Api, function: Function) -> None:
        self.api = api
        self.function = function
        self.all = describe_all(api, function.parameters)
        self.given = [field for field in self.all if field.role == "GIVEN"]
        self.options = next((f for f in self.given if f.type.endswith("_options")), None)
        self.named = [f for f in self.given if f is not self.options and f.type != "nn_context"]
        self.named.sort(key=lambda field: field.item.name == "dtype")

    def hint(self, field: Field) -> str | None:
        return "Layer | None" if field.type == "nn_layer" else hint(self.api, field, "_options.")

    def is_offered(self) -> bool:
        return (
            not re.fullmatch(OTHER_HEADERS, self.function.header)
            and not re.fullmatch(WRITTEN_BY_HAND, self.function.name)
            and all(self.hint(f) and f.type not in self.api.callbacks for f in self.named)
        )

    def default(self, field: Field) -> str | None:
        full = f"{self.function.name.removeprefix('nn_')}.{field.item.name}"
        specific = (value for key, value in DEFAULTS.items() if re.fullmatch(key, full))
        return next(specific, DEFAULTS.get(field.item.name))

    def side_before(self, field: Field) -> str | None:
        """A window is square unless it is told otherwise."""
        sides = [f.item.name for f in self.named if f.item.name in ("depth", "height", "width")]
        is_later = field.item.name in sides[1:] and sides[-1] == self.named[-1].item.name
        return sides[sides.index(field.item.name) - 1] if is_later else None

    def parameters(self) -> list[str]:
        texts: list[str] = []
        has_default = True
        for field in reversed(self.named):
            default = self.default(field)
            suffix = " | None = None" if self.side_before(field) else default and f" = {default}"
            has_default = has_default and bool(suffix)
            texts.insert(0, f"{field.item.name}: {self.hint(field)}{suffix if has_default else ''}")
        if self.options:
            keys = {item.name for item in self.api.structs[self.options.type]}
            is_clear = keys.isdisjoint(field.item.name for field in self.named)
            unpacked = f"Unpack[_options.{camel(self.options.type)}]"
            texts.append(f"**options: {unpacked if is_clear else 'Any'}")
        return texts

    def argument(self, field: Field) -> str:
        name = field.item.name
        if field is self.options:
            return f'options_for(nn, "{field.type}", options)'
        if field.type == "nn_tensor":
            return (
                f"[operand(nn, x) for x in {name}]"
                if field.form == "LIST"
                else f"operand(nn, {name})"
            )
        if enum := enum_of(self.api, field):
            return f"dtype_code({name})" if enum == "nn_dtype" else f'code_of("{enum}", {name})'
        return {"nn_context": "nn", "nn_layer": f"handle_of({name})"}.get(field.type, name)

    def body(self, use: str) -> list[str]:
        """`use` says what becomes of the call."""
        tensors = [f for f in self.named if f.type == "nn_tensor"]
        holders = ", ".join("*" * (f.form == "LIST") + f.item.name for f in tensors)
        lines = [
            repr(self.function.comment or f"See {self.function.name} in {self.function.header}.")
        ]
        for field in self.named:
            if side := self.side_before(field):
                name = field.item.name
                lines.append(f"{name} = {side} if {name} is None else {name}")
        call = f"raw.{self.function.name}({', '.join(map(self.argument, self.given))})"
        return [*lines, f"nn = context_of({holders})", *use.format(call).split("\n")]

    def result(self) -> str | None:
        """The type of an op's result."""
        result = describe_result(self.api, self.function)
        returned = [f for f in [result, *self.all] if f.role in ("RESULT", "RETURNED")]
        returned = returned[self.function.reports :]
        if not returned or any(field.type != "nn_tensor" for field in returned):
            return None
        hints = ["list[Tensor]" if field.form == "LIST" else "Tensor" for field in returned]
        return f"tuple[{', '.join(hints)}]" if hints[1:] else hints[0]


def module(title: str, imports: str, definitions: dict[str, list[str]]) -> str:
    lines = [
        START.format(title) + "from . import _options",
        "from ._convert import code_of, options_for",
        f"from ._tensor import Tensor, context_of, operand\n{imports}",
        f"__all__ = {json.dumps(sorted(definitions), indent=4)}",
    ]
    return "\n".join(lines + ["\n\n" + "\n    ".join(d) for d in definitions.values()]) + "\n"


def ops_module(signatures: list[Signature]) -> str:
    definitions = {}
    for each in signatures:
        if (result := each.result()) and not any(f.type == "nn_layer" for f in each.named):
            name = each.function.name.removeprefix("nn_")
            name = "logical_" * (keyword.iskeyword(name) or name == "xor") + name
            definitions[name] = [
                f"def {name}({', '.join(each.parameters())}) -> {result}:",
                *each.body(f"result: {result} = {{}}\nreturn result"),
            ]
    return module("The ops: functions of tensors, arrays and numbers.", "", definitions)


def layers_module(signatures: list[Signature]) -> str:
    definitions = {}
    for each in signatures:
        if each.function.result.type == "nn_layer":
            name = camel(each.function.name.removesuffix("_layer"))
            comment, *body = each.body("super().__init__({})")
            if any(field.type == "nn_layer" for field in each.named):
                held = [f.item.name for f in each.named if f.type == "nn_layer"]
                body.append(f"self._held += [{', '.join(held)}]")
            definitions[name] = [
                f"class {name}(Layer):",
                comment + "\n",
                f"def __init__({', '.join(['self', *each.parameters()])}) -> None:",
                *(f"    {line}" for line in body),
            ]
    return module("The built-in layers.", "from ._layer import Layer, handle_of\n", definitions)


def main(include: str, options: str, ops: str, layers: str, *umbrellas: str) -> None:
    api = headers.read(Path(include), list(umbrellas))
    signatures = [Signature(api, function) for function in api.functions.values()]
    signatures = [signature for signature in signatures if signature.is_offered()]
    Path(options).write_text(options_module(api))
    Path(ops).write_text(ops_module(signatures))
    Path(layers).write_text(layers_module(signatures))


if __name__ == "__main__":
    main(*sys.argv[1:])
