"""Starting, stopping, access and load."""

import json
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack, closing

import pytest
from safetensors.torch import load_file, save_file
from support.server import KRAIT, read_response, serve

SHORT = {
    "input_ids": [50, 51],
    "sampling_params": {"max_new_tokens": 4, "temperature": 0, "ignore_eos": True},
}
# Half a million steps on one slot: it runs until it is cancelled.
ENDLESS = {"prompt": [50], "max_tokens": 4000, "n": 128, "ignore_eos": True}
AGENT_PATHS = ["/v1/messages", "/v1/responses"]
AGENT = {"messages": [{"role": "user", "content": "Hi"}], "input": "Hi", "max_tokens": 2}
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


def enqueue(server, path, body):
    """Returns once the request waits behind the one that occupies the server."""

    def arrivals():  # each endless choice that leaves the queue has a prompt of one token
        text = server.request("GET", "/metrics").text
        return sum(
            map(float, re.findall(r"^sglang:(?:num_queue_reqs|prompt_tokens_total){.*} (\S+)$", text, re.M))
        )

    before = arrivals()
    connection = server.send("POST", path, body)
    server.wait_until(lambda: arrivals() > before)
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
        response = server.request("POST", "/v1/messages", AGENT)
        assert (response.headers["Retry-After"], response.json()["error"]["type"]) == (
            "1",
            "rate_limit_error",
        )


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


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGTERM, signal.SIGTERM]])
def test_a_signal_ends_requests_with_an_error_and_exits_cleanly(tiny_model, signals):
    with serve(tiny_model, *ONE_SLOT) as server:
        streaming = occupy(server, stream=True)
        queued = enqueue(server, "/v1/completions", ENDLESS)
        long = AGENT | {"stream": True, "max_tokens": 4000, "ignore_eos": True}
        others = [enqueue(server, path, long) for path in AGENT_PATHS]
        for each in signals[:-1]:
            server.process.send_signal(each)
            server.wait_until(lambda: "Finishing 4 requests" in server.log())
        server.process.send_signal(signals[-1])
        assert "shutting down" in read_response(streaming).events()[-1]["error"]["message"]
        assert read_response(queued).status == 503
        message, response = (read_response(each).events()[-1] for each in others)
        assert (message["error"]["type"], response["type"]) == ("overloaded_error", "response.failed")
        assert server.process.wait() == 0


def test_sigterm_lets_requests_finish_and_takes_no_more(tiny_model):
    with serve(tiny_model, *ONE_SLOT) as server:
        expected = server.post("/generate", **SHORT)["output_ids"]
        with closing(occupy(server)):
            queued = enqueue(server, "/generate", SHORT)
            server.process.terminate()
            server.wait_until(lambda: server.request("GET", "/health").status == 503)
            refusal = server.request("POST", "/generate", SHORT)
            assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
        assert read_response(queued).json()["output_ids"] == expected
        assert server.process.wait() == 0
        assert re.search(r"0 running, 0 queued, 0% of KV in use; tokens/s: .* generated", server.log())


def test_waiting_streams_get_their_headers_and_keep_alives(tiny_model):
    with serve(tiny_model, *ONE_SLOT) as server, closing(occupy(server)), ExitStack() as stack:
        paths = ["/v1/chat/completions", *AGENT_PATHS]
        sent = [
            stack.enter_context(closing(server.send("POST", path, AGENT | {"stream": True})))
            for path in paths
        ]
        chat, message, response = [each.getresponse() for each in sent]

        def names(stream, count):
            return [stream.readline().decode().strip() for _ in range(3 * count)][::3]

        assert chat.readline() == b"\n"
        assert names(message, 2) == ["event: message_start", "event: ping"]
        assert names(response, 3) == ["event: response.created", *["event: response.in_progress"] * 2]


def test_aborted_requests_return_what_they_have(tiny_model):
    with serve(tiny_model, *ONE_SLOT) as server:
        running = occupy(server, rid="long")
        batch = SHORT | {"input_ids": [[50], [51]], "rid": ["a", "ab"]}
        queued = enqueue(server, "/generate", batch)
        [load] = server.get("/v1/loads")["loads"]
        assert load["num_running_reqs"] == load["max_running_requests"] == 1
        assert (
            min(load["num_waiting_reqs"], load["num_used_tokens"], server.get("/get_load")[0]["num_tokens"])
            > 0
        )
        for rid in ("a", "long"):
            assert server.request("POST", "/abort_request", {"rid": rid}).status == 200
        reply = read_response(running).json()
        assert reply["choices"][-1]["finish_reason"] == "abort"
        reasons = [each["meta_info"]["finish_reason"]["type"] for each in read_response(queued).json()]
        assert reasons == ["abort", "length"]

        streaming = occupy(server, stream=True)
        message = enqueue(server, "/v1/messages", AGENT)
        server.request("POST", "/abort_request", {"abort_all": True})
        assert read_response(streaming).events()[-1]["choices"][0]["finish_reason"] == "abort"
        assert read_response(message).status == 499
        assert server.get("/get_load") == [
            {"dp_rank": 0, "num_reqs": 0, "num_waiting_reqs": 0, "num_tokens": 0}
        ]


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
        assert server.request("POST", "/v1/messages", AGENT, {"x-api-key": "sesame"}).status == 200
        refusal = server.request("POST", "/v1/messages", AGENT, {"x-api-key": "sesamE"})
        assert (refusal.status, refusal.json()["type"]) == (401, "error")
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
