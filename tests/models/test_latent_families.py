"""DeepSeek-V2, DeepSeek-V3 and GLM-4 MoE Lite against transformers."""

import json

import pytest
import torch
from support.checkpoints import LATENT, add_tensors, edit_config, make_checkpoint
from support.parity import assert_exact
from support.server import refusal

YARN = {
    "rope_type": "yarn",
    "rope_theta": 800.0,
    "factor": 8.0,
    "original_max_position_embeddings": 64,
    "beta_fast": 6.0,
    "beta_slow": 2.0,
    "mscale": 1.4,
    "mscale_all_dim": 0.6,
}
GROUPS = {"n_group": 4, "topk_group": 2}
V3 = GROUPS | {"first_k_dense_replace": 1, "rope_parameters": YARN}
ODD = {"kv_lora_rank": 46, "qk_nope_head_dim": 10, "qk_rope_head_dim": 6, "v_head_dim": 35}

CASES = {
    "v2 with groups and biases": (
        "deepseek_v2",
        V3 | {"topk_method": "group_limited_greedy", "attention_bias": True, "mlp_bias": True},
    ),
    "v2 in odd sizes, with one query step": (
        "deepseek_v2",
        ODD | {"q_lora_rank": None, "attention_bias": True, "published_names": False},
    ),
    "v3 rotated by halves": (
        "deepseek_v3",
        V3 | {"rope_interleave": False, "norm_topk_prob": False, "tie_word_embeddings": True},
    ),
    "glm in bfloat16": (
        "glm4_moe_lite",
        GROUPS | {"mlp_layer_types": ["sparse", "dense", "sparse"], "dtype": torch.bfloat16},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_exact_mode_matches_transformers(tmp_path, case):
    family, config = CASES[case]
    assert_exact(make_checkpoint(tmp_path, family, **LATENT | config), tmp_path, across_steps=1e-4)


def test_v3_as_deepseek_publishes_it(tmp_path):
    model = make_checkpoint(tmp_path, "deepseek_v3", **LATENT | V3)
    scaling = {key: value for key, value in YARN.items() if not key.startswith("rope_")} | {"type": "yarn"}
    published = {
        "rope_scaling": scaling,
        "rope_theta": 800,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "moe_layer_freq": 1,
        "num_nextn_predict_layers": 2,
    }
    edit_config(tmp_path, published | {"rope_parameters": ..., "rope_interleave": ..., "num_mtp_layers": ...})
    add_tensors(tmp_path, {f"model.layers.{layer}.eh_proj.weight": torch.ones(96, 192) for layer in (3, 4)})
    assert_exact(model, tmp_path, across_steps=1e-4)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("deepseek_v2", "norm_topk_prob", True),
        ("deepseek_v2", "topk_method", "noaux_tc"),
        ("deepseek_v2", "scoring_func", "sigmoid"),
        ("deepseek_v3", "scoring_func", "softmax"),
        ("deepseek_v3", "index_topk", 2048),
        ("deepseek_v3", "hidden_act", "gelu"),
        ("deepseek_v3", "first_k_dense_replace", -1),
        ("glm4_moe_lite", "partial_rotary_factor", 0.5),
        ("glm4_moe_lite", "mlp_layer_types", ["dense"]),
    ],
)
def test_other_maths_is_refused_by_name(tmp_path, family, key, value):
    config = LATENT | GROUPS | {"model_type": family, "vocab_size": 100, key: value}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert f"config.json: {key} " in refusal(tmp_path, "--dry-run")
