"""Writes the Fortran module nngrad, by filling in tools/fortran/nngrad.f90.in.

Usage: fortran.py INCLUDE_FOLDER MODULE.f90 HEADER...

A function that needs no conversion is only declared. Any other gets a wrapper, and a second one for
default integers if it takes wide ones.
"""

import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from string import Template

import headers
from fields import Field, describe_all, describe_result
from headers import Api, Function

TEMPLATE = Path(__file__).parents[1] / "fortran" / "nngrad.f90.in"

INTEROPERABLE = {
    "bool": "logical(c_bool)",
    "char": "character(kind=c_char)",
    "int32_t": "integer(c_int32_t)",
    "uint32_t": "integer(c_int32_t)",
    "int64_t": "integer(c_int64_t)",
    "uint64_t": "integer(c_int64_t)",
    "size_t": "integer(c_size_t)",
    "float": "real(c_float)",
    "double": "real(c_double)",
}
WIDE = {"int64_t", "uint64_t", "size_t", "nn_shape"}
# What the template's "for each" repeats over.
ELEMENTS = {"f32": "float", "f64": "double", "i32": "int32_t", "i64": "int64_t"}
RANKS = range(1, 7)
# Checks of the arrays whose length no parameter gives. Each is a status.
ARRAY_CHECKS = {
    "nn_loop": "check_loop(nn, description, size(inputs), size(outputs))",
    "nn_call": "c_nn_check_call_arrays(step, size(inputs), size(outputs))",
    "nn_apply_op": "c_nn_check_op_arrays(op, size(inputs), elements(attributes), size(outputs))",
    "nn_decompose": "check_decompose(x, size(outputs))",
}
# How to get the context from an argument of each type and form.
CONTEXTS = {
    ("nn_context", "VALUE"): "{}",
    ("nn_tensor", "VALUE"): "{}%context",
    ("nn_tensor", "LIST"): "context_of({})",
    ("nn_layer", "VALUE"): "nn_layer_context({})",
}


def is_mirrored(name: str) -> bool:
    """Whether a struct has a twin in which what is not allocated keeps its default."""
    return name.endswith(("_options", "_description"))


def is_wide(field: Field) -> bool:
    return field.type in WIDE and field.form == "VALUE"


def may_be_no_tensor(owner: str, field: Field) -> bool:
    """Whether it is a tensor for which C may be given NN_NO_TENSOR."""
    names = ["bias", "im", "low", "high"]
    names += ["weight"] * ("_norm" in owner) + ["count"] * (owner == "nn_loop")
    return (field.type, field.form) == ("nn_tensor", "VALUE") and field.item.name in names


def array_checks(function: Function, fields: list[Field]) -> list[str]:
    """Expressions that fail the context if C would pass the end of an array."""
    checks = [ARRAY_CHECKS[function.name]] if function.name in ARRAY_CHECKS else []
    owners = [f for f in fields if (f.type, f.form) in CONTEXTS and f.role == "GIVEN"]
    for field in fields if owners else []:
        length = next((f for f in fields if f.item is field.length), None)
        if not length or field.type in ("void", "text") or length.type == "nn_shape":
            continue
        nn = CONTEXTS[owners[0].type, owners[0].form].format(owners[0].item.name)
        name, needed = field.item.name, f"int({length.item.name}, c_int64_t)"
        size = f"size({name}, kind=c_int64_t)"
        if length.role == "LENGTH":
            needed = Module.length(length, fields).replace("c_int32_t", "c_int64_t")
        if field.form == "LIST" and needed != size:
            checks.append(f"check_room({nn}, '{function.name}', '{name}', {size}, {needed})")
        elif field.form == "MEMORY":
            check = f"check_room({nn}, '{function.name}', '{name}', {size}, {needed})"
            checks.append(f"if (present({name})) checked = {check}")
    return [check if check.startswith("if") else f"checked = {check}" for check in checks]


def block(opening: str, body: list[str], closing: str) -> list[str]:
    return [opening, *(f"    {line}" for line in body), closing]


