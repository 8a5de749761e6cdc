"""Export a row's model from PyTorch with seeded weights, with its inputs and reference: `models.py FOLDER ROW`."""

import copy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rows import Recipe, Row

BERT_SIZES = {
    "berttiny": {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 512},
    "minilm": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    "bert": {},
}


class FirstOutput(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.inner(*inputs, return_dict=False)[0]


def build(recipe: Recipe) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """The module and inputs, which are the same at every call on one machine."""
    dtype = {"f16": torch.float16, "f32": torch.float32}[recipe.precision]
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        if recipe.family in BERT_SIZES:
            from transformers import BertConfig, BertModel

            config = BertConfig(**BERT_SIZES[recipe.family], attn_implementation="sdpa" if recipe.sdpa else "eager")
            model = FirstOutput(BertModel(config, add_pooling_layer=False))
            inputs = [torch.randint(0, 30000, (recipe.batch, 128))]
        elif recipe.family == "unet":
            from diffusers import UNet2DConditionModel

            model = FirstOutput(UNet2DConditionModel(sample_size=64, cross_attention_dim=768))
            inputs = [torch.randn(recipe.batch, 4, 64, 64), torch.tensor([500.0]), torch.randn(recipe.batch, 77, 768)]
        else:
            import torchvision

            model = torchvision.models.get_model(recipe.family)
            inputs = [torch.randn(recipe.batch, 3, 224, 224)]
    return model.eval().to(inputs[0].device, dtype), floats_as(dtype, inputs)


def floats_as(dtype: torch.dtype, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def open_axes(tensor: torch.Tensor) -> dict[int, str]:
    by_rank = {2: {0: "batch", 1: "length"}, 3: {0: "batch"}, 4: {0: "batch", 2: "height", 3: "width"}}
    return by_rank.get(tensor.dim(), {})


def write(folder: Path, row: Row) -> None:
    if not (recipe := row.recipe):
        sys.exit(f"{row} is a published model, which published.py writes")
    torch.set_grad_enabled(False)
    model, inputs = build(recipe)
    feed = {f"x{index}": tensor.cpu().numpy() for index, tensor in enumerate(inputs)}
    row.model(folder).parent.mkdir(parents=True, exist_ok=True)
    path = str(row.model(folder))
    settings: dict[str, Any] = {"input_names": list(feed), "opset_version": 18}
    if recipe.dynamic:
        settings["dynamic_axes"] = {name: open_axes(tensor) for name, tensor in zip(feed, inputs, strict=True)}
    if recipe.sdpa and recipe.precision == "f16":
        # The older exporter mixes f32 into an f16 SDPA, and writes an invalid model.
        on_host = tuple(tensor.cpu() for tensor in inputs)
        torch.onnx.export(copy.deepcopy(model).cpu(), on_host, path, dynamo=True, external_data=False, **settings)
    else:
        torch.onnx.export(model, tuple(inputs), path, dynamo=False, **settings)
    np.savez(row.inputs(folder), **feed)
    torch.backends.cudnn.allow_tf32 = False
    np.savez(row.reference(folder), model.float()(*floats_as(torch.float32, inputs)).cpu().numpy())


if __name__ == "__main__":
    write(Path(sys.argv[1]), Row.parse(sys.argv[2]))
