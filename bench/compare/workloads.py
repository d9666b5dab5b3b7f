"""What is timed. Sizes are near round numbers and not on them, so that no engine's tiles fit by chance."""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from engines import Server, Setting


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str
    setting: Setting
    run: Callable[[Server, int], float]  # is given the number of the round
    turns: float = 1  # for each round. What is over in a second is noisy, and what takes minutes is not.

    def advantage(self, own: float, other: float) -> float:
        return own / other if self.unit == "tokens/s" else other / own


def random_ids(length: int, seed: str) -> list[int]:
    return random.Random(seed).choices(range(300, 16_000), k=length)


def prefill(length: int) -> Callable[[Server, int], float]:
    def run(server: Server, turn: int) -> float:
        reply = server.complete(random_ids(length, f"prefill {length} {turn}"), 1)
        return length / (reply.first - reply.start)

    return run


def decode(context: int) -> Callable[[Server, int], float]:
    """Later rounds find the prompt in the cache."""

    def run(server: Server, turn: int) -> float:
        tokens = 45
        reply = server.complete(random_ids(context, "decode"), tokens + 1)
        return tokens / (reply.end - reply.first)

    return run


def batch(server: Server, turn: int) -> float:
    """Short prompts that arrive together, from the first request to the last token."""
    sequences, tokens = 16, 21
    prompts = [random_ids(1, f"batch {turn} {i}") for i in range(sequences)]
    with ThreadPoolExecutor(sequences) as clients:
        if turn == 0:  # so that every sequence has had its memory
            list(clients.map(lambda prompt: server.complete(prompt, 2), prompts))
        replies = list(clients.map(lambda prompt: server.complete(prompt, tokens), prompts))
    return sequences * tokens / (max(reply.end for reply in replies) - min(reply.start for reply in replies))


def chats(server: Server, turn: int) -> float:
    """Round robin, after 1,490 shared tokens. A turn adds 67 tokens and draws 8, which are dropped."""
    histories = [random_ids(1490, "system") for _ in range(8)]
    seconds = 0.0
    for step in range(24):
        histories[step % 8] += random_ids(67, f"chat {step}")
        reply = server.complete(histories[step % 8], 8)
        seconds += reply.end - reply.start
    return seconds


def first_token(server: Server) -> float:
    return server.complete(random_ids(10, "start"), 1).first - server.start


SHORT = {
    "prefill": Workload("Prefill, 523 tokens", "tokens/s", "single", prefill(523)),
    "decode": Workload("Decode", "tokens/s", "single", decode(10), turns=3),
    "batch": Workload("Decode, 16 sequences", "tokens/s", "batch", batch),
}
LONG = {
    "long-prefill": Workload("Prefill, 3,907 tokens", "tokens/s", "single", prefill(3907), turns=0.3),
    "long-decode": Workload("Decode at 7,811 tokens", "tokens/s", "long", decode(7811)),
    "chats": Workload("8 chats of 3 turns", "s", "default", chats, turns=0.3),
}
# These two start a server for each round.
START = {
    "start": Workload("Start to first token", "s", "default", lambda server, _: first_token(server)),
    "memory": Workload(
        "Memory by then",
        "MB",
        "default",
        lambda server, _: (first_token(server), server.peak_bytes() / 1e6)[1],
    ),
}
ALL = SHORT | LONG | START
