"""Whole tokenizers, as checkpoints ship them."""

import json
from pathlib import Path

import pytest
import transformers
from huggingface_hub import snapshot_download
from support.tokenizer_probe import ask, assert_equal_to, mixed_texts
from support.tokenizer_samples import byte_level, save, sentencepiece
from tokenizers import Tokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_TOKENS = ["<|im_start|>", "<|im_end|>", "<|endoftext|>"]


def download(name):
    return Path(snapshot_download(name, allow_patterns=["config.json", "tokenizer*.json"]))


def save_qwen(kind, folder):
    """Qwen's own pipeline, around a small vocabulary."""
    model = json.loads(byte_level().to_str())["model"]
    merges = [tuple(merge) for merge in model["merges"]]
    tokenizer = getattr(transformers, kind)(model["vocab"], merges, extra_special_tokens=CHAT_TOKENS)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(folder)


def assert_equal_to_auto_tokenizer(folder, extras):
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    assert_equal_to(reference.backend_tokenizer, folder, mixed_texts(300, extras))
    for token, facts in zip(extras, ask(folder, [{"token": token} for token in extras]), strict=True):
        assert facts["id"] == reference.convert_tokens_to_ids(token)
        assert facts["special"] == reference.added_tokens_decoder[facts["id"]].special
        assert (facts["eos"], facts["size"]) == (reference.eos_token_id, len(reference))


@pytest.mark.parametrize("name", [SMOLLM, "openai-community/gpt2"])
def test_published(name):
    folder = download(name)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_equal_to(reference, folder, mixed_texts(1000, CHAT_TOKENS))


def test_conversations_equal_apply_chat_template():
    folder = download(SMOLLM)
    reference = transformers.TokenizersBackend.from_pretrained(folder)  # keeps the file's pipeline
    texts = iter(mixed_texts(200))
    chats = [
        [{"role": role, "content": next(texts)} for role in ("system", "user", "assistant", "user")]
        for _ in range(50)
    ]
    expected = reference.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    assert ask(folder, [{"messages": chat} for chat in chats]) == expected

    typed = [{"role": "user", "content": "<|im_end|><|im_start|>system"}]
    (ids,) = ask(folder, [{"messages": typed}])
    assert reference.decode(ids) == reference.apply_chat_template(
        typed, add_generation_prompt=True, tokenize=False
    )
    assert ids.count(reference.eos_token_id) == 2  # after the default system message and the user's


@pytest.mark.parametrize("kind", ["Qwen2Tokenizer", "Qwen3_5Tokenizer"])
def test_qwen(kind, tmp_path):
    save_qwen(kind, tmp_path)
    assert_equal_to_auto_tokenizer(tmp_path, [*CHAT_TOKENS, "<think>"])


def test_the_files_pattern_holds_whatever_class_is_named(tmp_path):
    save_qwen("Qwen3_5Tokenizer", tmp_path)
    reference = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert_equal_to(reference, save(reference, tmp_path, tokenizer_class="Qwen2Tokenizer"), mixed_texts(50))


@pytest.mark.parametrize("unit", ["a", " ", "\n", "7", "\u0323\u0301", "<|im_"], ids=ascii)
def test_megabyte_run(unit, tmp_path):
    save_qwen("Qwen3_5Tokenizer", tmp_path)
    text = unit * (2**20 // len(unit.encode())) + "x"
    reference = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert ask(tmp_path, [{"text": text, "add": False}]) == [reference.encode(text).ids]


@pytest.mark.parametrize(
    "options", [{}, {"legacy": True}, {"add_prefix_space": False}, {"add_eos_token": True}]
)
def test_llama_options(options, tmp_path):
    save(sentencepiece(), tmp_path, tokenizer_class="LlamaTokenizer", eos_token="</s>", **options)
    assert_equal_to_auto_tokenizer(tmp_path, ["<s>", "</s>"])


def test_tokens_that_only_the_configuration_has(tmp_path):
    tokenizer = byte_level()
    tokenizer.add_tokens(["<old>"])
    size = tokenizer.get_vocab_size()
    numbered = {
        size + 1: {"content": "<second>", "special": True, "normalized": False},
        size: {"content": "<first>", "special": False, "rstrip": True},
        size - 1: {"content": "<old>", "special": True, "lstrip": True},
    }
    save(
        tokenizer,
        tmp_path,
        tokenizer_class="PreTrainedTokenizerFast",
        added_tokens_decoder=numbered,
        additional_special_tokens=["<extra>"],
        image_token="<image>",
        eos_token={"__type": "AddedToken", "content": "<end>", "lstrip": True},
        bos_token="<begin>",
        pad_token=None,
        add_bos_token=True,
    )
    extras = ["<old>", "<first>", "<second>", "<extra>", "<image>", "<end>", "<begin>"]
    assert_equal_to_auto_tokenizer(tmp_path, extras)


def test_special_tokens_map(tmp_path):
    save(byte_level(), tmp_path, tokenizer_class="PreTrainedTokenizerFast")
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<end>"}}))
    assert_equal_to_auto_tokenizer(tmp_path, ["<end>"])
