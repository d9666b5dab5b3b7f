"""OpenAI's responses, through the official client."""

import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from support.agent import ARGUMENTS, CODE, FUNCTION, OMITTED, QUESTION, TOOLS, history

WRITE = {"type": "function", **FUNCTION}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def text_of(item):
    return (
        item.content[0].text if hasattr(item, "content") else getattr(item, "input", None) or item.arguments
    )


@pytest.fixture
def ask(agent, openai_client):
    """Gives the whole response, having checked each event of a stream, and that it joins to the same."""

    def send(reply, items="Go", **options):
        request = {"input": items} | agent.asks(reply) | options
        events = list(openai_client.responses.create(**request, stream=True))
        whole = openai_client.responses.create(**request)
        Response.model_validate(whole.to_dict())
        texts = []
        for number, event in enumerate(events):
            assert EVENT.validate_python(event.to_dict()).sequence_number == number
            if event.type == "response.output_item.added":
                texts.append("")
            elif event.type.endswith(".delta"):
                texts[event.output_index] += event.delta
        done = [event.item for event in events if event.type == "response.output_item.done"]
        assert (events[-1].type, events[-1].response.output) == (f"response.{whole.status}", done)
        assert texts == list(map(text_of, done)) == list(map(text_of, whole.output))
        assert whole.usage.input_tokens_details.cached_tokens == whole.usage.input_tokens - 1
        return whole

    return send


def test_a_round_of_tools(agent, openai_client, ask):
    first = ask("calls", tools=[WRITE, {"type": "web_search"}])
    thought, said, *calls = first.output
    assert (thought.type, text_of(thought), text_of(said)) == ("reasoning", "Plan.", "On it.")
    assert [json.loads(call.arguments) for call in calls] == ARGUMENTS
    assert first.usage.output_tokens_details.reasoning_tokens == 2

    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls]
    results[2]["output"] = [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]
    items = [{"role": "developer", "content": [{"type": "input_text", "text": "B"}]}, QUESTION]
    items += [{"type": "web_search_call", "id": "ws_1", "status": "completed"}, *first.output, *results]
    options = {"tools": [WRITE], "instructions": "A", "reasoning": {"effort": "low"}, "store": False}
    with openai_client.responses.stream(input=items, **options, **agent.asks("answer")) as stream:
        second = stream.get_final_response()
    assert second.output_text == "All done."
    expected = [{"role": "system", "content": "A\n\nB"}, *history(["ok", "ok", OMITTED])]
    agent.assert_prompt(second.usage.input_tokens, expected, tools=TOOLS, reasoning_effort="low")


def test_custom_and_namespaced_tools(agent, ask):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    tools = [
        {"type": "custom", "name": "patch", "format": grammar},
        {"type": "namespace", "name": "files", "description": "Files.", "tools": [WRITE]},
    ]
    patch, write = ask("custom", tools=tools).output
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", CODE)
    assert (write.namespace, write.name, write.arguments) == ("files", "write", '{"count":3}')

    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Plan."}]}
    results = [
        {"type": f"{call.type}_output", "call_id": call.call_id, "output": "ok"} for call in (patch, write)
    ]
    second = ask(
        "answer", [QUESTION, thought, {"role": "assistant", "content": "On it."}, patch, write, *results]
    )
    calls = [("patch", {"input": CODE}), ("files__write", {"count": 3})]
    agent.assert_prompt(second.usage.input_tokens, history(["ok", "ok"], calls))


def test_a_named_tool_is_called(ask):
    [call] = ask("named", tools=[WRITE], tool_choice={"type": "function", "name": "write"}).output
    assert call.arguments == '{"count":2}'


def test_a_cut_response_is_incomplete(ask):
    response = ask("calls", tools=[WRITE], max_output_tokens=8)
    assert response.incomplete_details.reason == "max_output_tokens"
    assert [item.status for item in response.output] == ["completed", "completed", "incomplete"]


def test_overflow_has_the_code_that_agents_match(openai_client):
    with pytest.raises(openai.BadRequestError, match="exceeds the context window") as raised:
        openai_client.responses.create(model="any", input="x" * 5000)
    *_, last = openai_client.responses.create(model="any", input="x" * 5000, stream=True)
    assert last.type == "response.failed"
    assert raised.value.code == last.response.error.code == "context_length_exceeded"
