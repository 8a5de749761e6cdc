"""The benchmark's rows, and the files that each has."""

import re
from dataclasses import dataclass
from pathlib import Path

FAMILIES = ["resnet18", "resnet50", "berttiny", "minilm", "bert", "unet"]
TOLERANCES = {"f32": 1e-5, "f16": 3e-3}
DEFAULT_ROWS = [
    "resnet50-f16-b1",
    "resnet50-f16-b32",
    "resnet50-f32-b1",
    "minilm-f32-b32",
    "minilm-f32-b32-sdpa",
    "bert-f16-b1",
    "bert-f16-b1-sdpa",
    "bert-f16-b32",
    "bert-f16-b32-sdpa",
    "unet-f16-b2",
]


@dataclass(frozen=True)
class Row:
    family: str
    precision: str
    batch: int
    sdpa: bool
    """Whether a transformer is exported with PyTorch's default attention rather than the eager one."""

    @staticmethod
    def parse(name: str) -> "Row":
        match = re.fullmatch(rf"({'|'.join(FAMILIES)})-(f16|f32)-b([1-9]\d*)(-sdpa)?", name)
        if not match:
            raise ValueError(f"{name!r} is no row: expected {{{','.join(FAMILIES)}}}-{{f16,f32}}-bBATCH[-sdpa]")
        return Row(match[1], match[2], int(match[3]), bool(match[4]))

    def __str__(self) -> str:
        return f"{self.family}-{self.precision}-b{self.batch}{'-sdpa' if self.sdpa else ''}"

    def model(self, folder: Path) -> Path:
        return folder / str(self) / "model.onnx"

    def inputs(self, folder: Path) -> Path:
        return folder / str(self) / "inputs.npz"

    def reference(self, folder: Path) -> Path:
        """The output of f32 arithmetic on the same weights and inputs."""
        return folder / str(self) / "reference.npy"
