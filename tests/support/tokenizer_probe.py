"""Calls Krait's tokenizer, and makes text that is hard to tokenize."""

import json
import random
import subprocess
import unicodedata

from support.server import KRAIT

PROBE = KRAIT.with_name("tokenizer_probe")

SAMPLES = [
    "",
    "The quick brown fox isn't here; they'RE gone, and I'\u017f odd.",
    "नमस्ते दुनिया, हिन्दी में क्षत्रिय क़िला",
    "สวัสดีชาวโลก น้ำที่นี่ไม่ใช่",
    unicodedata.normalize("NFD", "Tiếng Việt rất đẹp, người Nguyễn"),
    "👨\u200d👩\u200d👧 👍🏽 ❤\ufe0f 🇻🇳 1\ufe0f\u20e3",
    "你好，世界。「こんにちは」カタカナー、々 " + unicodedata.normalize("NFD", "한국어"),
    "مَرْحَبًا ١٢٣ Привет İstanbul ΟΔΟΣ Straße ﬁ ½ Ⅻ ² Ⓐ \u212b \ufdfa",
    "def f(x):\r\n\treturn x**2  # 1234567 + 3.14e-10\n\n\n1. a_b $c |d| ~e --f [g]/\n",
    " a  b   1\u00a0c\u180ed\u2003e\u0085f\x0b\x1cg\u2028h\u3000\u200b\ufeff\x00 \u2581 ",
    "a\u0323\u0307\u0301 q\u0307\u0323 \u0301 >\u0338",
]


def mixed_texts(count, extras=()):
    """The samples, then seeded splices of them and of `extras`."""
    rng = random.Random(0)

    def fragment():
        if rng.random() < 0.4:
            return rng.choice([" ", "  ", "\n", *extras])
        sample = rng.choice(SAMPLES[1:])
        start = rng.randrange(len(sample))
        return sample[start : start + rng.randint(1, 10)]

    return SAMPLES + ["".join(fragment() for _ in range(rng.randint(1, 10))) for _ in range(count)]


def run(folder, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    return subprocess.run([PROBE, folder], input=lines.encode(), capture_output=True, timeout=120)


def ask(folder, requests):
    result = run(folder, requests)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def refusal(folder, requests=()):
    result = run(folder, requests)
    assert result.returncode == 1
    (line,) = result.stderr.decode().splitlines()
    return line


def assert_equal_to(reference, folder, texts):
    """Compares encoding and decoding with a `tokenizers.Tokenizer`."""
    for flag in (False, True):
        expected = [reference.encode(text, add_special_tokens=flag).ids for text in texts]
        encoded = ask(folder, [{"text": text, "add": flag} for text in texts])
        decoded = ask(folder, [{"ids": ids, "skip": flag} for ids in expected])
        for text, ids, our_ids, ours in zip(texts, expected, encoded, decoded, strict=True):
            assert our_ids == ids, ascii(text)
            assert ours["text"] == "".join(ours["pieces"]) == reference.decode(ids, flag), ascii(text)
