"""Speculation changes the speed and nothing else."""

import collections
import functools
import re
import shutil
import subprocess

import pytest
import torch
from support.checkpoints import make_checkpoint
from support.families import WITH_LATENT_ATTENTION
from support.mtp import BLOCKS, make_mtp_checkpoint
from support.parity import COLD, EXACT, answer, answers, assert_same, random_prompt
from support.server import KRAIT, refusal, serve

KINDS = ["qwen3_5", "granitemoehybrid", "kimi_linear", "deepseek_v3", "lfm2", "mamba2"]
# A bias that leaves few tokens, so that a random model repeats itself and any drafter is often right.
FEW = {"logit_bias": dict.fromkeys(["5", "6", "7"], 100)}


def probe(mode, folder, tokens):
    command = [KRAIT.with_name("draft_probe"), mode, folder]
    return subprocess.check_output(command, input=" ".join(map(str, tokens)), text=True).splitlines()


def standalone(folder, *flags):
    return ("--speculative-algorithm", "STANDALONE", "--speculative-draft-model-path", folder, *flags)


@pytest.fixture(scope="module")
def mtp_checkpoint_of(tmp_path_factory):
    @functools.cache
    def make(family):
        folder = tmp_path_factory.mktemp(f"{family}_mtp")
        return folder, make_mtp_checkpoint(folder, family)

    return make


@pytest.mark.parametrize("family", KINDS)
def test_drafts_that_go_wrong_at_each_place_change_no_bit(checkpoint_of, family):
    runs = [line.split(";") for line in probe("script", checkpoint_of(family)[0], random_prompt(11))]
    assert len(runs) == 9
    for (_, tokens, logprobs), *speculating in (runs[:3], runs[3:6], runs[6:]):
        for cached, (accepted, own_tokens, own_logprobs) in enumerate(speculating):
            assert int(accepted) > 80
            if family not in WITH_LATENT_ATTENTION or not cached:
                assert (own_tokens, own_logprobs) == (tokens, logprobs)
    assert runs[2][1] == runs[0][1]


@pytest.mark.parametrize("family", BLOCKS)
def test_the_mtp_head_matches_pytorch_at_each_depth(mtp_checkpoint_of, family):
    folder, head = mtp_checkpoint_of(family)
    tokens = random_prompt(70)
    lines = probe("head", folder, tokens)
    assert len(lines) == 9
    for start, depth, *values in map(str.split, lines):
        expected = head.logprobs(tokens, int(start), int(depth))
        assert (torch.tensor(list(map(float, values))) - expected).abs().max() < 1e-3, (start, depth)


def assert_lossless(folder, flags, common=(), tolerance=0):
    """Over two turns in a batch, with penalties, greedy and sampled. Returns the accepted drafts."""
    accepted = 0
    with (
        serve(folder, "--threads", 1, *common, *COLD) as plain,
        serve(folder, "--threads", 1, *common, *flags) as fast,
    ):
        for sampling in ({}, FEW | {"temperature": 0.8, "sampling_seed": 3, "presence_penalty": 0.5}):
            chats = [random_prompt(45) + [5, 6, 7, 5] * seed for seed in (1, 2, 3)]
            for _ in range(2):
                expected = answers(plain, chats, 40, **sampling)
                for actual, truth in zip(answers(fast, chats, 40, **sampling), expected, strict=True):
                    assert_same(actual, truth, tolerance)
                    accepted += actual.meta["spec_accept_token_num"]
                chats = [chat + truth.tokens + [9] for chat, truth in zip(chats, expected, strict=True)]
    return accepted


@pytest.mark.parametrize("family", BLOCKS)
def test_mtp_is_lossless(mtp_checkpoint_of, family):
    flags = ["--speculative-algorithm", "NEXTN", "--speculative-num-steps", 3, "--max-mamba-cache-size", 5]
    assert_lossless(
        mtp_checkpoint_of(family)[0], flags, EXACT, 1e-4 if family in WITH_LATENT_ATTENTION else 0
    )


@pytest.mark.parametrize("cache", [(), ("--disable-radix-cache",)])
@pytest.mark.parametrize("family", KINDS[:4])
def test_lookup_and_a_draft_model_are_lossless(checkpoint_of, family, cache):
    folder, _ = checkpoint_of(family)
    tolerance = 1e-4 if family in WITH_LATENT_ATTENTION else 0
    lookup = ["--speculative-algorithm", "NGRAM", "--speculative-num-draft-tokens", 5, *cache]
    assert assert_lossless(folder, lookup, EXACT, tolerance) > 10
    assert (
        assert_lossless(folder, standalone(folder, "--speculative-num-steps", 3, *cache), EXACT, tolerance)
        > 100
    )


@pytest.mark.parametrize(
    "types",
    [
        ("--mamba-ssm-dtype", "float16", "--kv-cache-dtype", "fp8_e4m3", "--quantization", "int4"),
        ("--mamba-ssm-dtype", "bfloat16", "--linear-replayssm-cache-len", 1, "--quantization", "int8"),
    ],
)
def test_a_draft_model_of_another_family_in_other_types(tiny_model, checkpoint_of, types):
    assert_lossless(
        tiny_model, standalone(checkpoint_of("falcon_h1")[0], "--speculative-num-steps", 2), types
    )


