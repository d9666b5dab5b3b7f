"""Times whole requests over HTTP, on one server for each set of flags. The servers take turns, so that
they meet the same machine. The first set is the baseline.

Example:
  python3 bench/serving.py rewrite,prose --model MODEL -- '--speculative-algorithm NONE' ''
"""

import argparse
import difflib
import json
import os
import random
import shlex
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

KRAIT = Path(os.environ.get("KRAIT_BINARY", Path(__file__).parents[1] / "build" / "bin" / "krait"))


class Server:
    def __init__(self, port: int, log: str) -> None:
        self.port = port
        self.log = log  # of its start
        self.url = f"http://127.0.0.1:{port}"
        self.tokens = 0  # generated, or for chats computed
        self.steps = 0
        self.seconds = 0.0  # spent waiting for replies

    def send(self, path: str, body: Any = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return str(response.read().decode())

    def generate(self, new_tokens: int, sampling: dict[str, Any], **prompts: Any) -> list[Any]:
        parameters = {"max_new_tokens": new_tokens, "temperature": 0, "sampling_seed": 1} | sampling
        start = time.perf_counter()
        replies = self.send("/generate", {**prompts, "sampling_params": parameters})
        self.seconds += time.perf_counter() - start
        return list(json.loads(replies))

    def ask(self, questions: list[str], new_tokens: int, start: str = "", **sampling: Any) -> list[str]:
        """In ChatML, which SmolLM2 and Qwen share. `start` begins each reply."""
        texts = [f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n{start}" for text in questions]
        replies = self.generate(new_tokens, sampling, text=texts)
        for reply in replies:
            meta = reply["meta_info"]
            self.tokens += meta["completion_tokens"]
            self.steps += meta.get("spec_verify_ct", meta["completion_tokens"] - 1) + 1
        return [reply["text"] for reply in replies]


def random_ids(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(100, 30_000), k=length)


def chats(server: Server) -> None:
    """8 chats of 3 turns, round robin, after 1,500 shared tokens. A turn adds 64 tokens and draws 8."""
    histories = [random_ids(1500, 0) for _ in range(8)]
    for turn in range(24):
        prompt = histories[turn % 8] + random_ids(64, turn + 1)
        (reply,) = server.generate(8, {"ignore_eos": True}, input_ids=[prompt])
        server.tokens += len(prompt) - reply["meta_info"]["cached_tokens"]
        histories[turn % 8] = prompt + reply["output_ids"]


def prefill(server: Server) -> None:
    """A prompt of 512 tokens that was never seen."""
    server.generate(1, {}, input_ids=[random_ids(512, 0)])
    server.tokens += 512


def batch(server: Server) -> None:
    """16 sequences that decode 16 tokens each."""
    server.generate(16, {"ignore_eos": True}, input_ids=[random_ids(1, seed) for seed in range(16)])
    server.tokens += 16 * 16


def noise(server: Server) -> None:
    """Tokens drawn so hot that no guess is right, after a prompt that invites guesses."""
    server.ask(["one two three " * 5], 64, temperature=5, ignore_eos=True)


INVENTORY = """\
class Inventory:
    def __init__(self):
        self.items = {}

    def add(self, name, price, count=1):
        if price < 0:
            raise ValueError("the price must not be negative")
        entry = self.items.setdefault(name, {"price": price, "count": 0})
        entry["count"] += count

    def remove(self, name, count=1):
        if name not in self.items or self.items[name]["count"] < count:
            raise KeyError(f"not enough of {name} in stock")
        self.items[name]["count"] -= count

    def total_value(self):
        return sum(entry["price"] * entry["count"] for entry in self.items.values())

    def report(self):
        lines = [f"{name}: {entry['count']}" for name, entry in sorted(self.items.items())]
        return "; ".join(lines)
"""


def rewrite(server: Server) -> None:
    """A model that falls into a loop is easy to guess, so the reply must be nearly the file."""
    question = f"```python\n{INVENTORY}```\nWrite this file again in full, with `items` renamed to `stock`."
    start = "class Inventory:\n    def __init__(self):\n        self.stock = {}"
    (text,) = server.ask([question], 400, f"```python\n{start}", stop="```")
    wanted = INVENTORY.replace("self.items", "self.stock")
    if difflib.SequenceMatcher(None, start + text, wanted, autojunk=False).ratio() < 0.85:
        raise SystemExit(f"the model did not rewrite the file:\n{text}")


def code(server: Server) -> None:
    for task in (
        "a class for a least-recently-used cache",
        "a function that merges sorted lists, with tests",
    ):
        server.ask([f"In Python, write {task}."], 200)


TOPICS = ["a lighthouse keeper", "why the sky is blue", "the history of tea", "how bridges stand"]


def prose(server: Server) -> None:
    for topic in TOPICS[:2]:
        server.ask([f"Write a page about {topic}."], 200, temperature=0.7)


def crowd(server: Server) -> None:
    """16 sampled replies at once."""
    forms = ["a page", "a poem", "a lesson", "a letter"]
    questions = [f"Write {form} about {topic}." for form in forms for topic in TOPICS]
    server.ask(questions, 100, temperature=0.7, ignore_eos=True)


WORKLOADS: dict[str, Callable[[Server], None]] = {
    each.__name__: each for each in (chats, prefill, batch, noise, rewrite, code, prose, crowd)
}


@contextmanager
def serve(model: str, flags: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [str(KRAIT), "serve", "--model-path", model, "--port", str(port), *shlex.split(flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            log = ""
            while "Serving on" not in log:
                log += (line := process.stderr.readline())
                if not line:
                    raise SystemExit(log)
            yield Server(port, log)
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", help=f"some of {','.join(WORKLOADS)}")
    parser.add_argument("--model", required=True)
    parser.add_argument("--common", default="", help="flags for every server")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("flags", nargs="+")
    arguments = parser.parse_args()

    with ExitStack() as stack:
        servers = [
            stack.enter_context(serve(arguments.model, f"{arguments.common} {flags}"))
            for flags in arguments.flags
        ]
        for name in arguments.workloads.split(","):
            times: list[list[float]] = [[] for _ in servers]
            for index in range(arguments.rounds):
                for server, own in list(zip(servers, times, strict=True))[:: -1 if index % 2 else 1]:
                    server.send("/flush_cache")
                    server.seconds = server.tokens = server.steps = 0
                    WORKLOADS[name](server)
                    own.append(server.seconds)
            for server, own, flags in zip(servers, times, arguments.flags, strict=True):
                seconds = statistics.median(own)
                ratio = statistics.median(first / each for first, each in zip(times[0], own, strict=True))
                steps = f"{server.tokens / server.steps:.2f} a step" if server.steps else ""
                print(
                    f"{name:8} {seconds:7.3f} s {ratio:5.2f}x {server.tokens:6} tokens {steps:12} {flags}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
