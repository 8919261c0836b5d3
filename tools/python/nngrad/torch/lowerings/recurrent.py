"""The cells in which PyTorch runs an LSTM or a GRU on an accelerator.

What a cell saves for its backward op is the gates after their activations.
"""

from typing import Any

import torch

from ..layout import Layout
from ..rules import lowers
from ..values import Value, nn


def _split(x: Value, count: int) -> list[Value]:
    width = x.shape[1] // count
    return [x.widened().part(1, at * width, width) for at in range(count)]


def _biased(gates: Value, bias: Value | None) -> Value:
    return gates.widened() if bias is None else gates.widened() + bias.widened()


def _widths(state: torch.Tensor, *multiples: int) -> tuple[torch.Tensor, ...]:
    return tuple(state.new_empty(state.shape[0], state.shape[1] * each) for each in multiples)


@lowers("_thnn_fused_lstm_cell", infer=lambda a, b, cell, *_: _widths(cell, 1, 1, 4))
def _lstm(out: Layout, of_input: Value, of_hidden: Value, cell: Value, *biases: Any) -> Any:
    enter, forget, new, leave = _split(
        _biased(of_input, biases[0]) + _biased(of_hidden, biases[1]), 4
    )
    gates = [nn.sigmoid(enter), nn.sigmoid(forget), nn.tanh(new), nn.sigmoid(leave)]
    cell = gates[1] * cell + gates[0] * gates[2]
    return gates[3] * nn.tanh(cell), cell, nn.concat(gates, 1)


def _lstm_gradients(a: Any, b: Any, cell: Any, c: Any, gates: torch.Tensor, has_bias: bool) -> Any:
    return *_widths(cell, 4, 1), gates.new_empty(gates.shape[1]) if has_bias else None


@lowers("_thnn_fused_lstm_cell_backward_impl", infer=_lstm_gradients)
def _lstm_backward(out: Layout, of_hidden: Any, of_cell: Any, old: Value, *rest: Any) -> Any:
    cell, gates, _ = rest
    enter, forget, new, leave = _split(gates, 4)
    of_hidden, of_cell = (0.0 if x is None else x.widened() for x in (of_hidden, of_cell))
    squashed = nn.tanh(cell.widened())
    of_cell = of_hidden * leave * (1 - squashed * squashed) + of_cell
    parts = [
        of_cell * new * enter * (1 - enter),
        of_cell * old * forget * (1 - forget),
        of_cell * enter * (1 - new * new),
        of_hidden * squashed * leave * (1 - leave),
    ]
    of_gates = nn.concat(parts, 1)
    return of_gates, of_cell * forget, nn.sum(of_gates, [0], False)


@lowers("_thnn_fused_gru_cell", infer=lambda a, b, hidden, *_: _widths(hidden, 1, 5))
def _gru(out: Layout, of_input: Value, of_hidden: Value, hidden: Value, *biases: Any) -> Any:
    x, h = _split(_biased(of_input, biases[0]), 3), _split(_biased(of_hidden, biases[1]), 3)
    reset, keep, hidden = nn.sigmoid(x[0] + h[0]), nn.sigmoid(x[1] + h[1]), hidden.widened()
    new = nn.tanh(x[2] + reset * h[2])
    return new + keep * (hidden - new), nn.concat([reset, keep, new, hidden, h[2]], 1)


def _gru_gradients(grad: torch.Tensor, saved: Any, has_bias: bool) -> Any:
    return *_widths(grad, 3, 3, 1), *[grad.new_empty(3 * grad.shape[1]) if has_bias else None] * 2


@lowers("_thnn_fused_gru_cell_backward", infer=_gru_gradients)
def _gru_backward(out: Layout, grad: Value, saved: Value, has_bias: bool) -> Any:
    reset, keep, new, hidden, from_hidden = _split(saved, 5)
    of_new = grad * (1 - keep) * (1 - new * new)
    shared = [of_new * from_hidden * reset * (1 - reset), grad * (hidden - new) * keep * (1 - keep)]
    both = nn.concat([*shared, of_new], 1), nn.concat([*shared, of_new * reset], 1)
    return *both, grad * keep, *(nn.sum(each, [0], False) for each in both)
