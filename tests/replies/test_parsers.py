"""Reasoning and tool calls, as models' own templates write them and in the forms that models stray into."""

import json
import random
import re
import subprocess
from itertools import pairwise

import pytest
from support.checkpoints import make_tokenizer
from support.template_probe import BUILD, real_templates, reference_chat

QWEN, HERMES, GLM, LFM, LLAMA = "qwen3_5_think", "qwen3", "glm4_7", "lfm2_2_5", "llama3_1"
SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer"},
        "flag": {"type": "boolean"},
        "point": {"$ref": "#/$defs/point"},
        "items": {"type": "array"},
        "either": {"anyOf": [{"$ref": "#/$defs/point"}, {"type": "null"}]},
        "note": {"type": ["string", "null"]},
        "mixed": {"oneOf": [{"type": "string"}, {"type": "array"}]},
        "level": {"enum": ["1", "2"]},
        "loop": {"$ref": "#/properties/loop"},
    },
    "$defs": {"point": {"type": "object"}},
}


def splits_of(text):
    """Whole, a character at a time, in two at each place (of a long text, at 200), and at random."""
    dice = random.Random(0)
    places = range(1, len(text))
    cuts = [[], places, *([place] for place in places[:: 1 + len(text) // 200])]
    cuts += [sorted(dice.sample(places, len(places) // 3)) for _ in range(5)]
    return [[text[begin:end] for begin, end in pairwise([0, *each, len(text)])] for each in cuts]


def probe(request):
    line = json.dumps(request).encode()
    return json.loads(subprocess.check_output([BUILD / "bin/reply_probe"], input=line, timeout=60))


def parse_raw(template, text, prompt="", is_cut=False, schemas=None, splits=splits_of):
    """(kind or tool, text) of each part, the same however the text is split. None leaves the text open."""
    request = {
        "template": real_templates().get(template, template),
        "prompt": prompt,
        "schemas": {"f": SCHEMA, "g": {}} if schemas is None else schemas,
        "splits": splits(text),
        "is_cut": is_cut,
    }
    whole, *others = probe(request)
    assert others == [whole] * len(others)
    return [(name or ["reasoning", "content"][kind], part) for kind, name, part in whole]


def parse(*args, **options):
    parts = parse_raw(*args, **options)
    return [(kind, text if kind in ("reasoning", "content") else json.loads(text)) for kind, text in parts]


def qwen_call(name="f", gap="\n", **values):
    parameters = [f"<parameter={key}>{gap}{value}{gap}</parameter>" for key, value in values.items()]
    return gap.join(["<tool_call>", f"<function={name}>", *parameters, "</function>", "</tool_call>"])


ARGUMENTS = {
    "text": "  it's \"é😀\"\n\tprint('a')",
    "count": -7,
    "flag": True,
    "point": {"x": [1.5, None, "y"]},
    "note": "007",
}
TEMPLATES = """
    qwen2_5 qwen3 qwen3_instruct_2507 qwen3_thinking_2507 qwen3_coder qwen3_coder_v2 qwen3_coder_next
    qwen3_5_think qwen3_5_nothink qwen3_6 qwen3_8 nemotron_3_nano nemotron_3_super nemotron_3_ultra
    nemotron_3_5_lightning lfm2_v2 lfm2_2_5 lfm2_2_5_v2 lfm2_2_5_v3 lfm3 deepseekv3 deepseekv3_v4
    deepseekv3_v5 glm4moe glm4_7 mistral_7b_v0_3 mistral_nemo llama3_1 llama3_2
"""
TURN_END = r"<\|im_end\|>|<｜end▁of▁sentence｜>|</s>|<\|eot_id\|>"
HEADERS = ["assistant\n", "<｜Assistant｜></think>", "<｜Assistant｜>", "<|assistant|>", "[/INST]", "|>\n\n"]


@pytest.fixture(scope="module")
def tokenizer_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    make_tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", TEMPLATES.split())
def test_a_turn_that_the_models_template_writes_is_read_back(name, tokenizer_folder):
    calls = [("f", ARGUMENTS), ("g", {})][: 1 if name.startswith("llama") else 2]
    spell = json.dumps if name.startswith("deepseek") else dict
    turn = {
        "role": "assistant",
        "reasoning_content": "Let me see.",
        "content": "One moment.",
        "tool_calls": [
            {"id": "call00001", "type": "function", "function": {"name": tool, "arguments": spell(arguments)}}
            for tool, arguments in calls
        ],
    }
    tools = [{"type": "function", "function": {"name": "f", "description": "", "parameters": SCHEMA}}]
    messages = [{"role": "user", "content": "QUESTION"}, turn]
    text = reference_chat(real_templates()[name], messages, tools, add_generation_prompt=False)
    text = text.partition("QUESTION")[2]
    text = re.split(TURN_END, text.partition(next(header for header in HEADERS if header in text))[2])[0]
    said = [part for part in [("reasoning", "Let me see."), ("content", "One moment.")] if part[1] in text]
    assert parse(name, text) == said + calls
    # The grammar of a forced call lets the model write as it was taught, except for Python's literals.
    properties = {key: SCHEMA["properties"][key] for key in ARGUMENTS}
    schemas = {"f": SCHEMA | {"properties": properties}, "g": {"properties": {}}}
    request = {"template": real_templates()[name], "tokenizer": tokenizer_folder, "schemas": schemas}
    is_allowed = probe(request | {"forced": text})
    assert is_allowed or name.startswith(("lfm2", "qwen3_coder_v2"))


CALLS = [("f", {"text": "a"}), ("g", {})]
JSON_F, JSON_G = '{"name": "f", "arguments": {"text": "a"}}', '{"name": "g", "arguments": {}}'


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (
            "<|tool_calls_section_begin|>",
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"
            '{"text": "a"}<|tool_call_end|>\n<|tool_call_begin|> functions.g:1 '
            "<|tool_call_argument_begin|> {}<|tool_call_end|><|tool_calls_section_end|>",
        ),
        ("<TOOLCALL>", f"<TOOLCALL>[{JSON_F}, {JSON_G}]</TOOLCALL>"),
        ("<|tool_call|>", f"<|tool_call|>[{JSON_F}, {JSON_G}]"),
        ("lfm2", '<|tool_call_start|>[f(text="""a""",), g()]<|tool_call_end|>'),
        (LFM, f"<|tool_call_start|>[{JSON_F}, {JSON_G}]<|tool_call_end|>"),
        (LLAMA, f"{JSON_F}; {JSON_G}"),
        (HERMES, f"<tool_call>\n[\n{JSON_F},\n{JSON_G}\n]\n</tool_call>"),
        (HERMES, f"<tool_call>{JSON_F[:-1]}</tool_call><tool_call>{JSON_G}}}"),
        (HERMES, "<tool_call>{'arguments': {'text': 'a',}, 'name': 'f'}\n{\"name\": \"g\"}</tool_call>"),
        (
            HERMES,
            r'<tool_call>{"name": "f", "arguments": "{\"text\": \"a\"}"}</tool_call><tool_call>' + JSON_G,
        ),
        (QWEN, qwen_call(text="a").removeprefix("<tool_call>") + "<tool_call><function=g>"),
    ],
)
def test_other_spellings_of_two_calls(template, text):
    assert parse(template, text) == CALLS


def test_a_call_in_reasoning_that_never_closes_is_a_call():
    text = "I need f.\n" + qwen_call(text="a")
    assert parse(QWEN, text, "<think>\n") == [("reasoning", "I need f."), CALLS[0]]
    assert parse(QWEN, text, "<think>\n", is_cut=True) == [("reasoning", text)]


@pytest.mark.parametrize(
    "quote", ["<tool_call>", "<tool_call><function=f><parameter=text>", qwen_call(text="a")]
)
def test_a_call_quoted_in_reasoning_is_reasoning(quote):
    thought = f"One writes {quote} for that."
    assert parse(QWEN, f"{thought}\n</think>\n\nNo.", "<think>") == [
        ("reasoning", thought),
        ("content", "No."),
    ]


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("order", ["text count flag", "flag text count", "count flag text"])
def test_order_prose_and_newlines_leave_the_call_the_same(order, gap):
    values = {key: {"text": "a", "count": 3, "flag": False}[key] for key in order.split()}
    text = f"<think>{gap}Hm.{gap}</think>{gap}First this.{gap}{qwen_call(gap=gap, **values)}{gap}"
    assert parse(QWEN, text) == [("reasoning", "Hm."), ("content", "First this."), ("f", values)]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        *[("text", text, text) for text in ("007", "true", "null", '{"a": 1}', '"quoted"', "", "\n x \n")],
        ("point", '{"a": {"b": "</parameter>"}}', {"a": {"b": "</parameter>"}}),
        ("either", "{'a': (True, None)}", {"a": [True, None]}),
        ("either", "null", None),
        ("items", '[1e3, "\\ud83d\\ude00\\ud83d \\d"]', [1000, "😀\ufffd \\d"]),
        ("note", "None", None),
        ("note", "nullable", "nullable"),
        ("mixed", "[1]", [1]),
        ("mixed", "[draft] 1", "[draft] 1"),
        ("level", "1", "1"),
        ("level", " 2\t", "2"),
        ("level", "12", "12"),
        ("count", " 12 ", 12),
        ("count", "012", "012"),
        ("loop", "1", 1),
        ("unknown", "1 apple", "1 apple"),
    ],
)
def test_values_take_their_types_from_the_schema(key, text, value):
    [(_, arguments)] = parse(QWEN, qwen_call(**{key: text}))
    assert (arguments, type(arguments[key])) == ({key: value}, type(value))


LONG = "a long line of a file\n" * 380


@pytest.mark.parametrize(
    ("template", "start", "end"),
    [
        (QWEN, "<tool_call>\n<function=f>\n<parameter=note>\n", "\n</parameter>\n</function>\n</tool_call>"),
        (GLM, "<tool_call>f<arg_key>note</arg_key><arg_value>", "</arg_value></tool_call>"),
        (HERMES, '<tool_call>{"name": "f", "arguments": {"note": "', '"}}</tool_call>'),
        (LFM, "<|tool_call_start|>[f(note='", "')]<|tool_call_end|>"),
    ],
)
def test_a_long_value_streams_before_its_end(template, start, end):
    def splits(text):
        return [[text], list(text)]

    sent = parse_raw(template, start + LONG + ".", is_cut=None, splits=splits)
    assert sent == [("f", '{"note":' + json.dumps(LONG + ".")[:-1])]
    assert parse(template, start + LONG + end, splits=splits) == [("f", {"note": LONG})]


def test_closing_tags_within_a_value_are_kept():
    code = '    if tag == "</parameter>":\n\treturn "</parameter></function>"\n</parameter>\n  </arg_value> '
    assert parse(QWEN, qwen_call(text=code, count=1)) == [("f", {"text": code, "count": 1})]
    glm = f"<tool_call>f<arg_key>text</arg_key><arg_value>{code}</arg_value></tool_call>"
    assert parse(GLM, glm) == [("f", {"text": code})]


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (QWEN, "  Write <tool_call> or <function=h> and <think>, then </think> <tool_c"),
        (GLM, "The <tool_call> tag is <b>special</b>.\n"),
        (HERMES, '<tool_call>{"a": ' + "[" * 300),
        (LLAMA, '{"name": "Ada", "parameters": {}}'),
        (LLAMA, f"For example {JSON_F}"),
        ("smollm2", f"<think>a</think><tool_call>{JSON_F}</tool_call>"),
    ],
)
def test_what_is_no_call_stays_content(template, text):
    assert parse(template, text) == [("content", text)]


def test_without_tools_nothing_is_a_call():
    assert parse(QWEN, qwen_call(), schemas={}) == [("content", qwen_call())]


def test_a_broken_call_is_not_passed_off_as_whole():
    assert parse_raw(QWEN, qwen_call(text="abc")[:44], is_cut=True) == [("f", '{"text":"ab')]
    broken = '<tool_call>{"name": "f", "arguments": {"count": 1 + 1}}'
    assert parse_raw(HERMES, broken) == [("f", '{"count":1'), ("content", "+ 1}}")]
