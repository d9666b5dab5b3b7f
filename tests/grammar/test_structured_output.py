"""A model with random weights writes nothing but noise, so whatever order there is comes from the grammar."""

import json
import re
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from support.checkpoints import make_tokenizer
from support.parity import COLD, EXACT
from support.server import serve

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "Go"}]


class Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, extra="forbid")


class Point(Strict):
    x: int = pydantic.Field(ge=-20, le=20)
    seen: bool | None


class Order(Strict):
    size: Literal["small", "large é"]
    places: list[Point] = pydantic.Field(min_length=1, max_length=2)


class Note(Order):
    text: str = pydantic.Field(max_length=6)


class Wait(Strict):
    days: Literal[1, 2] = 1
    where: Point | None = None


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model, "--threads", 1, "--tool-call-parser", "hermes", *EXACT, *COLD) as running:
        yield running


def bias(texts, amount):
    tokenizer = make_tokenizer()
    return {str(tokenizer.encode(text)[0]): amount for text in texts}


# Keeps the noise short.
BRIEF = {"seed": 1, "logit_bias": bias(" \n\t\r", -4) | bias(["<|im_end|>"], 3)}


def generate(server, **sampling):
    sampling = BRIEF | {"n": 8, "max_new_tokens": 2000} | sampling
    results = server.post("/generate", text="Go", sampling_params=sampling)
    assert all(result["meta_info"]["finish_reason"]["type"] == "stop" for result in results)
    return [result["text"] for result in results]


def test_each_kind_of_grammar(server):
    notes = generate(server, json_schema=json.dumps(Note.model_json_schema()))
    assert len({Note.model_validate_json(text).model_dump_json() for text in notes}) > 4

    regex = r"(ab|é){2,5}-[0-9]{3}😀"
    assert all(re.fullmatch(regex, text) for text in generate(server, regex=regex, ignore_eos=True))

    ebnf = 'root ::= "(" root ")" | "x" | "y" | "z"'
    for text in generate(server, ebnf=ebnf):
        depth = text.count("(")
        assert re.fullmatch(rf"\({{{depth}}}[xyz]\){{{depth}}}", text)

    point = {"type": "json_schema", "json_schema": Point.model_json_schema()}
    tag = {
        "type": "structural_tag",
        "format": {"type": "tag", "begin": "<p>", "content": point, "end": "</p>"},
    }
    for text in generate(server, structural_tag=json.dumps(tag)):
        Point.model_validate_json(re.fullmatch("<p>(.*)</p>", text, re.DOTALL)[1])


def test_a_string_of_bounded_length_holds_no_control_character(server):
    schema = {"type": "string", "minLength": 3, "maxLength": 300}
    for text in generate(server, json_schema=schema, logit_bias=bias("\t\x03", 20) | bias('"', 5)):
        assert 3 <= len(json.loads(text)) <= 300


def test_a_container_whose_members_are_not_named_may_have_any(server):
    bare = {"a": {"type": "array", "minItems": 1}, "b": {"$ref": "#/$defs/b"}}
    schema = {
        "properties": bare,
        "required": ["a", "b"],
        "$defs": {"b": {"type": "object", "minProperties": 1}},
    }
    for text in generate(server, json_schema=schema, logit_bias=BRIEF["logit_bias"] | bias('"}]', 9)):
        assert all(json.loads(text).values())


def test_a_model_that_loves_blanks_still_ends_its_json(server):
    for text in generate(server, json_schema=Point.model_json_schema(), logit_bias=bias(" \n", 50)):
        Point.model_validate_json(text)
        assert max(map(len, re.findall(r"\s+", text))) in (64, 65)  # a token has up to two
    assert generate(server, regex=" {70}", n=2) == [" " * 70] * 2


def test_the_older_structural_tags_bind_only_after_a_trigger(server):
    structure = {"begin": "@p=", "schema": Point.model_json_schema(), "end": ";"}
    tag = {"type": "structural_tag", "structures": [structure], "triggers": ["@"]}
    favours = BRIEF["logit_bias"] | bias("@", 5)
    text = "".join(generate(server, structural_tag=json.dumps(tag), logit_bias=favours))
    points = re.findall("@p=(.*?);", text, re.DOTALL)
    assert len([Point.model_validate_json(point) for point in points]) == text.count("@") > 0


def test_a_batch_shares_a_grammar_or_has_one_for_each_prompt(server):
    for params, expected in [
        ({"regex": "yes"}, ["yes", "yes"]),
        ([{"regex": "a"}, {"regex": "b"}], ["a", "b"]),
    ]:
        results = server.post("/generate", text=["x", "y"], sampling_params=params)
        assert [result["text"] for result in results] == expected
    choices = server.post("/v1/completions", prompt=["x", "y"], n=2, regex="no")["choices"]
    assert [choice["text"] for choice in choices] == ["no"] * 4


