"""GGUF files against the checkpoints that they were made from, and against the gguf package."""

import subprocess

import gguf
import numpy as np
import pytest
import torch
from support.checkpoints import edit_config, make_checkpoint
from support.families import FAMILIES
from support.gguf_files import ARCHITECTURES, BLOCK_TYPES, GgufModel, Type, random_blocks
from support.mtp import make_mtp_checkpoint
from support.parity import EXACT, generate, random_prompt, score
from support.server import KRAIT, refusal, serve

NO_LIMITS = {"time_step_limit": (0.0, float("inf"))}
# GGUF has no place for some options, and Falcon's multipliers would be in its weights.
CHANGES = {
    "llama": {
        "attention_bias": True,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 800.0,
            "factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "mamba2": NO_LIMITS | {"n_groups": 1},
    "nemotron_h": NO_LIMITS | {"time_step_min": 1e-9},
    "granitemoehybrid": {"position_embedding_type": "rope"},
    "falcon_h1": {"mamba_rms_norm": True, "mamba_norm_before_gate": False}
    | {
        key: np.ones_like(value).tolist()
        for key, value in FAMILIES["falcon_h1"].items()
        if "multiplier" in key
    },
    "deepseek_v2": {"topk_method": "group_limited_greedy"},
}
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 8, "linear_value_head_dim": 64}
PROMPT = random_prompt(70)
TOKENS = " ".join(map(str, PROMPT))


def logprobs_of(path, *flags):
    with serve(path, *flags) as server:
        return np.array(generate(server, PROMPT, 1)[1][:-1])


@pytest.fixture
def small(tiny_model):
    return GgufModel(tiny_model, "qwen3_5")


@pytest.mark.parametrize("family", ARCHITECTURES)
def test_each_family_gives_the_logprobs_of_its_source(tmp_path, family):
    model = make_checkpoint(tmp_path, family, **FAMILIES[family] | CHANGES.get(family, {}))
    with serve(GgufModel(tmp_path, family).write(tmp_path / "model.gguf"), *EXACT) as server:
        output, actual = generate(server, PROMPT, 8)
    assert (torch.tensor(actual) - score(model, PROMPT + output)[0]).abs().max() < 1e-3


@pytest.mark.parametrize("family", ["qwen3_5_moe", "nemotron_h", "deepseek_v3"])
def test_a_head_for_multi_token_prediction_drafts_as_its_source_does(tmp_path, family):
    make_mtp_checkpoint(tmp_path, family)
    edit_config(tmp_path, {"time_step_limit": ...})
    path = GgufModel(tmp_path, family).write(tmp_path / "model.gguf")
    drafts = [
        np.loadtxt(
            subprocess.check_output(
                [KRAIT.with_name("draft_probe"), "head", checkpoint], input=TOKENS, text=True
            ).splitlines()
        )
        for checkpoint in (tmp_path, path)
    ]
    assert drafts[0].size > 1000
    np.testing.assert_allclose(*drafts, atol=1e-3)


@pytest.mark.parametrize("kind", BLOCK_TYPES, ids=lambda kind: kind.name)
def test_blocks_dequantize_as_in_the_gguf_package(kind):
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(256, size=(1001, size), dtype=np.uint8)
    command = [KRAIT.with_name("block_probe"), str(kind.value), str(1001 * weights)]
    output = subprocess.run(command, input=blocks.tobytes(), capture_output=True, check=True).stdout
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            np.frombuffer(output, np.float32), gguf.dequantize(blocks, kind).ravel()
        )


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("qwen3_5", WIDE | {"tie_word_embeddings": True}),
        (
            "deepseek_v3",
            {"hidden_size": 256, "moe_intermediate_size": 64, "kv_lora_rank": 256, "v_head_dim": 64},
        ),
    ],
)
def test_a_file_that_mixes_every_type_equals_its_dequantized_twin(tmp_path, family, sizes):
    make_checkpoint(tmp_path, family, **FAMILIES[family] | sizes)
    packed, plain = GgufModel(tmp_path, family), GgufModel(tmp_path, family)
    matrices = [
        name for name, array in packed.tensors.items() if array.ndim > 1 and array.shape[-1] % 32 == 0
    ]
    for index, name in enumerate(name for name in matrices if "gate_inp" not in name):
        shape = packed.tensors[name].shape
        kinds = [kind for kind in BLOCK_TYPES if shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0]
        kind = kinds[index % len(kinds)]
        packed.tensors[name] = (random_blocks(kind, shape, index), kind)
        plain.tensors[name] = gguf.dequantize(*packed.tensors[name])
    expected = logprobs_of(plain.write(tmp_path / "plain.gguf"), *EXACT)
    path = packed.write(tmp_path / "packed.gguf")
    assert (logprobs_of(path, *EXACT) == expected).all()
    # Inputs in int8, which now and then changes a choice of expert.
    assert 0 < np.median(np.abs(logprobs_of(path) - expected)) < 0.02 * expected.std()


