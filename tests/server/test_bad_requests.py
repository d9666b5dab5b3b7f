"""Each bad request gets a 4xx that names its cause, and the server carries on."""

import copy
import random

import pytest

CHAT, COMPLETIONS, GENERATE = "/v1/chat/completions", "/v1/completions", "/generate"
MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
GOOD = {
    MESSAGES: {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2},
    RESPONSES: {"input": [{"role": "user", "content": "Hi"}], "max_output_tokens": 2},
    "/abort_request": {"rid": "a"},
    CHAT: {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2},
    COMPLETIONS: {"prompt": "Hi", "max_tokens": 2},
    GENERATE: {"input_ids": [50], "sampling_params": {"max_new_tokens": 2}},
    "/tokenize": {"prompt": "Hi"},
    "/detokenize": {"tokens": [50]},
}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}

BAD_SAMPLING = [
    ({"temperature": -1}, "temperature"),
    ({"temperature": "hot"}, "temperature must be a number"),
    ({"top_p": 0}, "top_p"),
    ({"top_p": 1.5}, "top_p"),
    ({"top_k": -2}, "top_k"),
    ({"top_k": 1.5}, "top_k must be an integer"),
    ({"min_p": 2}, "min_p"),
    ({"presence_penalty": 3}, "presence_penalty"),
    ({"frequency_penalty": -1e300}, "frequency_penalty"),
    ({"repetition_penalty": 0}, "repetition_penalty"),
    ({"n": 0}, "n must be from 1 to 128"),
    ({"n": 2**40}, "n must be from 1 to 128"),
    ({"max_tokens": -1}, "new tokens"),
    ({"max_tokens": 1, "min_tokens": 2}, "new tokens"),
    ({"seed": "x"}, "seed"),
    ({"stop": [1]}, "stop must be"),
    ({"stop": ["x"] * 65}, "limit is 64"),
    ({"stop": "x" * 1025}, "limit is 1024"),
    ({"stop_token_ids": [10**6]}, "outside the vocabulary"),
    ({"logit_bias": {"-1": 1}}, "outside the vocabulary"),
    ({"logit_bias": {"the": 1}}, "keyed by token ids"),
    ({"ignore_eos": "yes"}, "ignore_eos"),
    ({"guided_regex": "a+"}, "guided_regex is not supported"),
    ({"regex": "(a"}, "cannot be compiled"),
    ({"regex": "a" * 2**20}, "limit of 1048576 bytes"),
    ({"regex": "a", "ebnf": "b"}, "cannot both be given"),
    ({"regex": "a", "min_tokens": 1}, "combined with a grammar"),
    ({"ebnf": "root ::= missing"}, "missing"),
    ({"ebnf": "root ::= " + "(" * 10**5}, "cannot be compiled"),
    ({"json_schema": "{"}, "json_schema"),
    ({"json_schema": {"type": "text"}}, "cannot be compiled"),
    ({"json_schema": {"items": {"not": {}}}}, 'keyword "not"'),
    ({"json_schema": {"type": "number", "multipleOf": 2}}, "would not be enforced"),
    ({"structural_tag": "{}"}, "structural tag"),
]
BAD = [
    *[(CHAT, change, cause) for change, cause in BAD_SAMPLING],
    *[(COMPLETIONS, change, cause) for change, cause in BAD_SAMPLING],
    *[(GENERATE, {"sampling_params": change}, cause) for change, cause in BAD_SAMPLING],
    (CHAT, {"messages": None}, "messages is required"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": [{}] * 65537}, "1 to 65536 messages"),
    (CHAT, {"messages": "Hi"}, "messages must be a list"),
    (CHAT, {"messages": [7]}, "message"),
    (CHAT, {"messages": [{"content": "Hi"}]}, "role"),
    (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, "image"),
    (CHAT, {"response_format": {"type": "yaml"}}, "response_format"),
    (CHAT, {"tool_choice": "required"}, "no tools to call"),
    (CHAT, {"tool_choice": "required", "tools": [{"function": {"name": "f"}}]}, "--tool-call-parser"),
    (CHAT, {"tool_choice": "always"}, "tool_choice must be"),
    (CHAT, {"tools": [{"function": {}}]}, "tools[0].function.name is required"),
    (CHAT, {"tools": [{"function": {"name": "f"}}] * 4097}, "limit of 4096"),
    (MESSAGES, {"messages": [{"role": "tool", "content": "Hi"}]}, "messages[0].role"),
    (MESSAGES, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "content[0].text"),
    (MESSAGES, {"system": 7, "thinking": {"type": "enabled"}}, "system must be"),
    (MESSAGES, {"output_config": {"format": {"type": "json_schema"}}}, "output_config.format"),
    (MESSAGES, {"n": 2}, "n must be 1"),
    (RESPONSES, {"previous_response_id": "resp_1"}, "stores nothing"),
    (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_1"}]}, "keeps nothing"),
    (RESPONSES, {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "image"),
    (RESPONSES, {"text": {"format": {"type": "json_schema"}}}, "text.format"),
    ("/abort_request", {"rid": None}, "rid is required"),
    (CHAT, {"tools": {}}, "tools must be a list"),
    (CHAT, {"chat_template_kwargs": []}, "chat_template_kwargs"),
    (CHAT, {"top_logprobs": 21}, "top_logprobs"),
    (CHAT, {"stream": 1}, "stream"),
    (CHAT, {"stream_options": True}, "stream_options"),
    (COMPLETIONS, {"prompt": None}, "prompt is required"),
    (COMPLETIONS, {"prompt": ""}, "empty"),
    (COMPLETIONS, {"prompt": []}, "empty"),
    (COMPLETIONS, {"prompt": [[50], []]}, "prompt[1] is empty"),
    (COMPLETIONS, {"prompt": [50, "x"]}, "list of integers"),
    (COMPLETIONS, {"prompt": [2**32 + 50], "echo": True}, "outside the vocabulary"),
    (COMPLETIONS, {"prompt": [-1], "echo": True}, "outside the vocabulary"),
    (COMPLETIONS, {"prompt": [50] * 512}, "maximum context length is 512"),
    (COMPLETIONS, {"prompt": ["a"] * 1025}, "limit is 1024"),
    (COMPLETIONS, {"prompt": ["a"] * 9, "n": 128}, "limit is 1024"),
    (COMPLETIONS, {"suffix": "end"}, "suffix is not supported"),
    (COMPLETIONS, {"best_of": 2}, "best_of"),
    (GENERATE, {"text": "Hi"}, "either text or input_ids"),
    (GENERATE, {"input_ids": None}, "either text or input_ids"),
    (GENERATE, {"input_ids": "Hi"}, "input_ids must be a list"),
    (GENERATE, {"input_ids": [[50], [51]], "sampling_params": [{}]}, "a list of 2"),
    (GENERATE, {"sampling_params": dict.fromkeys(range(257), 1)}, "limit is 256"),
    (GENERATE, {"regex": "a"}, "belongs in sampling_params"),
    (GENERATE, {"image_data": "picture.png"}, "image_data is not supported"),
    (GENERATE, {"return_logprob": True, "logprob_start_len": 2}, "logprob_start_len"),
    (GENERATE, {"return_logprob": True, "top_logprobs_num": -1}, "top log-probabilities"),
    (GENERATE, {"return_logprob": True, "token_ids_logprob": [10**6]}, "outside the vocabulary"),
    ("/tokenize", {"prompt": 5}, "prompt must be a string"),
    ("/detokenize", {"tokens": [10**6]}, "outside the vocabulary"),
]


def assert_refused(response, status, cause):
    assert response.status == status, response.text
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(("path", "change", "cause"), BAD, ids=lambda value: str(value)[:40])
def test_bad_member(server, path, change, cause):
    assert_refused(server.request("POST", path, GOOD[path] | change), 400, cause)


@pytest.mark.parametrize("path", GOOD)
@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', b'{"n": NaN}', b"[" * 1000],
)
def test_bad_body(server, path, body):
    assert_refused(server.request("POST", path, body), 400, "the request's body")


def test_bad_http(server):
    assert_refused(server.request("GET", "/missing%ff%0a"), 404, "there is no route")
    assert_refused(server.request("GET", CHAT), 405, "takes POST")
    assert_refused(server.request("BREW", "/health"), 400, "HTTP")
    assert_refused(server.request("POST", GENERATE, b" " * (33 << 20)), 413, "limit of 33554432 bytes")
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    assert_refused(server.request("POST", GENERATE, b"--x--", form), 415, "must be JSON")


def test_what_clients_send_in_passing_is_accepted(server):
    harmless = {"stop": None, "regex": "", "tools": [], "user": "me", "response_format": {"type": "text"}}
    assert server.post(CHAT, **GOOD[CHAT] | harmless | {"max_tokens": 2.0})["usage"]["completion_tokens"] <= 2
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.request("POST", "/tokenize", {"prompt": "long " * 5000}, as_curl_sends).status == 200


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, GENERATE, MESSAGES, RESPONSES])
def test_no_value_in_any_member_gives_a_server_error(server, path):
    values = [
        None,
        True,
        0,
        -1,
        3,
        0.5,
        1e-40,
        1e300,
        "",
        "a",
        [],
        [1],
        ["a"],
        [[]],
        [None],
        [{}],
        {},
        {"1": 1},
    ]
    names = {name for _, change, _ in BAD for name in change} | {
        "logprobs",
        "rid",
        "role",
        "type",
        "content",
        "tool_calls",
    }
    dice = random.Random(0)
    for _ in range(400):
        body = copy.deepcopy(GOOD[path])
        places = [body, body.get("sampling_params", body), body.get("messages", body.get("input", [body]))[0]]
        for name in dice.sample(sorted(names), 2):
            dice.choice(places)[name] = dice.choice(values)
        response = server.request("POST", path, body)
        assert response.status in (200, 400), body
        assert "server_error" not in response.text, body


def test_prompts_are_not_logged(server):
    server.post(COMPLETIONS, prompt="a private matter", max_tokens=1)
    server.request("POST", COMPLETIONS, b'{"prompt": "a private matter')
    assert "private" not in server.log()
