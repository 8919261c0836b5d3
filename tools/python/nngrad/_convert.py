"""Keyword arguments as the library's options."""

from collections.abc import Mapping
from typing import Any

from . import raw
from ._arrays import dtype_code, upload
from ._options import TYPES, WORDS
from .errors import ArgumentError


def code_of(enum: str, word: str) -> int:
    if word not in WORDS[enum]:
        raise ArgumentError(f"{word!r} is none of {', '.join(map(repr, WORDS[enum]))}")
    return WORDS[enum][word]


def options_for(nn: raw.Context | None, struct: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """An option of None keeps its default."""
    types = TYPES[struct]
    options = {}
    for name, value in given.items():
        if name not in types:
            raise TypeError(f"there is no option {name!r}, only {', '.join(types)}")
        if value is not None:
            options[name] = _converted(nn, types[name], value)
    return options


def _converted(nn: raw.Context | None, c_type: str, value: Any) -> Any:
    if c_type == "nn_dtype":
        return dtype_code(value)
    if c_type in WORDS:
        return code_of(c_type, value)
    if c_type in TYPES:
        return options_for(nn, c_type, value)
    if c_type == "nn_tensor" and nn and not isinstance(value, raw.Tensor):
        return upload(nn, value)
    return value
