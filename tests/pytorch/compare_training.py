"""Trains each layer and each optimizer for 20 steps, here and in PyTorch, and compares the losses.

The weights go in from a state_dict, and come back into one, with no renaming.
"""

import ctypes as c
import math
import sys

import torch
from binding import Context, Tensor
from torch import nn

STEPS = 20
TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-8}


class Setting(c.Structure):
    _fields_ = [("name", c.c_char_p), ("value", c.c_double)]


def build(context, description):
    """A layer from (kind, settings), or a sequential from a list of those."""
    if isinstance(description, list):
        model = context.sequential()
        for each in description:
            context.append(model, build(context, each))
        return model
    kind, settings = description
    listed = [Setting(name.encode(), value) for name, value in settings.items()]
    return context.layer_build(kind, (Setting * len(listed))(*listed), len(listed))


def layer(kind, **settings):
    """A name such as window_hw sets window_h and window_w."""
    for name in [name for name in settings if name.endswith("_hw")]:
        settings[name[:-1]], settings[name[:-2] + "w"] = settings.pop(name)
    return kind, settings


def variables(context, model):
    state = context.layer_state(model)
    return {
        context.state_name(state, i).decode(): context.state_variable(state, i)
        for i in range(context.state_count(state))
    }


def first(outputs):
    return outputs[0] if isinstance(outputs, tuple) else outputs


def packed(module, x, *rest):
    *state, lengths = rest
    sequences = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
    outputs = module(sequences, tuple(state) if len(state) == 2 else state[0])[0]
    return nn.utils.rnn.pad_packed_sequence(outputs, True, total_length=x.shape[1])[0]


def causal_mask(x):
    return torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)


class Case:
    def __init__(self, name, ours, theirs, *inputs, call=nn.Module.__call__, **training):
        self.name, self.ours, self.theirs, self.call = name, ours, theirs, call
        self.inputs = [torch.randn(each) if isinstance(each, tuple) else each for each in inputs]
        self.rule, self.rate = training.pop("rule", "SGD"), training.pop("rate", 0.1)
        self.options = training.pop("options", {})
        self.their_options = training.pop("their_options", self.options)
        self.clip, self.schedule = training.pop("clip", None), training.pop("schedule", None)


def after_linear(name, ours, theirs, shape):
    """A layer without parameters needs one before it, for its gradient to matter."""
    model = [layer("linear", inputs=shape[-1], outputs=shape[-1]), ours]
    return Case(name, model, nn.Sequential(nn.Linear(shape[-1], shape[-1]), theirs), shape)


def dense_cases():
    yield Case("linear", layer("linear", inputs=5, outputs=3), nn.Linear(5, 3), (4, 2, 5))
    ours = layer("linear", inputs=5, outputs=3, bias=0)
    yield Case("linear without bias", ours, nn.Linear(5, 3, False), (4, 5))
    ours = layer("embedding", count=7, width=3, padding_index=2)
    yield Case("embedding", ours, nn.Embedding(7, 3, 2), torch.randint(7, (4, 6)))
    for ours, theirs in [
        (layer("relu"), nn.ReLU()),
        (layer("leaky_relu", slope=0.2), nn.LeakyReLU(0.2)),
        (layer("prelu", slopes=3), nn.PReLU(3)),
        (layer("elu", alpha=0.7), nn.ELU(0.7)),
        (layer("gelu"), nn.GELU()),
        (layer("gelu_tanh"), nn.GELU("tanh")),
        (layer("silu"), nn.SiLU()),
        (layer("sigmoid"), nn.Sigmoid()),
        (layer("tanh"), nn.Tanh()),
        (layer("softplus"), nn.Softplus()),
        (layer("softmax", axis=1), nn.Softmax(1)),
        (layer("log_softmax"), nn.LogSoftmax(-1)),
        (layer("dropout", probability=0), nn.Dropout(0)),
        (layer("flatten"), nn.Flatten()),
        (layer("batch_norm", channels=3, momentum=0.3), nn.BatchNorm1d(3, momentum=0.3)),
        (layer("layer_norm", rank=2, size0=3, size1=8), nn.LayerNorm((3, 8))),
        (layer("rms_norm", rank=1, size0=8), nn.RMSNorm(8, 1e-5)),
        (layer("max_pool1d", window=3, stride=2, padding=1), nn.MaxPool1d(3, 2, 1)),
        (layer("avg_pool1d", window=3, ceil_mode=1), nn.AvgPool1d(3, ceil_mode=True)),
        (layer("adaptive_avg_pool1d", length=3), nn.AdaptiveAvgPool1d(3)),
    ]:
        yield after_linear(ours[0], ours, theirs, (4, 3, 8))


