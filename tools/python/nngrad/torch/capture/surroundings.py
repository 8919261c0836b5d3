"""The Python values that a step can see. A replay is right only while they stay as they were."""

import array
import contextlib
import contextvars
import functools
import gc
import io
import itertools
import logging
import numbers
import operator
import random
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import Field, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..cells import is_ours
from .vocabulary import PROGRAM, Vocabulary, library_of

_PLAIN = (numbers.Number, np.bool_, str, bytes, type(None), torch.dtype, torch.device)
_USED_UP = (Iterator, random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_TABLES = (dict, OrderedDict, list, tuple, deque, types.MappingProxyType)
_CONTAINERS = (dict, list, tuple, deque, set)
_IRRELEVANT = (logging.Logger, Field)  # there are hundreds, and each would be compared
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_MOST_ITEMS, _MOST_ELEMENTS = 256, 4096
_ABSENT = object()

Values = dict[Any, Any]


def is_plain(x: Any) -> bool:
    return isinstance(x, _PLAIN) or (type(x) is tuple and all(map(is_plain, x)))


def is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and is_plain(a) and is_plain(b) and a == b)


class Place(NamedTuple):
    label: str  # for the user
    path: Any  # the same for whichever object is reached in this way

    def at(self, key: Any) -> "Place":
        return Place(f"{self.label}.{key}".strip("."), (self.path, key))


@dataclass(slots=True)
class Table:
    """A dict or a sequence, whose items can be compared without running Python for each."""

    items: Any
    names: Set[Any] | None  # the keys that matter, unless all do

    def keys(self) -> list[Any]:
        if self.names is not None:
            return [key for key in list(self.items) if key in self.names]
        is_sequence = isinstance(self.items, list | tuple | deque)
        keys = range(len(self.items)) if is_sequence else self.items
        return list(itertools.islice(keys, _MOST_ITEMS))

    def __call__(self) -> Values:
        length = {"length": len(self.items)} if self.names is None else {}
        return length | {key: self.items[key] for key in self.keys()}


def _items(x: Any) -> Values:
    """Calls no method of a subclass, which might load or make an item."""
    base: Any = next(each for each in _CONTAINERS if isinstance(x, each))
    pairs = base.items(x) if base is dict else enumerate(base.__iter__(x))
    return {"length": base.__len__(x)} | dict(itertools.islice(pairs, _MOST_ITEMS))


@dataclass(slots=True)
class Variable:
    """One of a closure's."""

    cell: types.CellType

    def __call__(self) -> Values:
        try:
            return {"": self.cell.cell_contents}
        except ValueError:  # it has no value yet
            return {}


def _slots(x: Any, slots: list[Any]) -> Values:
    found = {}
    for slot in slots:
        with contextlib.suppress(AttributeError):
            found[slot.__name__] = slot.__get__(x)
    return found


