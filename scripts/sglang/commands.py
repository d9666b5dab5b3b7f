"""Seeded launch commands that reach every family of rules, and the model configs that they name."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oracle import Hardware

TARGETS = [
    Hardware("a100", "12.8", (8, 0), 81920),
    Hardware("8.9", "13.0", (8, 9), None),
    Hardware("h100", "12.1", (9, 0), 81559),
    Hardware("h100", "12.8", (9, 0), 81559),
    Hardware("h200", "13.0", (9, 0), 143771),
    Hardware("b200", "12.6", (10, 0), 183359),
    Hardware("b200", "12.9", (10, 0), 183359),
    Hardware("b200", "13.0", (10, 0), 183359),
    Hardware("b300", "13.0", (10, 3), 275040),
    Hardware("11.0", "13.0", (11, 0), None),
    Hardware("rtx5090", "12.8", (12, 0), 32607),
    Hardware("gb10", "13.0", (12, 1), 122570),
    Hardware("mi300x", None, (9, 4), 196592),
    Hardware("cpu", None, None, None),
]

COMMON = {
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 4,
    "max_position_embeddings": 32768,
    "vocab_size": 32000,
    "dtype": "bfloat16",
}
MLA = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
GDN = {"head_dim": 256, "full_attention_interval": 4, "linear_num_value_heads": 32}
KDA = {"kda_layers": [1, 2, 3], "full_attn_layers": [4], "head_dim": 128, "num_heads": 32}

# The model type, the architecture, and what its config has besides COMMON.
MODELS: list[tuple[str, str, dict[str, Any]]] = [
    (
        "qwen3_5",
        "Qwen3_5ForConditionalGeneration",
        {"text_config": COMMON | GDN | {"mamba_ssm_dtype": "float32"}},
    ),
    ("qwen3_next", "Qwen3NextForCausalLM", GDN),
    (
        "nemotron_h",
        "NemotronHForCausalLM",
        {"hybrid_override_pattern": "M*M-", "head_dim": 128, "chunk_size": 128},
    ),
    ("falcon_h1", "FalconH1ForCausalLM", {"head_dim": 128, "mamba_chunk_size": 128, "mamba_d_ssm": 1024}),
    (
        "granitemoehybrid",
        "GraniteMoeHybridForCausalLM",
        {"layer_types": ["mamba", "attention"] * 2, "mamba_n_heads": 128},
    ),
    ("lfm2", "Lfm2ForCausalLM", {"layer_types": ["conv", "full_attention"] * 2}),
    (
        "kimi_linear",
        "KimiLinearForCausalLM",
        MLA | {"linear_attn_config": KDA | {"short_conv_kernel_size": 4}, "mla_use_nope": True},
    ),
    ("deepseek_v3", "DeepseekV3ForCausalLM", MLA | {"num_attention_heads": 128, "num_key_value_heads": 128}),
    ("llama", "LlamaForCausalLM", {}),
]

ATTENTION = (
    "triton fa3 fa4 flashinfer flashmla cutlass_mla trtllm_mla cutedsl_mla cutedsl_mla tokenspeed_mla "
    "trtllm_mha trtllm_mha torch_native flex_attention hpc_ops aiter intel_xpu"
)
LINEAR = "triton triton flashinfer flashinfer flashinfer cutedsl flashkda helion"

# A flag, how often it is drawn, and its values. A switch has none.
FLAGS = [
    ("--attention-backend", 6, ATTENTION),
    ("--prefill-attention-backend", 2, ATTENTION),
    ("--decode-attention-backend", 2, ATTENTION),
    ("--kv-cache-dtype", 4, "auto bf16 bfloat16 fp8_e4m3 fp8_e4m3 fp8_e5m2 mxfp8 nvfp4 fp4_mx_block16"),
    ("--page-size", 4, "1 16 32 48 64 128 512"),
    ("--chunked-prefill-size", 2, "-1 32 1000 4096"),
    ("--disable-radix-cache", 3, ""),
    ("--disable-overlap-schedule", 4, ""),
    ("--enable-hierarchical-cache", 1, ""),
    ("--radix-cache-backend", 0.5, "flexkv"),
    ("--enable-page-major-kv-layout", 1, ""),
    ("--enable-unified-memory", 1.5, ""),
    ("--enable-deterministic-inference", 2, ""),
    ("--disaggregation-mode", 1.5, "prefill decode"),
    ("--mamba-backend", 3, "triton flashinfer flashinfer"),
    ("--mamba-ssm-dtype", 7, "float32 float16 float16 bfloat16 bfloat16"),
    ("--enable-mamba-cache-stochastic-rounding", 3, ""),
    ("--mamba-cache-philox-rounds", 0.5, "-1 0 5"),
    ("--mamba-max-states-per-path", 0.5, "-2 -1 0 2"),
    ("--mamba-radix-cache-strategy", 4, "auto no_buffer extra_buffer extra_buffer_lazy"),
    ("--mamba-scheduler-strategy", 0.3, "no_buffer extra_buffer"),
    ("--mamba-track-interval", 1, "2 96 192 512"),
    ("--enable-int8-mamba-checkpoint", 1, ""),
    ("--linear-attn-backend", 3, LINEAR),
    ("--linear-attn-decode-backend", 3, LINEAR),
    ("--linear-attn-prefill-backend", 3, LINEAR),
    ("--linear-attn-verify-backend", 1.5, "triton flashinfer nv_cutedsl"),
    ("--enable-linear-replayssm", 3, ""),
    ("--enable-linear-replayssm-spec", 2, ""),
    ("--linear-replayssm-cache-len", 1, "0 4 16"),
    ("--speculative-algorithm", 5, "NEXTN NEXTN EAGLE eagle EAGLE3 NGRAM STANDALONE DFLASH MTP"),
    ("--max-running-requests", 0.5, "16"),
    ("--tp-size", 1, "2 8"),
    ("--pp-size", 0.7, "2"),
    ("--dp-size", 0.7, "2"),
    ("--enable-dp-attention", 0.3, ""),
    ("--attn-dp-size", 0.3, "2"),
    ("--enable-lmcache", 0.3, ""),
    ("--disaggregation-decode-enable-radix-cache", 0.3, ""),
    ("--nnodes", 0.3, "2"),
    ("--context-length", 1, "4096 8k 4Ki 40k 1M"),
    ("--grpc-mode", 0.1, ""),
    ("--trust-remote-code", 0.5, ""),
]
DRAFT_SHAPE = [
    ("--speculative-num-steps", "3 5"),
    ("--speculative-eagle-topk", "1 1 4"),
    ("--speculative-num-draft-tokens", "4 8"),
]


@dataclass
class Case:
    hardware: Hardware
    words: list[str]


def write_models(root: Path) -> list[Path]:
    for model_type, architecture, extra in MODELS:
        config = {"model_type": model_type, "architectures": [architecture]} | COMMON | extra
        (root / model_type).mkdir()
        (root / model_type / "config.json").write_text(json.dumps(config))
    return [root / model_type for model_type, _, _ in MODELS]


def spell(rng: random.Random, flag: str, value: str | None) -> list[str]:
    """Mostly as documented; sometimes shortened, joined by = or mistyped.

    A path stays as it is: `check` does not ask whether a draft model exists.
    """
    luck = rng.random()
    if luck < 0.03:
        flag = flag[: rng.randrange(len(flag) // 2, len(flag))]
    elif luck < 0.035:
        flag = "--" + flag[2:].replace("-", "_")
    elif luck < 0.04 and value and not flag.endswith("-path"):
        value = rng.choice([None, value.upper(), value + "x"])
    if value is None:
        return [flag]
    return [f"{flag}={value}"] if rng.random() < 0.1 else [flag, value]


def draw_flags(rng: random.Random, model: Path) -> Iterator[tuple[str, str | None]]:
    for flag, _, values in rng.choices(FLAGS, [weight for _, weight, _ in FLAGS], k=rng.randint(1, 6)):
        value = rng.choice(values.split()) if values else None
        yield flag, value
        if flag == "--dp-size" and rng.random() < 0.3:
            yield "--enable-dp-lm-head", None
        if flag == "--speculative-algorithm":
            share = rng.choice([0, 0.7, 1, 1])
            yield from (
                (name, rng.choice(sizes.split())) for name, sizes in DRAFT_SHAPE if rng.random() < share
            )
        if value in ("STANDALONE", "EAGLE3", "DFLASH") and rng.random() < 0.9:
            yield "--speculative-draft-model-path", str(model)


def generate(count: int, seed: int, models: list[Path]) -> list[Case]:
    rng = random.Random(seed)
    cases = []
    for index in range(count):
        model = rng.choice(models)
        words = ["--model-path", str(model)]
        for flag, value in draw_flags(rng, model):
            words += spell(rng, flag, value)
        cases.append(Case(TARGETS[index * len(TARGETS) // count], words))
    return cases
