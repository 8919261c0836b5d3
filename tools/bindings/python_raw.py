"""Writes the tables that make the extension module nngrad.raw, and its type hints.

Usage: python_raw.py INCLUDE_FOLDER TABLES.c HINTS.pyi HEADER...

A function's arguments and result make a struct, its *frame*. So one description, that of
tools/python/extension/binding.h, serves structs, functions and callbacks.
"""

import json
import keyword
import re
import sys
from pathlib import Path

import headers
from fields import REMEMBERED, Field, describe_all, describe_result
from headers import Api, Function, Item

# C's name, the binding's kind, and Python's name. Enums are int32_t.
PLAIN_TYPES = {
    "void": ("VOID", "None"),
    "bool": ("BOOL", "bool"),
    "char": ("CHARACTER", "str"),
    "int32_t": ("SIGNED", "int"),
    "int64_t": ("SIGNED", "int"),
    "uint32_t": ("UNSIGNED", "int"),
    "uint64_t": ("UNSIGNED", "int"),
    "size_t": ("UNSIGNED", "int"),
    "float": ("REAL", "float"),
    "double": ("REAL", "float"),
    "text": ("TEXT", "str"),
    "address": ("ADDRESS", "int"),
    "nn_tensor": ("TENSOR", "Tensor"),
    "nn_shape": ("SHAPE", "tuple[int, ...]"),
    "nn_axes": ("AXES", "tuple[int, ...]"),
}
SPELLINGS = {"void": "char", "text": "char *", "address": "void *"}

# Counting references takes the place of these.
HIDDEN = r"nn_\w+_destroy|nn_layer_(retain|release)"
# The result belongs to an argument.
BORROWING = (
    r"nn_(random_state|state_variable|layer_variable|weight|layer_child|layer_find"
    r"|\w+_network|model_pretrained)"
)
# The first argument goes on using the others.
STORING = r"nn_checkpoint_add_\w+|nn_group_join"
# These may compute or wait, as may those of files and groups. Building a graph is too quick to give
# up the GIL for.
WAITING = (
    r"nn_(to_\w+|constant_to_f32|item|evaluate|synchronize|call|keep|variable|copy_to|scope_\w+"
    r"|minimize\w*|accumulate|apply_gradients|learning_rate|check_gradients|suit_device|quantize"
    r"|(context|probe)_create|(copy|blend)_weights|layer_(clone|convert)|lora_merge)"
)
# A callback gets the present values of this array, and returns new ones.
UPDATED = {("nn_combine_function", "gradients")}


def class_name(opaque: str) -> str:
    return opaque.removeprefix("nn_").title().replace("_", "")


def describe_call(api: Api, function: Function) -> list[Field]:
    """The parameters and then the result. The caller tells any length that nothing else does."""
    fields = describe_all(api, function.parameters)
    if not (fields and fields[0].type in api.opaque and fields[0].type != "nn_context"):
        for field in [f for f in fields if isinstance(f.length, str) and f.form == "LIST"]:
            field.length = None
            if field.role == "RETURNED":
                field.length = Item(REMEMBERED[field.item.name], "int32_t")
                fields.append(Field(field.length, "int32_t"))
    return [*fields, describe_result(api, function)]


def user_of(api: Api, callback: Function) -> str | None:
    """How a callback finds its `user`, in C."""
    first = callback.parameters[0]
    if first.name == "user":
        return "user"
    if any(item.name == "user" for item in api.structs.get(first.type, [])):
        return f"{first.name}->user"
    return f"nn_layer_user({first.name})" if first.type == "nn_layer" else None


