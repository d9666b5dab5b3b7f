"""Runs `krait check` and `krait explain`."""

import json
import os
import shlex
import subprocess

from support.server import KRAIT

COMMIT = "0132848"


def krait(*words, text="", variables=None):
    """With no variables but those given, so that no PyTorch, model or GPU of this machine is found."""
    environment = {"HF_HOME": os.devnull, "CUDA_VISIBLE_DEVICES": "", **(variables or {})}
    return subprocess.run(
        [KRAIT, *map(str, words)], input=text, capture_output=True, text=True, env=environment
    )


def check_json(*words, **keywords):
    done = krait("check", "--format", "json", *words, **keywords)
    assert done.returncode in (0, 1), done.stderr
    result = json.loads(done.stdout)
    assert result["ok"] == (done.returncode == 0)
    return result


def check(flags, gpu="h100", cuda="12.8", version=COMMIT, model="org/model", **keywords):
    words = ["--model-path", model, *shlex.split(flags)] if isinstance(flags, str) else flags
    target = ["--gpu", gpu, "--cuda", cuda, "--sglang-version", version]
    return check_json("--engine", "sglang", *target, "--", *words, **keywords)


def ids(findings):
    return [finding["id"] for finding in findings]


def fixed_flags(result):
    """The fixed command, less its leading --model-path MODEL."""
    return shlex.join(result["fixed_args"][2:])
