import pytest
from support.checkpoints import make_checkpoint
from support.families import EXPERTS
from support.parity import assert_exact

MIXED = {"norm_topk_prob": False, "decoder_sparse_step": 2, "mlp_only_layers": [1]}


@pytest.mark.parametrize(
    ("family", "published_names", "config"),
    [
        ("qwen3_5_moe", True, {}),
        ("qwen3_5_moe_text", False, {"tie_word_embeddings": True}),
        ("qwen3_next", True, {}),
        ("qwen3_next", False, MIXED),
    ],
)
def test_exact_mode_matches_transformers(tmp_path, family, published_names, config):
    assert_exact(
        make_checkpoint(tmp_path, family, published_names=published_names, **EXPERTS, **config), tmp_path
    )
