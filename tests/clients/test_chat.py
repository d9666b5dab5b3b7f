"""Reasoning and tools in chat completions, through the official client."""

import json

import pytest
from support.agent import ARGUMENTS, CODE, FUNCTION, OMITTED, QUESTION, SCHEMA, TOOLS, Agent, history
from support.server import serve
from support.template_probe import real_templates

CHAT = "/v1/chat/completions"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture
def chat(agent, openai_client):
    """Gives the choice, having checked that a stream joins to the same."""

    def summary(choice):
        message = choice.message
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
        return getattr(message, "reasoning_content", None), message.content or "", calls, choice.finish_reason

    def ask(reply, messages=(QUESTION,), **options):
        request = {"messages": messages, "tools": TOOLS} | agent.asks(reply) | options
        whole = openai_client.chat.completions.create(**request)
        with openai_client.chat.completions.stream(**request) as stream:
            streamed = stream.until_done().current_completion_snapshot
        assert list(map(summary, streamed.choices)) == list(map(summary, whole.choices))
        for completion in (streamed, whole):
            ids = [call.id for choice in completion.choices for call in choice.message.tool_calls or []]
            assert len(set(ids)) == len(ids)
        return whole

    return ask


def arguments_of(completion):
    return [json.loads(call.function.arguments) for call in completion.choices[-1].message.tool_calls]


def test_a_round_of_tools(agent, chat):
    first = chat("calls", n=2)
    turn = first.choices[0].message
    assert (turn.reasoning_content, turn.content) == ("Plan.", "On it.")
    assert (arguments_of(first), first.choices[0].finish_reason) == (ARGUMENTS, "tool_calls")
    results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in turn.tool_calls]
    results[0]["content"] = [IMAGE]
    second = chat("answer", [QUESTION, turn, *results])
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("All done.", "stop")
    agent.assert_prompt(second.usage.prompt_tokens, history([OMITTED, "ok", "ok"]), tools=TOOLS)


def test_tool_choice(chat):
    assert arguments_of(chat("forced", tool_choice="required")) == ARGUMENTS[1:]
    named = chat("named", tool_choice={"type": "function", "function": {"name": "write"}})
    assert arguments_of(named) == [{"count": 2}]
    assert arguments_of(chat("calls", parallel_tool_calls=False)) == ARGUMENTS[:1]
    assert chat("calls", tool_choice="none").choices[0].message.tool_calls is None


FORMAT = {"type": "json_schema", "json_schema": {"name": "counted", "schema": SCHEMA}}


def test_a_grammar_binds_after_the_reasoning(chat):
    message = chat("json", response_format=FORMAT).choices[0].message
    assert (message.reasoning_content, message.content) == ('Not {"count": "x"}.', '{"count": 5}')
    assert arguments_of(chat("forced", response_format=FORMAT)) == ARGUMENTS[1:]
    # The script's answer is no JSON, so the model is pushed off it.
    message = chat("answer", response_format=FORMAT, tool_choice="none", max_tokens=12).choices[0].message
    assert (message.reasoning_content, message.content[0]) == ("Fine.", "{")


def test_a_strict_tool_cannot_be_called_against_its_schema(agent):
    def message(reply, strict):
        tools = [{"type": "function", "function": FUNCTION | {"strict": strict}}]
        request = {"messages": [QUESTION], "tools": tools, "max_tokens": 60} | agent.model.pick(reply)
        return agent.server.post(CHAT, **request)["choices"][0]["message"]

    assert message("unfit", False)["tool_calls"][0]["function"]["arguments"] == '{"count":"many"}'
    assert "many" not in message("unfit", True)["tool_calls"][0]["function"]["arguments"]
    assert len(message("forced", True)["tool_calls"]) == 2
    assert message("answer", True)["content"] == "All done."


def test_bad_bytes_spare_the_call(chat):
    completion = chat("bytes")
    assert completion.choices[0].message.content == "😀\ufffd\ufffd"
    assert arguments_of(completion) == [{"text": "a"}]
    assert chat("bytes", max_tokens=2).choices[0].message.content == "\ufffd"


def test_the_conversation_goes_on_after_a_call_is_cut_off(chat):
    [cut] = chat("calls", max_tokens=8).choices
    [call] = cut.message.tool_calls
    assert (cut.finish_reason, call.function.arguments[:13]) == ("length", '{"text":"  if')
    result = {"role": "tool", "tool_call_id": call.id, "content": "not JSON"}
    assert chat("answer", [QUESTION, cut.message, result]).choices[0].message.content == "All done."


