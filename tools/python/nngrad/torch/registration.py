"""Tells PyTorch about the device."""

import functools
import itertools
import os
import weakref
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from . import autocast, composites, device, dispatch, lowerings, memory, storages, trainers
from .capture.optimizers import FUSED_OPS
from .capture.recording import fused_update
from .cells import NAME
from .rules import LIBRARIES, overloads
from .tape import tape

__all__ = ["composites", "lowerings", "register"]  # importing the first two fills the tables

_stepped: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


class _Guard(torch._C._acc.DeviceGuard):
    # PyTorch calls this several times for each op, so it is no Python function.
    type_ = itertools.repeat(torch._C._autograd.DeviceType.PrivateUse1).__next__


def _before_optimizer_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    tape.makes_state = not optimizer.state and optimizer not in _stepped
    _stepped.add(optimizer)


def _after_optimizer_step(*_: Any) -> None:
    tape.makes_state = False
    if tape.watcher is None and tape.written:
        tape.run()


def _register_kernels() -> None:
    kernels = dispatch.make_kernels()
    memory.add_kernels(kernels)
    autocast.add_kernels(kernels)
    for op in overloads(FUSED_OPS):
        kernels[op] = functools.partial(fused_update, kernels[op])
    dispatch.register(kernels)
    autocast.register()


def _stand_in_for_hooks() -> None:
    """For what PyTorch expects of its accelerator, and lets only a backend in C++ provide."""
    LIBRARIES["aten"].impl("_pin_memory", lambda x, device=None: x.clone(), "CPU")
    torch.accelerator.synchronize = device.synchronize
    for name in torch.accelerator.memory.__all__:
        for module in (
            (torch.accelerator, torch.accelerator.memory) if hasattr(device, name) else ()
        ):
            setattr(module, name, getattr(device, name))
    # Autograd would have no thread for the device if it had run before this import.
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.mha.set_fastpath_enabled(False)  # it takes nested tensors


def register() -> None:
    taken = torch._C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise ImportError(f'PyTorch has room for one outside device, and "{taken}" has taken it')
    _setup_privateuseone_for_python_backend(NAME, device, device_guard=_Guard())
    _register_kernels()
    storages.register()
    register_optimizer_step_pre_hook(_before_optimizer_step)
    register_optimizer_step_post_hook(_after_optimizer_step)
    os.register_at_fork(after_in_child=device.note_fork)
    _stand_in_for_hooks()
    trainers.register()
