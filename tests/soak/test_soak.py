"""256 clients, many of them rude, on a server with little memory. scripts/soak runs it for 20 minutes."""

import collections
import json
import os
import random
import socket
import statistics
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from support.server import HOST, serve

SECONDS = float(os.environ.get("KRAIT_SOAK_SECONDS", 4))
CLIENTS, SLOTS, CONTEXT = 256, 12, 512
FLAGS = ["--context-length", CONTEXT, "--max-total-tokens", 2048, "--max-running-requests", SLOTS]
FLAGS += [
    "--max-queued-requests",
    160,
    "--chunked-prefill-size",
    64,
    "--tool-call-parser",
    "hermes",
    "--threads",
    1,
]


def words(dice, most):
    """Texts that share their starts, so that the cache has work."""
    start = random.Random(dice.randrange(6)).choices("abcdefg ", k=dice.randrange(most))
    return "".join(start + dice.choices("hijklmno ", k=dice.randint(1, 30)))


def request_of(dice):
    """A sound request, on any of the routes that generate."""
    count = dice.choice([1, 8, 40, 200])
    common = {"stream": dice.random() < 0.5, "rid": f"r{dice.randrange(500)}"}
    sampling = {"temperature": dice.choice([0, 1]), "ignore_eos": dice.random() < 0.5}
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": dice.randrange(1, 8)}}}
    if dice.random() < 0.2:
        sampling |= dice.choice([{"json_schema": schema}, {"regex": f"(ab|c){{{dice.randrange(1, 8)},}}"}])
    turns = [{"role": role, "content": words(dice, 120)} for role in ("user", "assistant", "user")]
    chat = common | sampling | {"messages": turns[: dice.choice([1, 3])], "max_tokens": count}
    tools = {"tools": [{"function": {"name": "f", "parameters": schema}}], "tool_choice": "required"}
    several = sampling | {"n": dice.randint(1, 3), "max_new_tokens": count}
    return dice.choice(
        [
            (
                "/generate",
                common | {"text": words(dice, 600), "sampling_params": several, "return_logprob": True},
            ),
            ("/v1/completions", common | several | {"prompt": [words(dice, 300), words(dice, 300)]}),
            ("/v1/chat/completions", chat),
            ("/v1/chat/completions", chat | tools),
            ("/v1/messages", chat),
            ("/v1/responses", common | sampling | {"input": turns, "max_output_tokens": count}),
        ]
    )


def spoiled(dice, body):
    text = bytearray(json.dumps(body).encode())
    how = dice.randrange(4)
    if how == 0:
        return bytes(text[: dice.randrange(len(text))])
    if how == 1:
        text[dice.randrange(len(text))] = dice.randrange(256)
        return bytes(text)
    if how == 2:
        return b"[" * 5000
    return body | {dice.choice(list(body)): dice.choice([None, -1, 1e300, "", [], [[]], {}, {"a": None}])}