def procedure(
    name: str, names: list[str], result: str, body: list[str], end: str = ""
) -> list[str]:
    """A subroutine, or a function if `result` is the type of one."""
    start = f"{name}({', '.join(names)})"
    if not result:
        return block(f"subroutine {start}{end}", body, "end subroutine")
    body.insert(body[:1] == ["import"], f"{result} :: returned")
    return block(f"function {start} result(returned){end}", body, "end function")


@dataclass
class Wrapping:
    """The statements around a wrapper's call."""

    declarations: list[str]
    before: list[str]
    after: list[str]


class Module:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.public: list[str] = []
        self.types: list[str] = []
        self.generics: list[str] = []
        self.interfaces: list[str] = []
        self.procedures: list[str] = []

    # ---- As C has it ----------------------------------------------------------------------------

    def c_element(self, name: str) -> str:
        if name in self.api.callbacks:
            return "type(c_funptr)"
        if name in self.api.structs or name in self.api.opaque:
            return f"type({'c_' * is_mirrored(name)}{name})"
        return INTEROPERABLE.get(name, "type(c_ptr)")

    def c_type(self, field: Field) -> str:
        return self.c_element(field.type) if field.form in ("VALUE", "INLINE") else "type(c_ptr)"

    def c_result(self, function: Function) -> str:
        field = describe_result(self.api, function)
        if function.reports:
            return INTEROPERABLE["int32_t"]
        return "" if (field.type, field.form) == ("void", "VALUE") else self.c_type(field)

    def zero(self, field: Field) -> str:
        spelled = self.c_type(field)
        zeros = {"logical(c_bool)": ".false.", "character(kind=c_char)": "c_null_char"}
        zeros |= {"type(c_ptr)": "c_null_ptr", "type(c_funptr)": "c_null_funptr"}
        return zeros.get(spelled, f"{spelled[5:-1]}()" if spelled.startswith("type") else "0")

    def c_struct(self, name: str) -> None:
        members = [
            f"{self.c_type(f)} :: {f.item.name}{f'({f.item.extent})' * bool(f.item.extent)}"
            f" = {self.zero(f)}"
            for f in describe_all(self.api, self.api.structs[name])
        ]
        self.types += block(
            f"type, bind(c) :: {'c_' * is_mirrored(name)}{name}", members, "end type"
        )

    def c_interface(self, function: Function, name: str) -> list[str]:
        fields = describe_all(self.api, function.parameters)
        body = [f"{self.c_type(f)}, value, intent(in) :: {f.item.name}" for f in fields]
        names = [f.item.name for f in fields]
        binding = f" bind(c, name='{function.name}')"
        return procedure(name, names, self.c_result(function), ["import", *body], binding)

    def abstract_interface(self, callback: Function) -> list[str]:
        body = ["import"]
        for field in describe_all(self.api, callback.parameters):
            name, element = field.item.name, self.c_element(field.type)
            if field.form == "VALUE" or field.type == "void":
                body.append(f"{self.c_type(field)}, value, intent(in) :: {name}")
            else:
                intent = "in" if field.item.const else "inout"
                body.append(
                    f"{element}, intent({intent}) :: {name}{'(*)' * (field.form != 'POINTER')}"
                )
        names = [item.name for item in callback.parameters]
        return procedure(callback.name, names, self.c_result(callback), body, " bind(c)")

    # ---- As Fortran has it ----------------------------------------------------------------------

    def element(self, field: Field, narrow: bool = False) -> str:
        if field.type in self.api.callbacks:
            return f"procedure({field.type})"
        if field.type == "nn_axes" or (narrow and is_wide(field)):
            return INTEROPERABLE["int32_t"]
        special = {"bool": "logical", "text": "character(*)", "nn_shape": INTEROPERABLE["int64_t"]}
        if field.type in special and field.form != "MEMORY":
            return special[field.type]
        return self.c_element(field.type).replace("type(c_nn_", "type(nn_")

    def passed(self, owner: str, field: Field, name: str) -> str:
        """The C value of a Fortran argument or component."""
        if is_mirrored(field.type):
            initializer = self.api.initializer(owner, field.item)
            defaults = f"c_funloc(c_{initializer})" if initializer else "c_null_funptr"
            if not initializer and field.type == "nn_optimizer_options":
                defaults = "defaults_of(optimizer)"
            return f"pass_{field.type}(kept, {defaults}, {name})"
        if field.type == "text":
            if field.form == "LIST":
                return f"pass_texts(kept, {name})"
            return f"pass_text(kept, {name}, trims=.{str(not field.length).lower()}.)"
        if field.form in ("LIST", "POINTER", "MEMORY"):
            return name if field.type == "void" else f"address_of({name})"
        if field.type in self.api.callbacks:
            return f"c_funloc({name})"
        kind = INTEROPERABLE.get(field.type, "").removeprefix("integer(")[:-1]
        conversions = {
            "bool": f"logical({name}, c_bool)",
            "nn_shape": f"as_shape(int({name}, c_int64_t))",
            "nn_axes": f"as_axes({name})",
        }
        return conversions.get(field.type, f"int({name}, {kind})" if is_wide(field) else name)

    @staticmethod
    def length(field: Field, fields: list[Field], prefix: str = "") -> str:
        """The value of a LENGTH."""
        measured = next(f for f in fields if f.length is field.item and f.role == "GIVEN")
        measure = "len" if measured.form == "VALUE" else "size"
        return f"{measure}({prefix}{measured.item.name}, kind=c_{field.type.removeprefix('u')})"

    def component(self, field: Field) -> str:
        name = field.item.name
        if field.type in self.api.callbacks:
            return f"procedure({field.type}), pointer, nopass :: {name} => null()"
        if field.form == "MEMORY" and field.type == "void" or field.type == "address":
            return f"type(c_ptr) :: {name} = c_null_ptr"
        is_array = field.form not in ("VALUE", "POINTER") or field.type in ("nn_shape", "nn_axes")
        return (
            f"{self.element(field).replace('(*)', '(:)')}, allocatable :: {name}{'(:)' * is_array}"
        )

    def setting(self, struct: str, field: Field, fields: list[Field]) -> list[str]:
        """Copies one component of `given` to `made`, if it is set."""
        given, made = f"given%{field.item.name}", f"made%{field.item.name}"
        component = self.component(field)
        if component.endswith("c_null_ptr"):
            return [f"{made} = {given}"]
        body = [f"{made} = {self.passed(struct, field, given)}"]
        if field.form == "INLINE":
            shared = f"(:min(size({given}), {field.item.extent}))"
            body = [f"{made}{shared} = {given}{shared}"]
        for other in fields:
            if other.item is field.length and other.role == "LENGTH":
                body.append(f"made%{other.item.name} = {self.length(other, [field], 'given%')}")
        test = "associated" if component.startswith("procedure") else "allocated"
        return block(f"if ({test}({given})) then", body, "end if")

    def mirror(self, name: str) -> None:
        fields = describe_all(self.api, self.api.structs[name])
        seen = [f for f in fields if f.role not in ("SIZE", "LENGTH") and not f.item.is_padding]
        self.types += block(f"type :: {name}", [self.component(f) for f in seen], "end type")
        body = [
            "type(scratch), intent(inout) :: kept",
            "type(c_funptr), value :: defaults",
            f"type({name}), intent(in), optional, target :: given",
            f"type(c_{name}), target :: made",
            "returned = c_null_ptr",
            "if (.not. present(given)) return",
            "made%size = c_sizeof(made)",
            "call initialize(defaults, c_loc(made), made%size)",
            *(line for field in seen for line in self.setting(name, field, fields)),
            "returned = pass_bytes(kept, transfer(made, [c_null_char]))",
        ]
        self.procedures += procedure(
            f"pass_{name}", ["kept", "defaults", "given"], "type(c_ptr)", body
        )

    # ---- Wrappers -------------------------------------------------------------------------------

    def is_optional(self, owner: str, field: Field) -> bool:
        """An argument that is left out is NULL, NN_NO_TENSOR, all axes, or for `keep` false."""
        if may_be_no_tensor(owner, field):
            return True
        if field.type == "text":
            return field.form == "VALUE" and not field.length
        if field.form == "MEMORY":
            return field.type != "void"
        return (
            field.form == "POINTER"
            or field.role == "USER"
            or field.type in self.api.callbacks
            or (field.type, field.item.name) in (("nn_axes", "axes"), ("bool", "keep"))
        )

    def dummy(self, owner: str, field: Field, narrow: bool) -> str:
        attributes, rank = [self.element(field, narrow)], ""
        is_pointer = field.form != "VALUE" and field.type != "void"
        if field.type not in self.api.callbacks:
            attributes.append(
                "intent(inout)" if is_pointer and not field.item.const else "intent(in)"
            )
        if field.form == "LIST" or field.type in ("nn_shape", "nn_axes"):
            rank = "(:)"
        elif field.form == "MEMORY" and is_pointer:
            rank = "(..)"
        attributes += ["contiguous"] * bool(is_pointer and rank) + ["target"] * is_pointer
        attributes += ["optional"] * self.is_optional(owner, field)
        return f"{', '.join(attributes)} :: {field.item.name}{rank}"

    def result(self, function: Function, call: str) -> tuple[str, list[str]]:
        """The wrapper's type, if it is a function, and the statements that make the call."""
        field = describe_result(self.api, function)
        if function.reports:
            return "", [f"call report({call}, status)"]
        if not self.c_result(function):
            return "", [f"call {call}"]
        if field.form == "POINTER":
            return f"type({field.type}), pointer", [f"call c_f_pointer({call}, returned)"]
        if function.name == "nn_error_message":
            return "character(:), allocatable", [f"returned = with_order(nn, nn_text({call}))"]
        if field.form == "VALUE" and field.type == "text":
            return "character(:), allocatable", [f"returned = nn_text({call})"]
        if field.type == "nn_shape":
            spelled = "integer(c_int64_t), allocatable, dimension(:)"
            return spelled, [f"returned = sizes_of({call})"]
        return "logical" if field.type == "bool" else self.c_type(field), [f"returned = {call}"]

    def argument(self, owner: str, field: Field, fields: list[Field], around: Wrapping) -> str:
        """What C gets for a parameter."""
        given, local = field.item.name, f"c_{field.item.name}"
        if field.role == "SIZE":
            sized = fields[fields.index(field) - 1]
            return f"c_sizeof({'c_' * is_mirrored(sized.type)}{sized.item.name})"
        if field.role == "LENGTH":
            return self.length(field, fields)
        if field.role == "RETURNED" and is_mirrored(field.type):
            around.declarations.append(f"{self.c_element(field.type)}, target :: {local}")
            members = describe_all(self.api, self.api.structs[field.type])
            names = [f.item.name for f in members if f.role == "GIVEN" and f.type in INTEROPERABLE]
            around.after += [f"if (present({given})) {given}%{n} = {local}%{n}" for n in names]
            return f"c_loc({local})"
        value = self.passed(owner, field, given)
        if (
            not self.is_optional(owner, field)
            or field.form != "VALUE"
            or field.type in ("text", "nn_axes")
        ):
            return value
        around.declarations.append(f"{self.c_type(field)} :: {local}")
        around.before += [
            f"{local} = {self.zero(field)}",
            f"if (present({given})) {local} = {value}",
        ]
        return local

    def wrapper(self, function: Function, name: str, narrow: bool) -> list[str]:
        fields = describe_all(self.api, function.parameters)
        seen = [f for f in fields if f.role not in ("SIZE", "LENGTH")]
        names = [f.item.name for f in seen]
        around = Wrapping([self.dummy(function.name, f, narrow) for f in seen], [], [])
        arguments = ", ".join(self.argument(function.name, f, fields, around) for f in fields)
        if function.reports:
            names.append("status")
            around.declarations.append("integer(c_int32_t), intent(out), optional :: status")
            if checks := array_checks(function, fields):
                around.declarations.append("integer(c_int32_t) :: checked")
                around.before += ["checked = NN_OK", *checks, "call report(checked, status)"]
                around.before.append("if (checked /= NN_OK) return")
        if "(kept," in arguments:
            around.declarations.append("type(scratch) :: kept")
            around.after.append("call discard(kept)")
        result, call = self.result(function, f"c_{function.name}({arguments})")
        body = [*around.declarations, *around.before, *call, *around.after]
        return procedure(name, names, result, body)

    def is_direct(self, function: Function) -> bool:
        result = describe_result(self.api, function)
        converted = {"bool", "text", "nn_shape", "nn_axes", *self.api.callbacks}
        fields = describe_all(self.api, function.parameters)
        return not function.reports and not (
            any(f.form != "VALUE" or f.type in converted for f in [*fields, result])
            or any(is_wide(f) or may_be_no_tensor(function.name, f) for f in fields)
        )

    def function(self, function: Function) -> None:
        name = function.name
        is_direct = self.is_direct(function)
        self.interfaces += self.c_interface(function, name if is_direct else f"c_{name}")
        if name.endswith("_options_init"):
            return
        self.public.append(name)
        fields = describe_all(self.api, function.parameters)
        if any(is_wide(f) and f.role == "GIVEN" for f in fields):
            specifics = [f"module procedure {name}_32, {name}_64"]
            self.generics += block(f"interface {name}", specifics, "end interface")
            self.procedures += self.wrapper(function, f"{name}_32", narrow=True)
            self.procedures += self.wrapper(function, f"{name}_64", narrow=False)
        elif not is_direct:
            self.procedures += self.wrapper(function, name, narrow=False)

    # ---- The whole ------------------------------------------------------------------------------

    def constants(self) -> list[str]:
        """Fortran ignores case, so NN_SGD, beside nn_sgd, is NN_RULE_SGD."""
        lines = []
        for name, value in self.api.constants.items():
            if name.lower() in self.api.functions:
                enum = next(enum for enum, names in self.api.enums.items() if name in names)
                name = f"{enum.upper()}_{name.removeprefix('NN_')}"
            lines.append(f"integer(c_int32_t), parameter, public :: {name} = {value}")
        return lines

    def declarations(self) -> list[str]:
        api = self.api
        for name in api.opaque:
            pointer = ["type(c_ptr) :: address = c_null_ptr"]
            self.types += block(f"type, bind(c) :: {name}", pointer, "end type")
        for name in api.structs:
            self.c_struct(name)
        abstract = [line for c in api.callbacks.values() for line in self.abstract_interface(c)]
        self.types += block("abstract interface", abstract, "end interface")
        for name in filter(is_mirrored, api.structs):
            self.mirror(name)
        for function in api.functions.values():
            self.function(function)
        self.public += [*api.opaque, *api.structs, *api.callbacks]
        return [
            *self.constants(),
            *self.types,
            *block("interface", self.interfaces, "end interface"),
            *self.generics,
            *(f"public :: {name}" for name in self.public),
        ]


