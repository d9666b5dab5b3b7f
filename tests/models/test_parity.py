"""Log-probabilities against transformers, on checkpoints with every parameter randomized."""

import copy
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.checkpoints import COMMON, edit_config, make_checkpoint
from support.parity import EXACT, assert_exact, generate, random_prompt, score
from support.server import serve

YARN = {"rope_type": "yarn", "rope_theta": 800.0, "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}

CASES = {
    "qwen3_5": ("qwen3_5", {}),
    "qwen3_5 tied, in bfloat16 shards": (
        "qwen3_5",
        {"tie_word_embeddings": True, "dtype": torch.bfloat16, "shard_size": "200KB"},
    ),
    "qwen3_5 text in odd sizes": (
        "qwen3_5_text",
        {
            "hidden_size": 50,
            "intermediate_size": 33,
            "head_dim": 24,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "attention_bias": True,
            "linear_num_key_heads": 3,
            "linear_num_value_heads": 9,
            "linear_key_head_dim": 10,
            "linear_value_head_dim": 7,
            "linear_conv_kernel_dim": 3,
            "layer_types": ["full_attention", "linear_attention", "linear_attention", "full_attention"],
            "rope_parameters": YARN | {"partial_rotary_factor": 0.5},
        },
    ),
    "qwen3_5 in real head sizes": (
        "qwen3_5_text",
        {
            "head_dim": 256,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_num_value_heads": 2,
        },
    ),
    "qwen3 in float16": (
        "qwen3",
        {"dtype": torch.float16, "attention_bias": True, "tie_word_embeddings": True},
    ),
    "qwen3 with linear rope": (
        "qwen3",
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 90.0, "factor": 3.0}},
    ),
    "llama with biases": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "head_dim": None, "num_key_value_heads": 6},
    ),
    "llama 3": ("llama", {"rope_parameters": LLAMA3}),
}


@pytest.mark.parametrize("case", CASES)
def test_exact_mode_matches_transformers(tmp_path, case):
    family, config = CASES[case]
    assert_exact(make_checkpoint(tmp_path, family, **config), tmp_path)


def test_config_in_the_older_spelling_as_windows_saves_it(tmp_path):
    model = make_checkpoint(tmp_path, "llama", rope_parameters=dict(LLAMA3))
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_scaling"]["type"] = config["rope_scaling"].pop("rope_type")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert_exact(model, tmp_path)


@pytest.mark.parametrize("nested", [False, True])
def test_overrides_reach_the_language_model(tmp_path, nested):
    rope = YARN | {"partial_rotary_factor": 0.25}
    model = make_checkpoint(tmp_path, "qwen3_5", rope_parameters=rope)
    config = json.loads((tmp_path / "config.json").read_text())
    edit_config(
        tmp_path, {"text_config": config["text_config"] | {"rope_parameters": COMMON["rope_parameters"]}}
    )
    overrides = {"text_config": {"rope_parameters": rope}} if nested else {"rope_scaling": rope}
    assert_exact(model, tmp_path, "--json-model-override-args", json.dumps(overrides))


def test_a_stored_head_that_differs_wins_over_tying(tmp_path):
    model = make_checkpoint(tmp_path, "qwen3")
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": True}))
    assert_exact(type(model).from_pretrained(tmp_path), tmp_path)


@pytest.fixture(scope="module")
def bfloat16_checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bfloat16")
    return folder, make_checkpoint(folder, dtype=torch.bfloat16)


def round_groups(values, least, most):
    """Groups of 32, in which the extreme sets the scale."""
    groups = []
    for group in values.split(32, dim=-1):
        scale = group.gather(-1, group.abs().argmax(-1, keepdim=True)) / least
        groups.append((group / scale).round().clamp(least, most) * scale)
    return torch.cat(groups, dim=-1)


def rounded_to_nearest(model, least, most):
    """A copy that computes as GGUF's Q8_0 or Q4_0 do, with each product's input in 8 bits."""
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            module.weight.data = round_groups(module.weight.data, least, most)
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: round_groups(inputs[0], -127, 127))
    return model


# The yardstick is transformers in the same precision. int8 rounds just as its yardstick does, so their
# errors are two samples of one distribution; the others must do better than theirs.
@pytest.mark.parametrize(
    ("flags", "lower", "allowance"),
    [
        ((), lambda model: copy.deepcopy(model).bfloat16(), 1),
        (("--quantization", "int8"), lambda model: rounded_to_nearest(model, -127, 127), 1.1),
        (("--quantization", "int4"), lambda model: rounded_to_nearest(model, -8, 7), 1),
    ],
)
def test_lower_precisions_lose_no_more_than_they_must(bfloat16_checkpoint, flags, lower, allowance):
    folder, model = bfloat16_checkpoint
    prompt = random_prompt(1500)
    with serve(folder, *flags) as server:
        actual = torch.tensor(generate(server, prompt, 1)[1][:-1])
    expected = score(model, prompt)[0]
    assert (actual - expected).abs().mean() < allowance * (
        score(lower(model), prompt)[0] - expected
    ).abs().mean()


@pytest.mark.parametrize("flags", [EXACT, (), ("--quantization", "int4")])
def test_staggered_requests_on_reused_slots_equal_their_solo_runs(bfloat16_checkpoint, flags):
    folder, _ = bfloat16_checkpoint
    requests = [
        (random_prompt(length, length), 20 + length % 50) for length in (300, 1, 45, 2, 130, 64, 9, 270, 33)
    ]
    with serve(folder, *flags, "--threads", 1) as server:
        solo = [generate(server, *request) for request in requests]

    # Too few pages for three long requests, so some are also preempted and computed again.
    tight = (
        "--max-running-requests",
        3,
        "--chunked-prefill-size",
        37,
        "--max-total-tokens",
        448,
        "--threads",
        3,
    )
    with serve(folder, *flags, *tight) as server, ThreadPoolExecutor(len(requests)) as clients:
        futures = []
        for request in requests:
            futures.append(clients.submit(generate, server, *request))
            time.sleep(0.002)
        assert [future.result() for future in futures] == solo
