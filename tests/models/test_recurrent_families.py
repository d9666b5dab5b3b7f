"""The families with Mamba-2, Kimi Delta Attention or a short convolution, against transformers."""

import json
import math

import pytest
import torch
from support.checkpoints import edit_config, make_checkpoint
from support.parity import assert_exact
from support.server import refusal
from transformers.models.zamba2.modeling_zamba2 import Zamba2RMSNormGated

ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 700.0}}
ATTENTION = {
    "hidden_size": 60,
    "intermediate_size": 76,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}
PLAIN_MAMBA = {
    "conv_kernel": 3,
    "use_bias": True,
    "layer_norm_epsilon": 1e-2,
    "time_step_limit": (0.01, 0.09),
    "chunk_size": 16,
}
PREFIXED_MAMBA = {
    "mamba_n_heads": 6,
    "mamba_n_groups": 2,
    "mamba_d_state": 20,
    "mamba_d_conv": 5,
    "mamba_chunk_size": 16,
    "mamba_proj_bias": True,
    "rms_norm_eps": 1e-2,
}

MAMBA2 = PLAIN_MAMBA | {
    "hidden_size": 60,
    "expand": 3,
    "num_heads": 9,
    "head_dim": 20,
    "state_size": 24,
    "n_groups": 3,
    "num_hidden_layers": 2,
}
GRANITE = {
    **ATTENTION,
    **PREFIXED_MAMBA,
    "num_hidden_layers": 3,
    "layer_types": ["mamba", "attention", "mamba"],
    "shared_intermediate_size": 50,
    "num_local_experts": 5,
    "num_experts_per_tok": 3,
    "attention_multiplier": 0.6,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.7,
    "logits_scaling": 1.3,
}
NEMOTRON = {
    **ATTENTION,
    **PLAIN_MAMBA,
    "hybrid_override_pattern": "ME*-M",
    "head_dim": 16,
    "mamba_num_heads": 6,
    "mamba_head_dim": 14,
    "ssm_state_size": 24,
    "n_groups": 3,
    "n_routed_experts": 9,
    "num_experts_per_tok": 3,
    "n_group": 3,
    "topk_group": 2,
    "routed_scaling_factor": 1.7,
    "moe_intermediate_size": 36,
    "moe_shared_expert_intermediate_size": 44,
}
FALCON = {
    **ATTENTION,
    **PREFIXED_MAMBA,
    **ROPE,
    "num_hidden_layers": 2,
    "head_dim": 16,
    "mamba_d_ssm": 84,
    "embedding_multiplier": 2.5,
    "lm_head_multiplier": 0.8,
    "attention_in_multiplier": 1.4,
    "attention_out_multiplier": 0.7,
    "key_multiplier": 0.6,
    "mlp_multipliers": [1.3, 0.5],
    "ssm_in_multiplier": 0.75,
    "ssm_out_multiplier": 1.2,
    "ssm_multipliers": [0.9, 1.6, 0.55, 1.25, 0.4],
}
LFM2 = ATTENTION | {"num_hidden_layers": 3, "full_attn_idxs": [1], "norm_eps": 1e-2, "block_multiple_of": 8}
LFM2_MOE = {
    **ATTENTION,
    **ROPE,
    "num_hidden_layers": 3,
    "layer_types": ["conv", "full_attention", "conv"],
    "num_dense_layers": 1,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 36,
    "routed_scaling_factor": 1.7,
}
KIMI = {
    **ATTENTION,
    "num_key_value_heads": 6,
    "num_hidden_layers": 3,
    "linear_attn_config": {
        "kda_layers": [1, 3],
        "full_attn_layers": [2],
        "num_heads": 3,
        "head_dim": 20,
        "short_conv_kernel_size": 3,
    },
    "kv_lora_rank": 40,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 18,
    "num_experts": 9,
    "num_experts_per_token": 3,
    "num_expert_group": 3,
    "topk_group": 2,
    "num_shared_experts": 2,
    "moe_intermediate_size": 36,
    "routed_scaling_factor": 1.7,
    "rms_norm_eps": 1e-2,
    "pad_token_id": None,
}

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