def test_a_custom_tool_takes_text_and_a_hosted_one_is_skipped(agent, openai_client):
    tools = [{"type": "custom", "custom": {"name": "patch"}}, {"type": "web_search"}]
    create = openai_client.chat.completions.create
    turn = create(messages=[QUESTION], tools=tools, **agent.asks("custom")).choices[0].message
    assert (turn.tool_calls[0].custom.name, turn.tool_calls[0].custom.input) == ("patch", CODE)
    assert 'hosted tool of type "web_search"' in agent.server.log()
    result = {"role": "tool", "tool_call_id": turn.tool_calls[0].id, "content": "ok"}
    answer = create(messages=[QUESTION, turn, result], tools=tools, **agent.asks("answer"))
    assert answer.choices[0].message.content == "All done."


def test_instructions_merge_at_the_start_and_stay_in_place_later(agent, chat):
    def say(role, text):
        return {"role": role, "content": text}

    middle = [QUESTION, say("assistant", "Yes")]
    completion = chat("answer", [say("developer", "A"), say("developer", "B"), *middle, say("system", "C")])
    expected = [say("system", "A\n\nB"), *middle, say("user", "C")]
    agent.assert_prompt(completion.usage.prompt_tokens, expected, tools=TOOLS)
    refusal = agent.server.request("POST", CHAT, {"messages": [QUESTION], "reasoning_effort": "high"})
    assert (refusal.status, "Unexpected reasoning effort" in refusal.text) == (400, True)


def test_flags_override_the_template_and_special_marks_reach_the_parser(scripted):
    folder, model = scripted
    flags = ["--tool-call-parser", "nemotron_json", "--reasoning-parser", "none", "--keep-billing-header"]
    with serve(folder, "--threads", 1, *flags) as server:
        agent = Agent(server, model)
        messages = [{"role": "system", "content": "x-anthropic-billing-header: cch=1;"}, QUESTION]
        reply = server.post(CHAT, messages=messages, tools=TOOLS, **agent.asks("special")["extra_body"])
        message = reply["choices"][0]["message"]
        assert message["content"] is None
        assert message["tool_calls"][0]["function"] == {"name": "write", "arguments": '{"count":4}'}
        agent.assert_prompt(reply["usage"]["prompt_tokens"], messages, tools=TOOLS)
        plain = server.post(CHAT, messages=[QUESTION], **model.pick("answer"))
        assert plain["choices"][0]["message"]["content"] == "Fine.\n</think>\n\nAll done."


KIMI = "<|tool_calls_section_begin|>{{ messages[1].tool_calls[0].id }}{{ messages[2].tool_call_id }}"
FALCON = "<tool_call>{% for message in messages %}{{ message.content }}{% endfor %}"


@pytest.mark.parametrize(
    ("name", "new_id", "written"),
    [
        ("mistral_7b_v0_3", "000000000", ""),
        (KIMI, "functions.write:0", ""),
        ("lfm2", "", '<|tool_call_start|>[write(text="a", count=None)]<|tool_call_end|>'),
        (FALCON, "", '<tool_call>\n{"name": "write", "arguments": {"text":"a","count":null}}\n</tool_call>'),
    ],
)
def test_earlier_calls_reach_the_model_in_its_own_form(scripted, tmp_path, name, new_id, written):
    def conversation(call_id, content):
        function = {"name": "write", "arguments": {"text": "a", "count": None}}
        turn = {
            "role": "assistant",
            "content": content,
            "tool_calls": [{"id": call_id, "function": function}],
        }
        return [QUESTION, turn, {"role": "tool", "tool_call_id": call_id, "content": "ok"}]

    folder, model = scripted
    template = real_templates().get(name, name).replace("bos_token", "''")
    (tmp_path / "chat.jinja").write_text(template)
    flags = ["--chat-template", tmp_path / "chat.jinja", "--reasoning-parser", "gpt-oss"]
    with serve(folder, "--threads", 1, *flags) as server:
        agent = Agent(server, model)
        reply = server.post(CHAT, messages=conversation("call_1", ""), **agent.asks("plain")["extra_body"])
        agent.assert_prompt(
            reply["usage"]["prompt_tokens"], conversation(new_id, written), chat_template=template
        )
        assert 'no parser named "gpt-oss"' in server.log()
