"""Compares `krait check` with a real SGLang release on generated commands, or with a file of cases.

For each command: whether it passes, which error comes first (SGLang's own text, named by `krait explain`),
the resolved values, and whether SGLang takes the proposed fix.
"""

import argparse
import itertools
import json
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from commands import Case, generate, write_models
from oracle import RELEASES, Oracle, add_packages_option

KRAIT = Path(__file__).parents[2] / "build/bin/krait"

COMPARED = [
    *("--attention-backend", "--prefill-attention-backend", "--decode-attention-backend", "--kv-cache-dtype"),
    *("--page-size", "--chunked-prefill-size", "--disable-radix-cache", "--disable-overlap-schedule"),
    *("--mamba-backend", "--mamba-ssm-dtype", "--mamba-radix-cache-strategy", "--mamba-track-interval"),
    *("--linear-attn-decode-backend", "--linear-attn-prefill-backend", "--linear-attn-verify-backend"),
    *("--speculative-algorithm", "--speculative-num-steps", "--speculative-eagle-topk"),
    *("--speculative-num-draft-tokens", "--max-running-requests", "--enable-page-major-kv-layout"),
]

# What was compared, and how the two differ. Nothing if they agree.
Comparison = tuple[str, str | None]


def krait(*words: str, text: str = "") -> Any:
    done = subprocess.run([KRAIT, *words], input=text, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        raise RuntimeError(f"krait {shlex.join(words)}: {done.stderr}")
    return json.loads(done.stdout)


def check(version: str, gpu: str, cuda: str | None, words: list[str]) -> Any:
    target = ["--gpu", gpu, *(["--cuda", cuda] if cuda else [])]
    return krait(
        "check", "--engine=sglang", "--format=json", "--sglang-version", version, *target, "--", *words
    )


def difference(expected: object, ours: object) -> str | None:
    return None if expected == ours else f"expected {expected}, got {ours}"


def value_differences(expected: dict[str, Any], ours: dict[str, Any]) -> str | None:
    unequal = [
        f"{flag}: {difference(value, ours.get(flag))}"
        for flag, value in expected.items()
        if value != ours.get(flag)
    ]
    return "; ".join(unequal) or None


def last_line(error: str) -> str:
    return " ".join(error.strip().splitlines()[-3:])[-300:]


def compare_with_release(oracle: Oracle, version: str, case: Case) -> Iterator[Comparison]:
    real = oracle.run(case.words, COMPARED)
    ours = check(version, case.hardware.gpu, case.hardware.cuda, case.words)
    first = ours["errors"][0]["id"] if ours["errors"] else None
    agree = ours["ok"] == (real.error is None)
    yield "verdict", None if agree else f"SGLang: {last_line(real.error or 'passes')}; Krait: {first}"
    if real.error and first:
        named = [rule["id"] for rule in krait("explain", "--format=json", text=real.error)["rules"]]
        yield (
            "first error",
            None if named[:1] == [first] else f"SGLang: {named} {last_line(real.error)}; Krait: {first}",
        )
    elif agree:
        yield "resolved values", value_differences(real.resolved, ours["resolved"])
    if first:
        yield "a fix is found", None if ours["fix"] else "none"
    if ours["fix"]:
        error = oracle.run(ours["fixed_args"], []).error
        yield "the fix passes", error and f"{shlex.join(ours['fixed_args'][2:])}: {last_line(error)}"


def generated(options: argparse.Namespace) -> Iterator[tuple[str, Iterator[Comparison]]]:
    oracle = Oracle(options.sglang_version, options.packages)
    with tempfile.TemporaryDirectory() as folder:
        cases = generate(options.count, options.seed, options.models or write_models(Path(folder)))
        for hardware, group in itertools.groupby(cases, key=lambda case: case.hardware):
            oracle.use(hardware)
            for case in group:
                name = (
                    f"{hardware.gpu} {hardware.cuda} {Path(case.words[1]).name} {shlex.join(case.words[2:])}"
                )
                yield name, compare_with_release(oracle, options.sglang_version, case)


def compare_with_record(version: str, case: dict[str, Any]) -> Iterator[Comparison]:
    ours = check(version, case["gpu"], case["cuda"], shlex.split(case["args"]))
    yield "errors", difference(case["errors"], [error["id"] for error in ours["errors"]])
    yield "resolved values", value_differences(case["resolved"], ours["resolved"])
    if case["errors"]:
        again = check(version, case["gpu"], case["cuda"], ours["fixed_args"] or ["--no-fix"])
        yield "the fix passes", difference([], again["errors"])


def recorded(options: argparse.Namespace) -> Iterator[tuple[str, Iterator[Comparison]]]:
    for line in options.cases.read_text().splitlines():
        case = json.loads(line)
        yield case["args"], compare_with_record(options.sglang_version, case)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sglang-version", default=RELEASES[-1])
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--cases", type=Path, help="JSON lines of {args, gpu, cuda, errors, resolved} to use instead"
    )
    parser.add_argument(
        "--models", type=Path, nargs="+", help="folders with a config.json, in place of made-up models"
    )
    add_packages_option(parser)
    options = parser.parse_args()

    compared: Counter[str] = Counter()
    agreed: Counter[str] = Counter()
    for name, comparisons in recorded(options) if options.cases else generated(options):
        for what, unequal in comparisons:
            compared[what] += 1
            agreed[what] += unequal is None
            if unequal:
                print(f"{what}: {unequal}\n    {name}")
    for what, count in compared.items():
        print(f"SGLang {options.sglang_version}, {what}: {agreed[what]} of {count}")
    return 0 if agreed == compared else 1


if __name__ == "__main__":
    sys.exit(main())
