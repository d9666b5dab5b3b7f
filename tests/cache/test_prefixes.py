"""The prefix cache, through the server."""

import shutil

import pytest
from safetensors.torch import load_file
from support.checkpoints import add_tensors
from support.families import FAMILIES, WITH_LATENT_ATTENTION
from support.parity import COLD, EXACT, answer, answers, assert_same, random_prompt
from support.server import serve


@pytest.mark.parametrize("family", FAMILIES)
def test_cached_answers_equal_cold_ones_under_eviction_and_preemption(checkpoint_of, family):
    folder, _ = checkpoint_of(family)
    tight = ["--max-total-tokens", 640, "--max-mamba-cache-size", 6, "--mamba-track-interval", 40]
    chats = [random_prompt(75) + random_prompt(10 + seed, seed) for seed in (1, 2, 3)]
    with (
        serve(folder, *EXACT, "--threads", 1, *COLD) as cold,
        serve(folder, *EXACT, "--threads", 1, *tight) as warm,
    ):
        for turn, new_tokens in enumerate((20, 5, 180, 5)):
            expected = answers(cold, chats, new_tokens)
            for actual, truth in zip(answers(warm, chats, new_tokens), expected, strict=True):
                assert_same(actual, truth, 1e-4 if family in WITH_LATENT_ATTENTION else 0)
            chats = [chat + truth.tokens[:17] + [turn] for chat, truth in zip(chats, expected, strict=True)]
        assert warm.metric("cached_tokens_total") > 200
        assert warm.metric("num_retracted_requests_total") > 0 or family == "mamba2"  # which has no KV
        assert warm.metric("snapshots_evicted_total") > 0 or warm.metric("snapshots") == 0


@pytest.fixture(scope="module")
def cold(tiny_model):
    with serve(tiny_model, "--threads", 1, *COLD) as server:
        yield server


@pytest.fixture(scope="module")
def shared_server(tiny_model):
    with serve(tiny_model, "--threads", 1) as server:
        yield server


@pytest.fixture
def warm(shared_server):
    assert shared_server.request("POST", "/flush_cache").status == 200
    assert shared_server.metric("snapshots") == shared_server.metric("cache_bytes") == 0
    return shared_server


def test_prompts_that_differ_in_a_timestamp(warm, cold):
    prompts = [random_prompt(592) + [stamp] * 8 for stamp in (1, 2, 3)]
    replies = [answer(warm, prompt) for prompt in prompts]
    assert [reply.cached for reply in replies] == [0, 584, 592]
    assert replies == answers(cold, prompts)


def test_matched_tokens_are_counted_apart_from_reused_ones(warm):
    answer(warm, random_prompt(600))
    before = [warm.metric(name) for name in ("matched_tokens_total", "cached_tokens_total")]
    assert answer(warm, random_prompt(300) + [1] * 9).cached == 256
    assert [warm.metric(name) for name in ("matched_tokens_total", "cached_tokens_total")] == [
        before[0] + 300,
        before[1] + 256,
    ]


def test_a_hit_stops_short_of_the_tokens_to_score(warm, cold):
    prompt = random_prompt(400)
    answer(warm, prompt)
    for start, cached in ((0, 0), (255, 0), (256, 256), (300, 256)):
        actual, expected = (
            answer(each, prompt, fields={"logprob_start_len": start}) for each in (warm, cold)
        )
        assert actual.cached == cached
        assert actual.meta["input_token_logprobs"] == expected.meta["input_token_logprobs"]


@pytest.mark.parametrize("member", ["cache_salt", "extra_key"])
def test_a_salt_separates_tenants_in_every_api(warm, member):
    def cached(path, salt, **body):
        reply = warm.post(path, **body, **{member: salt})
        return (
            reply["meta_info"]["cached_tokens"]
            if path == "/generate"
            else reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        )

    for path, body in {
        "/generate": {"input_ids": random_prompt(80), "sampling_params": {"max_new_tokens": 1}},
        "/v1/completions": {"prompt": random_prompt(80, 1), "max_tokens": 1},
        "/v1/chat/completions": {"messages": [{"role": "user", "content": "x" * 80}], "max_tokens": 1},
    }.items():
        assert [cached(path, salt, **body) > 0 for salt in ("a", "b", None, "a")] == [
            False,
            False,
            False,
            True,
        ]
    assert warm.request("POST", "/generate", {"text": "a", member: "x" * 2000}).status == 400


