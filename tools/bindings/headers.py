"""Reads the public headers, from which the Python and Fortran bindings are generated.

It knows only the little C that the ABI's rules allow, and stops at anything else.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

# The bindings are for programs, not for plugins, and need no MPI.
LEFT_OUT = {"plugin.h", "mpi.h"}


@dataclass
class Item:
    """A parameter, a result, or a field of a struct."""

    name: str
    type: str  # without const and stars. For a pointer to a function: a key of Api.callbacks
    const: bool = False
    stars: int = 0
    extent: int = 0  # of an array inside a struct

    @property
    def is_text(self) -> bool:
        return self.type == "char" and self.const and self.stars > 0

    @property
    def is_padding(self) -> bool:
        return self.name.startswith(("unused", "reserved"))

    def declaration(self, name: str) -> str:
        """In C."""
        if self.is_text and self.stars == 2:
            return f"const char *const *{name}"
        return f"{'const ' * self.const}{self.type} {'*' * self.stars}{name}"


@dataclass
class Function:
    name: str
    result: Item
    parameters: list[Item]
    header: str = ""
    comment: str = ""

    @property
    def reports(self) -> bool:
        """Whether the result only says if the call failed."""
        return self.result.type == "nn_status" and self.name != "nn_error_code"


@dataclass
class Api:
    constants: dict[str, int] = field(default_factory=dict)
    enums: dict[str, list[str]] = field(default_factory=dict)  # with the names of their values
    opaque: list[str] = field(default_factory=list)
    structs: dict[str, list[Item]] = field(default_factory=dict)
    callbacks: dict[str, Function] = field(default_factory=dict)
    unnamed_callbacks: set[str] = field(default_factory=set)  # C has no typedef for these
    functions: dict[str, Function] = field(default_factory=dict)

    def initializer(self, owner: str, item: Item) -> str | None:
        """The function that gives the defaults of a struct that `owner` takes."""
        names = [f"{item.type}_init", f"{owner}_options_init"]
        return next((name for name in names if name in self.functions), None)


def split(text: str, separator: str) -> list[str]:
    """At each separator that is outside parentheses."""
    parts = re.split(separator + r"(?![^()]*\))", text)
    return [part.strip() for part in parts if part.strip()]


def read_item(api: Api, owner: str, text: str) -> Item:
    if pointer := re.fullmatch(r"(.*?)\(\*(\w+)\)\s*\((.*)\)", text):
        name = f"{owner}_{pointer[2]}_callback"
        api.callbacks[name] = read_function(api, name, pointer[1], pointer[3])
        api.unnamed_callbacks.add(name)
        return Item(pointer[2], name)
    plain = re.fullmatch(
        r"(const )?((?:struct )?\w+)\b((?:\s|\*|const\b)*)(\w+)(?:\[(.+)\])?", text
    )
    if not plain:
        raise SystemExit(f"{owner}: the bindings cannot read `{text}`")
    extent = evaluate(api, plain[5] or "0")
    if extent is None:
        raise SystemExit(f"{owner}: the bindings do not know the size of `{text}`")
    name = plain[2].replace("struct nn_", "nn_")
    return Item(plain[4], name, bool(plain[1]), plain[3].count("*"), extent)


def read_function(api: Api, name: str, result: str, parameters: str) -> Function:
    items = [read_item(api, name, text) for text in split(parameters, ",") if text != "void"]
    return Function(name, read_item(api, name, f"{result.strip()} returned"), items)


def read_fields(api: Api, struct: str, body: str) -> list[Item]:
    items = []
    for first, *others in (split(line, ",") for line in split(body, ";")):
        items.append(item := read_item(api, struct, first))
        stem = f"{'const ' * item.const}{item.type}"
        items += [read_item(api, struct, f"{stem} {other}") for other in others]
    return items


def evaluate(api: Api, expression: str) -> int | None:
    """The value of a constant, if it is made of whole numbers and earlier constants."""
    expression = re.sub(r"NN_\w+", lambda name: str(api.constants.get(name[0], "?")), expression)
    return int(eval(expression)) if re.fullmatch(r"[-+*<|()\d ]+", expression) else None


def read_constants(api: Api, text: str) -> None:
    for name, expression in re.findall(r"(NN_\w+)\s*=?\s*([^,\n]*)", text):
        if (value := evaluate(api, expression)) is not None:
            api.constants[name] = value


def read_declaration(api: Api, text: str, header: str, comment: str) -> None:
    if found := re.fullmatch(r"(?:typedef )?enum (?:\w+ )?\{(.*)\} ?(\w*)", text):
        read_constants(api, found[1])
        api.enums[found[2]] = re.findall(r"NN_\w+", found[1])
    elif found := re.fullmatch(r"typedef struct \w+ (\w+)", text):
        api.opaque.append(found[1])
    elif found := re.fullmatch(r"typedef struct \w+ \{(.*)\} (\w+)", text):
        api.structs[found[2]] = read_fields(api, found[2], found[1])
    elif found := re.fullmatch(r"typedef (.*?)\(\*(\w+)\) ?\((.*)\)", text):
        api.callbacks[found[2]] = read_function(api, found[2], found[1], found[3])
    elif found := re.fullmatch(r"NN_API (.*?)(\w+)\((.*)\)", text):
        function = read_function(api, found[2], found[1], found[3])
        function.header, function.comment = header, comment
        api.functions[function.name] = function
    else:
        raise SystemExit(f"{header}: the bindings cannot read `{text}`")


# A declaration starts a line, and ends at the first semicolon outside braces. A comment above it
# also serves those that follow without a gap.
DECLARATION = re.compile(
    r"(?P<comment>(?:^//.*\n)+)|(?P<gap>^\n)|^#define (?P<constant>NN_\w+ [^/\n]*)"
    r"|^(?P<code>(?:NN_API|typedef|enum)\b(?://.*\n|[^;{/]|\{(?://.*\n|[^}/])*\})*);"
    r"(?: *// (?P<remark>.*))?",
    re.MULTILINE,
)


def read_header(api: Api, folder: Path, header: str, done: set[str]) -> None:
    done.add(header)
    text = (folder / "nngrad" / header).read_text()
    for included in re.findall(r"^#include <nngrad/(.*)>", text, re.MULTILINE):
        if included not in done:
            read_header(api, folder, included, done)
    comment = ""
    for found in DECLARATION.finditer(text):
        if found["constant"]:
            read_constants(api, found["constant"])
        elif found["code"]:
            code = " ".join(re.sub(r"//.*", "", found["code"]).split())
            read_declaration(api, code, header, f"{comment}{found['remark'] or ''}".strip())
        else:
            comment = re.sub(r"(?m)^// ?", "", found["comment"] or "")


def read(folder: Path, umbrellas: list[str]) -> Api:
    """All that these headers, such as "nn.h", declare or include."""
    api = Api()
    done = set(LEFT_OUT)
    for header in umbrellas:
        read_header(api, folder, header, done)
    return api
