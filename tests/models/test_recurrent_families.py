"""The families with Mamba-2, Kimi Delta Attention or a short convolution, against transformers."""

import json
import math

import pytest
import torch
from support.checkpoints import edit_config, make_checkpoint
from support.families import FALCON, GRANITE, KIMI, LFM2, LFM2_MOE, MAMBA2, NEMOTRON, ROPE
from support.parity import assert_exact
from support.server import refusal
from transformers.models.zamba2.modeling_zamba2 import Zamba2RMSNormGated

CASES = {
    "mamba2 from mamba_ssm": ("mamba2", MAMBA2 | {"rms_norm": True, "norm_before_gate": True}),
    "mamba2, tied": (
        "mamba2",
        MAMBA2
        | {
            "tie_word_embeddings": True,
            "use_conv_bias": False,
            "use_bias": False,
            "time_step_limit": (0.0, math.inf),
        },
    ),
    "granite, dense with rope": (
        "granitemoehybrid",
        GRANITE
        | ROPE
        | {
            "num_local_experts": 0,
            "position_embedding_type": "rope",
            "attention_bias": True,
            "tie_word_embeddings": True,
        },
    ),
    "granite with experts": (
        "granitemoehybrid",
        GRANITE | {"time_step_limit": (0.9, 1.5), "mamba_expand": 3},
    ),
    "granite in transformers' names": (
        "granitemoehybrid",
        GRANITE | {"published_names": False, "mamba_conv_bias": False},
    ),
    "nemotron": ("nemotron_h", NEMOTRON | {"time_step_min": 0.02}),
    "nemotron with latent experts, in transformers' names": (
        "nemotron_h",
        NEMOTRON
        | {
            "published_names": False,
            "moe_latent_size": 40,
            "mlp_bias": True,
            "attention_bias": True,
            "norm_topk_prob": False,
        },
    ),
    "falcon without a norm": (
        "falcon_h1",
        FALCON | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    ),
    "falcon with a norm before the gate": (
        "falcon_h1",
        FALCON | {"mamba_rms_norm": True, "projectors_bias": True, "mamba_proj_bias": False},
    ),
    "falcon with a norm after the gate": (
        "falcon_h1",
        FALCON | {"mamba_rms_norm": True, "mamba_norm_before_gate": False, "mamba_d_ssm": None},
    ),
    "kimi": ("kimi_linear", KIMI),
    "kimi in transformers' names": (
        "kimi_linear",
        KIMI
        | {"published_names": False, "q_lora_rank": 24, "moe_renormalize": False, "first_k_dense_replace": 2},
    ),
    "lfm2": ("lfm2", LFM2 | {"block_ffn_dim_multiplier": 1.3}),
    "lfm2 with biases, untied": (
        "lfm2",
        LFM2
        | ROPE
        | {
            "conv_bias": True,
            "conv_L_cache": 4,
            "block_auto_adjust_ff_dim": False,
            "tie_word_embeddings": False,
        },
    ),
    "lfm2 with experts": ("lfm2_moe", LFM2_MOE),
    "lfm2 with a plain router, in transformers' names": (
        "lfm2_moe",
        LFM2_MOE | {"published_names": False, "use_expert_bias": False, "norm_topk_prob": False},
    ),
}