def test_choices_compute_their_prompt_once_and_usage_says_so(warm):
    before = warm.metric("computed_tokens_total")
    usage = warm.post("/v1/completions", prompt=random_prompt(500), n=6, max_tokens=1)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0
    assert warm.metric("computed_tokens_total") - before == 500 + 5


def test_one_slot_carries_nothing_over(tiny_model, cold):
    probe = random_prompt(50)
    with serve(tiny_model, "--max-running-requests", 1, "--max-total-tokens", 1000) as server:
        first = answer(server, probe)
        answers(server, [random_prompt(100, seed) for seed in range(1, 31)])
        again = answer(server, probe)
    assert again.cached == 0
    assert first == again == answer(cold, probe)


def test_disconnects_and_instant_retries_leak_nothing(tiny_model, cold):
    prompt = random_prompt(3000)
    body = {
        "input_ids": prompt,
        "stream": True,
        "sampling_params": {"max_new_tokens": 1000, "ignore_eos": True},
    }
    with serve(tiny_model, "--max-running-requests", 1, "--threads", 1) as server:
        for retry in range(50):
            connection = server.send("POST", "/generate", body)
            if retry >= 45:
                connection.getresponse().readline()
            connection.close()
        assert answer(server, prompt) == answer(cold, prompt)
        server.wait_until(lambda: server.metric("num_running_reqs") + server.metric("num_queue_reqs") == 0)
        assert server.metric("num_used_tokens") == 0


@pytest.mark.parametrize("flags", [(), ("--mamba-ssm-dtype", "float16", "--quantization", "int4")])
def test_a_state_that_is_not_finite_fails_its_own_request_alone(tiny_model, tmp_path, flags):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    ((name, table),) = (
        item for item in load_file(folder / "model.safetensors").items() if "embed_tokens" in item[0]
    )
    poison = 514
    table[poison] = float("nan")
    add_tensors(folder, {name: table})
    clean = [token % poison for token in random_prompt(600)]
    options = {"logit_bias": {str(poison): -1000}}
    with serve(folder, *COLD, *flags) as server:
        expected = answer(server, clean, 30, **options)
    with serve(folder, "--max-total-tokens", 2000, *flags) as server:
        for _ in range(2):
            failing = server.send("POST", "/generate", {"input_ids": [*clean[:300], poison, *clean]})
            assert answer(server, clean, 30, **options) == expected
            response = failing.getresponse()
            assert (response.status, b"not finite" in response.read()) == (500, True)
            failing.close()
        before = server.metric("matched_tokens_total")
        assert (
            server.request("POST", "/generate", {"input_ids": [*clean[:300], poison, *clean]}).status == 500
        )
        assert server.metric("matched_tokens_total") - before <= 300


def test_long_agent_runs_stay_within_the_budget(tiny_model, monkeypatch):
    # AddressSanitizer would hold freed memory back.
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=0", prepend=":")

    def resident_bytes(server):
        with open(f"/proc/{server.process.pid}/statm") as status:
            return int(status.read().split()[1]) * 4096

    chats = [[chat] for chat in range(4)]
    with serve(tiny_model, "--max-total-tokens", 7000, "--threads", 1) as server:
        for turn in range(200):
            prompt = chats[turn % 4] + random_prompt(8, turn)
            reply = answer(server, prompt, 2)
            assert reply.cached == max(len(chats[turn % 4]) - 1, 0)
            chats[turn % 4] = prompt + reply.tokens
            if turn == 100:
                halfway = resident_bytes(server)
        assert server.metric("snapshots_evicted_total") > 150
        assert server.metric("cache_bytes") <= server.metric("pool_bytes")
        assert resident_bytes(server) - halfway < 5e6


def test_a_budget_too_small_for_a_snapshot_is_told(tiny_model):
    with serve(tiny_model, "--max-total-tokens", 64) as server:
        assert "no prefix can be kept" in server.log()
        assert len(answer(server, random_prompt(50)).tokens) == 8
