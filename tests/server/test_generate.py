"""SGLang's native routes."""

from collections import Counter

import pytest
from pytest import approx
from support.checkpoints import VOCAB_SIZE
from support.server import serve

PROMPT = list(range(40, 140))
GREEDY = {"temperature": 0, "max_new_tokens": 12, "ignore_eos": True}


def generate(server, prompt=PROMPT, **sampling):
    return server.post("/generate", input_ids=prompt, sampling_params=GREEDY | sampling)


def scores(rows):
    return [row[0] for row in rows]


def test_text_and_ids_are_one_prompt(server, tokenizer):
    text = "The quick brown fox, é 漢字"
    reply = server.post("/generate", text=text, sampling_params=GREEDY, rid="mine")
    assert reply["output_ids"] == generate(server, tokenizer.encode(text))["output_ids"]
    assert reply["text"] == tokenizer.decode(reply["output_ids"], skip_special_tokens=True)
    meta = reply["meta_info"]
    assert meta["id"] == "mine"
    assert meta["finish_reason"] == {"type": "length", "length": 12}
    assert (meta["prompt_tokens"], meta["completion_tokens"]) == (len(tokenizer.encode(text)), 12)


def test_a_batch_takes_one_value_or_one_for_each_prompt(server):
    replies = server.post(
        "/generate",
        input_ids=[PROMPT, PROMPT[:5]],
        sampling_params=[GREEDY, GREEDY | {"max_new_tokens": 3, "n": 2}],
        return_logprob=[False, True],
    )
    short = generate(server, PROMPT[:5], max_new_tokens=3)["output_ids"]
    assert [reply["output_ids"] for reply in replies] == [generate(server)["output_ids"], short, short]
    assert ["output_token_logprobs" in reply["meta_info"] for reply in replies] == [False, True, True]


def test_scoring_an_output_as_a_prompt_gives_its_logprobs(server):
    asked = {"return_logprob": True, "top_logprobs_num": 3, "token_ids_logprob": [7, 9]}
    first = server.post("/generate", input_ids=PROMPT, sampling_params=GREEDY, **asked)
    drawn = first["meta_info"]
    assert drawn["input_token_logprobs"] == []
    assert [top[0] for top in drawn["output_top_logprobs"]] == drawn["output_token_logprobs"]

    scored = server.post(
        "/generate",
        input_ids=PROMPT + first["output_ids"],
        sampling_params={"max_new_tokens": 0},
        logprob_start_len=len(PROMPT) - 1,
        **asked,
    )["meta_info"]
    assert scored["input_token_logprobs"][0] == [None, PROMPT[-1], None]
    assert scores(scored["input_token_logprobs"][1:]) == approx(
        scores(drawn["output_token_logprobs"]), abs=1e-3
    )
    for kind in ("top", "token_ids"):
        unscored, *rows = scored[f"input_{kind}_logprobs"]
        assert unscored is None
        for row, expected in zip(rows, drawn[f"output_{kind}_logprobs"], strict=True):
            assert scores(row) == approx(scores(expected), abs=1e-3)


def test_a_stream_is_cumulative(server):
    body = {"input_ids": PROMPT, "sampling_params": GREEDY, "return_logprob": True, "logprob_start_len": 0}
    whole = server.post("/generate", **body)
    events = server.stream("/generate", **body)
    assert [event["output_ids"] for event in events] == [whole["output_ids"][:n] for n in range(1, 13)]
    assert all(whole["text"].startswith(event["text"]) for event in events)
    assert [event["meta_info"]["finish_reason"] for event in events[:-1]] == [None] * 11
    assert events[-1]["text"] == whole["text"]
    for key in ("finish_reason", "input_token_logprobs", "output_token_logprobs"):
        assert events[-1]["meta_info"][key] == whole["meta_info"][key]


def test_an_incremental_stream_joins_to_the_whole(tiny_model):
    body = {"input_ids": [PROMPT, PROMPT[:3]], "sampling_params": GREEDY}
    with serve(tiny_model, "--incremental-streaming-output", "--dtype", "float32") as server:
        events = server.stream("/generate", **body)
        for index, whole in enumerate(server.post("/generate", **body)):
            own = [event for event in events if event["index"] == index]
            assert "".join(event["text"] for event in own) == whole["text"]
            assert [token for event in own for token in event["output_ids"]] == whole["output_ids"]


