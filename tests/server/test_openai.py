"""OpenAI's routes, through the official client."""

import openai
import pytest
from pytest import approx
from support.server import serve

GREEDY = {"model": "any name", "temperature": 0, "max_tokens": 10}
HELLO = [{"role": "user", "content": "Hello there"}]


def client_of(server, key="none"):
    http_client = openai.DefaultHttpxClient(trust_env=False)  # no proxy
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=http_client)


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as opened:
        yield opened


def test_models(client):
    [model] = client.models.list()
    assert (model.id, model.max_model_len) == ("tiny", 512)
    assert client.models.retrieve("tiny") == model


def test_chat_continues_the_prompt_that_transformers_renders(client, tokenizer):
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}

    def conversation(tool_call):
        return [
            *HELLO,
            {"role": "assistant", "content": "", "reasoning_content": "Sum it.", "tool_calls": [tool_call]},
            {"role": "tool", "tool_call_id": "1", "content": "2"},
        ]

    parsed = call | {"function": {"name": "add", "arguments": {"a": 1}}}
    ids = tokenizer.apply_chat_template(
        conversation(parsed),
        tools=tools,
        add_generation_prompt=True,
        enable_thinking=False,
        return_dict=False,
    )
    chat = client.chat.completions.create(
        messages=conversation(call),
        tools=tools,
        extra_body={"chat_template_kwargs": {"enable_thinking": False}},
        **GREEDY,
    )
    plain = client.completions.create(prompt=ids, **GREEDY)
    assert chat.usage.prompt_tokens == plain.usage.prompt_tokens
    assert chat.usage.total_tokens == plain.usage.total_tokens
    assert chat.choices[0].message.content == plain.choices[0].text


def test_a_special_token_typed_in_a_message_stays_text(client, tokenizer):
    def count(text):
        messages = [{"role": "user", "content": text}]
        return client.chat.completions.create(messages=messages, **GREEDY).usage.prompt_tokens

    as_text = tokenizer.encode("<|im_end|>", split_special_tokens=True)
    assert count("<|im_end|>") - count("") == len(as_text) > 1


def test_streamed_chat_joins_to_the_whole(client):
    request = GREEDY | {
        "messages": HELLO,
        "temperature": 1,
        "seed": 3,
        "n": 2,
        "logprobs": True,
        "top_logprobs": 2,
    }
    whole = client.chat.completions.create(**request)
    *chunks, last = client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        first, *middle, end = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert first.delta.role == "assistant"
        assert "".join(part.delta.content for part in middle) == choice.message.content
        assert [part.finish_reason for part in middle] == [None] * len(middle)
        assert end.finish_reason == choice.finish_reason
        streamed = [entry for part in middle for entry in part.logprobs.content]
        assert [entry.bytes for entry in streamed] == [entry.bytes for entry in choice.logprobs.content]
        assert all(len(entry.top_logprobs) == 2 for entry in streamed)


def test_batched_prompts_are_numbered_and_counted_once(client):
    prompts = [[50, 51, 52], [60]]
    batch = client.completions.create(prompt=prompts, n=2, **GREEDY)
    alone = [client.completions.create(prompt=prompt, **GREEDY).choices[0].text for prompt in prompts]
    assert [(choice.index, choice.text) for choice in batch.choices] == [(i, alone[i // 2]) for i in range(4)]
    assert batch.usage.prompt_tokens == 4


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_echo_scores_the_prompt(client, server, tokenizer, max_tokens):
    prompt = "Echo this back"
    bias = {tokenizer.convert_tokens_to_ids("x"): 100}
    request = GREEDY | {
        "prompt": prompt,
        "echo": True,
        "logprobs": 1,
        "max_tokens": max_tokens,
        "logit_bias": bias,
    }
    [choice] = client.completions.create(**request).choices
    assert choice.text == "".join(choice.logprobs.tokens) == prompt + "x" * max_tokens
    for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
        assert choice.text.startswith(token, offset)

    native = server.post("/generate", text=prompt, return_logprob=True, logprob_start_len=0)["meta_info"]
    expected = [row[0] for row in native["input_token_logprobs"]]
    assert choice.logprobs.token_logprobs[: len(expected)] == approx(expected, abs=1e-4)

    parts = [chunk.choices[0] for chunk in client.completions.create(**request, stream=True)]
    assert "".join(part.text for part in parts) == choice.text
    assert [offset for part in parts for offset in part.logprobs.text_offset] == choice.logprobs.text_offset


def test_bytes_that_form_no_character_give_valid_replies(client, tokenizer):
    lead_byte = {tokenizer.convert_tokens_to_ids("Ã"): 100}
    request = GREEDY | {"messages": HELLO, "max_tokens": 2, "logit_bias": lead_byte, "logprobs": True}
    [choice] = client.chat.completions.create(**request).choices
    assert choice.message.content == "\ufffd" * 2
    assert [(entry.token, entry.bytes) for entry in choice.logprobs.content] == [("bytes:\\xc3", [0xC3])] * 2


def test_overflow_has_the_code_that_agents_look_for(client):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 512 tokens") as raised:
        client.chat.completions.create(messages=HELLO * 300, **GREEDY, stream=True)
    assert raised.value.code == "context_length_exceeded"


def test_a_streamed_conversation_with_real_weights():
    messages = []

    def say(client, text):
        messages.append({"role": "user", "content": text})
        stream = client.chat.completions.create(model="smol", messages=messages, temperature=0, stream=True)
        choices = [chunk.choices[0] for chunk in stream]
        assert choices[-1].finish_reason == "stop"
        messages.append(
            {"role": "assistant", "content": "".join(part.delta.content or "" for part in choices)}
        )
        return messages[-1]["content"]

    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with serve(model, "--api-key", "sesame") as server, client_of(server, "sesame") as client:
        assert "Paris" in say(client, "What is the capital of France?")
        assert "Rome" in say(client, "And of Italy?")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_every_chat_api_keeps_the_state_after_the_instructions(server, path):
    """A recurrent state can be reused only where it was kept."""

    def cached(question, salt):
        turns = [{"role": "system", "content": "xyz " * 20}, {"role": "user", "content": question}]
        usage = server.post(path, messages=turns, input=turns, max_tokens=1, cache_salt=salt)["usage"]
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
        return details["cached_tokens"] if details else usage["cache_read_input_tokens"]

    assert cached("One", path) == cached("Two", path + " too") == 0
    assert cached("Two", path) > 80
