"""Serves on the CUDA back end: the emulator's, or with KRAIT_TEST_GPU=1 a real GPU's."""

import os
from contextlib import contextmanager

import pytest
from support.server import KRAIT, serve, with_gpus

ON_GPU = os.environ.get("KRAIT_TEST_GPU") == "1"
CUDA_KRAIT = KRAIT if ON_GPU else KRAIT.with_name("krait_emulated")
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="too slow for the emulator")
needs_emulator = pytest.mark.skipif(ON_GPU, reason="needs the emulator's planted faults")
# Or else the first server would take all the memory.
SMALL = ("--max-total-tokens", 32768, "--max-running-requests", 8)


@contextmanager
def serve_on_cuda(model, *flags, exit_code=0, **variables):
    options = {"program": CUDA_KRAIT, "env": with_gpus(**variables), "exit_code": exit_code}
    with serve(model, "--device", "cuda", *SMALL, *flags, **options) as server:
        assert "memory taken" in server.log(), f"it is not on a GPU:\n{server.log()}"
        yield server
