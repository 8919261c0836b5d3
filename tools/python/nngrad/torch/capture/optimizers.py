"""Makes torch.optim's steps fit for a replay: counts and rates become data of the tape."""

from collections.abc import Callable
from typing import Any

import torch

from ..cells import DEVICE, Cell, cell_of, is_ours

Group = dict[str, Any]
Place = tuple[str, int | None]
"""A key of a parameter group, and a position if its value is a pair."""

FUSED_OPS = "_fused_adam_ _fused_adamw_ _fused_sgd_ _fused_adagrad_"
_FUSED = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD, torch.optim.Adagrad)
_PAIRS: dict[str, Place] = {"beta1": ("betas", 0), "beta2": ("betas", 1)}


class Setting(float):
    """A number that a replay reads from a parameter group."""

    group: Group
    place: Place

    def now(self) -> float:
        name, position = self.place
        return float(self.group[name] if position is None else self.group[name][position])


def _setting(group: Group, name: str, value: float) -> Setting:
    made = Setting(value)
    made.group, made.place = group, _PAIRS.get(name, (name, None))
    return made


def other_settings(optimizer: Any, bound: set[tuple[int, Place]]) -> dict[str, Any]:
    """What a replay takes for granted. `bound` has each Setting's id(group) and place."""
    found = {"state": optimizer.state, "param_groups": optimizer.param_groups}
    for number, group in enumerate(optimizer.param_groups):
        for name, value in group.items():
            for position, x in enumerate(value) if name == "betas" else [(None, value)]:
                if (id(group), (name, position)) not in bound:
                    key = name if position is None else f"{name}[{position}]"
                    found[f"param_groups[{number}].{key}"] = len(x) if name == "params" else x
    return found


class Steering:
    """Changes how optimizers step while they are recorded, and then changes it back."""

    def __init__(self, spoil: Callable[[str], None]) -> None:
        self.optimizers: dict[int, Any] = {}
        self.rates: dict[Cell, Setting] = {}  # for optimizers that take the rate as a tensor
        self._spoil = spoil
        self._saved: list[tuple[Group, Group]] = []

    def before(self, optimizer: Any, *_: Any) -> None:
        self.optimizers[id(optimizer)] = optimizer
        for group in optimizer.param_groups:
            changes = self._changes(optimizer, group)
            self._saved.append((group, {name: group[name] for name in changes}))
            group.update(changes)
            states = (optimizer.state.get(p, {}) for p in group["params"] if changes)
            for state in states:
                lone = {k: x for k, x in state.items() if torch.is_tensor(x) and not is_ours(x)}
                state.update({name: x.to(DEVICE) for name, x in lone.items()})

    def _changes(self, optimizer: Any, group: Group) -> Group:
        if not all(map(is_ours, group["params"])) or group.get("differentiable"):
            return {}
        if type(optimizer) in _FUSED and all(p.is_floating_point() for p in group["params"]):
            return {"fused": True, "foreach": False}
        if "capturable" not in group:
            return {}
        if torch.is_tensor(group["lr"]):
            return {"capturable": True}
        rate = torch.empty((), dtype=torch.float32, device=DEVICE).fill_(group["lr"])
        self.rates[cell_of(rate)] = _setting(group, "lr", group["lr"])
        return {"capturable": True, "lr": rate}

    def after(self, optimizer: Any, *_: Any) -> None:
        self.restore()
        for state in optimizer.state.values():
            for name, x in state.items() if isinstance(state, dict) else ():
                if isinstance(x, int | float) or (torch.is_tensor(x) and not is_ours(x)):
                    self._spoil(
                        f"steps {type(optimizer).__name__}, which keeps `{name}` on the host"
                    )

    def restore(self) -> None:
        while self._saved:
            group, values = self._saved.pop()
            group.update(values)

    def marked(self, first: torch.Tensor, options: dict[str, Any]) -> dict[str, Any]:
        """The options of a fused update, with Settings for its numbers."""
        for group, _ in self._saved:
            if any(p is first for p in group["params"]):
                return {
                    name: _setting(group, name, x) if type(x) is float else x
                    for name, x in options.items()
                }
        return options