def test_the_official_clients_parse_their_answers(server):
    options = {"model": "any", "extra_body": BRIEF}
    http_client = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=http_client) as client:
        completion = client.chat.completions.parse(messages=QUESTION, response_format=Note, n=3, **options)
        assert [type(choice.message.parsed) for choice in completion.choices] == [Note] * 3
        with client.chat.completions.stream(messages=QUESTION, response_format=Note, **options) as stream:
            assert (
                stream.get_final_completion().choices[0].message.parsed
                == completion.choices[0].message.parsed
            )
        assert isinstance(client.responses.parse(input="Go", text_format=Note, **options).output_parsed, Note)

    http_client = anthropic.DefaultHttpxClient(trust_env=False)
    with anthropic.Anthropic(base_url=server.url, api_key="none", http_client=http_client) as client:
        output = {"format": {"type": "json_schema", "schema": Note.model_json_schema()}}
        message = client.messages.create(messages=QUESTION, max_tokens=2000, output_config=output, **options)
        Note.model_validate_json(message.content[0].text)


def test_any_json_object(server):
    closing = BRIEF | {"logit_bias": BRIEF["logit_bias"] | bias('"}]', 6) | bias('"', 9)}
    reply = server.post(CHAT, messages=QUESTION, response_format={"type": "json_object"}, n=12, **closing)
    objects = [json.loads(choice["message"]["content"]) for choice in reply["choices"]]
    assert all(isinstance(each, dict) for each in objects) and any(objects)


MODELS = {"order": Order, "wait": Wait}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": model.model_json_schema()}}
    for name, model in MODELS.items()
]
PARSERS = "qwen3_coder hermes glm47 lfm2 deepseekv3 deepseekv31 kimi_k2 mistral nemotron_json granite llama3"


def called(server, **request):
    """For each choice, the names of its calls, whose arguments have been checked."""
    names = []
    for choice in server.post(CHAT, messages=QUESTION, n=12, **({"tools": TOOLS} | BRIEF | request))[
        "choices"
    ]:
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        functions = [call["function"] for call in choice["message"]["tool_calls"]]
        for function in functions:
            MODELS[function["name"]].model_validate_json(function["arguments"])
        names.append([function["name"] for function in functions])
    return names


@pytest.mark.parametrize("parser", PARSERS.split())
def test_forced_calls_match_their_schemas(tiny_model, parser):
    with serve(tiny_model, "--threads", 1, "--tool-call-parser", parser) as server:
        names = called(server, tool_choice="required", temperature=5)
        assert {name for each in names for name in each} == set(MODELS)
        assert max(map(len, names)) > 1 or parser == "llama3"
        assert set(map(len, called(server, tool_choice="required", parallel_tool_calls=False))) == {1}
        assert (
            called(server, tool_choice={"type": "function", "function": {"name": "wait"}}) == [["wait"]] * 12
        )

        # The model may also answer.
        strict = [{"type": "function", "function": tool["function"] | {"strict": True}} for tool in TOOLS]
        reply = server.post(CHAT, messages=QUESTION, tools=strict, max_tokens=4, logit_bias=bias("q", 50))
        assert reply["choices"][0]["message"]["content"] == "qqqq"


def test_only_a_strict_tool_needs_a_schema_that_compiles(server):
    function = {"name": "f", "parameters": {"properties": {"a": {"type": "string", "pattern": "(?<=a)b"}}}}
    request = {"messages": QUESTION, "tool_choice": "required", "max_tokens": 40}
    reply = server.post(CHAT, tools=[{"function": function}], **request)
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "f"
    refused = server.request("POST", CHAT, request | {"tools": [{"function": function | {"strict": True}}]})
    assert (refused.status, "cannot be compiled" in refused.text) == (400, True)


@pytest.mark.parametrize("algorithm", ["NGRAM", "STANDALONE"])
def test_speculation_changes_no_token(server, tiny_model, algorithm):
    flags = ["--speculative-algorithm", algorithm, "--speculative-num-steps", 3]
    flags += ["--speculative-draft-model-path", tiny_model] * (algorithm == "STANDALONE")
    with serve(tiny_model, "--threads", 1, *EXACT, *flags) as fast:
        for grammar in [{"regex": r"(12[3-5],){20}[a-z ]{30}"}, {"json_schema": Note.model_json_schema()}]:
            for temperature in (0, 1):
                sampling = grammar | {"temperature": temperature}
                assert generate(fast, **sampling) == generate(server, **sampling)
        assert 0 < fast.metric("spec_accept_rate") < 1


def test_a_grammar_that_cannot_be_followed_fails_alone(server):
    response = server.request(
        "POST",
        "/generate",
        {"text": "Go", "sampling_params": {"ebnf": 'root ::= "a" root2\nroot2 ::= root2'}},
    )
    assert response.status == 400 and "grammar" in response.text
    assert generate(server, regex="ok") == ["ok"] * 8
