"""What is compared with PyTorch, and the speeds that a large GPU should reach."""

from dataclasses import dataclass, replace

SMALL_WORKLOADS = ("linear", "mlp", "cnn", "pinn", "lstm", "gpt_small")
LARGE_WORKLOADS = ("resnet18", "gpt2")
NAMED_WORKLOADS: tuple[str, ...] = ("fno", "gp", "unet3d")  # these run only when they are asked for
NAMED_WORKLOADS += ("ode", "per_sample_mlp", "per_sample_cnn", "per_sample_gpt")
MODELS = (
    "resnet50",
    "mobilenetv3_large_100",
    "convnext_tiny",
    "vit_small_patch16_224",
    "bert",
    "llama",
)
COLD_SECONDS = 8  # that a first step may take with empty caches


@dataclass(frozen=True)
class Sizes:
    """As in nnbench: zero leaves a workload its own."""

    batch: int = 0
    width: int = 0
    depth: int = 0
    length: int = 0

    def given(self) -> dict[str, int]:
        return {name: size for name, size in vars(self).items() if size}

    def filled_from(self, others: "Sizes") -> "Sizes":
        return replace(others, **self.given())


@dataclass(frozen=True)
class Case:
    name: str
    precision: str
    sizes: Sizes = Sizes()
    modes: tuple[str, ...] = ("graph",)  # of PyTorch. A target is set against the first

    @property
    def is_product(self) -> bool:
        return self.name.startswith("matmul:")

    @property
    def is_model(self) -> bool:
        """Whether it reaches nnbench as an ONNX file."""
        return (
            not self.is_product
            and self.name not in SMALL_WORKLOADS + LARGE_WORKLOADS + NAMED_WORKLOADS
        )

    @property
    def label(self) -> str:
        sizes = ", ".join(f"{name} {size}" for name, size in self.sizes.given().items())
        return f"{self.name} ({sizes})" if sizes else self.name


@dataclass(frozen=True)
class Goal:
    """Our speed divided by PyTorch's: in each case, and as their geometric mean."""

    each: float = 0
    mean: float = 0


@dataclass(frozen=True)
class Target:
    cases: tuple[Case, ...]
    faster_backend: Goal
    vulkan: Goal


def cases(names: tuple[str, ...], precision: str, *modes: str) -> tuple[Case, ...]:
    return tuple(Case(name, precision, modes=(*modes, "graph")) for name in names)


TARGETS = (
    Target(cases(MODELS, "bf16"), Goal(1, mean=1.3), Goal(0.8, mean=1)),
    Target(cases(LARGE_WORKLOADS, "bf16", "compile"), Goal(0.9), Goal(0.7)),
    Target((Case("gpt2", "bf16", Sizes(batch=2, depth=4, length=4096)),), Goal(1), Goal(0.8)),
    Target(cases(LARGE_WORKLOADS, "fp32"), Goal(1.5), Goal(1.1)),
    Target(cases(LARGE_WORKLOADS, "tf32"), Goal(0.9), Goal(0.6)),
    Target((Case("mlp", "fp32", Sizes(batch=1000, width=1000)),), Goal(1.2), Goal(1)),
    Target(cases(SMALL_WORKLOADS, "fp32"), Goal(mean=2.2), Goal(mean=2.2)),
)
