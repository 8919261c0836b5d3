"""Train neural networks on any CPU or GPU. docs/python.md is the manual."""

from . import errors as errors, raw as raw
from ._compile import (
    compile as compile,
    cond as cond,
    grad as grad,
    loop as loop,
    recompute as recompute,
    vmap as vmap,
)
from ._context import (
    Context as Context,
    current_context as current_context,
    seed as seed,
    synchronize as synchronize,
)
from ._fit import (
    Dataset as Dataset,
    Model as Model,
    fine_tune as fine_tune,
    fit as fit,
    load as load,
)
from ._host import HostOp as HostOp, host_op as host_op
from ._layer import (
    Layer as Layer,
    Module as Module,
    Sequential as Sequential,
    load_network as load_network,
)
from ._tensor import Tensor as Tensor, split as split, tensor as tensor, variable as variable
from ._train import (
    LBFGS as LBFGS,
    SGD as SGD,
    Adagrad as Adagrad,
    Adam as Adam,
    AdamW as AdamW,
    Optimizer as Optimizer,
    RMSprop as RMSprop,
)
from .errors import Error as Error
from .layers import *  # noqa: F403
from .ops import *  # noqa: F403

__version__ = raw.nn_version()
