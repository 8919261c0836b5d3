"""The arguments of one call of a captured step."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..cells import DEVICE, NAME, cell_of, fills_storage, holding, is_ours
from ..layout import layout_of
from ..tape import tape
from ..values import allows_tf32


def _whole(x: torch.Tensor) -> torch.Tensor:
    """x, or a copy, that fills a buffer once the tape has run."""
    x = x if is_ours(x) else x.to(DEVICE)
    cell = cell_of(x)
    has_buffer = cell.buffer is not None or tape.is_pending(cell)
    is_whole = has_buffer and cell.dtype is x.dtype and fills_storage(x, layout_of(x))
    return x if is_whole else x.clone()


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._leaves, self._tree = pytree.tree_flatten((args, kwargs))
        self._places = [at for at, x in enumerate(self._leaves) if isinstance(x, torch.Tensor)]
        self.tensors = [self._leaves[at] for at in self._places]
        self.others = [x for x in self._leaves if not isinstance(x, torch.Tensor)]
        self._wholes: list[torch.Tensor] = []
        self.buffers: list[Any] = []  # None for an empty tensor

    def compute(self) -> Any:
        """Gives each tensor a buffer, and returns the call's signature."""
        self._wholes = list(map(_whole, self.tensors))
        if tape.entries:
            tape.run()
        self.buffers = [cell_of(x).buffer for x in self._wholes]
        held = [(buffer and buffer.layout, self.buffers.index(buffer)) for buffer in self.buffers]
        autocast = torch.is_autocast_enabled(NAME) and torch.get_autocast_dtype(NAME)
        layouts = map(layout_of, self._wholes)
        modes = torch.is_grad_enabled(), autocast, allows_tf32()
        return self._tree, modes, *self._places, *layouts, *held

    def stand_ins(self) -> tuple[list[torch.Tensor], Any]:
        """Tensors on the same buffers, and (args, kwargs) with those.

        Their cells are new, which tells them from what the function reaches in other ways.
        """
        pairs = list(zip(self._wholes, self.buffers, strict=True))
        bases = {buffer: holding(buffer, layout_of(x)) for x, buffer in pairs if buffer}
        made = [bases.get(buffer, x).as_strided(x.shape, x.stride()) for x, buffer in pairs]
        placed = dict(zip(self._places, made, strict=True))
        leaves = [placed.get(at, x) for at, x in enumerate(self._leaves)]
        return made, pytree.tree_unflatten(leaves, self._tree)

    def write_back(self) -> None:
        """What the step has changed in a copy belongs in the original."""
        for x, whole, buffer in zip(self.tensors, self._wholes, self.buffers, strict=True):
            if x is not whole and buffer and buffer.is_variable:
                x.copy_(whole)
