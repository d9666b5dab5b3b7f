"""Writes a BF16 checkpoint with random weights in a real model's shapes, for timing where the real one
cannot be downloaded. It says nothing about quality."""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
import transformers

QWEN3_5 = {
    "vocab_size": 248_320,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "max_position_embeddings": 262_144,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
}

# The two large models keep their layers' shapes and the number of experts that a token uses. They have
# fewer layers, fewer experts to choose from, and a small vocabulary so that the head does not dominate.
SHAPES: dict[str, dict[str, Any]] = {
    "qwen3.5-0.8b": QWEN3_5
    | {
        "model_type": "qwen3_5_text",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "linear_num_value_heads": 16,
        "tie_word_embeddings": True,
    },
    "granite-4.0-h-350m": {
        "model_type": "granitemoehybrid",
        "vocab_size": 100_352,
        "hidden_size": 768,
        "shared_intermediate_size": 2048,
        "num_local_experts": 0,
        "num_hidden_layers": 32,
        "layer_types": ["attention" if i in (10, 13, 17, 27) else "mamba" for i in range(32)],
        "num_attention_heads": 12,
        "num_key_value_heads": 4,
        "mamba_n_heads": 48,
        "mamba_d_state": 128,
        "attention_multiplier": 0.015625,
        "embedding_multiplier": 12,
        "residual_multiplier": 0.246,
        "logits_scaling": 3,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 32_768,
        "tie_word_embeddings": True,
    },
    "kimi-linear-layers": {
        "model_type": "kimi_linear",  # whose defaults are Kimi-Linear-48B-A3B's
        "vocab_size": 49_152,
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "num_experts": 32,
    },
    "qwen3.5-35b-a3b-layers": QWEN3_5
    | {
        "model_type": "qwen3_5_moe_text",
        "vocab_size": 49_152,
        "hidden_size": 2048,
        "num_hidden_layers": 8,
        "num_attention_heads": 16,
        "linear_num_value_heads": 32,
        "num_experts": 32,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
}


@torch.no_grad()
def fill(name: str, parameter: torch.Tensor, zero_centered_norms: bool) -> None:
    """Keeps activations near 1, with decays as in the models' own initializers."""
    if name.endswith("A_log"):
        parameter.uniform_(1, 16).log_()
    elif name.endswith("dt_bias"):
        parameter.uniform_(math.log(1e-3), math.log(1e-1))
    elif parameter.ndim == 1:
        near_zero = name.endswith("bias") or (zero_centered_norms and "linear_attn" not in name)
        parameter.uniform_(-0.1, 0.1).add_(0 if near_zero else 1)
    else:
        parameter.copy_(torch.randn(parameter.shape).mul_(parameter.shape[-1] ** -0.5))


def mtp_tensors(tensors: dict[str, torch.Tensor], width: int) -> dict[str, torch.Tensor]:
    """A Qwen head for multi-token prediction, whose block is a copy of the first one with attention."""
    head = {
        name.replace("model.layers.3.", "mtp.layers.0."): tensor.clone()
        for name, tensor in tensors.items()
        if name.startswith("model.layers.3.")
    }
    shapes = {
        "fc": (width, 2 * width),
        "pre_fc_norm_embedding": (width,),
        "pre_fc_norm_hidden": (width,),
        "norm": (width,),
    }
    for name, shape in shapes.items():
        head[f"mtp.{name}.weight"] = torch.empty(shape, dtype=torch.bfloat16)
        fill(name, head[f"mtp.{name}.weight"], zero_centered_norms=True)
    return head


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="to copy beside it"
    )
    arguments = parser.parse_args()

    torch.manual_seed(0)
    no_special_tokens: dict[str, Any] = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
    config = transformers.AutoConfig.for_model(**SHAPES[arguments.shapes] | no_special_tokens)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.to_empty(device="cpu").tie_weights()
    for name, tensor in model.state_dict().items():
        fill(name, tensor, config.model_type.startswith("qwen3_5"))
    tensors = model.state_dict()
    if config.model_type == "qwen3_5_text":
        tensors |= mtp_tensors(tensors, config.hidden_size)
    model.save_pretrained(arguments.folder, state_dict=tensors)
    transformers.AutoTokenizer.from_pretrained(arguments.tokenizer).save_pretrained(arguments.folder)


if __name__ == "__main__":
    main()
