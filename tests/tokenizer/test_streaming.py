"""Decoding of any ids at all, token by token."""

import random

from support.tokenizer_probe import ask
from support.tokenizer_samples import byte_level, save, sentencepiece

EMOJI = "🦀".encode()


def pieces(folder, ids):
    (answer,) = ask(folder, [{"ids": ids, "skip": False}])
    assert "".join(answer["pieces"]) == answer["text"]
    return answer["pieces"]


def byte_ids(tokenizer, folder):
    """The id of each single byte's token."""
    facts = ask(save(tokenizer, folder), [{"token": token} for token in tokenizer.get_vocab()])
    return {token["bytes"][0]: token["id"] for token in facts if len(token["bytes"]) == 1}


def test_random_ids_decode_as_in_the_reference(tmp_path):
    tokenizer = byte_level()
    tokenizer.add_special_tokens(["<end>"])
    size = tokenizer.get_vocab_size()
    rng = random.Random(0)
    ranges = [(0, 256), (0, 256), (0, size), (size - 1, size + 2)]  # the last reaches past the vocabulary
    requests = [
        {"ids": [rng.randrange(*rng.choice(ranges)) for _ in range(20)], "skip": rng.random() < 0.5}
        for _ in range(2000)
    ]
    for request, answer in zip(requests, ask(save(tokenizer, tmp_path), requests), strict=True):
        assert (
            answer["text"] == "".join(answer["pieces"]) == tokenizer.decode(request["ids"], request["skip"])
        )


def test_byte_level_characters_come_out_as_soon_as_they_are_whole(tmp_path):
    ids = byte_ids(byte_level(), tmp_path)
    assert pieces(tmp_path, [ids[byte] for byte in EMOJI]) == ["", "", "", "🦀", ""]
    assert pieces(tmp_path, [ids[byte] for byte in EMOJI[:3]]) == ["", "", "", "\ufffd"]
    assert pieces(tmp_path, [ids[byte] for byte in b"\x80\xf0\x9f<"]) == ["\ufffd", "", "", "\ufffd<", ""]
    assert pieces(tmp_path, [-1, ids[ord("a")], 2**31 - 1]) == ["", "a", "", ""]


def test_byte_tokens_lose_only_the_bad_bytes(tmp_path):
    tokenizer = sentencepiece()
    save(tokenizer, tmp_path)
    emoji = [tokenizer.token_to_id(f"<0x{byte:02X}>") for byte in EMOJI]
    assert pieces(tmp_path, emoji) == ["", "", "", "🦀", ""]
    assert "".join(pieces(tmp_path, emoji[:3])) == tokenizer.decode(emoji[:3])
    # The reference would give up the whole run of byte tokens, and with it the good character.
    assert "".join(pieces(tmp_path, emoji + emoji[:2])) == "🦀\ufffd\ufffd"
