"""Time a whole Mask R-CNN, from an image on the host to its masks on the host, beside eager PyTorch.

Its weights are seeded. Each run takes the next of several images, so its boxes and sizes are not those of the last.
"""

import argparse
import itertools
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from measure import Array, ort_session

Detector = Callable[[Array], list[Array]]


def build(shorter_side: int, detections: int) -> torch.nn.Module:
    torch.manual_seed(0)
    sizes = {"min_size": shorter_side, "max_size": shorter_side * 5 // 3, "box_detections_per_img": detections}
    return torchvision.models.get_model("maskrcnn_resnet50_fpn", weights_backbone=None, **sizes).eval()


def export(model: torch.nn.Module, image: torch.Tensor, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, ([image],), str(path), input_names=["image"], opset_version=17, dynamo=False)


def report(name: str, detect: Detector, images: list[Array], runs: int) -> None:
    found = [len(detect(image)[0]) for image in images]
    times = []
    for image in itertools.islice(itertools.cycle(images), runs):
        start = time.perf_counter()
        detect(image)
        times.append((time.perf_counter() - start) * 1e3)
    print(f"{name:8} {statistics.median(times):8.1f} ms   {min(found)} to {max(found)} detections", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=int, nargs=2, default=[480, 640], metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--shorter-side", type=int, default=800, help="to which the model resizes an image")
    parser.add_argument("--detections", type=int, default=100, help="the most in one image")
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--device", default="cuda", help="PyTorch's")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    model = build(options.shorter_side, options.detections)
    images = [torch.rand(3, *options.image).numpy() for _ in range(4)]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        # Its loop over the masks can be exported only on the CPU.
        export(model, torch.from_numpy(images[0]), path)
        session = ort_session("vonnx", {}, path)
    report("vonnx", lambda image: session.run(None, {"image": image}), images, options.runs)

    def in_torch(image: Array) -> list[Array]:
        return [tensor.cpu().numpy() for tensor in model([torch.from_numpy(image).to(options.device)])[0].values()]

    model.to(options.device)
    report("PyTorch", in_torch, images, options.runs)


if __name__ == "__main__":
    main()
