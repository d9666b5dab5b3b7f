"""A special token typed in a message stays text."""

import random

import pytest
from support.tokenizer_probe import ask, mixed_texts
from support.tokenizer_samples import byte_level, save
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

SPECIAL = "<｜end｜>"
STAND_IN = "<#>"
REWRITE = normalizers.Sequence([normalizers.NFD(), normalizers.Replace(" ", "▁"), normalizers.Lowercase()])


def make_tokenizer(special, normalizer, normalized):
    tokenizer = byte_level([pre_tokenizers.Digits()], normalizer)
    tokenizer.add_tokens([AddedToken(special, special=True, normalized=normalized), "<think>"])
    return tokenizer


def request(parts):
    """`parts` are pairs of a text and whether it is quoted."""
    text, quoted = b"", []
    for part, is_quoted in parts:
        if is_quoted:
            quoted.append([len(text), len(text) + len(part.encode())])
        text += part.encode()
    return {"text": text.decode(), "quoted": quoted}


@pytest.mark.parametrize(("normalizer", "normalized"), [(None, False), (None, True), (REWRITE, True)])
def test_only_the_templates_special_tokens_count(normalizer, normalized, tmp_path):
    tokenizer = make_tokenizer(SPECIAL, normalizer, normalized)
    # The reference knows the special token by another spelling, which only the template uses.
    reference = Tokenizer.from_str(tokenizer.to_str().replace(SPECIAL, STAND_IN))
    rng = random.Random(0)
    texts = mixed_texts(200, [SPECIAL, "<think>"])
    chats = [rng.sample(texts, 3) for _ in range(200)]
    requests = [
        request([part for text in chat for part in ((text, True), (SPECIAL, False))]) for chat in chats
    ]
    for chat, ids in zip(chats, ask(save(tokenizer, tmp_path), requests), strict=True):
        assert ids == reference.encode("".join(text + STAND_IN for text in chat)).ids, ascii(chat)


def test_a_special_token_that_is_partly_quoted(tmp_path):
    tokenizer = make_tokenizer(SPECIAL, None, False)
    as_token = tokenizer.encode(SPECIAL).ids
    tokenizer.encode_special_tokens = True
    as_text = tokenizer.encode(SPECIAL).ids
    requests = [
        request([(SPECIAL[:1], True), (SPECIAL[1:], False)]),
        request([(SPECIAL[:-1], False), (SPECIAL[-1:], True)]),
        request([(SPECIAL[:2], False), (SPECIAL[2:4], True), (SPECIAL[4:], False)]),
        request([(SPECIAL[:2], False), ("", True), (SPECIAL[2:], False)]),
    ]
    assert ask(save(tokenizer, tmp_path), requests) == [as_text, as_text, as_text, as_token]
