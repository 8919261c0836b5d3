"""Most of these have results whose sizes depend on values, so they read a count."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..rules import COMPOSITES, Declined, composes, overloads

aten = torch.ops.aten


@composes("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    count = int((x != 0).sum())
    if count == 0 or x.dim() == 0:
        return x.new_empty((count, x.dim()), dtype=torch.int64)
    return torch.nonzero_static(x != 0, size=count)


@composes("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype is not torch.bool:
        raise Declined
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


def _without_masks(x: Tensor, indices: list[Tensor | None]) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            plain.append(index)
        elif index.dim() and index.shape == x.shape[len(plain) : len(plain) + index.dim()]:
            plain += index.nonzero().unbind(1)
        else:
            raise Declined
    return plain


@composes("index.Tensor _unsafe_index.Tensor")
def _index(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    return aten.index(x, _without_masks(x, indices))


@composes("index_put_ _index_put_impl_")
def _index_put(x: Tensor, indices: Any, values: Tensor, adds: bool = False, *_: bool) -> Tensor:
    return aten.index_put_(x, _without_masks(x, indices), values, adds)


composes("index_put")(lambda x, *rest: _index_put(x.clone(), *rest))


@composes("put_")
def _put(x: Tensor, index: Tensor, source: Tensor, adds: bool = False) -> Tensor:
    flat = x.flatten().index_put([index.flatten()], source.flatten(), adds)
    return x.copy_(flat.view(x.shape))


@composes("equal")
def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


@composes("_assert_async")
def _assert(x: Tensor, message: str = "Assertion failed") -> None:
    if not x:
        raise RuntimeError(message)


@composes("repeat_interleave.Tensor")
def _repeat_interleave(counts: Tensor, output_size: int | None = None) -> Tensor:
    if counts.dim() != 1 or (output_size is None and bool((counts < 0).any())):
        raise Declined
    size = int(counts.sum()) if output_size is None else output_size
    places = torch.arange(size, device=counts.device)
    return torch.searchsorted(counts.cumsum(0), places, right=True).to(counts.dtype)


@composes("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if x.dim() != 1 or x.is_floating_point() or x.numel() == 0 or bool((x < 0).any()):
        raise Declined
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype is not torch.float32:
        weights = weights.double()
    return weights.new_zeros(max(int(x.max()) + 1, minlength)).index_add(0, x.long(), weights)


@composes("histc")
def _histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    if low == high and x.numel():
        low, high = float(x.min()), float(x.max())
    low, high = (low - 1, high + 1) if low == high else (low, high)
    if bins < 1 or not 0 < high - low < float("inf"):
        raise Declined
    x = x.flatten()
    is_inside = (x >= low) & (x <= high)
    places = ((x - low) * bins / (high - low)).where(is_inside, 0).long().clamp(max=bins - 1)
    return x.new_zeros(bins).index_add(0, places, is_inside.to(x.dtype))


def _runs(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The value of each run of equal neighbours, each element's run, and the runs' lengths."""
    is_first = torch.cat([torch.ones_like(x[:1], dtype=torch.bool), x[1:] != x[:-1]])
    starts = is_first.nonzero().flatten()
    return x[starts], is_first.cumsum(0) - 1, starts.diff(append=starts.new_full([1], len(x)))


def _asked(x: Tensor, is_wanted: bool) -> Tensor:
    return x if is_wanted else x.new_empty(0)


@composes("unique_consecutive")
def _unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: Any = None
) -> Any:
    if dim is not None:
        raise Declined
    values, runs, lengths = _runs(x.flatten())
    return values, _asked(runs.view(x.shape), inverse), _asked(lengths, counts)


@composes("_unique2")
def _unique(x: Tensor, is_sorted: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    ordered, order = x.flatten().sort()
    values, runs, lengths = _runs(ordered)
    runs = torch.empty_like(runs).scatter(0, order, runs).view(x.shape)
    return values, _asked(runs, inverse), _asked(lengths, counts)


composes("_unique")(lambda *args: _unique(*args)[:2])


@composes("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> Any:
    if mode == 2:
        raise Declined  # the maximum
    count = len(offsets) - has_end
    places = torch.arange(len(indices), device=table.device, dtype=offsets.dtype)
    bags = torch.searchsorted(offsets[:count], places, right=True) - 1
    is_counted = indices != padding
    sizes = bags.new_zeros(count).index_add(0, bags, is_counted.long())
    rows = table[indices].where(is_counted[:, None], 0) * (
        1 if weights is None else weights[:, None]
    )
    sums = table.new_zeros(count, table.shape[1]).index_add(0, bags, rows)
    result = sums / sizes.clamp(min=1)[:, None] if mode == 1 else sums
    return result, bags.to(indices.dtype), sizes.to(indices.dtype), sizes.to(indices.dtype)


@composes("_embedding_bag_backward")
def _embedding_bag_backward(grad: Tensor, indices: Tensor, _: Any, bags: Tensor, *rest: Any) -> Any:
    sizes, _, count, by_frequency, mode, is_sparse, weights, padding = (*rest, -1)[:8]
    if mode == 2 or is_sparse or by_frequency:
        raise Declined
    rows = (grad / sizes.clamp(min=1)[:, None] if mode == 1 else grad)[bags]
    rows = rows if weights is None else rows * weights[:, None]
    return aten.embedding_dense_backward(rows, indices, count, padding, False)


@composes("_embedding_bag_per_sample_weights_backward")
def _bag_weights_backward(grad: Tensor, table: Tensor, indices: Tensor, *rest: Any) -> Tensor:
    _, bags, _, padding = (*rest, -1)[:4]
    return (grad[bags] * table[indices]).sum(1).where(indices != padding, 0)


@composes("embedding_renorm_")
def _embedding_renorm(table: Tensor, indices: Tensor, most: float, order: float) -> Tensor:
    rows = table[indices.flatten()]
    norms = rows.norm(order, 1, keepdim=True)
    return table.index_put_(
        [indices.flatten()], rows.where(norms <= most, rows * most / (norms + 1e-7))
    )


@composes("_weight_norm_interface_backward")
def _weight_norm_backward(grad: Tensor, v: Tensor, size: Tensor, norms: Tensor, dim: int) -> Any:
    along = (grad * v).sum_to_size(size.shape) / norms
    return (size / norms * (grad - v * along / norms)).to(v.dtype), along.to(size.dtype)


@composes("linear.default")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return x @ weight.t() if bias is None else x @ weight.t() + bias


@composes("linear_backward")
def _linear_backward(x: Tensor, grad: Tensor, weight: Tensor, wanted: list[bool]) -> Any:
    """With complex numbers, or a weight that is a vector."""
    matrix = weight.reshape(-1, weight.shape[-1])
    rows = grad.reshape(-1, len(matrix))
    of_x = (rows @ matrix.conj()).view(x.shape)
    of_weight = (rows.t() @ x.reshape(len(rows), -1).conj()).view(weight.shape)
    return of_x, of_weight, grad if wanted[2] else None  # autograd sums that to the bias's shape


def _with_equal_dtypes(op: Any, a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    """The second derivative of a layer under autocast meets operands that were never cast."""
    halves = {a.dtype, b.dtype} - {torch.float32}
    if torch._C._current_graph_task_id() < 0 or a.dtype is b.dtype or len(halves) != 1:
        raise Declined
    (dtype,) = halves
    return op(*(x.to(dtype) if isinstance(x, Tensor) else x for x in (a, b, *rest)))


for _op in overloads("mm bmm convolution"):
    COMPOSITES[_op] = functools.partial(_with_equal_dtypes, _op)
