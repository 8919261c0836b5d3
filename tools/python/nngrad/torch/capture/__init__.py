"""nngrad.torch.compile: replaying a step's tape without running its Python."""

from .step import compile

__all__ = ["compile"]