def continued(lines: list[str]) -> str:
    """Indents the lines, and breaks those that are too long for Fortran."""
    result = []
    for line in lines:
        indent = " " * (len(line) - len(line.lstrip()) + 8)
        parts = textwrap.wrap(f"    {line}", 98, subsequent_indent=indent, break_long_words=False)
        result.append(" &\n".join(parts))
    return "\n".join(result)


def repeated(section: re.Match[str]) -> str:
    text = ""
    for name, element in ELEMENTS.items():
        for rank in RANKS if section["ranks"] else [0]:
            words = {"name": name, "type": INTEROPERABLE[element]}
            words |= {"rank": str(rank), "colons": ", ".join(":" * rank)}
            text += Template(section["body"]).substitute(words)
    return text


def main(include: str, output: str, *umbrellas: str) -> None:
    module = Module(headers.read(Path(include), list(umbrellas)))
    section = r"(?ms)^ *!@ for each element(?P<ranks> and rank)?\n(?P<body>.*?)^ *!@ end\n"
    text = re.sub(section, repeated, TEMPLATE.read_text())
    text = text.replace("    !@ declarations", continued(module.declarations()))
    Path(output).write_text(text.replace("    !@ procedures", continued(module.procedures)))


if __name__ == "__main__":
    main(*sys.argv[1:])
