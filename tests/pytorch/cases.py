"""The list of cases, and shorthand for adding to it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass
class Case:
    name: str
    ours: Callable  # of a context and the inputs
    theirs: Callable  # of the inputs
    inputs: tuple


CASES = []
torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def uniform(low, high, *shape):
    return low + (high - low) * torch.rand(shape, dtype=torch.float64)


def integers(low, high, *shape):
    return torch.randint(low, high, shape)


def case(name, ours, theirs, *inputs):
    CASES.append(Case(name, ours, theirs, inputs))


def op(name, theirs, inputs, *arguments):
    """An op that takes its tensors and then plain arguments. PyTorch's side gets them too."""
    case(
        f"{name}{list(arguments) or ''}",
        lambda nn, *xs: getattr(nn, name)(*xs, *arguments),
        lambda *xs: theirs(*xs, *arguments),
        *inputs,
    )


def with_options(name, kind, settings, theirs, inputs, *arguments):
    def ours(nn, *xs):
        return getattr(nn, name)(*xs, *arguments, nn.options(kind, **settings))

    case(f"{name}{list(arguments) or ''} {settings}", ours, theirs, *inputs)