def image_cases():
    shape = (3, 4, 7, 8)
    for ours, theirs in [
        (layer("batch_norm", channels=4), nn.BatchNorm2d(4)),
        (layer("group_norm", groups=2, channels=4), nn.GroupNorm(2, 4)),
        (layer("max_pool2d", window_hw=(2, 3), ceil_mode=1), nn.MaxPool2d((2, 3), ceil_mode=True)),
        (layer("avg_pool2d", window_hw=(3, 3), padding_hw=(1, 0)), nn.AvgPool2d(3, None, (1, 0))),
        (layer("adaptive_avg_pool2d", height=3, width=5), nn.AdaptiveAvgPool2d((3, 5))),
    ]:
        yield after_linear(f"{ours[0]} on images", ours, theirs, shape)
    both = {"inputs": 4, "outputs": 6, "groups": 2}
    ours = layer("conv1d", **both, window=3, stride=2, padding=1)
    yield Case("conv1d", ours, nn.Conv1d(4, 6, 3, 2, 1, groups=2), (3, 4, 9))
    ours = layer("conv_transpose1d", **both, window=3, stride=2, output_padding=1)
    yield Case("conv_transpose1d", ours, nn.ConvTranspose1d(4, 6, 3, 2, 0, 1, 2), (3, 4, 9))
    ours = layer("conv2d", **both, window_hw=(3, 2), padding_hw=(1, 0), dilation_hw=(1, 2))
    yield Case("conv2d", ours, nn.Conv2d(4, 6, (3, 2), 1, (1, 0), (1, 2), 2), shape)
    ours = layer("conv_transpose2d", **both, window_hw=(3, 2), stride_hw=(2, 1))
    yield Case("conv_transpose2d", ours, nn.ConvTranspose2d(4, 6, (3, 2), (2, 1), groups=2), shape)


def sequence_cases():
    x, state, lengths = (3, 5, 4), (4, 3, 6), torch.tensor([2, 5, 1])
    relu = nn.RNN(4, 6, nonlinearity="relu", batch_first=True)
    yield Case("rnn with relu", layer("rnn", inputs=4, width=6, nonlinearity=1), relu, x)
    for kind, module in ("lstm", nn.LSTM), ("gru", nn.GRU), ("rnn", nn.RNN):
        states = [state] * (2 if kind == "lstm" else 1)
        yield Case(
            f"long {kind}", layer(kind, inputs=4, width=6, batch_first=0), module(4, 6), (150, 2, 4)
        )
        yield Case(kind, layer(kind, inputs=4, width=6), module(4, 6, batch_first=True), x)
        ours = layer(kind, inputs=4, width=6, bias=0, batch_first=0)
        yield Case(f"{kind}, time first", ours, module(4, 6, bias=False), x)
        ours = layer(kind, inputs=4, width=6, layers=2, bidirectional=1)
        theirs = module(4, 6, 2, batch_first=True, bidirectional=True)
        yield Case(f"{kind} with everything", ours, theirs, x, *states, lengths, call=packed)
    x, memory, sizes = (3, 5, 8), (3, 7, 8), {"width": 8, "heads": 2}
    theirs = nn.MultiheadAttention(8, 2, batch_first=True)
    yield Case("cross-attention", layer("attention", **sizes), theirs, x, memory, memory)
    yield Case(
        "causal attention",
        layer("attention", **sizes, causal=1, bias=0),
        nn.MultiheadAttention(8, 2, bias=False, batch_first=True),
        x,
        call=lambda module, x: module(x, x, x, attn_mask=causal_mask(x)),
    )
    for norm_first in False, True:
        yield Case(
            f"transformer, norm_first {norm_first}",
            layer("transformer", **sizes, hidden=12, norm_first=norm_first),
            nn.TransformerEncoderLayer(8, 2, 12, 0, batch_first=True, norm_first=norm_first),
            x,
            ~causal_mask(torch.empty(x)),
            call=lambda module, x, mask: module(x, ~mask),
        )


def optimizer_cases():
    def case(name, rule, rate, **training):
        ours = [layer("linear", inputs=4, outputs=8), layer("tanh")]
        ours.append(layer("linear", inputs=8, outputs=2))
        theirs = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        return Case(name, ours, theirs, (64, 4), rule=rule, rate=rate, **training)

    decay, momentum = {"weight_decay": 0.1}, {"momentum": 0.9}
    for rule, rate, options in [
        ("SGD", 0.1, momentum | decay),
        ("SGD", 0.1, momentum | {"nesterov": True}),
        *[(rule, 0.01, each) for rule in ("Adam", "AdamW", "Adagrad") for each in ({}, decay)],
        ("RMSprop", 0.01, {}),
        ("RMSprop", 0.001, momentum | decay | {"centered": True, "alpha": 0.9}),
    ]:
        yield case(f"{rule} {options}", rule, rate, options=options)
    for search, rate in ("strong_wolfe", 1), ("strong_wolfe", 30), (None, 0.1):
        ours = {"line_search": bool(search), "history": 5, "iterations": 2, "evaluations": 12}
        theirs = {"line_search_fn": search, "history_size": 5, "max_iter": 2, "max_eval": 12}
        yield case(f"LBFGS {search} {rate}", "LBFGS", rate, options=ours, their_options=theirs)
    yield case("clipping", "SGD", 0.5, clip=0.1)
    schedulers = torch.optim.lr_scheduler
    for name, *schedule in [
        ("step", {"decay": 1, "steps": 6, "factor": 0.5}, lambda o: schedulers.StepLR(o, 6, 0.5)),
        ("cosine", {"decay": 2, "steps": 20}, lambda o: schedulers.CosineAnnealingLR(o, 20)),
        ("warm-up", {"warmup_steps": 5}, lambda o: schedulers.LinearLR(o, 0.2, total_iters=4)),
    ]:
        yield case(f"{name} schedule", "AdamW", 0.03, schedule=schedule)


