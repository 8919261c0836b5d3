"""A step: all that is the same whenever an op is called with the same layouts and settings.

Working one out is slow, and happens once. It checks the arguments, finds the results' layouts, and
tries the lowering, so that an op which is on the tape is known to run.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from ..errors import Error
from .cells import is_ours
from .layout import Layout, dense, layout_of
from .rules import Arguments, Declined, Rule, bind, flattened, mapped, written_names
from .values import Number, Value, forget_numbers, full, is_supported, nn, number

_MAY_OVERLAP = ("fill", "zero", "put")  # PyTorch lets these write to an expanded tensor


class Operand(NamedTuple):
    """Stands for a tensor among a step's arguments."""

    position: int  # among the step's slots
    layout: Layout
    offset: int | None  # the position of its storage offset among the step's numbers; None for 0


class Datum(NamedTuple):
    """Stands for a number that the lowering gets as a value."""

    position: int | None  # among the step's numbers
    fixed: Number = 0  # if it has none


def is_fixed(x: Number) -> bool:
    """Numbers that are part of a step: bools, and those that == cannot tell apart."""
    return type(x) is bool or x != x or (x == 0 and type(x) is not int)


@functools.cache
def data_names(op: OpOverload, rule: Rule) -> frozenset[str]:
    """The arguments whose numbers reach the lowering as values."""
    kinds = ("Tensor", "number", "float") if rule.numbers else ("Tensor",)
    return frozenset(a.name for a in op._schema.arguments if any(k in str(a.type) for k in kinds))


def _conformed(value: Value, layout: Layout) -> Value:
    result = value.to(layout.dtype)
    if [size for size in value.shape if size != 1] == [size for size in layout.shape if size != 1]:
        result = result.reshape(layout.shape)
    else:
        result = result.expand(layout.shape)
    if value.origin is not None and result.size == value.size:
        result.origin = value.origin
    return result


def _as_meta(x: Any) -> Any:
    if is_ours(x):
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
    return torch.device("meta") if isinstance(x, torch.device) else x


def _result_layout(result: Any) -> Any:
    if not isinstance(result, torch.Tensor):
        return result
    layout = layout_of(result)
    return layout if layout.is_dense else dense(layout.dtype, layout.shape)


