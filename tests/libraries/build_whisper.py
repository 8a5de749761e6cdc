"""Build the tiny Whisper folder beside this file with onnxruntime-genai's builder. It needs torch and transformers."""

import shutil
import sys
import tempfile
from pathlib import Path

import torch
import transformers

sys.path.append(str(Path(__file__).resolve().parents[1] / "exports" / "genai"))
from build import builder, compact
from vocabularies import VOCABULARY, byte_level

FOLDER = Path(__file__).with_name("whisper-cpu-fp32")
SIZES = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}

if __name__ == "__main__":
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in SIZES.items()}
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(
        vocab_size=VOCABULARY, d_model=16, max_target_positions=64, begin_suppress_tokens=None, **sizes, **tokens
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float(name.endswith("norm.weight")), std=0.4)
    shutil.rmtree(FOLDER, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        byte_level().save_pretrained(scratch)
        arguments = (None, scratch, str(FOLDER), "fp32", "cpu", f"{scratch}/cache")
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, ["hf_token=false"]))
    compact(FOLDER / "tokenizer.json")
    compact(FOLDER / "audio_processor_config.json")
