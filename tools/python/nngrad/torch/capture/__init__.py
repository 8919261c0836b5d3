"""nngrad.torch.compile: replaying a step's tape without running its Python."""

from .step import CaptureWarning, compile

__all__ = ["CaptureWarning", "compile"]
