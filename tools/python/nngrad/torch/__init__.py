"""Importing this makes "nngrad" a device of PyTorch's.

import nngrad.torch
model = model.to("nngrad")
"""

import torch

if not hasattr(torch._C, "_acc"):
    raise ImportError(f"nngrad.torch needs PyTorch 2.10 or newer, not {torch.__version__}")

from . import registration
from .capture import compile
from .device import synchronize
from .dispatch import fallbacks
from .warn import CaptureWarning, FallbackWarning

__all__ = ["CaptureWarning", "FallbackWarning", "compile", "fallbacks", "synchronize"]

registration.register()
