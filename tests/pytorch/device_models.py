"""Trains networks on the CPU and on the device "nngrad", op by op and captured.

    device_models.py [NAME...]

The losses must agree for 20 steps, with no op on the fallback and no late plans.
"""

import copy
import sys
import traceback
import warnings

import nngrad.torch
import torch
from device_architectures import ARCHITECTURES

STEPS, TOLERANCE = 20, 1e-3
# Batch norm over small batches magnifies rounding from step to step, so those go slowly.
RATES = dict.fromkeys(["resnet", "mobilenet_v2", "mobilenet_v3", "shufflenet"], 1e-5)
# These read values whose sizes shape the rest of the step.
NOT_STATIC = {"mixtral"}


def losses(job, batches, device, rate, captures=False):
    job = copy.deepcopy(job).to(device).train()
    phases = getattr(job, "phases", {"": job.loss})
    optimizers = [torch.optim.AdamW(job.get_submodule(name).parameters(), rate) for name in phases]
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(each, STEPS) for each in optimizers]

    def step(*batch):
        found = []
        for optimizer, loss in zip(optimizers, phases.values(), strict=True):
            optimizer.zero_grad()
            found.append(loss(job, *batch))
            found[-1].backward()
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1)
            optimizer.step()
        return found

    step = nngrad.torch.compile(step) if captures else step
    history, plans = [], []
    for batch in batches:
        history += [loss.item() for loss in step(*(x.to(device) for x in batch))]
        plans.append(torch.nngrad.counters()["plans"])
        for schedule in schedules:
            schedule.step()
    return torch.tensor(history), plans[-1] - plans[STEPS // 2], getattr(step, "replays", 0)


def check(name):
    torch.manual_seed(0)
    job, make_batch = ARCHITECTURES[name]()
    batches = [make_batch() for _ in range(4)] * (STEPS // 4)
    rate = RATES.get(name, 1e-3)
    nngrad.torch.fallbacks.clear()
    expected, _, _ = losses(job, batches, "cpu", rate)
    eager, late_plans, _ = losses(job, batches, "nngrad", rate)
    captured, _, replays = losses(job, batches, "nngrad", rate, captures=True)
    errors = [((x - expected).abs().max() / expected.abs().max()).item() for x in (eager, captured)]
    is_good = all(error < TOLERANCE for error in errors) and not nngrad.torch.fallbacks
    is_good &= name in NOT_STATIC or (late_plans == 0 and replays >= STEPS // 2)
    print(
        f"{'ok  ' if is_good else 'FAIL'} {name:20} loss {expected[0]:.3f} to {expected[-4]:.3f},",
        f"off by {errors[0]:.0e} and {errors[1]:.0e} captured, {replays} replays,",
        f"{late_plans} late plans",
        *nngrad.torch.fallbacks,
        flush=True,
    )
    return is_good


def main():
    warnings.simplefilter("ignore", nngrad.torch.FallbackWarning)
    failures = 0
    for name in sys.argv[1:] or ARCHITECTURES:
        try:
            failures += not check(name)
        except Exception:
            failures += 1
            print(f"FAIL {name}\n{traceback.format_exc(-6)}", flush=True)
    print(f"PyTorch {torch.__version__} on {torch.nngrad.get_device_name()}: {failures} failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
