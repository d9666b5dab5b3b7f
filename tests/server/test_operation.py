"""Starting, stopping, access and load."""

import json
import shutil
import signal
import subprocess
from contextlib import closing

import pytest
from safetensors.torch import load_file, save_file
from support.server import KRAIT, read_response, serve

SHORT = {
    "input_ids": [50, 51],
    "sampling_params": {"max_new_tokens": 4, "temperature": 0, "ignore_eos": True},
}
# Half a million steps on one slot: it runs until it is cancelled.
ENDLESS = {"prompt": [50], "max_tokens": 4000, "n": 128, "ignore_eos": True}
ONE_SLOT = ["--max-running-requests", 1, "--context-length", 4096, "--threads", 1]


def fail_to_start(*flags):
    result = subprocess.run([KRAIT, "serve", *map(str, flags)], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


def occupy(server, **changes):
    connection = server.send("POST", "/v1/completions", ENDLESS | changes)
    server.wait_until(lambda: server.metric("num_running_reqs") == 1)
    return connection


def copy_with_generation_config(model, folder, config):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder


def test_a_busy_port_is_reported_before_the_model_is_looked_at(server, tmp_path):
    line = fail_to_start("--model-path", tmp_path, "--port", server.port)
    assert f"port {server.port}: Address already in use" in line


def test_generation_config_gives_defaults_and_end_tokens(server, tiny_model, tmp_path):
    greedy = server.post("/generate", **SHORT)["output_ids"]
    model = copy_with_generation_config(tiny_model, tmp_path, {"top_k": 1, "eos_token_id": [greedy[2]]})
    with serve(model, "--dtype", "float32") as other:
        assert (
            other.post("/generate", input_ids=[50, 51])["output_ids"] == greedy[: greedy.index(greedy[2]) + 1]
        )


def test_a_bad_generation_config_is_named(tiny_model, tmp_path):
    model = copy_with_generation_config(tiny_model, tmp_path, {"top_p": 7})
    assert "generation_config.json: top_p must be" in fail_to_start("--model-path", model, "--port", 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_frees_the_slot_and_the_queue(tiny_model, stream):
    with serve(tiny_model, *ONE_SLOT) as server:
        expected = server.post("/generate", **SHORT)["output_ids"]
        for prompt in ([50], [50] * 4000):
            occupy(server, stream=stream, prompt=prompt).close()
            assert server.post("/generate", **SHORT)["output_ids"] == expected
            assert server.metric("num_queue_reqs") == server.metric("num_used_tokens") == 0
        assert server.metric("num_aborted_requests_total") > 128


def test_a_full_queue_asks_for_a_retry(tiny_model):
    with serve(tiny_model, *ONE_SLOT, "--max-queued-requests", 127) as server, closing(occupy(server)):
        response = server.request("POST", "/v1/completions", ENDLESS)
        assert (response.status, response.headers["Retry-After"]) == (429, "1")
        assert server.request("GET", "/health_generate").status == 200


def test_hundreds_wait_while_health_checks_are_answered(tiny_model):
    with serve(tiny_model, *ONE_SLOT) as server:
        expected = server.post("/generate", **SHORT)["output_ids"]
        with closing(occupy(server)):
            waiting = [server.send("POST", "/generate", SHORT) for _ in range(400)]
            server.wait_until(lambda: server.metric("num_queue_reqs") >= 400)
            assert server.request("GET", "/health").status == 200
        assert [read_response(each).json()["output_ids"] for each in waiting] == [expected] * 400


def test_preempted_requests_equal_their_solo_runs(tiny_model):
    prompts = [[50 + i] * 20 for i in range(4)]
    sampling = SHORT["sampling_params"] | {"max_new_tokens": 150}
    with serve(
        tiny_model, "--dtype", "float32", "--context-length", 256, "--max-total-tokens", 256
    ) as server:
        together = server.post("/generate", input_ids=prompts, sampling_params=sampling)
        assert sum(reply["meta_info"]["num_retractions"] for reply in together) > 0
        for prompt, reply in zip(prompts, together, strict=True):
            assert (
                reply["text"] == server.post("/generate", input_ids=prompt, sampling_params=sampling)["text"]
            )


def test_logits_that_are_not_finite_fail_their_request_alone(server, tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    weights = load_file(tiny_model / "model.safetensors")
    [embeddings] = [tensor for name, tensor in weights.items() if "embed_tokens" in name]
    embeddings[7] = float("nan")
    save_file(weights, tmp_path / "model.safetensors")
    expected = server.post("/generate", **SHORT)["output_ids"]
    with serve(tmp_path, "--dtype", "float32", "--max-running-requests", 2) as broken:
        for _ in range(20):
            bad = broken.send("POST", "/generate", {"input_ids": [7] * 100})
            assert broken.post("/generate", **SHORT)["output_ids"] == expected
            assert read_response(bad).status == 500
        [event] = broken.stream("/v1/completions", prompt=[7])
        assert "not finite" in event["error"]["message"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_requests_with_an_error_and_exits_cleanly(tiny_model, stop):
    with serve(tiny_model, *ONE_SLOT) as server:
        streaming = occupy(server, stream=True)
        queued = server.send("POST", "/v1/completions", ENDLESS)
        server.wait_until(lambda: server.metric("num_queue_reqs") > 128)
        server.process.send_signal(stop)
        assert "shutting down" in read_response(streaming).events()[-1]["error"]["message"]
        assert read_response(queued).status == 503
        assert server.process.wait() == 0


def test_the_key_guards_all_but_the_health_checks(tiny_model):
    with serve(tiny_model, "--api-key", "sesame") as server:
        for path in ("/v1/models", "/metrics", "/server_info", "/flush_cache", "/generate", "/missing"):
            for wrong in ("", "sesame", "Bearer sesam", "Bearer sesamE", "Bearer sesame2"):
                assert server.request("GET", path, headers={"Authorization": wrong}).status == 401
        assert (
            server.request("GET", "/health").status == server.request("GET", "/health_generate").status == 200
        )
        info = server.request("GET", "/server_info", headers={"Authorization": "bearer sesame"})
        assert info.status == 200
        assert "sesame" not in info.text + server.log()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
        ({"Origin": "http://example.com", "Host": "example.com"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://localhost:2", "Host": "LOCALHOST:2", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "[::1]:2"}, 200),
    ],
)
def test_only_the_servers_own_origin_may_drive_it(server, headers, status):
    assert server.request("POST", "/generate", SHORT, headers).status == status
