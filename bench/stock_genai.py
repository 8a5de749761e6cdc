"""Time stock onnxruntime-genai's decode on the plugin beside vonnx's own generator. See bench/README.md."""

import argparse
import importlib
import statistics
from pathlib import Path

import numpy as np
import onnxruntime_ep_vulkan as vk
from llamas import LLAMAS, write_folder
from text import Vonnx, rates


class Stock(Vonnx):
    def __init__(self, folder: Path) -> None:
        vk.stand_in()
        self.genai = importlib.import_module("onnxruntime_genai")
        self.genai.disable_telemetry_events()
        self.model = self.genai.Model(str(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=LLAMAS)
    parser.add_argument("--prompt", type=int, default=512, help="its length")
    parser.add_argument("--new", type=int, default=128, help="tokens to decode")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "target/bench")
    arguments = parser.parse_args()
    print("| Decode, tokens/s | vonnx's generator | onnxruntime-genai | Share |\n|---|--:|--:|--:|")
    for name in arguments.models:
        folder = arguments.folder / name
        if not (folder / "genai_config.json").exists():
            write_folder(folder, LLAMAS[name])
        prompt = np.random.default_rng(0).integers(3, LLAMAS[name].vocabulary, arguments.prompt, dtype=np.int32)
        own, stock = (
            statistics.median([rates(runner, prompt, arguments.new)[1] for _ in range(4)][1:])
            for runner in (Vonnx(folder, None), Stock(folder))
        )
        print(f"| {name} | {own:,.0f} | {stock:,.0f} | {stock / own:.0%} |", flush=True)


if __name__ == "__main__":
    main()
