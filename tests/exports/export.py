"""Export a tiny BERT in each form that PyTorch writes: `python export.py FOLDER`.

It needs torch, transformers and onnxscript, which the tests do not, so its results are kept beside it:
those of PyTorch 2.13, with transformers 4.57 (bert4) and 5.17 (bert5).
"""

import itertools
import sys
from pathlib import Path

import onnx
import torch
import transformers

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
EXPORTERS = [("script", 14, "f32"), ("script", 17, "f16"), ("dynamo", 18, "f32"), ("dynamo", 18, "f16")]


class HiddenStates(torch.nn.Module):
    def __init__(self, attention):
        super().__init__()
        sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 40}
        config = transformers.BertConfig(
            **sizes, vocab_size=50, max_position_embeddings=40, attn_implementation=attention
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        # The default zero biases and unit gains would hide a fusion that dropped them.
        for name, parameter in self.named_parameters():
            torch.nn.init.normal_(parameter, mean=float(name.endswith("LayerNorm.weight")), std=0.15)

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.bert(input_ids, attention_mask, token_type_ids, return_dict=False)[0]


def export(path, attention, exporter, opset, dtype):
    torch.manual_seed(0)
    model = HiddenStates(attention).eval().to(dtype)
    mask = torch.ones(3, 7, dtype=torch.int64)
    mask[1, 4:] = 0
    axes = {0: "batch", 1: "sequence"}
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": [axes] * 3, "external_data": False}
    else:
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys([*INPUTS, "hidden"], axes)}
    inputs = (torch.randint(0, 50, mask.shape), mask, torch.zeros_like(mask))
    torch.onnx.export(model, inputs, path, input_names=INPUTS, output_names=["hidden"], opset_version=opset, **options)

    # Stack traces are most of the file, and name the exporting machine's folders.
    exported = onnx.load(path)
    graph = exported.graph
    for part in [graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.save(exported, path)


if __name__ == "__main__":
    version = transformers.__version__.split(".")[0]
    dtypes = {"f32": torch.float32, "f16": torch.float16}
    for attention, (exporter, opset, precision) in itertools.product(["eager", "sdpa"], EXPORTERS):
        if (version, attention, exporter, precision) == ("5", "sdpa", "script", "f16"):
            continue  # PyTorch mixes f32 into it, which makes the model invalid.
        path = Path(sys.argv[1], f"bert{version}-{attention}-{exporter}{opset}-{precision}.onnx")
        export(str(path), attention, exporter, opset, dtypes[precision])
