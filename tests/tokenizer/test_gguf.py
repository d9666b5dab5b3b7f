"""Tokenizers in GGUF files, against those that the files are made from."""

import functools
import json

import pytest
import transformers
from gguf import TokenType
from support.tokenizer_probe import ask, assert_equal_to, mixed_texts, refusal
from support.tokenizer_samples import byte_level, isolate, sentencepiece, write_gguf
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers, processors
from transformers.convert_slow_tokenizer import TikTokenConverter

MARKS = ["<|im_start|>", "<|im_end|>", "<think>", "<tool_call>"]
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
DIGITS = pre_tokenizers.Digits(individual_digits=True)
GPT2 = isolate(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+")
LLAMA3 = isolate(TikTokenConverter().pattern)
DEEPSEEK2_SCRIPTS = isolate("[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+")


def cased_words(excluded="", suffix=""):
    upper, lower = (rf"[{case}\p{{Lm}}\p{{Lo}}\p{{M}}{excluded}]" for case in (r"\p{Lu}\p{Lt}", r"\p{Ll}"))
    return "|".join(rf"[^\r\n\p{{L}}\p{{N}}]?{upper}{a}{lower}{b}{suffix}" for a, b in ("*+", "+*"))


# The options of each model's tokenizer.json.
KINDS = {
    "gpt-2": {"splits": [GPT2]},
    "olmo": {"splits": [GPT2], "nfc": True},
    "smollm": {"splits": [DIGITS, GPT2]},
    "llama-bpe": {"splits": [LLAMA3], "whole_words": True, "bos": True},
    "glm4": {"splits": [LLAMA3], "whole_words": True},
    "dbrx": {"splits": [LLAMA3]},
    "qwen2": {"splits": [transformers.Qwen2Tokenizer().backend_tokenizer.pre_tokenizer[0]], "nfc": True},
    "qwen35": {"splits": [transformers.Qwen3_5Tokenizer().backend_tokenizer.pre_tokenizer[0]], "nfc": True},
    "pixtral": {
        "splits": [isolate(cased_words() + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES)],
        "whole_words": True,
    },
    "kimi-k2": {
        "splits": [
            isolate(
                r"[\p{Han}]+|"
                + cased_words(r"&&[^\p{Han}]", CONTRACTION + "?")
                + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
                + SPACES
            )
        ],
        "whole_words": True,
    },
    "deepseek-v3": {
        "splits": [
            isolate(r"\p{N}{1,3}"),
            isolate("[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"),
            isolate(
                r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
                r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES
            ),
        ]
    },
    "deepseek-llm": {
        "splits": [
            isolate(r"[\r\n]"),
            isolate(r"\s?[\p{Lu}\p{Ll}\p{Lt}]+"),  # the same as the original's ranges in these texts
            isolate("\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"),
            isolate(r"\s+$"),
            DEEPSEEK2_SCRIPTS,
            DIGITS,
        ]
    },
    "deepseek-coder": {
        "splits": [*map(isolate, [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+"]), DEEPSEEK2_SCRIPTS, DIGITS]
    },
}


@functools.cache
def trained_json():
    """Without some merges, so that it matters whether whole words are looked up."""
    saved = json.loads(byte_level().to_str())
    del saved["model"]["merges"][::7]
    return json.dumps(saved)


def build(splits=(GPT2,), nfc=False, whole_words=False, bos=False):
    tokenizer = Tokenizer.from_str(trained_json())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, tokenizer.pre_tokenizer[0]])
    tokenizer.model.ignore_merges = whole_words
    tokenizer.add_special_tokens(MARKS[:2])
    tokenizer.add_tokens([AddedToken(mark, normalized=False) for mark in MARKS[2:]])
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    if bos:
        first = [(MARKS[0], tokenizer.token_to_id(MARKS[0]))]
        tokenizer.post_processor = processors.TemplateProcessing(f"{MARKS[0]} $A", special_tokens=first)
    return tokenizer


def metadata_of(tokenizer):
    """What a converter keeps, by the keys under "tokenizer.ggml."."""
    added = tokenizer.get_added_tokens_decoder()
    kinds = {
        id: TokenType.CONTROL if token.special else TokenType.USER_DEFINED for id, token in added.items()
    }
    ids = range(tokenizer.get_vocab_size())
    return {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": [tokenizer.id_to_token(id) for id in ids],
        "token_type": [int(kinds.get(id, TokenType.NORMAL)) for id in ids],
        "merges": [" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]],
        "bos_token_id": tokenizer.token_to_id(MARKS[0]),
        "eos_token_id": tokenizer.token_to_id(MARKS[1]),
    }


@pytest.fixture
def write(tmp_path):
    def write(metadata, name="model.gguf", **changes):
        return write_gguf(
            tmp_path / name, {f"ggml.{key}": value for key, value in (metadata | changes).items()}
        )

    return write


@pytest.mark.parametrize("pre", KINDS)
def test_byte_level(pre, write):
    reference = build(**KINDS[pre])
    assert_equal_to(reference, write(metadata_of(reference), pre=pre), mixed_texts(150, MARKS))


@pytest.mark.parametrize(("has_scores", "adds_space"), [(True, None), (False, None), (True, False)])
def test_sentencepiece(has_scores, adds_space, write):
    vocabulary = sentencepiece().get_vocab()
    tokens = sorted(vocabulary, key=vocabulary.get)
    types = [TokenType.UNKNOWN, *2 * [TokenType.CONTROL], *256 * [TokenType.BYTE]]
    types += [TokenType.NORMAL] * (len(tokens) - len(types))
    scores = [float(id * 37 % len(tokens) if has_scores else -id) for id in range(len(tokens))]
    merges = transformers.tokenization_utils_base.generate_merges(
        vocabulary, zip(tokens, scores, strict=True)
    )
    reference = transformers.LlamaTokenizer(
        vocabulary, merges, add_prefix_space=adds_space, add_bos_token=True
    )
    metadata = {
        "model": "llama",
        "tokens": tokens,
        "token_type": [*map(int, types)],
        "scores": scores if has_scores else [-1000.0] * len(tokens),
        "bos_token_id": 1,
        "add_space_prefix": adds_space,
    }
    assert_equal_to(reference.backend_tokenizer, write(metadata), mixed_texts(150, ["<s>", "</s>"]))


def test_token_types(write):
    metadata = metadata_of(build())
    size = len(metadata["tokens"])
    metadata["token_type"][-4:] = [
        TokenType.CONTROL,
        TokenType.NORMAL,
        TokenType.CONTROL,
        TokenType.USER_DEFINED,
    ]
    metadata["token_type"] = [*map(int, metadata["token_type"]), 5, 4, 3, 5]
    metadata["tokens"] += [f"[PAD{size}]", f"[PAD{size + 1}]", "<last>", f"[PAD{size + 3}]"]
    path = write(metadata)
    facts = ask(path, [{"token": token} for token in [*MARKS, "<last>"]])
    assert [fact["special"] for fact in facts] == [True, True, False, False, True]
    assert (facts[-1]["id"], facts[-1]["eos"], facts[-1]["size"]) == (size + 2, size - 3, size + 3)
    (decoded,) = ask(path, [{"ids": [*range(size - 1, size + 4)], "skip": False}])
    assert decoded["text"] == "<tool_call><last>"


def test_tokens_around_a_text_come_from_the_first_shard(write):
    metadata = metadata_of(build())
    second = write({}, "model-00002-of-00002.gguf")
    for pre, role in (("gpt-2", "bos"), ("llama-bpe", "eos")):
        flags = {"add_bos_token": role == "bos", "add_eos_token": role == "eos"}
        write(metadata, "model-00001-of-00002.gguf", pre=pre, **flags)
        assert ask(second, [{"text": "", "add": True}]) == [[metadata[f"{role}_token_id"]]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"pre": "qwen"},
            'pre "qwen" is not supported; give the original model\'s tokenizer with --tokenizer-path',
        ),
        ({"pre": None}, "pre is missing; give"),
        ({"model": "bert"}, 'model "bert" is not supported; give'),
        ({"tokens": None, "token_type": None}, "tokens is missing"),
        ({"tokens": [b"a", b"\xff", b"aa"]}, r'tokens has "\xff", which is not UTF-8'),
        ({"token_type": [1]}, "token_type must have a number for each of the 3 tokens"),
        ({"merges": None}, "merges is missing"),
        ({"merges": ["aa"]}, 'merges is damaged: "aa" is not a pair'),
        ({"merges": ["aa a"]}, 'merges is damaged: the merge of "aa" and "a"'),
        ({"model": "llama", "scores": [0.0, 0.0, float("nan")]}, "scores must have a number"),
    ],
)
def test_refusals(changes, message, write):
    tokens = {"tokens": ["a", "<s>", "aa"], "token_type": [1, 3, 1], "merges": ["a a"]}
    path = write({"model": "gpt2", "pre": "gpt-2"} | tokens, **changes)
    assert f"{path}: tokenizer.ggml.{message}" in refusal(path)
