"""Every way of keeping recurrent state, with every other."""

import itertools
import shlex
import subprocess

import pytest
import torch
from support.parity import COLD, EXACT, answer, answers, assert_same, generate, random_prompt, score
from support.server import KRAIT, serve

RECURRENCES = {"gated delta": "qwen3_5", "mamba-2": "granitemoehybrid", "kimi delta": "kimi_linear"}
# The median error in log-probability that a type may cause. A mean would be ruled by the tokens whose experts
# change.
STATE_ERRORS = {"float32": 0, "float16": 2**-8, "bfloat16": 2**-5}
KV_ERRORS = {"auto": 1e-4, "bf16": 2**-5, "fp8_e4m3": 2**-2, "fp8_e5m2": 2**-1}


def median_error(logprobs, expected):
    return (torch.tensor(logprobs) - expected).abs().median()


@pytest.mark.parametrize("state_type", STATE_ERRORS)
@pytest.mark.parametrize("recurrence", RECURRENCES)
def test_every_combination_is_right(checkpoint_of, recurrence, state_type):
    folder, model = checkpoint_of(RECURRENCES[recurrence])
    tokens = random_prompt(150)
    expected, _ = score(model, tokens)
    for ring, kv_type in itertools.product((1, 16), KV_ERRORS):
        flags = [*EXACT, "--threads", 1, "--mamba-ssm-dtype", state_type, "--kv-cache-dtype", kv_type]
        flags += ["--enable-linear-replayssm", "--linear-replayssm-cache-len", ring]
        scores = []
        for cache, cached in ((COLD, 0), ((), 101)):
            with serve(folder, *flags, *cache) as server:
                answer(server, tokens[:101], 1)
                meta = answer(server, tokens, 0, fields={"logprob_start_len": 101}).meta
            assert meta["cached_tokens"] == cached
            scores.append([row[0] for row in meta["input_token_logprobs"][1:]])
            assert median_error(scores[-1], expected[101:]) < STATE_ERRORS[state_type] + KV_ERRORS[kv_type], (
                flags
            )
        assert scores[0] == scores[1] or recurrence == "kimi delta", flags


def test_each_type_is_really_used_and_the_rounding_flag_selects_float16(tiny_model):
    def logprobs(*flags):
        with serve(tiny_model, *EXACT, *flags) as server:
            return tuple(generate(server, random_prompt(40), 0)[1])

    by_type = {name: logprobs("--mamba-ssm-dtype", name) for name in STATE_ERRORS}
    assert len(set(by_type.values())) == 3
    assert logprobs() == by_type["float32"]
    assert logprobs("--enable-mamba-cache-stochastic-rounding") == by_type["float16"]
    assert logprobs("--mamba-ssm-dtype", "float16", "--mamba-cache-philox-rounds", 0) == by_type["float16"]
    assert logprobs("--mamba-ssm-dtype", "float16", "--mamba-cache-philox-rounds", 5) != by_type["float16"]


def test_rounding_is_the_same_in_any_slot_batch_and_chunk(tiny_model):
    prompt = random_prompt(90)
    with serve(tiny_model, "--mamba-ssm-dtype", "bfloat16", *COLD) as server:
        alone = answer(server, prompt, 40)
    with serve(tiny_model, "--mamba-ssm-dtype", "bfloat16", "--chunked-prefill-size", 19) as server:
        assert answers(server, [random_prompt(30, 1), random_prompt(70, 2), prompt], 40)[-1] == alone


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("deepseek_v3", "--attention-backend cutedsl_mla --kv-cache-dtype fp8_e4m3"),
        ("nemotron_h", "--enable-mamba-cache-stochastic-rounding --mamba-ssm-dtype bfloat16"),
        (
            "nemotron_h",
            "--enable-mamba-cache-stochastic-rounding --mamba-ssm-dtype float16 --mamba-backend triton",
        ),
        ("qwen3_next", "--linear-attn-decode-backend flashinfer --mamba-ssm-dtype float32"),
        ("qwen3_5", "--enable-linear-replayssm --mamba-radix-cache-strategy extra_buffer"),
    ],
)
def test_the_launches_that_sglang_refuses_serve(checkpoint_of, family, flags):
    folder, _ = checkpoint_of(family)
    gpu = "b200" if "linear-attn" in flags else "h100"
    check = [
        KRAIT,
        "check",
        "--engine",
        "sglang",
        "--sglang-version",
        "0132848",
        "--gpu",
        gpu,
        "--cuda",
        "12.8",
    ]
    refused = subprocess.run([*check, "--", "--model-path", folder, *shlex.split(flags)], capture_output=True)
    assert refused.returncode == 1, refused.stdout
    with serve(folder, *shlex.split(flags)) as server:
        first = answer(server, random_prompt(60))
        assert answer(server, random_prompt(60) + first.tokens).cached == 67


@pytest.mark.parametrize("family", [*RECURRENCES.values(), "lfm2"])
def test_int8_snapshots_are_smaller_and_nearly_right(checkpoint_of, family):
    folder, model = checkpoint_of(family)
    tokens = random_prompt(150)
    sizes = []
    for flags in ((), ("--enable-int8-mamba-checkpoint",)):
        with serve(folder, *EXACT, *flags) as server:
            answer(server, tokens[:101], 1)
            sizes.append(server.metric("cache_bytes"))
            meta = answer(server, tokens, 0, fields={"logprob_start_len": 101}).meta
    assert meta["cached_tokens"] == 101
    assert (
        median_error([row[0] for row in meta["input_token_logprobs"][1:]], score(model, tokens)[0][101:])
        < 2**-5
    )
    assert sizes[1] < sizes[0] or family == "lfm2"  # which has windows alone


def test_long_runs_agree_between_prefill_decode_and_verify(tiny_model):
    with serve(tiny_model, *EXACT, *COLD) as server:
        decoded = answer(server, [5, 6], 4000)
        assert generate(server, [5, 6, *decoded.tokens], 0)[1][1:] == decoded.logprobs
    with serve(tiny_model, *EXACT, "--speculative-num-draft-tokens", 4) as server:
        verified = answer(server, [5, 6], 4000)
    assert verified.meta["spec_draft_token_num"] > 100
    assert_same(verified, decoded)


def test_stochastic_rounding_bounds_the_drift():
    rows = map(str.split, subprocess.check_output(KRAIT.with_name("state_drift"), text=True).splitlines())
    errors = {tuple(row[:3]): float(row[5]) for row in rows if row[3:5] == ["0.0001", "16384"]}
    assert errors["float32", "nearest", "8"] < 2e-4
    assert errors["float16", "stochastic", "1"] < 0.02 < 0.1 < errors["float16", "nearest", "1"]
    assert errors["float16", "stochastic", "8"] < 0.01
    assert errors["bfloat16", "stochastic", "8"] < 0.05 < 0.15 < errors["bfloat16", "nearest", "8"]