class Step:
    """Its slots are those of its operands, of the generator if it draws, and of its results."""

    def __init__(self, lower: Callable[..., Any], name: str) -> None:
        self.lower = lower
        self.name = name
        self.args: list[Any] = []
        self.kwargs: Arguments = {}
        self.operands: list[Operand] = []
        self.written: list[Operand] = []
        self.number_count = 0
        self.numbers_vary = False
        self.draws = False
        self.returned: list[Any] = []  # a layout for each new tensor, and constants
        self.fresh: list[tuple[Layout, int]] = []  # those layouts, with their bytes
        self.shelves: list[list[Any]] = []  # and their spare storages
        self.packs: type | None = None  # list or tuple, unless it returns one tensor
        self.returns_self = False

    def set_results(self, returned: list[Any]) -> None:
        self.returned = returned
        layouts = [item for item in returned if isinstance(item, Layout)]
        self.fresh = [(layout, layout.size * layout.dtype.itemsize) for layout in layouts]
        self.shelves = [[] for _ in layouts]

    @property
    def outputs(self) -> list[Layout]:
        """Those of the new tensors, and then those of the written operands."""
        return [layout for layout, _ in self.fresh] + [each.layout for each in self.written]

    def arguments(self, operands: Sequence[Value], numbers: Sequence[Value]) -> Any:
        """The lowering's, positional and by keyword."""

        def substitute(x: Any) -> Any:
            if isinstance(x, Datum):
                return number(x.fixed) if x.position is None else numbers[x.position]
            return operands[x.position] if isinstance(x, Operand) else x

        return mapped(substitute, (self.args, self.kwargs))

    def conform(self, lowered: Any) -> list[Value]:
        """A value for each output, from what the lowering returned."""
        built = flattened(lowered)
        results = [x for x, y in zip(built, self.returned, strict=False) if isinstance(y, Layout)]
        results += [x for x in built[len(self.returned) :] if x is not None]
        return [_conformed(x, layout) for x, layout in zip(results, self.outputs, strict=True)]

    def build(self, operands: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
        outputs = self.outputs
        if not any(layout.size for layout in outputs):
            return [full(layout.shape, layout.dtype) for layout in outputs]
        args, kwargs = self.arguments(operands, numbers)
        return self.conform(self.lower(outputs[0], *args, **kwargs))


class _Reader:
    """Replaces arguments by stand-ins, in the order in which the recorder collects them."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.numbers: list[Number] = []

    def _add_number(self, x: Number) -> int:
        self.numbers.append(x)
        return len(self.numbers) - 1

    def stand_in(self, is_data: bool, x: Any) -> Any:
        if is_ours(x):
            offset = self._add_number(x.storage_offset()) if x.storage_offset() else None
            self.step.operands.append(Operand(len(self.step.operands), layout_of(x), offset))
            return self.step.operands[-1]
        if isinstance(x, torch.Tensor):
            x = x.item()
        if isinstance(x, complex | torch.Generator):
            raise Declined
        if is_data and isinstance(x, bool | int | float):
            return Datum(None, x) if is_fixed(x) else Datum(self._add_number(x))
        return x


def _infer(
    step: Step, op: OpOverload, rule: Rule, args: tuple[Any, ...], kwargs: Arguments
) -> None:
    try:
        args, kwargs = mapped(_as_meta, (args, kwargs))
        results = (rule.infer or op)(*args, **kwargs)
    except Exception as error:  # of any class. The CPU's kernel will word it for the user
        raise Declined from error
    returns = op._schema.returns
    step.returns_self = len(returns) == 1 and returns[0].alias_info is not None
    if returns and not step.returns_self:
        step.set_results([_result_layout(result) for result in flattened(results)])
        if isinstance(results, list | tuple):
            step.packs = tuple if len(returns) > 1 else list


def make_step(op: OpOverload, rule: Rule, args: tuple[Any, ...], kwargs: Arguments) -> Step:
    """Raises Declined if the rule cannot serve."""
    step = Step(rule.lower, op.name())
    reader = _Reader(step)
    data = data_names(op, rule)
    given = [a.name for a in op._schema.arguments[: len(args)]] + list(kwargs)
    bound = bind(op, args, kwargs)
    step.draws = rule.draws is not None and rule.draws(bound)
    written = rule.writes(bound) if rule.writes else written_names(op)
    for name in given:
        bound[name] = mapped(functools.partial(reader.stand_in, name in data), bound[name])
    step.number_count = len(reader.numbers)
    step.written = [x for name in written for x in flattened(bound[name]) if x is not None]
    _check_overlap(step)
    _infer(step, op, rule, args, kwargs)
    wanted = inspect.signature(rule.lower).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
    for argument in op._schema.arguments:
        if not argument.kwarg_only:
            step.args.append(bound[argument.name])
        elif takes_all or argument.name in wanted:
            step.kwargs[argument.name] = bound[argument.name]
    _check(step, reader.numbers)
    return step


def _check_overlap(step: Step) -> None:
    for operand in step.written if not any(word in step.name for word in _MAY_OVERLAP) else ():
        layout = operand.layout if isinstance(operand, Operand) else dense(torch.bool, ())
        if (
            any(size > 1 and not stride for size, stride in zip(*layout[1:], strict=True))
            and layout.size
        ):
            raise RuntimeError(
                f"{step.name}: more than one element of the written-to tensor refers to a single "
                "memory location. Please clone() the tensor before performing the operation."
            )


def _check(step: Step, numbers: list[Number]) -> None:
    layouts = [operand.layout for operand in step.operands] + [layout for layout, _ in step.fresh]
    if not all(is_supported(x.dtype) and len(x.shape) <= nn.MAX_RANK for x in layouts):
        raise Declined
    if not all(isinstance(operand, Operand) for operand in step.written):
        raise Declined
    try:
        operands = [full(x.layout.shape, x.layout.dtype) for x in step.operands]
        step.build(operands, [number(x) for x in numbers])
    except (Error, OverflowError) as error:
        raise Declined from error
    finally:
        forget_numbers()


@functools.cache
def number_step(dtype: torch.dtype) -> Step:
    """Brings a cell's number onto the tape."""
    step = Step(lambda out, x: x, "number")
    step.args, step.number_count, step.numbers_vary = [Datum(0)], 1, True
    step.set_results([dense(dtype, ())])
    return step