def assert_as_trained(model, folder):
    """Undoes where transformers departs from the publisher's code, if the config was made for that."""
    config = model.config
    for mixer in [module for module in model.modules() if hasattr(module, "time_step_limit")]:
        if config.model_type == "nemotron_h" and hasattr(config, "auto_map"):
            mixer.time_step_limit = config.time_step_limit
        if config.model_type == "mamba2" and hasattr(config, "rms_norm"):
            width = mixer.intermediate_size
            grouped = Zamba2RMSNormGated(width, width // config.n_groups, config.layer_norm_epsilon)
            grouped.weight = mixer.norm.weight
            mixer.norm = grouped
    # Latent attention sums in another order for a long prompt than for a few tokens.
    assert_exact(model, folder, across_steps=1e-4 if config.model_type == "kimi_linear" else 0)


@pytest.mark.parametrize("case", CASES)
def test_exact_mode_matches_transformers(tmp_path, case):
    family, config = CASES[case]
    assert_as_trained(make_checkpoint(tmp_path, family, **config), tmp_path)


@pytest.mark.parametrize(
    ("family", "config", "edits"),
    [
        (
            "nemotron_h",
            NEMOTRON
            | {
                "time_step_limit": (0.0, math.inf),
                "auto_map": {"AutoConfig": "configuration_nemotron_h.NemotronHConfig"},
                "dtype": torch.bfloat16,
            },
            {
                "layers_block_type": ...,
                "hybrid_override_pattern": "ME*-M",
                "time_step_limit": [0.0, math.inf],
                "head_dim": ...,
                "attention_head_dim": 16,
            },
        ),
        (
            "kimi_linear",
            KIMI,
            dict.fromkeys(
                [
                    "layer_types",
                    "mlp_layer_types",
                    "linear_num_heads",
                    "linear_head_dim",
                    "linear_conv_kernel_dim",
                ],
                ...,
            ),
        ),
        (
            "lfm2",
            LFM2,
            {
                "layer_types": ...,
                "intermediate_size": ...,
                "block_ff_dim": 76,
                "rope_parameters": ...,
                "tie_word_embeddings": ...,
            },
        ),
    ],
)
def test_config_as_published(tmp_path, family, config, edits):
    model = make_checkpoint(tmp_path, family, **config)
    edit_config(tmp_path, edits)
    assert_as_trained(model, tmp_path)


@pytest.mark.parametrize(
    ("family", "config", "edits"),
    [
        ("mamba2", MAMBA2, {"rms_norm": False}),
        ("mamba2", MAMBA2, {"hidden_act": "relu"}),
        ("mamba2", MAMBA2, {"num_heads": 9, "n_groups": 2}),
        ("mamba2", MAMBA2, {"time_step_limit": [1, 0.5]}),
        ("mamba2", MAMBA2, {"time_step_limit": [1]}),
        ("mamba2", MAMBA2, {"conv_kernel": 17}),
        ("granitemoehybrid", GRANITE, {"position_embedding_type": "alibi"}),
        ("granitemoehybrid", GRANITE, {"logits_scaling": 0}),
        ("granitemoehybrid", GRANITE, {"mamba_n_heads": 14}),
        ("nemotron_h", NEMOTRON, {"hybrid_override_pattern": "MG"}),
        ("nemotron_h", NEMOTRON, {"layers_block_type": ["mamba", "conv"]}),
        ("nemotron_h", NEMOTRON, {"mlp_hidden_act": "silu"}),
        ("nemotron_h", NEMOTRON, {"sliding_window": 64}),
        ("falcon_h1", FALCON, {"ssm_multipliers": [1, 2]}),
        ("falcon_h1", FALCON, {"mamba_use_mlp": False}),
        ("kimi_linear", KIMI, {"mla_use_nope": False}),
        ("kimi_linear", KIMI, {"attn_res_block_size": 4}),
        ("kimi_linear", KIMI, {"linear_attn_config": {"gate_lower_bound": -5}}),
        ("kimi_linear", KIMI, {"linear_attn_config": {"kda_layers": [0, 1, 2]}}),
        ("lfm2", LFM2, {"layer_types": ["conv", "mamba", "conv"]}),
        ("lfm2", LFM2, {"block_use_swiglu": False}),
    ],
)
def test_option_that_is_refused_by_name(tmp_path, family, config, edits):
    (tmp_path / "config.json").write_text(
        json.dumps(config | edits | {"model_type": family, "vocab_size": 99})
    )
    assert f"config.json: {next(iter(edits))}" in refusal(tmp_path, "--dry-run")
