"""Which device serves, what the log says of it, and what happens when a GPU fails."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support.cuda import CUDA_KRAIT, needs_emulator, serve_on_cuda
from support.server import KRAIT, read_response, with_gpus

DUMMY = ("--load-format", "dummy")
REQUEST = {"input_ids": [1, 2], "sampling_params": {"max_new_tokens": 4000, "ignore_eos": True}}
HAS_GPU = Path("/dev/nvidiactl").exists() or any(
    vendor.read_text().strip() == "0x10de" for vendor in Path("/sys/bus/pci/devices").glob("*/vendor")
)


@pytest.fixture
def model(tmp_path):
    sizes = {"vocab_size": 300, "hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 4096}
    config = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 1, **sizes}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def dry_run(model, *flags, program=CUDA_KRAIT, **variables):
    command = [program, "serve", "--model-path", model, "--dry-run", *flags]
    return subprocess.run(command, capture_output=True, text=True, env=with_gpus(**variables), timeout=300)


def device_of(result):
    assert result.returncode == 0, result.stderr
    return re.search(r"--device +(\w+)", result.stdout)[1]


def test_auto_takes_a_gpu_that_passes_its_self_check(model):
    result = dry_run(model)
    assert device_of(result) == "cuda"
    assert re.fullmatch(r".* info: the .* passed its self-check in .*\n", result.stderr)


@needs_emulator
def test_auto_leaves_a_gpu_that_computes_wrongly(model):
    (model / "fault").write_text("zeros")
    result = dry_run(model, KRAIT_EMULATED_FAULT=str(model / "fault"))
    assert device_of(result) == "cpu"
    assert re.search("warning: Krait runs on the CPU, .* fails its self-check of matrix", result.stderr)


def test_an_unusable_gpu_is_a_warning_unless_it_was_asked_for(model):
    result = dry_run(model, "--base-gpu-id", "99")
    assert device_of(result) == "cpu"
    assert "runs on the CPU, because the GPU cannot be used: there is no GPU 99" in result.stderr
    result = dry_run(model, "--base-gpu-id", "99", "--device", "cuda")
    assert result.returncode == 1
    assert "--device cuda: there is no GPU 99" in result.stderr


@pytest.mark.parametrize(("flags", "hidden"), [(("--device", "cpu"), {}), ((), {"CUDA_VISIBLE_DEVICES": ""})])
def test_a_gpu_that_is_not_wanted_goes_unmentioned(model, flags, hidden):
    result = dry_run(model, *flags, **hidden)
    assert (device_of(result), result.stderr) == ("cpu", "")


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_without_a_gpu_only_a_command_that_asks_for_one_is_told(model):
    result = dry_run(model, program=KRAIT)
    assert (device_of(result), result.stderr) == ("cpu", "")
    result = dry_run(model, "--device", "cuda", program=KRAIT)
    assert device_of(result) == "cpu"
    assert "warning: --device cuda: this machine has no NVIDIA GPU" in result.stderr


def test_a_shortage_names_the_gpu(model):
    result = dry_run(model, "--device", "cuda", "--json-model-override-args", '{"hidden_size": 1048576}')
    name = re.search("Memory of the (.*)", result.stdout)[1]
    assert f"not enough memory on the {name}: one request needs" in result.stdout


@needs_emulator
def test_a_failure_ends_the_requests_and_the_server(model):
    fault = model / "fault"
    with serve_on_cuda(model, *DUMMY, exit_code=1, KRAIT_EMULATED_FAULT=str(fault)) as server:
        connections = [server.send("POST", "/generate", REQUEST | {"stream": each}) for each in (False, True)]
        server.wait_until(lambda: server.metric("num_running_reqs") == 2)
        fault.write_text("error")
        whole, streamed = map(read_response, connections)
        assert whole.status == 500
        assert "the GPU failed" in whole.json()["error"]["message"]
        assert "the GPU failed" in streamed.events()[-1]["error"]["message"]
        server.process.wait(60)
        assert "krait: the GPU failed" in server.log()


@needs_emulator
def test_the_watchdog_ends_a_server_whose_gpu_hangs(model):
    fault = model / "fault"
    flags = (*DUMMY, "--watchdog-timeout", 0.5)
    with serve_on_cuda(model, *flags, exit_code=1, KRAIT_EMULATED_FAULT=str(fault)) as server:
        fault.write_text("hang")
        with pytest.raises(ConnectionError):
            server.request("POST", "/generate", REQUEST)
        server.process.wait(60)
        assert "a step has not ended in 0.5 s" in server.log()