def leave_early(server, dice, path, body):
    """Within the body, before the reply or within it; with a reset or without."""
    text = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n".encode()
    with closing(socket.create_connection((HOST, server.port))) as connection:
        how = dice.randrange(3)
        connection.sendall(head + (text[: len(text) // 2] if how == 0 else text))
        if how == 2:
            connection.recv(1000)
        time.sleep(dice.random() * 0.5)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", dice.randrange(2), 0))


def probe(number):
    """The same tokens and log-probabilities must come whatever else is going on."""
    sampling = {"temperature": number % 2, "seed": number, "max_new_tokens": 24, "ignore_eos": True}
    return {"text": words(random.Random(number), 400), "sampling_params": sampling, "return_logprob": True}


def answer_in(reply):
    return reply["meta_info"]["output_token_logprobs"]


def act(server, dice, cold):
    """Does one thing, and names its outcome."""
    path, body = request_of(dice)
    kind = dice.choices(["sound", "spoiled", "left", "probe", "control"], [50, 15, 20, 10, 5])[0]
    if kind == "left":
        leave_early(server, dice, path, body)
        return kind
    number = dice.randrange(len(cold))
    if kind == "probe":
        path, body = "/generate", probe(number)
    elif kind == "spoiled":
        body = spoiled(dice, body)
    elif kind == "control":
        path = dice.choices(["/abort_request", "/flush_cache", "/tokenize"], [30, 1, 10])[0]
        body = {"rid": body["rid"], "prompt": words(dice, 1000)}
    response = server.request("POST", path, body)
    assert response.status in (200, 400, 429, 499), (path, body, response.text)
    # Within a stream an error is an event, and only /abort_request may cause one.
    assert '"error":{' not in response.text or response.status != 200 or "was aborted" in response.text, (
        response.text
    )
    if kind == "probe" and response.status != 429:
        assert answer_in(response.json()) == cold[number]
    if response.status == 429:
        time.sleep(float(response.headers["Retry-After"]) * dice.random())
    return f"{kind} {response.status}"


def resident_megabytes(server):
    return (
        int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
        * os.sysconf("SC_PAGESIZE")
        / 1e6
    )


def open_files(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def assert_nothing_is_lost(server):
    server.wait_until(lambda: server.metric("num_running_reqs") + server.metric("num_queue_reqs") == 0)
    server.request("POST", "/flush_cache")
    assert [server.metric(name) for name in ("num_used_tokens", "cache_bytes", "snapshots")] == [0, 0, 0]
    # Every slot still takes a sequence.
    sampling = {"max_new_tokens": CONTEXT, "ignore_eos": True}
    prompts = [[token] for token in range(8 * SLOTS)]
    with closing(server.send("POST", "/generate", {"input_ids": prompts, "sampling_params": sampling})):
        server.wait_until(lambda: server.metric("num_running_reqs") == SLOTS)


def test_soak(tiny_model, tmp_path):
    with serve(tiny_model, *FLAGS, "--disable-radix-cache", "--speculative-algorithm", "NONE") as server:
        cold = [answer_in(server.post("/generate", **probe(number))) for number in range(16)]

    with serve(tiny_model, *FLAGS, "--disk-cache-dir", tmp_path, "--disk-cache-size", 0.01) as server:
        files_before = open_files(server)
        end = time.monotonic() + SECONDS

        def run_client(seed):
            dice, outcomes = random.Random(seed), collections.Counter()
            while time.monotonic() < end:
                outcomes[act(server, dice, cold)] += 1
            return outcomes

        memory = []
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(run_client, seed) for seed in range(CLIENTS)]
            while time.monotonic() < end:
                memory.append(resident_megabytes(server))
                time.sleep(SECONDS / 200)
                if any(client.done() and client.exception() for client in clients):
                    end = 0
        outcomes = sum((client.result() for client in clients), collections.Counter())
        counters = (
            "generation_tokens",
            "cached_tokens",
            "num_retracted_requests",
            "num_aborted_requests",
            "snapshots_evicted",
        )
        counts = {name: int(server.metric(f"{name}_total")) for name in counters}
        size = max(len(memory) // 4, 1)
        quarters = [
            round(statistics.median(memory[at : at + size] or memory)) for at in range(0, 4 * size, size)
        ]
        print(f"\n{outcomes.total()} requests: {dict(sorted(outcomes.items()))}")
        print(f"{counts}\nMB in each quarter: {quarters}")

        assert outcomes["probe 200"] > 0 and counts["num_aborted_requests"] > 0
        assert_nothing_is_lost(server)
        server.wait_until(lambda: open_files(server) <= files_before + 1)
        assert [answer_in(server.post("/generate", **probe(number))) for number in range(16)] == cold
        if SECONDS >= 300:  # a shorter run is still warming up
            assert all(counts.values())
            assert quarters[3] <= quarters[1] * 1.05
