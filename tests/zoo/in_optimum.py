"""Saves the pictures that Optimum's pipeline makes on vonnx and on the CPU: `in_optimum.py OPTIONS FOLDER...`.

It runs in the exporter's environment. OPTIONS are the provider's, as JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import torch
from optimum.onnxruntime import ORTStableDiffusionPipeline


def draw(folder, provider, **settings):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    pipeline = ORTStableDiffusionPipeline.from_pretrained(
        folder, provider=provider, session_options=options, **settings
    )
    for part in pipeline.parts:
        assert {each.ep_name for each in part.session.get_provider_graph_assignment_info()} == {provider}
    pipeline.set_progress_bar_config(disable=True)
    case = json.loads((folder / "expected/cases.json").read_text())[0]
    # Drawn here, because PyTorch's noise in f16 need not be its noise in f32.
    latents = torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(case["seed"])).to(pipeline.dtype)
    arguments = {"num_inference_steps": case["steps"], "guidance_scale": case["guidance"], "latents": latents}
    return pipeline(case["prompt"], **arguments, output_type="np").images[0]


if __name__ == "__main__":
    vk.register()
    provider_options = json.loads(sys.argv[1])
    for folder in map(Path, sys.argv[2:]):
        np.savez(
            folder / "pictures.npz",
            cpu=draw(folder, "CPUExecutionProvider"),
            plain=draw(folder, "VulkanExecutionProvider", provider_options=provider_options),
            # Optimum then binds the UNet's output to the memory of its input.
            bound=draw(folder, "VulkanExecutionProvider", provider_options=provider_options, use_io_binding=True),
        )
