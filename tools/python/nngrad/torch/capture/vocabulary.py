"""The names that a step's code uses, learnt from every function that runs while it is recorded."""

import builtins
import contextlib
import dis
import sys
import types
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

PROGRAM = ""
"""Stands for every package that is no library: the user's own, transformers, and so on."""

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "nngrad"}
_IMPLIED = ("__call__", "__wrapped__", "_parameters", "_buffers", "_modules")
_STEP = __name__.replace("vocabulary", "step")
_getattr, _vars = getattr, vars


def library_of(module: Any) -> str:
    """For a module's name. A library's globals are taken to be constant."""
    package = str(module).partition(".")[0]
    return package if package in _LIBRARIES else PROGRAM


def _strings_in(constant: Any) -> list[str]:
    if isinstance(constant, tuple | frozenset):
        return [x for item in constant for x in _strings_in(item)]
    return [constant] if isinstance(constant, str) and constant.isidentifier() else []


class Vocabulary:
    """It only grows, over all the recordings of a step."""

    def __init__(self) -> None:
        self.attributes: defaultdict[str, set[str]] = defaultdict(set)  # by library
        self.attributes[PROGRAM].update(_IMPLIED)
        self.variables: dict[int, tuple[dict[str, Any], set[str]]] = {}  # globals, and those used
        self.codes: dict[int, types.CodeType] = {}
        self._kernel: types.FrameType | None = None  # what runs below it is not the step's

    def __len__(self) -> int:
        variables = [names for _, names in self.variables.values()]
        return sum(map(len, [*self.attributes.values(), *variables]))

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """A name that is computed, or never spelt, is learnt from getattr and vars."""

        def noting_getattr(owner: Any, name: str, /, *default: Any) -> Any:
            self._note_attributes([name], sys._getframe(1))
            return _getattr(owner, name, *default)

        def noting_vars(*owner: Any) -> Any:
            found = _vars(*owner) if owner else sys._getframe(1).f_locals
            self._note_attributes(found, sys._getframe(1))
            return found

        try:
            builtins.__dict__.update(getattr=noting_getattr, vars=noting_vars)
            sys.setprofile(self._hear)
            yield
        finally:
            sys.setprofile(None)
            builtins.__dict__.update(getattr=_getattr, vars=_vars)
            self._kernel = None

    def _note_attributes(self, names: Iterable[str], caller: types.FrameType) -> None:
        if self._kernel is None and sys.getprofile() == self._hear:
            is_torch = library_of(caller.f_globals.get("__name__")) == "torch"
            self.attributes["torch" if is_torch else PROGRAM].update(names)

    def _hear(self, frame: types.FrameType, event: str, _: Any) -> None:
        if self._kernel is not None:
            if frame is self._kernel and event == "return":
                self._kernel = None
        elif event == "call" and id(frame.f_code) not in self.codes:
            module = frame.f_globals.get("__name__")
            if library_of(module) != "nngrad":
                self._learn(frame.f_code, frame.f_globals)
            elif module not in (__name__, _STEP):
                self._kernel = frame

    def _learn(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        self.codes[id(code)] = code
        library = library_of(scope.get("__name__"))
        attributes = self.attributes[library]
        attributes.update(_strings_in(code.co_consts))
        if library != PROGRAM:
            attributes.update(code.co_names)
            return
        if code.co_name.startswith("__"):  # an operator calls it, with no name
            attributes.add(code.co_name)
        for each in dis.get_instructions(code):
            if each.opname == "IMPORT_NAME":
                self._note_variable(sys.modules, each.argval)
            elif each.opname.endswith(("_GLOBAL", "_NAME")):
                self._note_variable(scope, each.argval)
            elif each.opcode in dis.hasname:
                attributes.add(each.argval)

    def _note_variable(self, scope: dict[str, Any], name: str) -> None:
        self.variables.setdefault(id(scope), (scope, set()))[1].add(name)