def test_joined_tensors_16_bit_types_and_split_files_change_nothing(tmp_path, small):
    for name, array in small.tensors.items():
        small.tensors[name] = (array * 128).round().clip(-255, 255) / 128 if array.ndim > 1 else array
    expected = logprobs_of(small.write(tmp_path / "plain.gguf"), *EXACT)
    for joined, parts in {
        "blk.0.attn_qkv_gate": "attn_qkv attn_gate",
        "blk.1.ssm_beta_alpha": "ssm_beta ssm_alpha",
        "blk.3.attn_qkv": "attn_q attn_k attn_v",
    }.items():
        arrays = [small.tensors.pop(f"{joined[:6]}{part}.weight") for part in parts.split()]
        small.tensors[f"{joined}.weight"] = np.concatenate(arrays)
    for name, kind in {"blk.0.ssm_out.weight": Type.BF16, "blk.1.attn_qkv.weight": Type.F16}.items():
        small.tensors[name] = (gguf.quantize(small.tensors[name], kind), kind)
    small.write(tmp_path / "Split.GGUF", split_max_tensors=20, small_first_shard=True)
    *_, last = shards = sorted(tmp_path.glob("Split-*"))
    assert len(shards) > 2
    assert (logprobs_of(last, *EXACT) == expected).all()
    shards[1].unlink()
    assert shards[1].name in refusal(last)
    assert "NAME-00001-of-" in refusal(shards[0].rename(tmp_path / "renamed.gguf"))


def test_the_file_gives_end_tokens_and_sampling_defaults(tmp_path, small):
    small.metadata |= {"general.sampling.top_k": 1, "tokenizer.ggml.eot_token_id": 7}
    end_of_text = small.metadata["tokenizer.ggml.tokens"].index("<|endoftext|>")
    with serve(
        small.write(tmp_path / "model.gguf"), "--load-format", "gguf", "--quantization", "gguf"
    ) as server:

        def complete(**options):
            return server.post(
                "/v1/chat/completions", messages=[{"role": "user", "content": "a"}], max_tokens=9, **options
            )["choices"][0]

        assert complete(seed=1) == complete(temperature=0)
        for token in (7, end_of_text):
            assert complete(logit_bias={token: 100})["matched_stop"] == token


def test_chat_needs_nothing_but_the_file(tmp_path, tiny_model, small):
    replies = []
    for checkpoint in (tiny_model, small.write(tmp_path / "model.gguf")):
        with serve(checkpoint, *EXACT) as server:
            messages = [{"role": "user", "content": "a big café"}]
            reply = server.post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=20)
            replies.append((reply["choices"], reply["usage"]))
    assert replies[0] == replies[1]


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        (
            {"blk.0.ffn_up.weight": (np.zeros((200, 50), np.uint8), Type.IQ1_S)},
            {},
            "blk.0.ffn_up.weight has type IQ1_S; Krait reads",
        ),
        ({"blk.1.ffn_up.weight": None}, {}, "lacks the tensor model.layers.1.mlp.up_proj.weight"),
        ({"token_embd.weight": None}, {}, "lacks the tensor token_embd.weight"),
        ({"blk.0.ssm_out.weight": np.zeros((96, 7), np.float32)}, {}, "ssm_out.weight has shape [96, 7]"),
        ({"blk.0.ssm_new.weight": np.zeros(3, np.float32)}, {}, "blk.0.ssm_new.weight has no place"),
        (
            {"output_norm.weight": (np.zeros(54, np.uint8), Type.Q4_0)},
            {},
            "is a vector, and must not be quantized",
        ),
        ({}, {"qwen35.block_count": 3}, "has no place in this qwen35 model"),
        ({}, {"qwen35.ssm.group_count": "two"}, "qwen35.ssm.group_count must be a whole number"),
        ({}, {"qwen35.embedding_length": 128}, "but the metadata calls for [515, 128]"),
    ],
)
def test_an_inconsistent_file_is_refused_with_the_cause(tmp_path, small, tensors, metadata, message):
    small.tensors = {name: tensor for name, tensor in (small.tensors | tensors).items() if tensor is not None}
    small.metadata |= metadata
    assert message in refusal(small.write(tmp_path / "model.gguf"))


def test_a_cut_or_foreign_file_is_refused_with_the_cause(tmp_path, small):
    path = small.write(tmp_path / "model.gguf")
    whole = path.read_bytes()
    for contents, message in [
        *((whole[:length], "is cut short") for length in (6, 30, 5000, 40000, len(whole) - 40)),
        (b"", "is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF\0\0\0\3" + whole[8:], "big-endian"),
        (b"GGUF\1\0\0\0" + whole[8:], "version 1"),
        (whole[:8] + b"\xff" * 8 + whole[16:], "tensors; the limit is"),
        (whole.replace(b"qwen35", b"gemma4"), 'architecture is "gemma4"; Krait runs'),
    ]:
        path.write_bytes(contents)
        assert message in refusal(path)
