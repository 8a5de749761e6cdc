"""Exports a pipeline as Olive's Stable Diffusion recipes do: PyTorch's exporter, then ONNX Runtime's optimiser, in f16.

Such a folder has no config.json beside its models, int32 token ids, and a timestep that is an f16 vector.
"""

import collections
import json

import torch
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model


class Call(torch.nn.Module):
    def __init__(self, model, method):
        super().__init__()
        self.model, self.method = model, method

    def forward(self, *inputs):
        return getattr(self.model, self.method)(*inputs, return_dict=False)


def export_part(model, inputs, outputs, path, model_type, for_directml):
    """`inputs` gives each input's example and the names of its free axes."""
    path.parent.mkdir(parents=True)
    torch.onnx.export(
        model,
        tuple(example for example, _ in inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
        opset_version=14,
        dynamo=False,
    )
    options = FusionOptions(model_type)
    options.use_multi_head_attention = model_type == "unet"
    if for_directml:
        options.enable_skip_layer_norm = options.enable_bias_skip_layer_norm = options.enable_skip_group_norm = False
        options.enable_nhwc_conv = options.enable_bias_splitgelu = options.enable_bias_add = False
        options.group_norm_channels_last = False
    optimized = optimize_model(str(path), model_type, opt_level=0, optimization_options=options, use_gpu=True)
    forced = {"GroupNorm": [0, 1, 2]} if for_directml else None
    optimized.convert_float_to_float16(keep_io_types=False, force_fp16_inputs=forced)
    optimized.save_model_to_file(str(path))
    print(path.parent.name, dict(collections.Counter(node.op_type for node in optimized.nodes() if node.domain)))


def export_as_olive(pipeline, folder, for_directml):
    latent_axes = {0: "batch", 2: "height", 3: "width"}
    width = pipeline.text_encoder.config.hidden_size
    pipeline.text_encoder.set_attn_implementation("eager")
    text = {"input_ids": (torch.zeros(1, 77, dtype=torch.int32), {0: "batch", 1: "sequence"})}
    unet = {
        "sample": (torch.randn(1, 4, 8, 8), latent_axes),
        "timestep": (torch.rand(1), {0: "unet_time_batch"}),
        "encoder_hidden_states": (torch.randn(1, 77, width), {0: "batch", 1: "sequence"}),
    }
    decoder = {"latent_sample": (torch.randn(1, 4, 8, 8), latent_axes)}
    parts = {
        "text_encoder": (Call(pipeline.text_encoder, "forward"), text, ["last_hidden_state", "pooler_output"], "clip"),
        "unet": (Call(pipeline.unet, "forward"), unet, ["out_sample"], "unet"),
        "vae_decoder": (Call(pipeline.vae, "decode"), decoder, ["sample"], "vae"),
    }
    for name, (model, inputs, outputs, model_type) in parts.items():
        export_part(model.eval(), inputs, outputs, folder / name / "model.onnx", model_type, for_directml)

    pipeline.tokenizer.save_pretrained(folder / "tokenizer")
    pipeline.scheduler.save_pretrained(folder / "scheduler")
    index = {
        "_class_name": "OnnxStableDiffusionPipeline",
        "scheduler": ["diffusers", type(pipeline.scheduler).__name__],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "safety_checker": [None, None],
    } | {name: ["diffusers", "OnnxRuntimeModel"] for name in parts}
    (folder / "model_index.json").write_text(json.dumps(index, indent=2))
