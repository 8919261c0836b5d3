"""The tables that say how each ATen op runs on the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = dict[str, Any]
"""An op's arguments by the names in its schema, with the defaults filled in."""


class Declined(Exception):
    """A lowering or a composite does not cover these arguments, so the next way is tried."""


@dataclass(frozen=True)
class Rule:
    """How to build an op from nngrad's.

    `lower` gets the layout of the op's first result, the positional arguments with values for
    tensors, and those keyword arguments that it names. It returns the results, and then the new
    values of the arguments that the op writes. Each is cast and broadcast as need be.
    """

    lower: Callable[..., Any]
    numbers: bool = False
    """Its numbers arrive as values, so that another number needs no other program."""
    infer: Callable[..., Any] | None = None
    """Gives the results as meta tensors, in place of PyTorch's meta function."""
    draws: Callable[[Arguments], bool] | None = None
    """Whether it takes random numbers."""
    writes: Callable[[Arguments], tuple[str, ...]] | None = None
    """The arguments that it writes, where the schema does not tell."""
    moves_arguments: bool = False
    """It accepts tensors on the CPU, as indexing does."""


RULES: dict[OpOverload, Rule] = {}
COMPOSITES: dict[OpOverload, Callable[..., Any]] = {}
"""Ops that are written in other ATen ops. They serve where no rule does."""
COMPLEX: dict[OpOverload, Callable[..., Any]] = {}
"""The same, for calls with complex numbers."""
WHOLE_OPS: dict[OpOverload, Callable[..., Any]] = {}
"""Replacements for ops that PyTorch would spell out. Autograd sees the ops that they call."""

# Kernels last as long as these do. "_" takes those that serve every op.
LIBRARIES = {name: torch.library.Library(name, "IMPL") for name in ("aten", "_")}
LIBRARIES["nngrad"] = torch.library.Library("nngrad", "DEF")


def has_kernel(op: OpOverload, key: str) -> bool:
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, key
    )


def is_spelled_out(op: OpOverload) -> bool:
    """Whether PyTorch turns it into other ops before autograd sees it."""
    return has_kernel(op, "CompositeImplicitAutograd")


def has_out(op: OpOverload) -> bool:
    return any(argument.is_out for argument in op._schema.arguments)


def overloads(names: str) -> Iterator[OpOverload]:
    """For "add.Tensor", that op; for "add", each that reaches a device and has no `out`.

    Ops that this version of PyTorch lacks are left out.
    """
    for name in names.split():
        base, _, chosen = name.partition(".")
        packet = getattr(torch.ops.aten, base, None)
        for overload in packet.overloads() if packet else ():
            op = getattr(packet, overload)
            if not chosen and torch._C._dispatch_has_kernel(op.name()):
                if not is_spelled_out(op) and not has_out(op):
                    yield op
            elif chosen == overload:
                yield op


def with_in_place(names: str) -> str:
    """Adds "add_.Tensor" for "add.Tensor"."""
    parts = (name.partition(".") for name in names.split())
    return " ".join(f"{base}{dot}{rest} {base}_{dot}{rest}" for base, dot, rest in parts)


def lowers(names: str, **options: Any) -> Callable[[Function], Function]:
    """Makes a function the rule of these ops, and of their in-place forms."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(overloads(with_in_place(names)), Rule(function, **options)))
        return function

    return register


def own_op(signature: str, **options: Any) -> Callable[[Callable[..., Any]], OpOverload]:
    """Turns a lowering into an op of its name, for composites to call."""

    def register(function: Callable[..., Any]) -> OpOverload:
        LIBRARIES["nngrad"].define(function.__name__ + signature)
        op = getattr(torch.ops.nngrad, function.__name__).default
        RULES[op] = Rule(function, **options)
        return op

    return register


def composes(
    names: str, table: dict[OpOverload, Callable[..., Any]] = COMPOSITES
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(overloads(names), function))
        return function

    return register


def bind(op: OpOverload, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    bound = {}
    for position, argument in enumerate(op._schema.arguments):
        is_given = position < len(args)
        name = argument.name
        bound[name] = args[position] if is_given else kwargs.get(name, argument.default_value)
    return bound


def written_names(op: OpOverload) -> tuple[str, ...]:
    return tuple(a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write)


def flattened(tree: Any) -> list[Any]:
    if not isinstance(tree, list | tuple) or hasattr(tree, "_fields"):
        return [tree]
    return [leaf for branch in tree for leaf in flattened(branch)]


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies the function to each leaf of nested lists, tuples and dicts."""
    if isinstance(tree, dict):
        return {name: mapped(function, branch) for name, branch in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(mapped(function, branch) for branch in tree)
    return function(tree)
