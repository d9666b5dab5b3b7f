"""Anthropic's routes, through the official client."""

import anthropic
import pytest
from support.agent import ARGUMENTS, OMITTED, QUESTION, SCHEMA, TOOLS, history

WRITE = {"name": "write", "description": "Writes.", "input_schema": SCHEMA}
THINKING = {"type": "enabled", "budget_tokens": 1024}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
def ask(agent, anthropic_client):
    """Gives the streamed message, having checked that the whole one is the same."""

    def summary(message):
        keys = {"type", "text", "thinking", "name", "input"}
        blocks = [block.model_dump(include=keys, exclude_none=True) for block in message.content]
        return blocks, message.stop_reason, message.stop_sequence, message.usage.output_tokens

    def send(reply, messages=(QUESTION,), **options):
        request = {"messages": messages, "max_tokens": 2000} | options
        whole = anthropic_client.messages.create(**request, **agent.asks(reply))
        anthropic.types.Message.model_validate(whole.to_dict())
        with anthropic_client.messages.stream(**request, **agent.asks(reply)) as stream:
            streamed = stream.get_final_message()
        assert summary(streamed) == summary(whole)
        return streamed

    return send


def test_a_round_of_tools(agent, anthropic_client, ask):
    options = {"tools": [WRITE, {"type": "web_search_20250305", "name": "web_search"}], "thinking": THINKING}
    first = ask("calls", **options)
    thought, said, *calls = first.content
    assert (thought.thinking, said.text, first.stop_reason) == ("Plan.", "On it.", "tool_use")
    assert [(call.name, call.input) for call in calls] == [("write", each) for each in ARGUMENTS]

    results = [{"type": "tool_result", "tool_use_id": call.id} for call in calls]
    results[0] |= {"content": [text("See"), IMAGE]}
    results[1] |= {"content": "No", "is_error": True}
    turns = [QUESTION, {"role": "assistant", "content": first.content}]
    turns.append({"role": "user", "content": [*results, text("More")]})
    options |= {"system": [text("A"), text("B")], "output_config": {"effort": "high"}}
    second = ask("answer", turns, **options)
    assert (second.content[1].text, second.stop_reason) == ("All done.", "end_turn")
    expected = history([f"See\n\n{OMITTED}", "Error:\n\nNo", ""])
    expected = [{"role": "system", "content": "A\n\nB"}, *expected, {"role": "user", "content": "More"}]
    agent.assert_prompt(second.usage.input_tokens, expected, tools=TOOLS)
    count = anthropic_client.messages.count_tokens(model="any", messages=turns, **options)
    assert count.input_tokens == second.usage.input_tokens


def test_forced_tools(ask):
    [call] = ask(
        "named", tools=[WRITE], tool_choice={"type": "tool", "name": "write"}, thinking=THINKING
    ).content
    assert call.input == {"count": 2}
    only_one = {"type": "any", "disable_parallel_tool_use": True}
    [_, call] = ask("forced", tools=[WRITE], tool_choice=only_one, thinking=THINKING).content
    assert call.input == ARGUMENTS[1]


def test_a_last_assistant_message_is_continued_without_thinking(agent, ask):
    turns = [QUESTION, {"role": "assistant", "content": "It"}]
    message = ask("plain", turns)
    assert message.content[0].text == " is done."
    options = {"continue_final_message": True, "add_generation_prompt": False, "enable_thinking": False}
    agent.assert_prompt(message.usage.input_tokens, turns, **options)


def test_stop_reasons(ask):
    stopped = ask("plain", stop_sequences=["do"])
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == (
        " is ",
        "stop_sequence",
        "do",
    )
    assert ask("plain", max_tokens=1).stop_reason == "max_tokens"
    nearly_full = [{"role": "user", "content": "x" * (4095 - stopped.usage.input_tokens + len("Go"))}]
    assert ask("plain", nearly_full).stop_reason == "model_context_window_exceeded"


def test_the_billing_nonce_does_not_spoil_the_cache(agent, anthropic_client):
    def header(nonce):
        return f"x-anthropic-billing-header: cc_version=2.1.37.0d9; cc_entrypoint=cli; cch={nonce};"

    turns = [{"role": "user", "content": header("fa690")}]
    request = {"messages": turns, "max_tokens": 9} | agent.asks("plain")
    first = anthropic_client.messages.create(
        system=[text(header("14f72")), text("Be brief.")], **request
    ).usage
    expected = [{"role": "system", "content": "Be brief."}, *turns]
    agent.assert_prompt(first.input_tokens, expected, enable_thinking=False)
    with anthropic_client.messages.stream(system=header("a0c11") + "Be brief.", **request) as stream:
        second = stream.get_final_message().usage
    assert (second.cache_read_input_tokens, second.input_tokens) == (first.input_tokens - 1, 1)


def test_an_image_is_refused_only_in_the_newest_question(agent, ask):
    turns = [{"role": "user", "content": [IMAGE]}]
    with pytest.raises(anthropic.BadRequestError, match="only text is supported"):
        ask("plain", turns)
    later = [{"role": "assistant", "content": "Yes"}, QUESTION]
    length = ask("plain", turns + later).usage.input_tokens
    agent.assert_prompt(length, [{"role": "user", "content": OMITTED}, *later], enable_thinking=False)


@pytest.mark.parametrize("stream", [False, True])
def test_overflow_has_the_wording_that_agents_match(anthropic_client, stream):
    turns = [{"role": "user", "content": "x" * 5000}]
    count = anthropic_client.messages.count_tokens(model="any", messages=turns).input_tokens
    with pytest.raises(anthropic.BadRequestError) as raised:
        anthropic_client.messages.create(model="any", messages=turns, max_tokens=9, stream=stream)
    error = {"type": "invalid_request_error", "message": f"prompt is too long: {count} tokens > 4095 maximum"}
    assert raised.value.body == {"type": "error", "error": error}
