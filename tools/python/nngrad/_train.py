"""Optimizers."""

from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, TypeAlias, Unpack, cast

from . import raw
from ._convert import code_of, options_for
from ._layer import Layer
from ._options import OptimizerOptions, ScheduleOptions
from ._tensor import Tensor, context_of

Trained: TypeAlias = Layer | Tensor | Iterable[Tensor] | Mapping[str, Tensor]


def _listed(trained: Trained) -> list[Tensor]:
    if isinstance(trained, Layer):
        return list(trained.parameters().values())
    if isinstance(trained, Tensor):
        return [trained]
    return list(trained.values() if isinstance(trained, Mapping) else trained)


class Optimizer:
    """Trains a layer's parameters, or any variables. Formulas and defaults are PyTorch's."""

    _rule: ClassVar[str]

    def __init__(self, trained: Trained, rate: float, **options: Unpack[OptimizerOptions]) -> None:
        if isinstance(trained, Layer):
            given = options_for(None, "nn_optimizer_options", options)
            self.handle: raw.Optimizer = getattr(raw, f"nn_{self._rule}")(
                trained.handle, rate, given
            )
        else:
            variables = _listed(trained)
            self.handle = raw.nn_optimizer_create(
                context_of(*variables), code_of("nn_rule", self._rule)
            )
            self.add_group(variables, rate, **options)

    def add_group(self, trained: Trained, rate: float, **options: Unpack[OptimizerOptions]) -> None:
        """Gives some variables a rate and options of their own, before the first step."""
        defaults = getattr(raw, f"nn_{self._rule}_options_init")()
        given = defaults | options_for(None, "nn_optimizer_options", options)
        raw.nn_optimizer_add_variables(self.handle, _listed(trained), rate, given)

    def minimize(self, loss: Tensor) -> None:
        """Takes a step, which computes the loss too. It does not wait for the device."""
        raw.nn_minimize(self.handle, loss)

    def minimize_function(self, loss: Callable[[], Tensor]) -> float:
        """Takes a step of any optimizer, L-BFGS too, and returns the loss before it."""
        return raw.nn_minimize_function(self.handle, loss)

    def accumulate(self, loss: Tensor) -> None:
        """The first half of a step: adds the loss's gradients to those that it holds."""
        raw.nn_accumulate(self.handle, loss)

    def apply_gradients(self) -> None:
        """The second half."""
        raw.nn_apply_gradients(self.handle)

    def discard_gradients(self) -> None:
        """Call it if an exception came between the halves."""
        raw.nn_discard_gradients(self.handle)

    def gradient(self, variable: Tensor) -> Tensor:
        return cast(Tensor, raw.nn_gradient(self.handle, variable))

    def clip_gradient_norm(self, limit: float) -> Tensor:
        """Returns the joint norm that the held gradients had."""
        return cast(Tensor, raw.nn_clip_gradient_norm(self.handle, limit))

    @property
    def rate(self) -> float:
        """Of the first group's next step. Setting it sets every group's, for compiled steps too."""
        return raw.nn_learning_rate(self.handle, 0)

    @rate.setter
    def rate(self, rate: float) -> None:
        raw.nn_set_learning_rate(self.handle, -1, rate)

    def set_schedule(self, **options: Unpack[ScheduleOptions]) -> None:
        """Multiplies the rates by a function of the steps from now on."""
        raw.nn_set_schedule(self.handle, options_for(None, "nn_schedule_options", options))


class SGD(Optimizer):
    _rule = "sgd"


class Adam(Optimizer):
    _rule = "adam"


class AdamW(Optimizer):
    _rule = "adamw"


class Adagrad(Optimizer):
    _rule = "adagrad"


class RMSprop(Optimizer):
    _rule = "rmsprop"


class LBFGS(Optimizer):
    _rule = "lbfgs"
