"""Ops that are written in other ATen ops, where PyTorch has no decomposition that serves."""

from . import complex_numbers, general, systems

__all__ = ["complex_numbers", "general", "systems"]
