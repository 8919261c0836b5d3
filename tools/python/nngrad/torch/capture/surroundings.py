"""The Python values that a step can see. A replay is right only while they stay as they were."""

import contextlib
import functools
import itertools
import operator
import types
from collections.abc import Iterable
from typing import Any

import torch

Reader = functools.partial[dict[Any, Any]]
"""Its first argument is what it reads."""

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)
_CLOSED = (torch.Tensor, torch.optim.Optimizer, type, types.ModuleType)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
_DEEPEST, _MOST_ITEMS = 3, 64


def is_plain(x: Any) -> bool:
    return isinstance(x, _PLAIN) or (type(x) is tuple and all(map(is_plain, x)))


def is_same(a: Any, b: Any) -> bool:
    return a is b or (is_plain(a) and type(a) is type(b) and a == b)


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*inner)


def _chosen(mapping: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: mapping.get(name) for name in names}


def _items(container: Any) -> dict[Any, Any]:
    pairs = container.items() if isinstance(container, dict) else enumerate(container)
    return {"length": len(container)} | dict(itertools.islice(pairs, _MOST_ITEMS))


def _closure(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


class Surroundings:
    """The variables that a function names, their items, and those attributes that it names."""

    def __init__(self, function: Any, arguments: Iterable[Any], modules: Iterable[Any]) -> None:
        self.readers: list[tuple[str, Reader]] = []
        self.tables: list[tuple[str, dict[str, Any]]] = []  # those that can be read as they are
        self._seen: set[int] = set()
        self._home = getattr(getattr(function, "__func__", function), "__globals__", None)
        names = self._add("the step", function, {"__call__"}, 0)
        for argument in arguments:
            self._add(type(argument).__name__, argument, names, 1)
        for module in modules:
            label = type(module).__name__
            self.tables.append((label, vars(module)))
            self.tables += [(label, vars(module)[name]) for name in _MODULE_TABLES]
            lists = {name: x for name, x in vars(module).items() if type(x) is list}
            self.readers += [
                (f"{label}.{n}", functools.partial(_items, x)) for n, x in lists.items()
            ]

    def watch(self, label: str, reader: Reader, names: set[str], depth: int) -> None:
        self.readers.append((label, reader))
        for name, x in reader().items():
            self._add(f"{label}.{name}".lstrip("."), x, names, depth + 1)

    def _add(self, label: str, x: Any, names: set[str], depth: int) -> set[str]:
        """Returns the names that x uses, if it is code."""
        if is_plain(x) or isinstance(x, _CLOSED) or id(x) in self._seen or depth > _DEEPEST:
            return set()
        self._seen.add(id(x))
        if isinstance(x, types.FunctionType):
            return (
                self._add_function(x, depth) if depth == 0 or x.__globals__ is self._home else set()
            )
        if isinstance(x, types.MethodType):
            used = self._add(label, x.__func__, names, depth)
            return used | self._add("self", x.__self__, used, depth)
        if isinstance(x, functools.partial):
            used = self._add(label, x.func, names, depth)
            self.watch("", functools.partial(_items, [*x.args, *x.keywords.values()]), used, depth)
            return used
        if isinstance(x, list | dict | tuple):
            self.watch(label, functools.partial(_items, x), names, depth)
        elif isinstance(getattr(x, "__dict__", None), dict):
            used = names | _names_of_methods(type(x), names)
            own = sorted(used & vars(x).keys())
            self.watch(label, functools.partial(_chosen, vars(x), own), used, depth)
            return used
        return set()

    def _add_function(self, function: types.FunctionType, depth: int) -> set[str]:
        names = _names_in(function.__code__)
        used = sorted(names & function.__globals__.keys())
        self.watch("", functools.partial(_chosen, function.__globals__, used), names, depth)
        self.watch("", functools.partial(_closure, function), names, depth)
        return names


def _names_of_methods(kind: type, names: set[str]) -> set[str]:
    """What the methods of these names use, and the methods that they call in turn."""
    found: set[str] = set()
    waiting = [] if issubclass(kind, torch.nn.Module) else list(names)
    while waiting:
        method = getattr(kind, waiting.pop(), None)
        if isinstance(method, types.FunctionType):
            waiting += _names_in(method.__code__) - found
            found |= _names_in(method.__code__)
    return found


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class Snapshot:
    def __init__(self, surroundings: Surroundings) -> None:
        self._readers = [reader for _, reader in surroundings.readers]
        self._tables = [table for _, table in surroundings.tables]
        self._labels = [label for label, _ in surroundings.readers + surroundings.tables]
        self._copies = [reader() for reader in self._readers] + [dict(x) for x in self._tables]
        self._in_tables = self._table_values()
        values = (x for copy in self._copies for x in copy.values())
        self._on_host = [x for x in values if isinstance(x, torch.Tensor) and x.is_cpu]
        self._versions = list(map(_version, self._on_host))

    def _table_values(self) -> list[Any]:
        return list(itertools.chain.from_iterable(map(dict.values, self._tables)))

    def forget_all_but(self, later: Surroundings) -> None:
        """A list or object that the step has replaced by another no longer matters."""
        reached = {id(reader.args[0]) for _, reader in later.readers}
        for at, reader in enumerate(self._readers):
            if id(reader.args[0]) not in reached:
                self._readers[at] = functools.partial(dict, self._copies[at])

    def change(self, only_plain: bool = False) -> str | None:
        """Names something that is no longer as it was."""
        if list(map(_version, self._on_host)) != self._versions:
            return "a tensor on the CPU"
        now = [reader() for reader in self._readers]
        values = self._table_values()
        if len(values) != len(self._in_tables) or not all(
            map(operator.is_, values, self._in_tables)
        ):
            now += self._tables
        for label, new, old in zip(self._labels, now, self._copies):  # noqa: B905
            for name in old if len(old) >= len(new) else new:
                a, b = old.get(name), new.get(name)
                if not is_same(a, b) and (not only_plain or (is_plain(a) and is_plain(b))):
                    return f"`{label}.{name}`".replace("`.", "`")
        return None
