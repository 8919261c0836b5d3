"""Train neural networks on any CPU or GPU."""

from . import raw
from .errors import Error

__all__ = ["Error", "raw"]
