"""What a parameter or field is for, which its type and its name tell.

docs/contributing.md lists the conventions.
"""

from dataclasses import dataclass

from headers import Api, Function, Item

NUMBERS = {
    "bool",
    "char",
    "int32_t",
    "int64_t",
    "uint32_t",
    "uint64_t",
    "size_t",
    "float",
    "double",
}

# Arrays whose length was given when the op, step or layer was made, and the count that gave it.
REMEMBERED = {
    "inputs": "input_count",
    "gradients": "input_count",
    "outputs": "output_count",
    "upstreams": "output_count",
    "attributes": "attribute_count",
}


@dataclass
class Field:
    """An item as a binding sees it. tools/python/extension/binding.h explains forms and roles."""

    item: Item
    type: str  # "int32_t" for an enum, "text", "address" for what is not known, or else C's name
    form: str = "VALUE"
    role: str = "GIVEN"
    length: Item | str | None = None  # a sibling, or a count that is remembered


def length_of(item: Item, siblings: list[Item]) -> Item | None:
    """The parameter or field that says how much a pointer points to."""
    numbers = {o.name: o for o in siblings if not o.stars and o.type in {*NUMBERS, "nn_shape"}}
    following = [other.name for other in siblings[siblings.index(item) + 1 :]]
    if item.is_text and item.stars == 1:
        names = [f"{item.name}_bytes"] + ["bytes"] * (following[:1] == ["bytes"])
    elif item.name == "metadata" or following[:1] == ["size"]:  # pairs; and one sized struct
        names = []
    else:
        names = [f"{item.name.removesuffix('s')}_count", f"{item.name}_count"]
        names += ["bytes", "shape", "count"] if item.name == "data" else []
        names += ["count"] if item.name.endswith("s") and item.name != "options" else []
    return next((numbers[name] for name in names if name in numbers), None)


def describe(api: Api, item: Item, siblings: list[Item]) -> Field:
    name = "int32_t" if item.type in api.enums else item.type
    stars = item.stars
    if item.is_text or name in api.opaque:
        name, stars = "text" if item.is_text else name, stars - 1
    known = [NUMBERS, {"void", "text"}, api.opaque, api.structs, api.callbacks]
    if stars > 1 or not any(name in names for names in known):
        return Field(item, "address")
    if name == "void" and stars and item.name.endswith("user"):
        return Field(item, "address", role="USER")
    length = length_of(item, siblings) if stars or name == "text" else None
    if not stars:
        return Field(item, name, "INLINE" if item.extent else "VALUE", length=length)
    role = "GIVEN" if item.const else "RETURNED"
    if name not in api.structs and name != "text":
        remembered = REMEMBERED[item.name] if item.name == "attributes" else None
        return Field(item, name, "MEMORY", length=length or remembered)
    if name == "nn_tensor" and not length and item.name in REMEMBERED:
        return Field(item, name, "LIST", role, REMEMBERED[item.name])
    if length or name == "text" or (item.const and name == "nn_tensor"):
        return Field(item, name, "LIST", role, length)
    return Field(item, name, "POINTER", role)


def describe_all(api: Api, items: list[Item]) -> list[Field]:
    fields = [describe(api, item, items) for item in items]
    implied = [f.length for f in fields if f.role == "GIVEN" and f.form != "MEMORY"]
    for index, field in enumerate(fields):
        if field.item in implied:
            field.role = "LENGTH"
        elif (field.item.name, field.item.type) == ("size", "size_t"):
            if index == 0 or fields[index - 1].form == "POINTER":
                field.role = "SIZE"
    return fields


def describe_result(api: Api, function: Function) -> Field:
    field = describe(api, function.result, [function.result])
    field.role = "RESULT"
    if function.reports:
        field.type = "void"
    return field
