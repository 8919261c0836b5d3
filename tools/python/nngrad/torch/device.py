"""The module torch.nngrad, which has what scripts use of torch.cuda."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .generator import get_rng_state, initial_seed, manual_seed, set_rng_state
from .tape import tape
from .values import HALVES, context, is_supported, nn

__all__ = ["get_rng_state", "initial_seed", "manual_seed", "set_rng_state"]

manual_seed_all = manual_seed
_initialized = True  # or torch.utils.checkpoint would not save the generator
_peak = {"before": 0, "since": 0}  # bytes, around the last reset


def synchronize(device: object = None) -> None:
    """Runs all that is pending, and waits for it."""
    with tape.lock:
        tape.run("waits for the device")
        nn.synchronize(context())


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return context.cache_info().currsize > 0


def _refuse_in_fork(*_: object) -> None:
    raise RuntimeError("nngrad: a forked process cannot use its parent's device: use 'spawn'")


def note_fork() -> None:
    if is_initialized():
        nn.call = nn.from_data = nn.to_data = nn.synchronize = _refuse_in_fork


def _is_in_bad_fork() -> bool:
    return nn.call is _refuse_in_fork


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: object) -> None:
    """There is only one."""


@contextlib.contextmanager
def device(device: object) -> Iterator[None]:
    yield


def get_device_name(device: object = None) -> str:
    """Such as "vulkan:0 (AMD Radeon RX 7800 XT)"."""
    return f"{nn.context_device_id(context())} ({nn.context_device_name(context())})"


def get_amp_supported_dtype() -> list[torch.dtype]:
    return list(HALVES)


def is_bf16_supported() -> bool:
    return is_supported(torch.bfloat16)


def counters() -> dict[str, Any]:
    """The fields of nn_counters: plans, traces, runs, launches, bytes and so on."""
    return nn.get_counters(context())


def memory_reserved(device: object = None) -> int:
    return counters()["device_bytes"]


def max_memory_reserved(device: object = None) -> int:
    """Since a reset: the most that was seen, which is exact once it passes the peak before."""
    now = counters()
    is_new = now["peak_device_bytes"] > _peak["before"]
    _peak["since"] = max(_peak["since"], now["peak_device_bytes" if is_new else "device_bytes"])
    return _peak["since"]


def reset_peak_memory_stats(device: object = None) -> None:
    now = counters()
    _peak.update(before=now["peak_device_bytes"], since=now["device_bytes"])


def reset_accumulated_memory_stats(device: object = None) -> None:
    """None are kept."""


def memory_stats(device: object = None) -> dict[str, int]:
    sizes = {"current": memory_reserved(), "peak": max_memory_reserved()}
    kinds = "allocated", "reserved"
    return {f"{kind}_bytes.all.{when}": size for kind in kinds for when, size in sizes.items()}


memory_allocated, max_memory_allocated = memory_reserved, max_memory_reserved


def empty_cache() -> None:
    """Spare buffers are given up when memory is short, so there is nothing to do."""
