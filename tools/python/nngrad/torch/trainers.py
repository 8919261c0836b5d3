"""Lets transformers' Trainer use the device. It knows only those on a list of its own."""

import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from . import device
from .cells import NAME


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls a function with a module once something else has imported it."""

    def __init__(self, name: str, function: Callable[[Any], None]) -> None:
        self._name, self._function, self._is_searching = name, function, False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_call(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve several
                    self._function(module)

            spec.loader.exec_module = execute_and_call
        return spec


def _adapt(module: Any) -> None:
    """Follows accelerate, which picks PyTorch's accelerator unless the CPU is asked for."""
    choice = vars(module.TrainingArguments).get("_setup_devices")
    if not isinstance(choice, functools.cached_property):
        return
    choose = choice.func

    def choose_as_accelerate(arguments: Any) -> Any:
        listed = choose(arguments)
        chosen: Any = getattr(arguments.distributed_state, "device", listed)
        if chosen.type != NAME:
            return listed
        arguments._n_gpu = 1
        return chosen

    choice.func = choose_as_accelerate
    module.is_torch_bf16_gpu_available = device.is_bf16_supported


def register() -> None:
    name = "transformers.training_args"
    if name in sys.modules:
        _adapt(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, _adapt))
