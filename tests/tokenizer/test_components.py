"""Each component of tokenizer.json against the tokenizers library."""

import itertools
import json

import pytest
from support.tokenizer_probe import SAMPLES, ask, assert_equal_to, mixed_texts, refusal
from support.tokenizer_samples import byte_level, isolate, save, sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]

PATTERNS = [
    r"(?i:'s|'t|'re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"[\p{Han}]+|[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r"[一-龥぀-ゟ゠-ヿ]+|[!#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+| ?[\p{P}\p{S}]+",
    r"\p{Hiragana}+|\P{^Katakana}+|\p{Devanagari}+",
    r"\w+|[^\W\d]|\W\W",
    r"\s+$|^\S",
    r"(?m:\r.)|\h+|\v|[\u0e00-\u0e7f]{2}|\x{1F44D}",
    r"\d{1,3}+|(?:a|b){2}?c|\p{L}{1,2}?",
    r"[a||~~]+|[]x]|[+--]+",
    r"\d{1,3}(?=(?:\d{3})*\b)",
    r"(?=\d)|a*",
]

SPLITS = [
    *(pre.Split(Regex(r"\s|\d"), behavior, invert) for behavior in BEHAVIORS for invert in (False, True)),
    *(isolate(pattern) for pattern in PATTERNS),
    pre.Split("**", "isolated"),
    pre.Digits(individual_digits=True),
    pre.Digits(individual_digits=False),
    pre.Punctuation("contiguous"),
    pre.Whitespace(),
    pre.WhitespaceSplit(),
    pre.CharDelimiterSplit("."),
]

NORMALIZERS = [
    normalizers.NFC(),
    normalizers.NFD(),
    normalizers.NFKC(),
    normalizers.NFKD(),
    normalizers.Lowercase(),
    normalizers.Strip(),
    normalizers.Strip(left=False),
    normalizers.Sequence([normalizers.Replace(Regex(r"\s+"), " "), normalizers.Prepend("é")]),
]


def name(component):
    return ascii(str(component))[:60]


@pytest.fixture(scope="module")
def trained():
    return byte_level().to_str()


@pytest.fixture
def tokenizer(trained):
    return Tokenizer.from_str(trained)


def check(tokenizer, folder, extras=()):
    assert_equal_to(Tokenizer.from_str(tokenizer.to_str()), save(tokenizer, folder), mixed_texts(150, extras))


@pytest.mark.parametrize("split", SPLITS, ids=name)
def test_pre_tokenizer(split, tokenizer, tmp_path):
    tokenizer.pre_tokenizer = pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    check(tokenizer, tmp_path)


@pytest.mark.parametrize("normalizer", NORMALIZERS, ids=name)
def test_normalizer(normalizer, tokenizer, tmp_path):
    tokenizer.normalizer = normalizer
    check(tokenizer, tmp_path)


def test_prefix_space_and_template(tokenizer, tmp_path):
    tokenizer.add_special_tokens(["<a>", "<b>"])
    tokens = [(token, tokenizer.token_to_id(token)) for token in ("<a>", "<b>")]
    tokenizer.pre_tokenizer = pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)])
    template = processors.TemplateProcessing("<a> <b> $A <b>", special_tokens=tokens)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    check(tokenizer, tmp_path, ["<a>"])


@pytest.mark.parametrize("normalizer", [None, normalizers.Lowercase()], ids=name)
def test_added_tokens(normalizer, tokenizer, tmp_path):
    options = ["special", "normalized", "single_word", "lstrip", "rstrip"]
    contents = ["<T>", "<T>>", "T>", "fox", "   ", "<｜é▁｜>", "é"]
    tokenizer.normalizer = normalizer
    tokenizer.add_tokens(contents)
    for flags in itertools.product([False, True], repeat=len(options)):
        contents.append(f"t{len(contents)}x")
        tokenizer.add_tokens([AddedToken(contents[-1], **dict(zip(options, flags, strict=True)))])
    check(tokenizer, tmp_path, contents + [content.swapcase() for content in contents])


