"""What every layer offers, sequences of layers, and layers of your own."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self, Unpack

from . import _options, ops, raw
from ._arrays import ArrayLike, DType, Text, dtype_code
from ._convert import options_for
from ._tensor import Tensor, context_of, operand
from .errors import ArgumentError, Error


def _variables(state: raw.State) -> dict[str, Tensor]:
    indices = range(raw.nn_state_count(state))
    return {raw.nn_state_name(state, i): raw.nn_state_variable(state, i) for i in indices}


class Layer:
    """A function of tensors with named variables and children, which are also its attributes.

    A pattern, such as "*.bias,head", picks variables by their names; None picks all.
    """

    handle: raw.Layer
    _held: list[Any]  # Python's halves of the layers inside it

    def __init__(self, handle: raw.Layer) -> None:
        vars(self).update(handle=handle, _held=[])

    def __call__(self, *inputs: ArrayLike | None) -> Any:
        """A layer with several outputs, such as an LSTM, gives a tuple."""
        nn = raw.nn_layer_context(self.handle)
        count = raw.nn_layer_output_count(self.handle)
        outputs = raw.nn_forward_many(self.handle, [operand(nn, x) for x in inputs], count)
        return outputs[0] if count == 1 else tuple(outputs)

    def __repr__(self) -> str:
        return raw.nn_layer_summary(self.handle).rstrip()

    # ---- Variables and children -----------------------------------------------------------------

    def parameters(self, pattern: str | None = None) -> dict[str, Tensor]:
        return _variables(raw.nn_layer_parameters(self.handle, pattern))

    def state(self) -> dict[str, Tensor]:
        """Parameters and buffers, under PyTorch's names."""
        return _variables(raw.nn_layer_state(self.handle))

    def children(self) -> dict[str, Layer]:
        indices = range(raw.nn_layer_child_count(self.handle))
        return {
            raw.nn_layer_child_name(self.handle, i): self._twin(raw.nn_layer_child(self.handle, i))
            for i in indices
        }

    def _twin(self, handle: raw.Layer) -> Layer:
        held = (
            x for x in self._held if isinstance(x, Layer) and x.handle.address == handle.address
        )
        return next(held, None) or Layer(handle)

    def __getattr__(self, name: str) -> Any:
        if "handle" not in vars(self):
            raise AttributeError(f"no {name!r} yet: call super().__init__() first")
        if not name.startswith("_"):
            if child := raw.nn_layer_find(self.handle, name):
                return self._twin(child)
            state = raw.nn_layer_state(self.handle)
            if (index := raw.nn_state_find(state, name)) >= 0:
                return raw.nn_state_variable(state, index)
        raise AttributeError(f"{type(self).__name__} has no attribute, child or variable {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """A layer becomes a child, and a variable a parameter."""
        if name.startswith("_") or not _holds_state(value):
            if name not in vars(self) and isinstance(getattr(self, name, None), Layer | Tensor):
                raise TypeError(f"{name!r} is a child or a variable: to change its value, assign")
            super().__setattr__(name, value)
        elif isinstance(value, Layer):
            replaced = getattr(self, name, None)
            raw.nn_layer_set_child(self.handle, name, value.handle)
            if replaced is not None and any(x is replaced for x in self._held):
                self._held.remove(replaced)
            self._held.append(value)
            vars(self).pop(name, None)
        elif isinstance(value, Tensor):
            self._set_variable(name, value)
            vars(self).pop(name, None)
        else:
            raise TypeError(f"{name!r} would not be trained or saved: use Sequential for a list")

    def _set_variable(self, name: str, value: Tensor) -> None:
        if not raw.nn_is_same(value, getattr(self, name, None)):
            raw.nn_layer_set_variable(self.handle, name, value)

    # ---- Whole models ---------------------------------------------------------------------------

    @property
    def training(self) -> bool:
        return raw.nn_is_training(self.handle)

    def train(self, training: bool = True) -> Self:
        raw.nn_set_training(self.handle, training)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def freeze(self, pattern: str | None = None, frozen: bool = True) -> None:
        raw.nn_freeze(self.handle, pattern, frozen)

    def convert(self, dtype: DType) -> Self:
        """Changes the dtype of every float variable. Do so before making an optimizer."""
        raw.nn_layer_convert(self.handle, dtype_code(dtype))
        return self

    def clone(self) -> Layer:
        """A copy with variables of its own. A Module cannot be cloned."""
        return Layer(raw.nn_layer_clone(self.handle))

    def save(self, path: Text) -> None:
        """Writes the weights and how to build the layers, which must be built-in ones."""
        raw.nn_save_layer(self.handle, path)

    def save_weights(self, path: Text) -> None:
        raw.nn_save_weights(self.handle, path)

    def load_weights(self, path: Text, **options: Unpack[_options.LoadOptions]) -> None:
        raw.nn_load_weights(self.handle, path, options_for(None, "nn_load_options", options))

    def export_onnx(self, path: Text, *examples: ArrayLike) -> None:
        """Of the example inputs only the shapes and dtypes count."""
        nn = raw.nn_layer_context(self.handle)
        raw.nn_onnx_write(self.handle, [operand(nn, x) for x in examples], path)


def _holds_state(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_state, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Layer) or (isinstance(value, Tensor) and value.is_variable)


def handle_of(layer: Layer | None) -> raw.Layer | None:
    return None if layer is None else layer.handle


def load_network(path: Text) -> Layer:
    """The network of an ONNX file, a model file, or a file from Layer.save."""
    return Layer(raw.nn_load_network(context_of(), path))


class Module(Layer):
    """A layer of your own. Give it layers and variables as attributes, and a `forward`."""

    def __init__(self) -> None:
        twin = weakref.ref(self)

        def run(_: raw.Layer, inputs: list[Tensor]) -> Any:
            if (module := twin()) is None:
                raise Error("a Module was freed, but a layer or a model still uses it")
            return module.forward(*inputs)

        # With `destroy`, the library refuses to clone it.
        options = {"destroy": lambda: None}
        super().__init__(raw.nn_layer_create(context_of(), type(self).__name__, run, options))
        self._indices: dict[str, int] = {}

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        nn = raw.nn_layer_context(self.handle)
        given = (operand(nn, x) if hasattr(x, "__array__") else x for x in inputs)
        return self.forward(*given, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_indices", ()):
            return raw.nn_weight(self.handle, self._indices[name])
        return super().__getattr__(name)

    def _set_variable(self, name: str, value: Tensor) -> None:
        if name in self._indices:
            super()._set_variable(name, value)
        else:
            self._indices[name] = raw.nn_add_parameter(self.handle, name, value)

    def add_buffer(self, name: str, value: Tensor) -> None:
        """Adds a variable that is saved, but not trained."""
        self._indices[name] = raw.nn_add_buffer(self.handle, name, value)


class _Function(Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, x: Tensor) -> Tensor:
        return self._function(x)


def _as_layer(part: Layer | Callable[[Tensor], Tensor]) -> Layer:
    """An op such as nngrad.relu becomes a built-in layer, which can be saved and cloned."""
    if isinstance(part, Layer):
        return part
    if isinstance(part, type) or not callable(part):
        raise ArgumentError(f"{part!r} is neither a layer nor a function of a tensor")
    if getattr(part, "__module__", None) == ops.__name__ and part.__code__.co_argcount == 1:
        if op := getattr(raw, f"nn_{part.__name__}", None):
            return Layer(raw.nn_activation(context_of(), op))
    return _Function(part)


class Sequential(Layer):
    """Runs layers, and functions of one tensor, in order."""

    def __init__(self, *parts: Layer | Callable[[Tensor], Tensor]) -> None:
        super().__init__(raw.nn_sequential(context_of()))
        for part in parts:
            self.append(part)

    def append(self, part: Layer | Callable[[Tensor], Tensor]) -> None:
        layer = _as_layer(part)
        raw.nn_append(self.handle, layer.handle)
        self._held.append(layer)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.children().values())

    def __getitem__(self, index: int) -> Layer:
        return list(self)[index]
