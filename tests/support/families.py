"""Tiny configs of each family, with every multiplier away from its default."""

from support.checkpoints import LATENT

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
EXPERTS = {
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 44,
    "shared_expert_intermediate_size": 70,
}
GROUPED_LATENT = LATENT | {"n_group": 4, "topk_group": 2, "first_k_dense_replace": 1}

FAMILIES = {
    "llama": {},
    "qwen3": {},
    "qwen3_5": {},
    "qwen3_5_moe": EXPERTS,
    "qwen3_next": EXPERTS,
    "mamba2": MAMBA2,
    "granitemoehybrid": GRANITE,
    "nemotron_h": NEMOTRON,
    "falcon_h1": FALCON,
    "lfm2": LFM2 | ROPE,
    "lfm2_moe": LFM2_MOE,
    "kimi_linear": KIMI,
    "deepseek_v2": GROUPED_LATENT,
    "deepseek_v3": GROUPED_LATENT,
    "glm4_moe_lite": LATENT | {"n_group": 4, "topk_group": 2},
}
# Latent attention has two paths that round differently, and takes one by the length of a step.
WITH_LATENT_ATTENTION = {"kimi_linear", "deepseek_v2", "deepseek_v3", "glm4_moe_lite"}
