"""The benchmark's rows, and the files that each has."""

import re
from dataclasses import dataclass
from pathlib import Path

FAMILIES = ["resnet18", "resnet50", "berttiny", "minilm", "bert", "unet"]
TOLERANCES = {"f32": 1e-5, "f16": 3e-3}
# Each published model's tolerance. The last three amplify rounding, as docs/models.md shows.
PUBLISHED = {
    "vit": 1e-5,
    "detr": 1e-5,
    "whisper-encoder": 1e-5,
    "whisper-decoder": 1e-5,
    "piper": 2e-4,
    "kokoro": 2e-4,
    "minilm-int8": 5e-2,
}
GROUPS = {
    "standard": [
        "resnet50-f16-b1",
        "resnet50-f16-b32",
        "resnet50-f32-b1",
        "minilm-f32-b32",
        "bert-f16-b1",
        "bert-f16-b32",
        "unet-f16-b2",
    ],
    "exports": [
        "resnet50-f16-b1-dynamic",
        "minilm-f32-b32-sdpa",
        "minilm-f32-b32-dynamic",
        "bert-f16-b1-sdpa",
        "bert-f16-b1-dynamic",
        "bert-f16-b32-sdpa",
        "bert-f16-b32-dynamic",
    ],
    "published": list(PUBLISHED),
}


@dataclass(frozen=True)
class Recipe:
    """How PyTorch builds and exports a model."""

    family: str
    precision: str
    batch: int
    sdpa: bool
    """Whether a transformer has PyTorch's default attention rather than the eager one."""
    dynamic: bool
    """Whether the batch, and a sequence's length or a picture's size, are left open."""


@dataclass(frozen=True)
class Row:
    name: str
    recipe: Recipe | None
    """A published model has none."""

    @staticmethod
    def parse(name: str) -> "Row":
        if name in PUBLISHED:
            return Row(name, None)
        match = re.fullmatch(rf"({'|'.join(FAMILIES)})-(f16|f32)-b([1-9]\d*)(-sdpa)?(-dynamic)?", name)
        if not match:
            built = f"{{{','.join(FAMILIES)}}}-{{f16,f32}}-bBATCH[-sdpa][-dynamic]"
            raise ValueError(f"{name!r} is no row: expected {built}, or one of {', '.join([*PUBLISHED, *GROUPS])}")
        return Row(name, Recipe(match[1], match[2], int(match[3]), bool(match[4]), bool(match[5])))

    def __str__(self) -> str:
        return self.name

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.recipe.precision] if self.recipe else PUBLISHED[self.name]

    @property
    def plain(self) -> "Row":
        """The same model with eager attention and fixed shapes."""
        return Row.parse(self.name.removesuffix("-dynamic").removesuffix("-sdpa"))

    def model(self, folder: Path) -> Path:
        return folder / self.name / "model.onnx"

    def outline(self, folder: Path) -> Path:
        """A published model without its large weights."""
        return folder / "outlines" / f"{self}.onnx.xz"

    def inputs(self, folder: Path) -> Path:
        return folder / self.name / "inputs.npz"

    def reference(self, folder: Path) -> Path:
        """The outputs, in order, of f32 arithmetic on the same weights and inputs. It is written last."""
        return folder / self.name / "reference.npz"