def their_losses(case, inputs, target):
    optimizer = getattr(torch.optim, case.rule)(
        case.theirs.parameters(), case.rate, **case.their_options
    )
    scheduler = case.schedule[1](optimizer) if case.schedule else None

    def closure():
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(first(case.call(case.theirs, *inputs)), target)
        loss.backward()
        if case.clip:
            nn.utils.clip_grad_norm_(case.theirs.parameters(), case.clip)
        return loss

    for _ in range(STEPS):
        yield optimizer.step(closure).item()
        if scheduler:
            scheduler.step()


def our_losses(context, case, model, inputs, target):
    rule = case.rule.lower()
    options = context.options("optimizer", rule, **case.options)
    optimizer = getattr(context, rule)(model, case.rate, options)
    if case.schedule:
        context.set_schedule(optimizer, context.options("schedule", **case.schedule[0]))
    inputs, target = [context.upload(x) for x in inputs], context.upload(target)

    def build_loss():
        output = Tensor()
        context.forward_many(model, inputs, len(inputs), c.byref(output), 1)
        return context.mse_loss(output, target, None)

    for _ in range(STEPS):
        if rule == "lbfgs":
            yield minimize_function(context, optimizer, build_loss)
            continue
        scope = context.scope_begin()
        loss = build_loss()
        context.accumulate(optimizer, loss)
        if case.clip:
            context.clip_gradient_norm(optimizer, case.clip)
        context.apply_gradients(optimizer)
        yield context.item(loss)
        context.scope_end(scope)


def minimize_function(context, optimizer, build_loss):
    """A callback from ctypes cannot return a struct, so a few lines of C stand in between."""
    callback = c.CFUNCTYPE(None, c.POINTER(Tensor))(lambda out: out.__setitem__(0, build_loss()))
    function = c.cast(c.CDLL(sys.argv[1]).loss_through_pointer, c.c_void_p)
    return context.minimize_function(optimizer, function, c.cast(callback, c.c_void_p))


def difference(context, case, dtype):
    """The largest, over the losses and the final state."""
    case.theirs.to(dtype)
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in case.inputs]
    target = torch.randn_like(first(case.call(case.theirs, *inputs)))
    model = build(context, case.ours)
    context.layer_convert(model, dtype)
    named = variables(context, model)
    context.check()
    if list(named) != list(case.theirs.state_dict()):
        raise RuntimeError(f"the names differ: {list(named)}")
    for name, value in case.theirs.state_dict().items():
        context.assign(named[name], context.upload(value))
    ours = list(our_losses(context, case, model, inputs, target))
    theirs = list(their_losses(case, inputs, target))
    if not theirs[-1] < theirs[0]:
        raise RuntimeError("the case does not train")
    state = {name: context.download(x) for name, x in named.items()}
    errors = [abs(a / b - 1) for a, b in zip(ours, theirs, strict=True)]
    errors += [(state[name] - x).abs().max().item() for name, x in case.theirs.state_dict().items()]
    case.theirs.load_state_dict(state)
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def main():
    torch.set_num_threads(1)
    context, failures, count = Context(), 0, 0
    for dtype, tolerance in TOLERANCES.items():
        torch.manual_seed(0)
        largest = 0
        for case in [*dense_cases(), *image_cases(), *sequence_cases(), *optimizer_cases()]:
            # L-BFGS magnifies rounding from step to step, so only f64 can be followed.
            if not context.supports_dtype(dtype) or (case.rule, dtype) == ("LBFGS", torch.float32):
                continue
            found = difference(context, case, dtype)
            largest, count = max(largest, found), count + 1
            if found > tolerance:
                print(f"{case.name} in {dtype}: differs by {found:.2g}")
                failures += 1
        print(f"{dtype}: the largest difference is {largest:.2g}")
    print(f"{count} runs of {STEPS} steps against PyTorch {torch.__version__}: {failures} failed")
    return failures != 0


if __name__ == "__main__":
    sys.exit(main())
