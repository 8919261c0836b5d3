"""Brings together the ops that read one input, such as the layers for q, k and v.

Under autocast their weights are cast at each step anyway, so joining them is free, and one large
product is faster than three small ones.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .steps import Step
from .values import HALVES, Value

JOINT: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For a lowering, the one that takes the arguments of several calls, and gives their results."""

_MOST_SIBLINGS, _SEARCHED_CALLS = 8, 48


class Call(NamedTuple):
    step: Step
    slots: tuple[int, ...]
    numbers: Sequence[Value]

    @property
    def written(self) -> set[int]:
        changed = {self.slots[operand.position] for operand in self.step.written}
        return changed.union(self.slots[len(self.step.operands) :])


def _family(call: Call) -> Any:
    """Equal for siblings, and None for a call that can have none."""
    step = call.step
    if step.lower not in JOINT or step.operands[0].offset is not None:
        return None
    layouts = [operand.layout for operand in step.operands] + [layout for layout, _ in step.fresh]
    dtypes = [layout.dtype for layout in layouts]
    if (
        torch.float32 not in dtypes
        or not set(HALVES) & set(dtypes)
        or not all(x.size for x in layouts)
    ):
        return None
    return step.lower, call.slots[0], layouts[0], dtypes, [x is None for x in step.returned]


def _gather(calls: list[Call], first: int) -> tuple[list[Call], list[Call], list[Call]]:
    """Sorts the calls from `first` to its last sibling into those before, these and those after."""
    family = _family(calls[first])
    before: list[Call] = []
    after: list[Call] = []
    siblings, lengths = [calls[first]], (0, 0)
    touched, written = set(calls[first].slots), calls[first].written
    for call in calls[first + 1 : first + _SEARCHED_CALLS]:
        waits = not written.isdisjoint(call.slots) or not touched.isdisjoint(call.written)
        if not waits and len(siblings) < _MOST_SIBLINGS and _family(call) == family:
            siblings.append(call)
            lengths = len(before), len(after)
        elif waits:
            after.append(call)
        else:
            before.append(call)
            continue
        touched.update(call.slots)
        written |= call.written
    return before[: lengths[0]], siblings, after[: lengths[1]]


def in_groups(calls: list[Call]) -> list[list[Call]]:
    """The calls in an order with the same results, each alone or with its siblings."""
    groups, position = [], 0
    while position < len(calls):
        if _family(calls[position]) is None:
            groups.append([calls[position]])
            position += 1
            continue
        before, siblings, after = _gather(calls, position)
        groups += [*in_groups(before), siblings]
        position += len(before) + len(siblings)
        calls[position : position + len(after)] = after
    return groups
