"""NumPy's arrays and dtypes as the library's."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import numpy.typing

from . import raw
from .errors import DTypeError

Array: TypeAlias = numpy.typing.NDArray[Any]
ArrayLike: TypeAlias = numpy.typing.ArrayLike
DType: TypeAlias = str | type | np.dtype[Any]
Shape: TypeAlias = int | Sequence[int]
Text: TypeAlias = str | PathLike[str] | None

NUMPY_DTYPES: dict[int, np.dtype[Any]] = {
    raw.NN_F32: np.dtype(np.float32),
    raw.NN_F64: np.dtype(np.float64),
    raw.NN_F16: np.dtype(np.float16),
    raw.NN_I64: np.dtype(np.int64),
    raw.NN_I32: np.dtype(np.int32),
    raw.NN_U8: np.dtype(np.uint8),
    raw.NN_BOOL: np.dtype(np.bool_),
}
_CODES = {dtype: code for code, dtype in NUMPY_DTYPES.items()}
_CODES_BY_NAME = {raw.nn_dtype_name(code): code for code in [*NUMPY_DTYPES, raw.NN_BF16]}


def dtype_code(dtype: DType) -> int:
    """Of a name such as "bf16", or of a dtype of NumPy's."""
    if isinstance(dtype, str) and dtype in _CODES_BY_NAME:
        return _CODES_BY_NAME[dtype]
    try:
        return _CODES[np.dtype(dtype)]
    except (KeyError, TypeError):
        raise DTypeError(f"{dtype!r} is none of the dtypes {', '.join(_CODES_BY_NAME)}") from None


def _narrowed(array: Array, dtype: type[np.signedinteger[Any]]) -> Array:
    limits = np.iinfo(dtype)
    if array.size and not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
        raise DTypeError(f"the array of {array.dtype} has values that {limits.dtype} cannot hold")
    return array.astype(dtype)


def _with_known_dtype(array: Array) -> Array:
    dtype = array.dtype.newbyteorder("=")
    if dtype in _CODES:
        return array.astype(dtype, copy=False)
    if dtype.kind in "iu":
        return _narrowed(array, np.int32 if dtype.itemsize < 4 else np.int64)
    if dtype.kind == "c":
        return _with_known_dtype(np.stack([array.real, array.imag], axis=-1))
    if dtype.kind == "O" and (plain := np.array(array.tolist())).dtype.kind in "biufc":
        return _with_known_dtype(plain)
    if dtype.kind not in "OSUmM" and np.can_cast(dtype, np.float64, "same_kind"):
        return array.astype(np.float64 if dtype.itemsize > 4 else np.float32)
    raise DTypeError(f"a tensor cannot hold the elements of an array of {array.dtype}")


def upload(nn: raw.Context, data: ArrayLike, dtype: DType | None = None) -> Any:
    """A tensor with a copy of the data. Python's own floats become f32."""
    if np.ma.is_masked(data):
        raise DTypeError("the array has masked elements: fill them in first")
    if _holds_tensors(data):
        raise DTypeError("copying a list of tensors would lose their gradients: use stack")
    array = _with_known_dtype(np.asarray(data))
    wanted = None if dtype is None else dtype_code(dtype)
    if array.dtype == np.float64 and wanted in (None, raw.NN_F32, raw.NN_BF16, raw.NN_F16):
        if wanted is not None or not _has_own_dtype(data):
            array = array.astype(np.float16 if wanted == raw.NN_F16 else np.float32)
    if array.dtype == np.int64 and not raw.nn_supports_dtype(nn, raw.NN_I64):
        array = _narrowed(array, np.int32)
    code = _CODES[array.dtype]
    made = raw.nn_from_data(nn, np.require(array, requirements=["C", "A"]), code, array.shape)
    return made if wanted is None or wanted == code else raw.nn_cast(made, wanted)


def _holds_tensors(data: object) -> bool:
    if not isinstance(data, list | tuple):
        return isinstance(data, raw.Tensor)
    return not set(map(type, data)) <= {int, float} and any(map(_holds_tensors, data))


def _has_own_dtype(data: object) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and _has_own_dtype(data[0])
    return type(data) not in (float, complex, int)


def download(x: raw.Tensor) -> Array:
    """NumPy has no bf16, so that comes as f32."""
    dtype = NUMPY_DTYPES.get(raw.nn_dtype_of(x))
    array = np.empty(raw.nn_shape_of(x), np.float32 if dtype is None else dtype)
    if dtype is None:
        raw.nn_to_f32(x, array, array.size)
    else:
        raw.nn_to_data(x, array, array.nbytes)
    return array
