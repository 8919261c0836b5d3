"""The device's random generator: a count of draws and a seed, in a tensor of four words."""

import functools

import torch

from .cells import unwritten
from .draws import STATE_SHAPE
from .layout import dense
from .tape import tape

_seed: int | None = None


def _words(seed: int) -> torch.Tensor:
    data = bytearray(bytes(8) + (seed % 2**64).to_bytes(8, "little"))
    return torch.frombuffer(data, dtype=torch.int32)


@functools.cache
def state() -> torch.Tensor:
    with torch.inference_mode(False):
        return unwritten(dense(torch.int32, STATE_SHAPE)).copy_(_words(initial_seed()))


def initial_seed() -> int:
    return torch.initial_seed() if _seed is None else _seed


def manual_seed(seed: int) -> None:
    global _seed
    _seed = int(seed)
    if state.cache_info().currsize:  # otherwise the device need not be opened yet
        state().copy_(_words(_seed))


def get_rng_state(device: object = None) -> torch.Tensor:
    """Bytes on the CPU. In a step that is being captured, a copy that stays on the device."""
    return state().cpu().view(torch.uint8) if tape.watcher is None else state().clone()


def set_rng_state(new_state: torch.Tensor, device: object = None) -> None:
    is_bytes = new_state.dtype is torch.uint8
    if new_state.nbytes != state().nbytes:
        raise ValueError(f"nngrad's generator has {state().nbytes} bytes, not {new_state.nbytes}")
    state().copy_(new_state.cpu().view(torch.int32) if is_bytes else new_state)
