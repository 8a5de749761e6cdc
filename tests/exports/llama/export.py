"""Export a tiny Llama with its cache, as Optimum exports real ones: `python export.py model.onnx`.

It needs torch, transformers and optimum-onnx, which the tests do not, so its result is kept beside it:
that of PyTorch 2.13, transformers 4.57 and optimum-onnx 0.1.
"""

import sys
import tempfile
from pathlib import Path

import onnx
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

if __name__ == "__main__":
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 6, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=2, vocab_size=50)).eval()
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float(name.endswith("norm.weight")), std=0.15)
    with tempfile.TemporaryDirectory() as folder:
        onnx_export_from_model(model, folder, task="text-generation-with-past", do_validation=False)
        onnx.save(onnx.load(Path(folder, "model.onnx")), sys.argv[1])
