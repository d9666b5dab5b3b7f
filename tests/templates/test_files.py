"""Which file of a checkpoint holds the template and the special tokens, against AutoTokenizer."""

import json

import pytest
from support.conversations import TOOLS, say
from support.template_probe import ask, real_templates, reference_chat
from support.tokenizer_samples import write_gguf
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

MESSAGES = [say("user", "Hi")]
TOKENS = "{{ bos_token }} {{ eos_token }} {{ pad_token is defined }} {{ image_token }} {{ add_bos_token }}"
NAMED = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "default"}]
CONFIG = "tokenizer_config.json"


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(
            content
            if isinstance(content, bytes)
            else (content if isinstance(content, str) else json.dumps(content)).encode()
        )


def render(folder, **options):
    return ask([{"folder": str(folder), "messages": MESSAGES, **options}])[0]


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: {"chat_template": "config"}, "chat_template.json": {"chat_template": "processor"}},
        {CONFIG: {"chat_template": NAMED}},
        {CONFIG: {"chat_template": NAMED}, "chat_template.jinja": "file\n"},
        {"chat_template.jinja": "file", "additional_chat_templates/tool_use.jinja": "tools"},
        {
            CONFIG: {
                "chat_template": TOKENS,
                "bos_token": {"__type": "AddedToken", "content": "<s>"},
                "eos_token": "</s>",
                "pad_token": None,
                "add_bos_token": False,
                "extra_special_tokens": {"image_token": "<image>"},
                "added_tokens_decoder": {},
            },
            "special_tokens_map.json": {"eos_token": "<ignored>"},
        },
        {
            CONFIG: {"chat_template": TOKENS, "bos_token": "<s>", "eos_token": "<replaced>"},
            "special_tokens_map.json": {"eos_token": {"content": "</s>"}, "pad_token": "<pad>"},
        },
    ],
)
def test_precedence(files, tmp_path):
    write(tmp_path, files)
    Tokenizer(models.BPE()).save(str(tmp_path / "tokenizer.json"))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for tools in (None, TOOLS):
        expected = tokenizer.apply_chat_template(MESSAGES, tools, tokenize=False)
        assert render(tmp_path, tools=tools)["text"] == expected


@pytest.mark.parametrize("absent", [None, ""])
def test_a_processors_file_is_the_last_resort(absent, tmp_path):
    write(tmp_path, {CONFIG: {"chat_template": absent}})
    assert render(tmp_path) == {"error": "no template"}
    write(tmp_path, {"chat_template.json": {"chat_template": "processor"}})
    assert render(tmp_path)["text"] == "processor"


@pytest.mark.parametrize(
    ("name", "content"),
    [("own.jinja", "{{ bos_token }}!"), ("own.JSON", {"chat_template": "{{ bos_token }}!"})],
)
def test_an_override_keeps_the_checkpoints_tokens(name, content, tmp_path):
    write(tmp_path, {CONFIG: {"bos_token": "<s>"}, "chat_template.jinja": "{% broken", name: content})
    assert render(tmp_path, override=str(tmp_path / name))["text"] == "<s>!"


def test_a_gguf_file(tmp_path):
    tokens = {"ggml.tokens": ["<s>", "</s>"], "ggml.bos_token_id": 0, "ggml.eos_token_id": 1}
    tokens["ggml.padding_token_id"] = -1
    path = write_gguf(tmp_path / "model.gguf", tokens)
    assert render(path) == {"error": "no template"}
    write_gguf(path, tokens | {"chat_template": TOKENS, "chat_template.tool_use": "tools"})
    assert render(path)["text"].split() == ["<s>", "</s>", "False"]
    assert render(path, tools=TOOLS)["text"] == "tools"
    write(tmp_path, {"own.jinja": "{{ bos_token }}!"})
    assert render(path, override=str(tmp_path / "own.jinja"))["text"] == "<s>!"


def test_a_file_saved_on_windows(tmp_path):
    source = real_templates()["qwen3_5_think"]
    write(tmp_path, {"chat_template.jinja": "\ufeff" + (source + "\n").replace("\n", "\r\n")})
    assert render(tmp_path, tools=TOOLS)["text"] == reference_chat(source, MESSAGES, TOOLS)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"chat_template.jinja": "\n{% if %}"}, "chat_template.jinja, line 2: expected an expression"),
        ({"chat_template.jinja": "é".encode("utf-16")}, "chat_template.jinja, line 1: the text is not UTF-8"),
        ({"chat_template.jinja": " \n"}, "chat_template.jinja: the chat template is empty"),
        ({CONFIG: {"chat_template": 5}}, "a chat template must be a string"),
        (
            {CONFIG: {"chat_template": [{"name": "rag", "template": "x"}]}},
            "no chat template is named 'default'",
        ),
        ({CONFIG: {"chat_template": NAMED[:1]}}, "only for requests with tools"),
        ({CONFIG: []}, "must hold a JSON object"),
    ],
)
def test_bad_files(files, message, tmp_path):
    write(tmp_path, files)
    assert message in render(tmp_path)["error"]
