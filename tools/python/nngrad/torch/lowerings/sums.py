"""Sums of gradients that are cheaper whole than term by term.

Autograd adds up the gradients of a tensor's slices, each amid zeros, and those of layers that
share their input. Each term says which part of a whole it is. Once a sum has them all, it takes the
whole, and the planner drops the terms.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ..values import Value, nn
from .forward import carrying


class _Terms(NamedTuple):
    family: Any
    size: int  # of the whole
    whole: Callable[[list[Any]], Value]  # from its parts, in order
    parts: dict[int, tuple[int, Any]]  # by where each starts: where it ends, and the part
    rest: tuple[Value, ...]  # what else is in the sum


def term(
    value: Value, family: Any, size: int, whole: Any, start: int, end: int, part: Any
) -> Value:
    return carrying(_Terms(family, size, whole, {start: (end, part)}, ()), value)


def _in_order(terms: _Terms) -> list[Any] | None:
    """The parts, if they make the whole."""
    found, reached = [], 0
    while reached in terms.parts:
        reached, part = terms.parts[reached]
        found.append(part)
    return found if reached == terms.size and len(found) == len(terms.parts) else None


def sum_of_terms(a: Value, b: Value, plain: Value) -> Value:
    """a + b, which is `plain`."""
    a, b = (a, b) if isinstance(a.origin, _Terms) else (b, a)
    terms, other = a.origin, b.origin
    if not isinstance(terms, _Terms) or not a.shape == b.shape == plain.shape:
        return plain
    is_kin = isinstance(other, _Terms) and other.family == terms.family
    if not is_kin or not terms.parts.keys().isdisjoint(other.parts):
        return carrying(terms._replace(rest=(*terms.rest, b)), plain)
    terms = terms._replace(parts=terms.parts | other.parts, rest=terms.rest + other.rest)
    if (parts := _in_order(terms)) is None:
        return carrying(terms, plain)
    return functools.reduce(nn.add, [x.widened() for x in (terms.whole(parts), *terms.rest)])
