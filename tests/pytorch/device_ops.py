"""Runs PyTorch's operator tests, op_db, in f32 on the device "nngrad", forward and backward.

    device_ops.py [--samples N] [--dtype NAME] [--verbose] [PATTERN]

Each sample must give the CPU's results and gradients, within the tolerance that CUDA has there.
An op counts as native if none of its samples touches the fallback.
"""

import argparse
import itertools
import logging
import re
import sys
import traceback
import warnings

import nngrad.torch
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3, "equal_nan": True}
LEAST_NATIVE_SHARE = 0.8

# Their values are random or unset, so only shapes and dtypes are compared.
UNREPEATABLE = re.compile(
    r"(new_)?empty.*|rand.*|normal.*|uniform|bernoulli|multinomial|cauchy|exponential|geometric"
    r"|log_normal|resize_|resize_as_|(pca|svd)_lowrank|nn.functional.(.*dropout.*|rrelu)"
)
# They exist only for CUDA, or give sparse tensors.
LEFT_OUT = re.compile(r"jiterator_.*|.*sparse.*")


def tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def to_device(x):
    """With the same strides in the same storage, which some ops can tell."""
    if not isinstance(x, torch.Tensor):
        return "nngrad" if isinstance(x, str | torch.device) and str(x) == "cpu" else x
    whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to("nngrad")
    return whole.as_strided(x.shape, x.stride(), x.storage_offset()).requires_grad_(x.requires_grad)


def evaluate(op, sample, arguments):
    """The results, and the gradients for one cotangent."""
    first, args, kwargs = arguments
    results = sample.output_process_fn_grad(everything := op(first, *args, **kwargs))
    outputs = [y for y in tensors(results) if y.requires_grad]
    inputs = [x for x in tensors(arguments) if x.requires_grad]
    gradients = []
    if outputs and inputs:
        draws = torch.Generator().manual_seed(0)
        seeds = [torch.randn(y.shape, dtype=y.dtype, generator=draws).to(y.device) for y in outputs]
        gradients = torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
        gradients = [
            torch.zeros_like(x) if g is None else g for x, g in zip(inputs, gradients, strict=True)
        ]
    return tree_map(
        lambda x: x.detach().cpu() if torch.is_tensor(x) else x, [everything, gradients]
    )


def check_sample(op, sample):
    arguments = [sample.input, sample.args, sample.kwargs]
    if any(x.layout != torch.strided for x in tensors(arguments)) or sample.kwargs.get("sparse"):
        return
    moved = tree_map(to_device, arguments)
    if op.name == "tensor_split" and torch.is_tensor(sample.args[0]):
        moved[1] = sample.args  # as for CUDA, the places stay on the CPU
    try:
        expected = evaluate(op, sample, arguments)
    except (RuntimeError, NotImplementedError):
        return  # the CPU cannot do it either
    found = evaluate(op, sample, moved)
    if is_unrepeatable(op, sample):
        found, expected = ([(x.shape, x.dtype) for x in tensors(y)] for y in (found, expected))
        assert found == expected, f"{found} is not {expected}"
    else:
        for x, y in zip(tree_leaves(found), tree_leaves(expected), strict=True):
            assert x is None if y is None else torch.testing.assert_close(x, y, **TOLERANCE) is None


def is_unrepeatable(op, sample):
    if op.name == "nn.functional.multi_head_attention_forward":
        return sample.args[9] > 0  # the dropout
    if "fractional_max_pool" in op.name:
        return sample.kwargs.get("_random_samples") is None
    return UNREPEATABLE.fullmatch(op.name) or sample.kwargs.get("dropout_p")


def check(op, dtype, most_samples, is_verbose):
    """Returns "native", "fallback" or "wrong"."""
    nngrad.torch.fallbacks.clear()
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    step = -(-len(samples) // most_samples) if most_samples else 1
    for sample in itertools.islice(samples, 0, None, step or 1):
        try:
            check_sample(op, sample)
        except Exception as error:
            detail = traceback.format_exc(-3) if is_verbose else " ".join(str(error).split())[:200]
            print(f"wrong: {op.full_name}: {detail}\n    {sample.summary()[:260]}", flush=True)
            return "wrong"
    if nngrad.torch.fallbacks:
        print(f"fallback: {op.full_name}:", *nngrad.torch.fallbacks, flush=True)
    return "fallback" if nngrad.torch.fallbacks else "native"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*")
    parser.add_argument("--samples", type=int, help="at most this many of each op")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default="float32")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.verbose:
        logging.basicConfig()
        logging.getLogger("nngrad.torch").setLevel(logging.DEBUG)
    ops = [op for op in op_db if options.dtype in op.supported_dtypes("cpu")]
    ops = [
        op
        for op in ops
        if re.fullmatch(options.pattern, op.full_name) and not LEFT_OUT.fullmatch(op.name)
    ]
    verdicts = [check(op, options.dtype, options.samples, options.verbose) for op in ops]
    native, fallback, wrong = map(verdicts.count, ("native", "fallback", "wrong"))
    print(
        f"PyTorch {torch.__version__} on {torch.nngrad.get_device_name()}: of {len(ops)} ops,",
        f"{native} are native ({native / len(ops):.1%}),",
        f"{fallback} use the fallback, {wrong} are wrong",
    )
    return wrong > 0 or (options.pattern == ".*" and native < LEAST_NATIVE_SHARE * len(ops))


if __name__ == "__main__":
    sys.exit(main())