def test_stop_tokens(server, tokenizer):
    eos = tokenizer.eos_token_id
    eager = {"logit_bias": {eos: 100}, "ignore_eos": False}
    reply = generate(server, **eager)
    assert (reply["text"], reply["output_ids"]) == ("", [eos])
    assert reply["meta_info"]["finish_reason"] == {"type": "stop", "matched": eos}
    assert generate(server, **eager, min_new_tokens=4)["output_ids"].index(eos) == 4
    assert generate(server, logit_bias={eos: 100})["output_ids"] == [eos] * 12

    free = generate(server)["output_ids"]
    assert generate(server, stop_token_ids=[free[5]])["output_ids"] == free[: free.index(free[5]) + 1]


def test_a_stop_string_ends_text_and_usage_at_its_token(server, tokenizer):
    repeats = {"logit_bias": {tokenizer.convert_tokens_to_ids("x"): 100}, "stop": ["never", "xxx"]}
    reply = generate(server, **repeats)
    assert (reply["text"], reply["meta_info"]["completion_tokens"]) == ("", 3)
    assert reply["meta_info"]["finish_reason"] == {"type": "stop", "matched": "xxx"}
    assert generate(server, **repeats, no_stop_trim=True)["text"] == "xxx"


def test_penalties_lower_the_tokens_of_the_output(server):
    penalties = {"presence_penalty": 0.7, "frequency_penalty": 0.4, "logit_bias": {50: 9, 60: 9}}
    reply = server.post(
        "/generate",
        input_ids=PROMPT,
        sampling_params=GREEDY | penalties,
        return_logprob=True,
        token_ids_logprob=list(range(VOCAB_SIZE)),
    )
    seen = Counter()
    for token, rows in zip(reply["output_ids"], reply["meta_info"]["output_token_ids_logprobs"], strict=True):
        adjusted = [
            score + 9 * (each in (50, 60)) - 0.7 * (seen[each] > 0) - 0.4 * seen[each]
            for score, each, _ in rows
        ]
        assert adjusted[token] == approx(max(adjusted), abs=1e-4)
        seen[token] += 1
    assert max(seen.values()) > 1


def test_a_seed_repeats_and_choices_differ(server):
    def draw(**seed):
        return [reply["output_ids"] for reply in generate(server, temperature=2, top_k=-1, n=2, **seed)]

    first, second = draw(sampling_seed=5)
    assert first != second
    assert draw(sampling_seed=5) == [first, second]
    assert draw(sampling_seed=6) != [first, second]
    assert draw() != draw()


@pytest.mark.parametrize("max_new_tokens", [1000, 10**15, None])
def test_the_limit_on_new_tokens_is_clamped_to_the_context(server, max_new_tokens):
    reply = generate(server, [50] * 300, max_new_tokens=max_new_tokens)
    assert reply["meta_info"]["finish_reason"] == {"type": "length", "length": 212}


def test_tokenize_and_detokenize(server, tokenizer):
    texts = ["héllo wörld", ""]
    ids = [tokenizer.encode(text) for text in texts]
    assert server.post("/tokenize", prompt=texts)["tokens"] == ids
    assert server.post("/tokenize", prompt=texts[0]) == {
        "tokens": ids[0],
        "count": len(ids[0]),
        "max_model_len": 512,
    }
    assert server.post("/detokenize", tokens=ids)["text"] == texts
    assert server.post("/detokenize", tokens=ids[0])["text"] == texts[0]


def test_status_routes(server, tiny_model):
    assert server.get("/model_info")["model_path"] == str(tiny_model)
    info = server.get("/get_server_info")
    assert (info["served_model_name"], info["context_length"], info["chunked_prefill_size"]) == (
        "tiny",
        512,
        48,
    )
    for method, path in [("GET", "/health_generate"), ("HEAD", "/health"), ("POST", "/flush_cache")]:
        assert server.request(method, path).status == 200


def test_metrics_count_what_was_served(server):
    names = ["prompt_tokens_total", "generation_tokens_total", "time_to_first_token_seconds_count"]
    before = [server.metric(name) for name in names]
    generate(server)
    assert [server.metric(name) - old for name, old in zip(names, before, strict=True)] == [100, 12, 1]
    assert server.metric("num_running_reqs") == server.metric("num_used_tokens") == 0
