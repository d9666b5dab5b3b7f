import json
import subprocess

from support.server import KRAIT


def bench(model, *flags):
    command = [KRAIT, "bench", "--model-path", model, "--repeats", "1", "--output-tokens", "3", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_reports_each_workload_against_its_limit(tiny_model):
    report = json.loads(bench(tiny_model, "--quantization", "int4", "--format", "json").stdout)
    workloads = [(row["name"], row["sequences"], row["tokens"]) for row in report["results"]]
    assert workloads == [("prefill", 1, 512), ("decode", 1, 3), ("batched decode", 16, 3)]
    assert all(row["tokens_per_second"] > 0 and row["share_of_limit"] > 0 for row in report["results"])


def test_refuses_what_cannot_run(tiny_model):
    assert "do not fit" in bench(tiny_model, "--context-length", "64").stderr
    assert "--batch-size takes a whole number" in bench(tiny_model, "--batch-size", "2x").stderr
