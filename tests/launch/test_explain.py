"""`krait explain`, on the messages that SGLang prints for five common refusals."""

import json
import shlex

import pytest
from support.launch import check, ids, krait

ROUNDING = "--enable-mamba-cache-stochastic-rounding"

# The start of SGLang's message, its rule, and a command that gives it.
ERRORS = [
    (
        "CuteDSL MLA backend is only supported on Blackwell GPUs (SM100).",
        "cutedsl-mla-backend-is-only-supported-on-blackwell",
        "--attention-backend cutedsl_mla",
    ),
    (
        "--linear-attn-decode-backend flashinfer on SM100+ requires --mamba-ssm-dtype bfloat16, got None",
        "linear-attn-decode-backend-flashinfer-on-sm100",
        "--linear-attn-decode-backend flashinfer",
    ),
    (
        "--linear-attn-prefill-backend flashinfer on SM100+ requires CUDA 13+, got CUDA 12.9",
        "linear-attn-prefill-backend-flashinfer-on-sm100",
        "--linear-attn-prefill-backend flashinfer",
    ),
    (
        "Stochastic rounding for the Mamba SSM cache requires --mamba-ssm-dtype float16, got 'bfloat16'.",
        "stochastic-rounding-for-the-mamba-ssm-cache-requires",
        f"{ROUNDING} --mamba-ssm-dtype bfloat16",
    ),
    (
        "Stochastic rounding for the Mamba SSM cache with --mamba-backend triton requires SM100",
        "stochastic-rounding-for-the-mamba-ssm-cache-with",
        f"{ROUNDING} --mamba-ssm-dtype float16",
    ),
]


def explain(*words, text=""):
    done = krait("explain", "--format", "json", *words, text=text)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("message", "rule", "flags"), ERRORS)
def test_knows_the_line_the_log_and_the_id(message, rule, flags):
    wrapped = message.replace(" ", "\r\n    ", 3)
    log = f"warning: no_buffer only supports page_size=1\nTraceback:\n\x1b[31mValueError: {wrapped}\x1b[0m\n"
    for result in (explain(message), explain("--", message), explain(rule), explain(text=log)):
        assert ids(result["rules"]) == [rule]
    text = krait("explain", message).stdout
    assert all(part in text for part in ("Cause:", "When:", "Fix:", flags.split()[0]))


@pytest.mark.parametrize(("message", "rule", "flags"), ERRORS)
def test_fixes_the_command_wherever_it_fails(message, rule, flags):
    result = explain(message, "--", "--model-path", "org/model", *shlex.split(flags))
    assert result["errors"][0]["id"] == rule
    for failing in result["results"]:
        gpu, _, cuda = failing["target"].partition(" with CUDA ")
        assert check(result["fixed_args"], gpu, cuda)["ok"]


def test_a_bare_assertion_is_known_by_its_source_line():
    log = "    assert view.mamba_track_interval % view.page_size == 0\n           ^^^^\nAssertionError\n"
    assert ids(explain(text=log)["rules"]) == ["track-interval-page-multiple"]


def test_a_page_about_an_error_is_not_about_the_source_that_it_quotes():
    page = f'{ERRORS[3][0]}\n\nSource\n    raise ValueError("{ERRORS[4][0]}")\n'
    assert ids(explain(text=page)["rules"]) == [ERRORS[3][1]]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("unrecognized arguments: --mamba-scheduler-strategy x", "mean --mamba-radix-cache-strategy?"),
        ("unrecognized arguments: --attn-dp-size=2", "takes --attn-dp-size, so yours may be older."),
        ("ambiguous option: --cuda-graph-max-bs could match --a, --b", "mean --cuda-graph-max-bs-decode?"),
    ],
)
def test_says_what_became_of_a_flag(error, advice):
    result = explain(text=f"usage: sglang serve [-h]\nsglang serve: error: {error}\n")
    assert result["rules"][0]["cases"][0]["fix"].endswith(advice)


def test_says_when_the_command_does_not_give_the_error():
    result = explain("replayssm-cache-len", "--", "--model-path", "m")
    assert "not found to give replayssm-cache-len" in result["notes"][0]


def test_an_unknown_error_exits_with_1():
    done = krait("explain", text="RuntimeError: CUDA out of memory\n")
    assert (done.returncode, done.stdout) == (1, "")
