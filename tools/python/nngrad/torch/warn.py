"""Warnings that point at the user's line."""

import contextlib
import os
import sys
import warnings
from types import FrameType

import torch

_NOT_THE_USERS = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(__file__) + os.sep,
    contextlib.__file__,
)


class FallbackWarning(UserWarning):
    """An op runs on the CPU. It is given once for each op."""


class CaptureWarning(UserWarning):
    """A step goes on running its Python, and is right but slower. The message says why."""


def _users_frame() -> tuple[FrameType, int]:
    """The innermost frame outside PyTorch and this package, and its depth below the caller."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def users_line() -> str:
    frame, _ = _users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, stacklevel=_users_frame()[1])
