"""The exception for each of the library's error codes."""

from . import raw


class Error(RuntimeError):
    """A call failed. Its context can be used again, unless the device was lost."""

    code = 0
    """One of raw.NN_ERROR_*."""


class ArgumentError(Error, ValueError):
    """A value, option or axis that makes no sense."""


class ShapeError(ArgumentError):
    """Shapes that do not fit together."""


class DTypeError(Error, TypeError):
    """A dtype that the op does not take."""


class OutOfRangeError(Error, IndexError):
    """An index out of range, found when a value is read."""


class MatrixError(Error, ArithmeticError):
    """A matrix that is singular or not positive definite, found when a value is read."""


class OutOfMemoryError(Error, MemoryError):
    """Of the host or the device, or past the memory limit."""


class UnsupportedError(Error, NotImplementedError):
    """Beyond what the device or the library can do."""


class FileError(Error, OSError):
    """A file could not be opened, read or written."""


class FormatError(Error, ValueError):
    """A file's content is wrong."""


_CLASSES: dict[int, type[Error]] = {
    raw.NN_ERROR_ARGUMENT: ArgumentError,
    raw.NN_ERROR_SHAPE: ShapeError,
    raw.NN_ERROR_DTYPE: DTypeError,
    raw.NN_ERROR_INDEX: OutOfRangeError,
    raw.NN_ERROR_MATRIX: MatrixError,
    raw.NN_ERROR_MEMORY: OutOfMemoryError,
    raw.NN_ERROR_UNSUPPORTED: UnsupportedError,
    raw.NN_ERROR_FILE: FileError,
    raw.NN_ERROR_FORMAT: FormatError,
}


def error_for(code: int, message: str) -> Error:
    """What nngrad.raw raises for a failed context."""
    error = _CLASSES.get(code, Error)(message)
    error.code = code
    return error
