"""Writes a BF16 checkpoint with random weights in Qwen3.5-0.8B's shapes, for timing where the real one
cannot be downloaded. It says nothing about quality."""

import argparse
import math
from pathlib import Path

import torch
import transformers

TEXT_CONFIG = {
    "vocab_size": 248_320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "max_position_embeddings": 262_144,
    "tie_word_embeddings": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
}


@torch.no_grad()
def fill(name: str, parameter: torch.Tensor) -> None:
    """Keeps activations near 1, with decays as in the model's own initializer."""
    if name.endswith("A_log"):
        parameter.uniform_(1, 16).log_()
    elif name.endswith("dt_bias"):
        parameter.uniform_(math.log(1e-3), math.log(1e-1))
    elif parameter.ndim == 1:
        parameter.uniform_(-0.1, 0.1).add_(1 if "linear_attn" in name else 0)
    else:
        parameter.copy_(torch.randn(parameter.shape) * parameter[0].numel() ** -0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="to copy beside it"
    )
    arguments = parser.parse_args()

    torch.manual_seed(0)
    with torch.device("meta"):
        model = transformers.Qwen3_5ForCausalLM(transformers.Qwen3_5TextConfig(**TEXT_CONFIG))
    model = model.to(torch.bfloat16).to_empty(device="cpu")
    model.tie_weights()
    for name, parameter in model.named_parameters():
        fill(name, parameter)
    model.save_pretrained(arguments.folder)
    transformers.AutoTokenizer.from_pretrained(arguments.tokenizer).save_pretrained(arguments.folder)


if __name__ == "__main__":
    main()