class Tables:
    def __init__(self, api: Api, umbrellas: list[str]) -> None:
        self.api = api
        self.lines = ['#include "binding.h"', *(f"#include <nngrad/{h}>" for h in umbrellas)]
        self.types = [*PLAIN_TYPES, *api.opaque, *api.callbacks]
        self.types += [name for name in api.structs if name not in PLAIN_TYPES]
        self.lines += [f"static c_type type_{name};" for name in self.types]
        self.callback_sites = 0

    def signature(self, function: Function, name: str) -> str:
        parameters = ", ".join(item.declaration(item.name) for item in function.parameters)
        return function.result.declaration(f"{name}({parameters})")

    def frame(self, name: str, fields: list[Field]) -> None:
        members = [f.item.declaration(f.item.name) for f in fields]
        members[-1] = members[-1].replace("void returned", "char returned")
        self.lines.append(f"typedef struct {{ {'; '.join(members)}; }} frame_{name};")

    def trampoline(self, callback: Function) -> str:
        """The C function that stands for a Python one. Each place that takes one has its own."""
        user = user_of(self.api, callback)
        if not user:
            return "NULL"
        self.callback_sites += 1
        name = f"trampoline_{self.callback_sites}"
        values = ", ".join(f".{item.name} = {item.name}" for item in callback.parameters)
        returns = callback.result.type != "void" or callback.result.stars
        self.lines += [
            f"static {self.signature(callback, name)} {{",
            f"    frame_{callback.name} frame = {{{values}}};",
            f"    call_back(&type_{callback.name}, (c_function){name}, {user}, &frame);",
            "    return frame.returned; }" if returns else "}",
        ]
        return f"(c_function){name}"

    def field(self, owner: str, layout: str, field: Field, fields: list[Field]) -> str:
        item = field.item
        parts = [f'"{item.name}"', f"&type_{field.type}", f"offsetof({layout}, {item.name})"]
        parts += [field.form, field.role]
        if isinstance(field.length, Item):
            parts.append(f".length = {[f.item for f in fields].index(field.length)}")
        else:
            parts.append(f".length = {(field.length or 'no_length').upper()}")
        if item.name in REMEMBERED.values():
            parts.append(f".remembered_as = {item.name.upper()}")
        if item.name == "inputs" and not field.length:
            parts.append(".remembered_as = INPUT_COUNT")
        if item.extent:
            parts.append(f".extent = {item.extent}")
        if field.role == "SIZE":
            sized = layout if field is fields[0] else fields[fields.index(field) - 1].type
            parts.append(f".extent = sizeof({sized})")
        if field.form == "MEMORY" and not item.const or (owner, item.name) in UPDATED:
            parts.append(".is_written = true")
        if field.form == "POINTER" and (initializer := self.api.initializer(owner, item)):
            parts.append(f".function = (c_function){initializer}")
        if field.type in self.api.callbacks:
            parts.append(f".function = {self.trampoline(self.api.callbacks[field.type])}")
        return f"    {{{', '.join(parts)}}},"

    def fields(self, owner: str, layout: str, fields: list[Field]) -> str:
        """Writes the list, and returns the members of a c_type that name it."""
        rows = [self.field(owner, layout, field, fields) for field in fields]
        self.lines += [f"static const c_field fields_{owner}[] = {{", *rows, "};"]
        return f"sizeof({layout}), .fields = fields_{owner}, .field_count = {len(fields)}"

    def define(self, name: str, members: str) -> None:
        self.lines.append(f"static c_type type_{name} = {{{members}}};")

    def write_types(self) -> None:
        api = self.api
        for name, (kind, _) in PLAIN_TYPES.items():
            self.define(name, f'"{name}", {kind}, sizeof({SPELLINGS.get(name, name)}), .fields = 0')
        for name in api.opaque:
            destroy = f"{name}_destroy" if f"{name}_destroy" in api.functions else "NULL"
            members = f"OBJECT, sizeof(void *), .destroy = (c_function){destroy}"
            self.define(name, f'"nngrad.raw.{class_name(name)}", {members}')
        for name, callback in api.callbacks.items():
            if name in api.unnamed_callbacks:
                self.lines.append(f"typedef {self.signature(callback, f'(*{name})')};")
            fields = [*describe_all(api, callback.parameters), describe_result(api, callback)]
            self.frame(name, fields)
            self.define(name, f'"{name}", CALLBACK, {self.fields(name, f"frame_{name}", fields)}')
        for name, items in api.structs.items():
            if name not in PLAIN_TYPES:
                members = self.fields(name, name, describe_all(api, items))
                self.define(name, f'"{name}", STRUCT, {members}')

    def function(self, function: Function) -> str:
        """Writes what calls it, and returns its row of the list of functions."""
        name = function.name
        fields = describe_call(self.api, function)
        self.frame(name, fields)
        call = f"{name}({', '.join(f'frame->{item.name}' for item in function.parameters)})"
        returns = function.result.type != "void" or function.result.stars
        self.lines.append(
            f"static void invoke_{name}(void *raw) {{ frame_{name} *frame = raw; (void)frame; "
            f"{'frame->returned = ' if returns else ''}{call}; }}"
        )
        waits = re.fullmatch(WAITING, name) or re.match(r"io/|group", function.header)
        flags = {
            "waits": waits,
            "borrows": re.fullmatch(BORROWING, name),
            "stores": re.fullmatch(STORING, name),
            "has_status": function.reports,
            "is_thread_safe": name == "nn_interrupt",
        }
        names = [python_name(field) for field in fields if field.role == "GIVEN"]
        text = f"{name}({', '.join([*names, '/'] if names else [])})\n--\n\n{function.comment}"
        return (
            f'    {{{{"{name}", STRUCT, {self.fields(name, f"frame_{name}", fields)}}}, '
            f"invoke_{name}, (c_function){name}, .help = {json.dumps(text, ensure_ascii=False)}"
            f"{''.join(f', .{flag} = true' for flag, holds in flags.items() if holds)}}},"
        )

    def text(self) -> str:
        self.write_types()
        rows = [self.function(function) for function in offered(self.api)]
        self.lines += ["c_call all_functions[] = {", *rows, "    {.invoke = NULL}};"]
        types = ", ".join(f"&type_{name}" for name in self.types)
        self.lines.append(f"c_type *const all_types[] = {{{types}, NULL}};")
        for name in "context", "layer", "release_function":
            self.lines.append(f"const c_type *const {name}_type = &type_nn_{name};")
        constants = "".join(f'{{"{name}", {name}}}, ' for name in self.api.constants)
        self.lines.append(f"const c_constant all_constants[] = {{{constants}{{NULL, 0}}}};")
        return "\n".join(self.lines) + "\n"