def _elements(x: Any) -> Values:
    """All of a small array, and an even sample of a large one."""
    if not isinstance(x, torch.Tensor):
        x = np.asarray(x)
        return {"": (x.shape, x.flat[:: x.size // _MOST_ELEMENTS + 1].tobytes())}
    version = 0 if x.is_inference() else x._version
    try:
        return {"": (version, _elements(x.numpy(force=True))[""])}
    except (TypeError, RuntimeError):  # NumPy lacks its dtype or layout
        return {"": version}


def _has_own_lookup(kind: type) -> bool:
    """Then a name that the code uses may stand for any other."""
    methods = [getattr(kind, name, None) for name in ("__getattr__", "__getattribute__")]
    is_written = any(isinstance(each, types.FunctionType) for each in methods)
    return is_written and not issubclass(kind, torch.nn.Module)


class Surroundings:
    """All that is reached from a step, its arguments and the globals of the code that it ran:
    through closures, items, and the attributes that this code names."""

    def __init__(
        self, vocabulary: Vocabulary, function: Any, arguments: list[Any], modules: Iterable[Any]
    ) -> None:
        self.used_up: str | None = None
        """An iterator or a generator of random numbers, whose state cannot be watched."""
        self._vocabulary = vocabulary
        self._watched: list[tuple[Place, Callable[[], Values]]] = []
        self._seen: dict[int, Any] = {}
        self._names: dict[type, Set[str]] = {}
        self._on_device: list[torch.Tensor] = []
        self._waiting = deque([(Place("", "step"), function)])
        self._waiting += [(Place(type(x).__name__, at), x) for at, x in enumerate(arguments)]
        for key, (scope, names) in vocabulary.variables.items():
            self._watch(Place("", key), Table(scope, frozenset(names)))
        self._explore()
        self._waiting += [(Place(type(x).__name__, id(x)), x) for x in modules]
        self._explore()

    def _explore(self) -> None:
        while self._waiting:
            place, x = self._waiting.popleft()
            if id(x) not in self._seen and not is_plain(x):
                self._seen[id(x)] = x
                self._visit(place, x)

    def _watch(self, place: Place, reader: Callable[[], Values]) -> None:
        self._watched.append((place, reader))
        self._waiting += [(place.at(key), x) for key, x in reader().items() if not is_plain(x)]

    def add(self, label: str, reader: Callable[[], Values]) -> None:
        """Watches these values too, but not what they lead to."""
        self._watched.append((Place(label, reader), reader))

    def _visit(self, place: Place, x: Any) -> None:
        kind, used = type(x), self._vocabulary.attributes[PROGRAM]
        if kind in _PARTS:
            for name in _PARTS[kind]:
                label = "self" if name == "__self__" and not place.label else place.label
                self._waiting.append((Place(label, (place.path, name)), getattr(x, name)))
        elif kind is weakref.ref:
            self._waiting.append((place, x()))
        elif issubclass(kind, types.ModuleType):
            if library_of(x.__name__) == PROGRAM:
                self._watch(place, Table(vars(x), used))
        elif issubclass(kind, type):
            if library_of(x.__module__) == PROGRAM:
                self._watch(Place(x.__name__, id(x)), Table(vars(x), self._names_for(x)))
                self._waiting += [(place, base) for base in x.__bases__]
        elif issubclass(kind, torch.optim.Optimizer):
            self._visit_optimizer(place, x)
        elif issubclass(kind, _USED_UP):
            if not issubclass(kind, io.IOBase):
                self.used_up = self.used_up or place.label
        elif not issubclass(kind, _IRRELEVANT):
            self._visit_contents(place, x)
            self._visit_attributes(place, x)

    def _visit_optimizer(self, place: Place, x: Any) -> None:
        """Only what the program itself reads. For the optimizer's own step, see other_settings."""
        used = self._vocabulary.attributes[PROGRAM]
        self._watch(place, Table(vars(x), used - {"param_groups", "state"}))
        for at, group in enumerate(x.param_groups if "param_groups" in used else ()):
            self._watch(place.at(f"param_groups[{at}]"), Table(group, used))
        self._watched.append((place, Table(vars(x), {"param_groups"} & used)))
        self._waiting.append((place, type(x)))

    def _visit_contents(self, place: Place, x: Any) -> None:
        kind = type(x)
        if kind in _TABLES:
            self._watch(place, Table(x, None))
        elif issubclass(kind, _CONTAINERS):
            self._watch(place, functools.partial(_items, x))
        elif issubclass(kind, torch.Tensor) and is_ours(x):
            self._on_device.append(x)
        elif issubclass(kind, torch.Tensor | np.ndarray | array.array | bytearray):
            self._watch(place, functools.partial(_elements, x))
        elif kind is contextvars.ContextVar:
            self._watch(place, lambda: {"": x.get(None)})
        elif kind is types.FunctionType and id(x.__code__) in self._vocabulary.codes:
            self._waiting.append((place.at("defaults"), (x.__defaults__, x.__kwdefaults__)))
            for name, cell in zip(x.__code__.co_freevars, x.__closure__ or (), strict=True):
                self._watch(Place(name, (place.path, "closure", name)), Variable(cell))

    def _visit_attributes(self, place: Place, x: Any) -> None:
        kind = type(x)
        names = self._names_for(kind)
        with contextlib.suppress(AttributeError):
            own = object.__getattribute__(x, "__dict__")
            if own or not issubclass(kind, torch.Tensor | types.FunctionType):
                self._watch(place, Table(own, None if _has_own_lookup(kind) else names))
        if getattr(kind, "__slots__", None):
            found = [(name, m) for base in kind.__mro__ for name, m in vars(base).items()]
            slots = [
                m for name, m in found if type(m) is types.MemberDescriptorType and name in names
            ]
            self._watch(place, functools.partial(_slots, x, slots))
        self._waiting.append((place, kind))

    def _names_for(self, kind: type) -> Set[str]:
        if kind not in self._names:
            libraries = {PROGRAM, *(library_of(base.__module__) for base in kind.__mro__)}
            attributes = self._vocabulary.attributes
            self._names[kind] = set().union(*(attributes.get(each, ()) for each in libraries))
        return self._names[kind]

    def facts(self) -> dict[Any, tuple[Place, Any]]:
        """Each plain value, and each other item's position in its list. The keys are paths, so
        an object is compared with the one that has replaced it."""
        found = {}
        for place, reader in self._watched:
            for key, x in reader().items():
                if is_plain(x):
                    found[place.path, key] = place.at(key), x
                elif type(key) is int:
                    found[place.path, ("position", id(x))] = place, key
        return found

    def snapshot(self) -> "Snapshot":
        return Snapshot(self._watched, self._on_device)


def first_change(before: dict[Any, Any], after: dict[Any, Any]) -> str | None:
    """Between two results of Surroundings.facts."""
    for path, (place, x) in before.items():
        if path in after and not is_same(x, after[path][1]):
            return f"`{place.label}`"
    return None


class Snapshot:
    def __init__(
        self, watched: list[tuple[Place, Callable[[], Values]]], tensors: list[torch.Tensor]
    ) -> None:
        self._all = [(place, reader, reader()) for place, reader in watched]
        self._others = [each for each in self._all if type(each[1]) not in (Table, Variable)]
        self._tables = [reader for _, reader in watched if type(reader) is Table]
        self._cells = [reader.cell for _, reader in watched if type(reader) is Variable]
        self._tensors, self._addresses = tensors, list(map(torch.Tensor.data_ptr, tensors))
        self._index_tables()

    def _index_tables(self) -> None:
        pairs = [(table.items, key) for table in self._tables for key in table.keys()]  # noqa: SIM118
        self._owners, self._keys = [x for x, _ in pairs], [key for _, key in pairs]
        self._values = list(map(operator.getitem, self._owners, self._keys))
        self._empty = [table.items for table in self._tables if not table.items]
        self._filled = [table.items for table in self._tables if table.items]
        self._lengths = list(map(len, self._filled))
        self._contents = gc.get_referents(*self._cells)

    def _are_tables_untouched(self) -> bool:
        """This runs before each replay, on thousands of items, so it has no loop in Python."""
        if any(self._empty) or list(map(len, self._filled)) != self._lengths:
            return False
        contents = gc.get_referents(*self._cells)
        if len(contents) != len(self._contents) or not all(
            map(operator.is_, contents, self._contents)
        ):
            return False
        try:
            values = map(operator.getitem, self._owners, self._keys)
            return all(map(operator.is_, values, self._values))
        except LookupError:
            return False

    def change(self) -> str | None:
        """Names something that is no longer as it was."""
        if list(map(torch.Tensor.data_ptr, self._tensors)) != self._addresses:
            return "a tensor's `data`"
        is_untouched = self._are_tables_untouched()
        for place, reader, old in self._others if is_untouched else self._all:
            new = reader()
            for key in old if len(old) >= len(new) else new:
                if not is_same(old.get(key, _ABSENT), new.get(key, _ABSENT)):
                    return f"`{place.at(key).label}`"
        if not is_untouched:
            self._index_tables()
        return None
