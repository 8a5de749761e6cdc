"""Many kinds of model that people ship, with seeded weights. Each row's name ends in its precision."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Built = tuple[nn.Module, list[torch.Tensor]]


class Call(nn.Module):  # type: ignore[misc, unused-ignore]
    """A module behind a function that gives one tensor."""

    def __init__(self, inner: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.inner, *inputs)


class DenseBlock(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(64 + 32 * i, 32 if i < 4 else 64, 3, padding=1) for i in range(5))

    def forward(self, x: torch.Tensor) -> Any:
        parts = [x]
        for conv in self.convs[:4]:
            parts.append(functional.leaky_relu(conv(torch.cat(parts, 1)), 0.2))
        return x + 0.2 * self.convs[4](torch.cat(parts, 1))


def pictures(count: int, height: int = 224, width: int | None = None) -> list[torch.Tensor]:
    return [torch.randn(count, 3, height, width or height)]


def tokens(count: int, length: int) -> list[torch.Tensor]:
    return [torch.randint(5, 20000, (count, length))]


def from_timm(name: str, count: int, size: int = 224) -> Built:
    import timm

    return timm.create_model(name), pictures(count, size)


def from_torchvision(name: str, count: int) -> Built:
    import torchvision

    return torchvision.models.get_model(name), pictures(count)


def from_transformers(name: str, inputs: list[torch.Tensor], **config: Any) -> Built:
    import transformers

    model = getattr(transformers, f"{name}Model")
    return Call(model(model.config_class(**config)), lambda inner, x: inner(x).last_hidden_state), inputs


def deberta() -> Built:
    sizes = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
    relative = {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
    return from_transformers("DebertaV2", tokens(8, 512), share_att_key=True, **sizes, **relative)


def esrgan() -> Built:
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, padding=1), *(DenseBlock() for _ in range(18))]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(64, 3, 3, padding=1)), pictures(1, 360, 640)


def video_upscaler() -> Built:
    body = [layer for i in range(17) for layer in (nn.Conv2d(64 if i else 3, 64, 3, padding=1), nn.PReLU(64))]
    net = nn.Sequential(*body, nn.Conv2d(64, 12, 3, padding=1), nn.PixelShuffle(2))
    return Call(net, lambda inner, x: inner(x) + functional.interpolate(x, scale_factor=2)), pictures(1, 1080, 1920)


def deeplab() -> Built:
    import torchvision

    model = torchvision.models.get_model("deeplabv3_resnet50", weights_backbone=None)
    return Call(model, lambda inner, x: inner(x)["out"]), pictures(1, 1024)


def video_classifier() -> Built:
    return from_torchvision("r3d_18", 1)[0], [torch.randn(4, 3, 16, 112, 112)]


def hifigan() -> Built:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    config = SpeechT5HifiGanConfig(normalize_before=False, initializer_range=0.03)
    return SpeechT5HifiGan(config), [torch.randn(1, 800, 80)]


def lstm() -> Built:
    return Call(nn.LSTM(256, 256, 2, bidirectional=True), lambda inner, x: inner(x)[0]), [torch.randn(500, 1, 256)]


def vae_decoder() -> Built:
    from diffusers import AutoencoderKL

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    model = AutoencoderKL(block_out_channels=(128, 256, 512, 512), layers_per_block=2, **blocks)
    return Call(model, lambda inner, latents: inner.decode(latents).sample), [torch.randn(1, 4, 64, 64)]


def diffusion_transformer() -> Built:
    from diffusers import SD3Transformer2DModel

    model = SD3Transformer2DModel(num_layers=4, num_attention_heads=24, caption_projection_dim=1536)
    inputs = [torch.randn(1, 16, 128, 128), torch.randn(1, 154, 4096), torch.randn(1, 2048), torch.tensor([500.0])]
    return Call(model, lambda inner, *x: inner(*x, return_dict=False)[0]), inputs


ROWS: dict[str, Callable[[], Built]] = {
    "bert-b1-f16": lambda: from_transformers("Bert", tokens(1, 128)),
    "bert-b32-f16": lambda: from_transformers("Bert", tokens(32, 128)),
    "bert-b32-bf16": lambda: from_transformers("Bert", tokens(32, 128)),
    "convnext-b32-f16": lambda: from_timm("convnext_tiny", 32),
    "darknet-640-f32": lambda: from_timm("cspdarknet53", 1, 640),
    "deberta-b8-f16": deberta,
    "deeplab-1024-f16": deeplab,
    "efficientnet-b32-f16": lambda: from_timm("efficientnet_b0", 32),
    "esrgan-360p-f16": esrgan,
    "hifigan-f16": hifigan,
    "lstm-f32": lstm,
    "r3d-b4-f16": video_classifier,
    "resnet50-b1-f16": lambda: from_torchvision("resnet50", 1),
    "resnet50-b32-f16": lambda: from_torchvision("resnet50", 32),
    "resnet50-b32-f32": lambda: from_torchvision("resnet50", 32),
    "resnet50-b32-int8": lambda: from_torchvision("resnet50", 32),
    "resnext-b32-f16": lambda: from_torchvision("resnext50_32x4d", 32),
    "sd3blocks-1024-f16": diffusion_transformer,
    "swin-b32-f16": lambda: from_timm("swin_tiny_patch4_window7_224", 32),
    "upscaler-1080p-f16": video_upscaler,
    "vaedecoder-512-f16": vae_decoder,
    "vitlarge-b16-f16": lambda: from_timm("vit_large_patch16_224", 16),
    "wav2vec2-10s-f32": lambda: from_transformers("Wav2Vec2", [torch.randn(1, 160000)]),
}
