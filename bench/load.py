"""Throughput and latency under load, over HTTP. The clients start together, and each streams one sampled
reply after another to prompts of random tokens, so neither the cache nor speculation gains anything.

Example:
  python3 bench/load.py --model bench/qwen3.5-35b-a3b --flags '--load-format dummy --quantization fp8'
"""

import argparse
import asyncio
import itertools
import json
import statistics
import time

from serving import Server, random_ids, serve

SEEDS = itertools.count()


def make_request(prompt_tokens: int, new_tokens: int) -> bytes:
    sampling = {"max_new_tokens": new_tokens, "temperature": 1, "ignore_eos": True}
    ids = random_ids(prompt_tokens, next(SEEDS))
    body = json.dumps({"input_ids": ids, "sampling_params": sampling, "stream": True})
    return f"POST /generate HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def stream(server: Server, request: bytes) -> list[float]:
    """The time of sending, and then of each token. Events are not parsed, so that the clients keep up."""
    times = [time.perf_counter()]
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(request)
    if b" 200 " not in (status := await reader.readline()):
        raise SystemExit(f"a request was refused: {status.decode()}")
    while b"data: [DONE]" not in (event := await reader.readuntil(b"\n\n")):
        if b'data: {"error"' in event:
            raise SystemExit(f"a request failed: {event.decode()}")
        if b"data: " in event:
            times.append(time.perf_counter())
    writer.close()
    return times


async def run_clients(server: Server, requests: list[list[bytes]]) -> list[list[float]]:
    async def client(own: list[bytes]) -> list[list[float]]:
        return [await stream(server, request) for request in own]

    return [times for replies in await asyncio.gather(*map(client, requests)) for times in replies]


def measure(server: Server, clients: int, rounds: int, prompt: int, output: int) -> list[list[float]]:
    requests = [[make_request(prompt, output) for _ in range(rounds)] for _ in range(clients)]
    replies = asyncio.run(run_clients(server, requests))
    if any(len(times) != 1 + output for times in replies):
        raise SystemExit("a reply has the wrong number of tokens")
    return replies


def in_milliseconds(seconds: list[float]) -> str:
    """The median, and the 99th percentile by nearest rank."""
    worst = sorted(seconds)[-1 - len(seconds) // 100]
    return f"{1e3 * statistics.median(seconds):10.1f}{1e3 * worst:9.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", required=True)
    parser.add_argument("--flags", default="", help="for the server")
    parser.add_argument("--clients", default="1,32,128")
    parser.add_argument("--rounds", type=int, default=2, help="requests of each client")
    parser.add_argument("--prompt-tokens", type=int, default=1024)
    parser.add_argument("--output-tokens", type=int, default=256)
    arguments = parser.parse_args()
    prompt, output = arguments.prompt_tokens, arguments.output_tokens

    with serve(arguments.model, f"--incremental-streaming-output {arguments.flags}") as server:
        print(*server.log.splitlines()[:-2], sep="\n")
        measure(server, 4, 1, prompt, 8)  # loads the kernels
        print(f"{prompt} tokens in, {output} out{'first token, ms':>24}{'between tokens, ms':>21}")
        print(f"{'clients':>7}{'tokens/s out':>15}{'median':>14}{'p99':>9}{'median':>12}{'p99':>9}")
        for clients in map(int, arguments.clients.split(",")):
            replies = measure(server, clients, arguments.rounds, prompt, output)
            seconds = max(times[-1] for times in replies) - min(times[0] for times in replies)
            firsts = in_milliseconds([times[1] - times[0] for times in replies])
            gaps = in_milliseconds([b - a for times in replies for a, b in itertools.pairwise(times[1:])])
            print(f"{clients:7}{len(replies) * output / seconds:15.0f}    {firsts}  {gaps}", flush=True)


if __name__ == "__main__":
    main()