def test_a_model_that_drafts_for_itself_is_always_right_after_a_cache_hit_too(tiny_model):
    with serve(
        tiny_model, *standalone(tiny_model, "--speculative-num-steps", 3, "--speculative-eagle-topk", 4)
    ) as server:
        prompt = random_prompt(300)
        for cached in (0, 340):
            reply = answer(server, prompt, 41)
            assert (reply.cached, reply.meta["spec_verify_ct"], reply.meta["spec_accept_length"]) == (
                cached,
                10,
                4.1,
            )
            prompt += [*reply.tokens, 1]
        assert "a chain of drafts and not a tree" in server.log()
        by_position = re.findall(
            r'^krait:drafts_accepted_total{.*position="(\d)"} (\d+)',
            server.request("GET", "/metrics").text,
            re.M,
        )
        assert sorted(by_position) == [("1", "20"), ("2", "20"), ("3", "20")]


def test_an_end_inside_an_accepted_run_is_at_the_right_token(tiny_model):
    prompt = random_prompt(20)
    with (
        serve(tiny_model, *COLD) as plain,
        serve(tiny_model, *standalone(tiny_model, "--speculative-num-steps", 6)) as fast,
    ):
        tokens = answer(plain, prompt, 16).tokens
        for last, token in enumerate(tokens):
            text = plain.post("/detokenize", tokens=[token])["text"]
            for ending in ({"max_tokens": last + 1}, {"stop_token_ids": [token]}, {"stop": [text or "x"]}):
                body = {
                    "prompt": prompt,
                    "temperature": 0,
                    "logprobs": 2,
                    "max_tokens": 30,
                    "cache_salt": f"{last} {list(ending)}",
                }
                expected, actual = (
                    server.post("/v1/completions", **body | ending) for server in (plain, fast)
                )
                assert (actual["choices"], actual["usage"]) == (expected["choices"], expected["usage"])
            # What was kept of the stopped sequence holds the tokens before its end, and no more.
            going_on = [*prompt, *tokens[: tokens.index(token) + 1], 1, 2]
            actual = answer(fast, going_on, fields={"cache_salt": f"{last} ['stop_token_ids']"})
            assert actual.cached >= len(going_on) - 3
            assert actual == answer(plain, going_on)


def test_sampled_output_keeps_the_models_distribution(checkpoint_of):
    folder, model = checkpoint_of("qwen3_5")
    prompt, allowed, count = [5, 6, 7, 5, 6, 6, 5, 5, 7, 7, 6, 5], [5, 6, 7], 3072
    chances = {(): 1.0}
    for _ in range(4):
        with torch.no_grad():
            logits = model(torch.tensor([prompt + list(path) for path in chances])).logits[:, -1, allowed]
        chances = {
            (*path, token): chance * share
            for (path, chance), shares in zip(chances.items(), (logits / 3).softmax(-1).tolist(), strict=True)
            for token, share in zip(allowed, shares, strict=True)
        }
    with serve(folder, *EXACT, "--random-seed", 1, "--speculative-num-draft-tokens", 3) as server:
        replies = [
            reply
            for _ in range(count // 128)
            for reply in answers(
                server, [prompt], 4, n=128, temperature=3, logit_bias=dict.fromkeys(map(str, allowed), 300)
            )
        ]
    assert sum(reply.meta["spec_accept_token_num"] for reply in replies) > count / 4
    seen = collections.Counter(tuple(reply.tokens) for reply in replies)
    chi_squared = sum(
        (seen[path] - count * chance) ** 2 / (count * chance) for path, chance in chances.items()
    )
    assert chi_squared < 135  # of 80 degrees of freedom, once in 10,000


def test_adaptive_length_gives_up_on_a_drafter_that_is_always_wrong(mtp_checkpoint_of):
    with serve(mtp_checkpoint_of("qwen3_5")[0], "--speculative-algorithm", "EAGLE") as server:
        meta = answer(server, random_prompt(20), 1000, temperature=1).meta
    assert 0 < meta["spec_draft_token_num"] < 200


def test_what_cannot_draft_is_refused_with_what_can(tiny_model, checkpoint_of, tmp_path):
    for folder in (tiny_model, checkpoint_of("llama")[0]):
        assert re.search(
            "no head for multi-token.*NGRAM", refusal(folder, "--speculative-algorithm", "NEXTN")
        )
    assert "needs --speculative-draft-model-path" in refusal(
        tiny_model, "--speculative-algorithm", "STANDALONE"
    )
    other = shutil.copytree(tiny_model, tmp_path / "other")
    text = (other / "tokenizer.json").read_text()
    (other / "tokenizer.json").write_text(
        text.replace('"X":', '"swapped":').replace('"Y":', '"X":').replace('"swapped":', '"Y":')
    )
    assert re.search("another vocabulary.*NGRAM", refusal(tiny_model, *map(str, standalone(other))))


def test_a_head_of_many_panels_drafts_rare_tokens_once_they_are_seen(tmp_path):
    make_checkpoint(tmp_path, "llama", vocab_size=40_010, hidden_size=36, num_hidden_layers=1)
    for precision in (EXACT, ("--quantization", "int4")):
        with serve(tmp_path, *precision, *standalone(tmp_path, "--speculative-num-steps", 2)) as server:
            reply = answer(server, list(range(32_777, 40_010, 32)) + [40_009], 61)
        assert max(reply.tokens) > 32_768
        assert reply.meta["spec_accept_rate"] == 1
