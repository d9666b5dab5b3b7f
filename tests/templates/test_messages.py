"""Messages as clients send them render as their plain form does in transformers."""

import pytest
from support.conversations import TOOLS, say, tool_call, tool_result
from support.template_probe import real_templates, reference_chat, render_chat

USER = say("user", "Hi")
REPLY = say("assistant", "Hello")
CALL = tool_call(1, {"city": "Oslo"})
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


def tool_round(arguments=CALL["function"]["arguments"], content="", result="Rain", **fields):
    return [
        USER,
        say("assistant", content, tool_calls=[tool_call(1, arguments)], **fields),
        tool_result(CALL, result),
    ]


@pytest.mark.parametrize(
    ("name", "sent", "plain"),
    [
        ("qwen3_5_think", tool_round('{"city":"Oslo"}'), tool_round()),
        ("qwen3_5_think", tool_round(""), tool_round({})),
        ("qwen3_5_think", tool_round(reasoning="Hm"), tool_round(reasoning_content="Hm")),
        ("qwen3", tool_round('{"city":'), None),
        ("deepseekv3", tool_round('{"city": "Oslo"}', None), None),
        ("glm4moe", tool_round(content=None), tool_round()),
        ("nemotron_3_nano", tool_round(content=None, result=PARTS), tool_round(result="a b")),
        ("llama3_1", tool_round(result={"rain": True}), None),
        ("llama3_1", [USER, REPLY | {"tool_calls": None, "refusal": None}, USER], [USER, REPLY, USER]),
        ("llama3_1", [USER, REPLY | {"tool_calls": []}, USER], [USER, REPLY, USER]),
        ("qwen3_5_think", [say("user", PARTS)], None),
        ("qwen3", [say("user", PARTS)], [say("user", "a b")]),
        ("llama3_1", [say("user", PARTS)], [say("user", "a b")]),
        ("gptoss", [say("developer", "a"), USER], None),
        ("qwen3", [say("developer", "a"), USER], [say("system", "a"), USER]),
        ("qwen3", [say("system", "a"), say("system", "b"), USER, REPLY, say("system", "c"), USER], None),
        (
            "qwen3_5_think",
            [say("developer", "a"), say("developer", PARTS), USER, REPLY, say("system", "c"), USER],
            [say("system", "a\n\na b"), USER, REPLY, say("user", "c"), USER],
        ),
        (
            "qwen3_5_think",
            [*tool_round(reasoning_content="Hm"), say("system", "c")],
            tool_round(reasoning_content="Hm", result="Rain\n\nc"),
        ),
        ("deepseek_r1_distill", [USER, REPLY, say("system", "c"), USER], None),
        ("gemma3", [USER, REPLY, say("system", "c"), USER], [USER, REPLY, say("user", "c\n\nHi")]),
    ],
)
def test_reshaping(name, sent, plain):
    """`plain` is None where the messages must be left as they are."""
    source = real_templates()[name]
    assert render_chat(source, sent, tools=TOOLS)["text"] == reference_chat(source, plain or sent, TOOLS)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "llama3_1"])
@pytest.mark.parametrize("content", ["The answer is ", [{"type": "text", "text": "The answer is "}]])
def test_continuing_the_last_message(name, content):
    source = real_templates()[name]
    expected = reference_chat(source, [USER, say("assistant", "The answer is ")], continue_final_message=True)
    assert (
        render_chat(source, [USER, say("assistant", content)], continue_final_message=True)["text"]
        == expected
    )


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        ([], {}, "at least one message"),
        (None, {}, "messages is missing"),
        ([USER, "Hi"], {}, 'messages[1] must be an object with a "role"'),
        ([say("user", 5)], {}, "messages[0].content must be a string or a list"),
        ([say("user", [{"type": "image_url"}])], {}, 'type "image_url"; only text'),
        ([say("user", [{"type": "text", "text": 5}])], {}, 'without a "text" string'),
        ([say("user", [5])], {}, 'without a "type"'),
        ([USER, say("assistant", "", tool_calls=5)], {}, "messages[1].tool_calls must be a list"),
        ([USER, say("assistant", "", tool_calls=[5])], {}, "tool_calls[0] must name a function"),
        (tool_round('{"city":'), {}, "messages[1].tool_calls[0].function.arguments is not valid JSON"),
        (tool_round("[1]"), {}, "arguments must be a JSON object"),
        ([USER], {"tools": [5]}, "tools must be a list of objects"),
        ([USER], {"variables": []}, "chat_template_kwargs must be an object"),
        ([USER], {"variables": {"messages": []}}, "may not set 'messages'"),
        (tool_round(content=None)[:2], {"continue_final_message": True}, "the last message has no text"),
        ([say("system", "a")], {}, "chat template, line 79: No user query found in messages."),
    ],
)
def test_bad_requests(messages, options, message):
    assert message in render_chat(real_templates()["qwen3_5_think"], messages, **options)["error"]
