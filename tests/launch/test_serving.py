"""`krait serve` with commands written for SGLang."""

import re
import shlex

import pytest
from support.launch import krait
from support.server import serve

# Between them, every combination that SGLang's five common errors refuse.
PASTED = [
    "--tp 8 --mem-frac 0.8 --trust-remote-code --attention-backend cutedsl_mla --speculative-algo NGRAM "
    "--enable-mamba-cache-stochastic-rounding --mamba-ssm-dtype bfloat16 --reasoning-parser nano_v3",
    "--tensor-parallel-size=2 --linear-attn-backend flashinfer --enable-linear-replayssm "
    "--mamba-scheduler-strategy extra_buffer --enable-mamba-cache-stochastic-rounding "
    "--mamba-ssm-dtype float16",
]
REQUEST = {
    "input_ids": [50, 51],
    "sampling_params": {"max_new_tokens": 8, "temperature": 0, "ignore_eos": True},
}


@pytest.fixture(scope="module")
def plain_output(tiny_model):
    with serve(tiny_model, "--threads", 1) as server:
        return server.post("/generate", **REQUEST)["output_ids"]


@pytest.mark.parametrize("flags", PASTED)
def test_a_pasted_command_serves_and_says_what_differs(tiny_model, plain_output, flags):
    with serve(tiny_model, "--threads", 1, *shlex.split(flags)) as server:
        assert server.post("/generate", **REQUEST)["output_ids"] == plain_output
        assert "Krait serves the whole model on one device" in server.log()
        assert server.log().count("-backend") == 1


def test_a_dry_run_needs_no_weights_and_names_each_origin(tiny_model, tmp_path):
    (tmp_path / "config.json").write_bytes((tiny_model / "config.json").read_bytes())
    config = tmp_path / "server.yaml"
    config.write_text("port: 1\nmax-running-requests: 3\napi-key: hunter2\n")
    done = krait("serve", tmp_path, "--config", config, "--port", 2, "--context-length", "1k", "--dry-run")
    assert done.returncode == 0, done.stderr
    for line in (
        "--port +2 +command line",
        f"--max-running-requests +3 +{re.escape(str(config))}:2",
        "--context-length +1000 +command line, as 1k",
        "--host +127.0.0.1 +default",
        "--threads +[0-9]+ +this machine",
        "Weights +[0-9.]+ [kM]B",
    ):
        assert re.search(line, done.stdout), done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_more_requests_than_fit_leave_room_for_the_context(tiny_model):
    done = krait("serve", tiny_model, "--max-running-requests", 2_000_000_000, "--dry-run")
    assert re.search("--context-length +4096 ", done.stdout), done.stdout


def test_a_dry_run_sizes_a_model_that_does_not_fit(tiny_model):
    done = krait("serve", tiny_model, "--mem-fraction-static", 1e-6, "--dry-run")
    assert done.returncode == 0, done.stderr
    assert re.search("Weights +[0-9.]+ [kM]B.*cannot serve it: not enough memory", done.stdout, re.DOTALL)