def offered(api: Api) -> list[Function]:
    return [f for f in api.functions.values() if not re.fullmatch(HIDDEN, f.name)]


def python_name(field: Field) -> str:
    return field.item.name + "_" * keyword.iskeyword(field.item.name)


def hint(api: Api, field: Field) -> str:
    given = field.role == "GIVEN"
    wider = {"text": "Text", "nn_shape": "Shape", "nn_axes": "Shape | None"}
    if field.form == "MEMORY":
        return "Any"
    if field.type in PLAIN_TYPES:
        name = wider[field.type] if given and field.type in wider else PLAIN_TYPES[field.type][1]
        if field.type == "nn_tensor":
            name = "Tensor | None" if given else "Any"  # the context chooses the class
    elif field.type in api.opaque:
        name = class_name(field.type) + " | None" * given
    else:
        name = "dict[str, Any]" if field.type in api.structs else "Callable[..., Any] | None"
    if field.form == "LIST":
        return f"Sequence[{name}]" if given else f"list[{name}]"
    return name + " | None = None" * (given and field.item.name == "options")


HINTS = """from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, TypeAlias

Text: TypeAlias = str | bytes | PathLike[str] | None
Shape: TypeAlias = int | Sequence[int]

class Object:
    @property
    def address(self) -> int: ...

class Tensor:
    @property
    def _context(self) -> Context: ...

log_to_stderr: int

def set_tensor_class(nn: Context, subclass: type[Tensor], /) -> None: ...
"""


def hints(api: Api) -> str:
    lines = [HINTS, *(f"{name}: int" for name in api.constants)]
    lines += [f"class {class_name(name)}(Object): ..." for name in api.opaque]
    for function in offered(api):
        *fields, result = describe_call(api, function)
        given = [f"{python_name(f)}: {hint(api, f)}" for f in fields if f.role == "GIVEN"]
        given[:-1] = [text.removesuffix(" = None") for text in given[:-1]]
        returned = [hint(api, result)] if result.type != "void" or result.form != "VALUE" else []
        returned += [hint(api, field) for field in fields if field.role == "RETURNED"]
        answer = f"tuple[{', '.join(returned)}]" if returned[1:] else "".join(returned) or "None"
        parameters = ", ".join([*given, "/"] if given else [])
        lines.append(f"def {function.name}({parameters}) -> {answer}: ...")
    return "\n".join(lines) + "\n"


def main(include: str, tables: str, stub: str, *umbrellas: str) -> None:
    api = headers.read(Path(include), list(umbrellas))
    Path(tables).write_text(Tables(api, list(umbrellas)).text())
    Path(stub).write_text(hints(api))


if __name__ == "__main__":
    main(*sys.argv[1:])
