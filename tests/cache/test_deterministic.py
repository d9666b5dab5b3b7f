"""One request gives the same bits whatever else the server does."""

import pytest
from support.parity import answer, answers, random_prompt
from support.server import refusal, serve

DETERMINISTIC = "--enable-deterministic-inference"
PROMPT = random_prompt(40) * 8  # which invites drafts
SAMPLING = {"temperature": 0.9, "top_p": 0.9}


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("qwen3_5_moe", ("--quantization", "int4", "--mamba-ssm-dtype", "bfloat16")),
        ("nemotron_h", ("--kv-cache-dtype", "fp8_e4m3")),
        ("kimi_linear", ()),
        ("deepseek_v3", ("--quantization", "int8")),
    ],
)
def test_an_answer_does_not_depend_on_batch_chunks_threads_drafts_or_cache(checkpoint_of, family, flags):
    folder, _ = checkpoint_of(family)
    alone = ("--disable-radix-cache", "--speculative-algorithm", "NONE", "--threads", 1)
    with serve(folder, DETERMINISTIC, *flags, *alone) as server:
        expected = answer(server, PROMPT, 40, **SAMPLING)
    for chunk, threads in [(7, 2), (100, 3)]:
        busy = ("--chunked-prefill-size", chunk, "--threads", threads, "--speculative-num-steps", 3)
        with serve(folder, DETERMINISTIC, *flags, *busy) as server:
            crowd = [PROMPT[:170] + random_prompt(30, 1), random_prompt(5, 2), PROMPT]
            assert answers(server, crowd, 40, **SAMPLING)[-1] == expected
            warm = answer(server, PROMPT, 40, **SAMPLING)
            assert warm.cached > 0
            assert warm == expected
            assert answer(server, PROMPT, 40, **SAMPLING, sampling_seed=1).tokens != expected.tokens


def test_rounded_snapshots_are_refused(tiny_model):
    assert DETERMINISTIC in refusal(tiny_model, DETERMINISTIC, "--enable-int8-mamba-checkpoint")