def test_sentencepiece(tmp_path):
    check(sentencepiece(), tmp_path, ["<s>", "</s>"])


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(scheme, split, tmp_path):
    tokenizer = sentencepiece()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=split)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    check(tokenizer, tmp_path, ["<s>", "</s>"])


@pytest.mark.parametrize(("unknown", "fuse"), [(None, False), ("<unk>", False), ("<unk>", True)])
def test_unknown_characters(unknown, fuse, tmp_path):
    tokenizer = sentencepiece()
    tokenizer.model.byte_fallback = False
    tokenizer.model.unk_token = unknown
    tokenizer.model.fuse_unk = fuse
    check(tokenizer, tmp_path)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_as_strings(ignore_merges, trained, tmp_path):
    data = json.loads(trained)
    data["model"]["merges"] = [" ".join(merge) for merge in data["model"]["merges"][:100]]
    data["model"]["ignore_merges"] = ignore_merges
    data["pre_tokenizer"]["pretokenizers"][0]["use_regex"] = True
    text = json.dumps(data, sort_keys=True, indent=1)  # the merges now precede the vocabulary
    (tmp_path / "tokenizer.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_equal_to(Tokenizer.from_str(text), tmp_path, mixed_texts(150))


def test_word_level(tmp_path):
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre.Whitespace()
    tokenizer.train_from_iterator(SAMPLES, trainers.WordLevelTrainer(special_tokens=["[UNK]"]))
    check(tokenizer, tmp_path)


def test_long_repetition_of_a_group(tokenizer, tmp_path):
    tokenizer.pre_tokenizer = pre.Sequence([isolate("(?:ab|c)+"), pre.ByteLevel(use_regex=False)])
    text = "abc" * 30_000
    assert ask(save(tokenizer, tmp_path), [{"text": text, "add": False}]) == [tokenizer.encode(text).ids]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("normalizer", {"type": "Precompiled"}, 'normalizer "Precompiled" is not supported'),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, 'pre-tokenizer "UnicodeScripts" is not supported'),
        ("pre_tokenizer", {"type": "Split", "pattern": {"Regex": "(a{2}+\\"}}, "pattern"),
        ("pre_tokenizer", {"type": "Digits"}, "individual_digits"),
        ("post_processor", {"type": "BertProcessing"}, 'post-processor "BertProcessing" is not supported'),
        ("decoder", {"type": "CTC"}, "CTC"),
        ("model", {"type": "WordPiece", "vocab": {"a": 0}}, '"WordPiece" is not supported'),
        ("model", {"type": "Unigram", "vocab": [["a", 0.0]]}, '"Unigram" is not supported'),
        ("model", {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}, "the vocabulary lacks"),
        ("model", {"type": "BPE", "vocab": {"a": 0}, "merges": [["a"]]}, "not a pair"),
        ("model", {"type": "BPE", "vocab": {"a": 2**40}}, "token id 1099511627776"),
        ("model", {"type": "BPE", "vocab": {"a": 0}, "end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        ("model", {"type": "BPE", "vocab": {}}, "vocabulary is empty"),
    ],
)
def test_refusal_names_the_cause(key, value, cause, trained, tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(json.loads(trained) | {key: value}))
    line = refusal(tmp_path)
    assert cause in line and "tokenizer.json" in line


def test_missing_or_cut_file(trained, tmp_path):
    assert "No such file" in refusal(tmp_path)
    for size in (0, 1, len(trained) // 2, len(trained) - 1):
        (tmp_path / "tokenizer.json").write_text(trained[:size])
        assert "tokenizer.json: it is not the JSON of a tokenizer" in refusal(tmp_path)


def test_text_that_is_not_utf8(tokenizer, tmp_path):
    assert "not valid UTF-8 at byte 2" in refusal(save(tokenizer, tmp_path), [{"bytes": list(b"ab\xe2\x82")}])
