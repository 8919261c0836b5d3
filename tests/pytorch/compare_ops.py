"""Compares every op, and its first and second derivatives, with PyTorch on seeded inputs."""

import argparse
import ctypes
import re
import sys

import general_cases
import network_cases
import spectral_cases
import torch
import volume_cases
from binding import DTYPES, Context, Tensor, functions
from cases import CASES

# Relative to the largest element of the result. The reference is always computed in f64.
TOLERANCES = {"f64": (torch.float64, 1e-9), "f32": (torch.float32, 5e-5)}
HOST_ONLY = {"set_difference"}


def assert_same(what, got, want, tolerance):
    assert got.shape == want.shape, f"{what} has shape {got.shape}, not {want.shape}"
    if got.is_floating_point() and got.numel():
        tolerance = max(tolerance, 4 * torch.finfo(got.dtype).eps)
        absolute = tolerance * max(1, want.detach().nan_to_num(0, 0, 0).abs().max().item())
        torch.testing.assert_close(
            got.double(),
            want.double(),
            rtol=0,
            atol=absolute,
            equal_nan=True,
            msg=lambda text: f"{what}: {text}",
        )
    else:
        assert torch.equal(got, want.to(got.dtype)), f"{what} is {got}, not {want}"


def their_gradients(y, xs, cotangent):
    if not y.requires_grad:
        return [torch.zeros_like(x) for x in xs]
    return torch.autograd.grad(
        y, xs, cotangent.to(y.dtype), create_graph=True, materialize_grads=True
    )


def compare_gradients(nn, ours, theirs, our_inputs, their_inputs, tolerance, order):
    """Then goes on with the sum of the gradients' arc tangents, which depends on them all."""
    cotangent = torch.randn(theirs.shape).to(DTYPES[nn.dtype_of(ours)])
    try:
        wanted = their_gradients(theirs, their_inputs, cotangent)
    except RuntimeError as error:
        if "not implemented" not in str(error) and "not differentiable" not in str(error):
            raise
        return [f"derivative {order}"]
    got = (Tensor * len(our_inputs))()
    nn.vjp(ours, nn.upload(cotangent), our_inputs, len(our_inputs), ctypes.byref(got))
    our_total = nn.scalar(0)
    for i, want in enumerate(wanted):
        assert_same(f"derivative {order} for input {i}", nn.download(got[i]), want, tolerance)
        our_total = nn.add(our_total, nn.sum(nn.atan(got[i]), None, False))
    if order == 2:
        return []
    their_total = sum(want.atan().sum() for want in wanted)
    return compare_gradients(nn, our_total, their_total, our_inputs, their_inputs, 4 * tolerance, 2)


def compare(nn, case, dtype, tolerance):
    """Returns what PyTorch cannot compute."""
    torch.manual_seed(1)
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in case.inputs]
    floats = [i for i, x in enumerate(inputs) if x.is_floating_point()]
    ours = [nn.upload(x) for x in inputs]
    theirs = [
        x.detach().double().requires_grad_() if i in floats else x for i, x in enumerate(inputs)
    ]
    y, want = case.ours(nn, *ours), case.theirs(*theirs)
    got = nn.download(y)
    assert got.dtype == case.theirs(*inputs).dtype, f"the dtype is {got.dtype}"
    assert_same("the value", got, want, tolerance)
    if not floats or not got.is_floating_point():
        return []
    tolerance = max(tolerance, 4 * torch.finfo(got.dtype).eps)
    return compare_gradients(
        nn, y, want, [ours[i] for i in floats], [theirs[i] for i in floats], tolerance, 1
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", help="only the cases whose name has this pattern")
    parser.add_argument("--primitives", action="store_true", help="no fast kernels or functions")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for cases in general_cases, network_cases, volume_cases, spectral_cases:
        for add_cases in cases.FAMILIES:
            add_cases()
    nn = Context(fast_kernels=not arguments.primitives, fast_functions=not arguments.primitives)
    passed, failed, lacking = 0, 0, set()
    for name, (dtype, tolerance) in TOLERANCES.items():
        for case in CASES:
            if not re.search(arguments.filter, case.name) or not nn.supports_dtype(dtype):
                continue
            scope = nn.scope_begin()
            try:
                lacking |= {
                    f"{case.name.split()[0]} {what}" for what in compare(nn, case, dtype, tolerance)
                }
                passed += 1
            except (AssertionError, RuntimeError) as error:
                failed += 1
                print(f"FAIL {name} {case.name}: {' '.join(str(error).split())[:300]}", flush=True)
            nn.scope_end(scope)
    untested = set(functions("ops.h", "functional.h", "fft.h", "linalg.h")) - nn.called - HOST_ONLY
    if untested and not arguments.filter:
        failed += 1
        print("FAIL no case for", ", ".join(sorted(untested)))
    print("PyTorch lacks:", ", ".join(sorted(lacking)) or "nothing")
    device = nn.context_device_id().decode()
    print(f"{device}, PyTorch {torch.__version__}: {passed} passed, {failed} failed")
    return failed != 0


if __name__ == "__main__":
    sys.exit(main())
