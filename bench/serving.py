"""Times whole requests over HTTP, on one server for each set of flags. The servers take turns, so that
they meet the same machine. The first set is the baseline.

Two studies take the place of workloads, and run for each set of flags by itself:
  overhead  one stream's decode rate over HTTP and with a JSON Schema, beside that of `krait bench`
  growth    the processor time and memory that a request takes before the model, at ten times its size

Examples:
  python3 bench/serving.py rewrite,prose --model MODEL -- '--speculative-algorithm NONE' ''
  python3 bench/serving.py overhead,growth --model MODEL -- '--quantization int8'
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
    def __init__(self, port: int, pid: int, log: str) -> None:
        self.port = port
        self.log = log  # of its start
        self.pid = pid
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
            yield Server(port, process.pid, log)
        finally:
            process.terminate()


DECODED = 256
RECORD = {
    "name": {"type": "string"},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["owner", "editor", "reader"]},
    "active": {"type": "boolean"},
}
# Too long to end within the tokens that are timed.
RECORDS = {"type": "array", "minItems": 64, "items": {"properties": RECORD, "required": list(RECORD)}}


def bench_rate(model: str, flags: str) -> float:
    sizes = f"--prompt-tokens 0 --batch-size 0 --output-tokens {DECODED} --format json"
    report = subprocess.check_output(
        [KRAIT, "bench", "--model-path", model, *shlex.split(f"{sizes} {flags}")], stderr=subprocess.DEVNULL
    )
    return float(json.loads(report)["results"][0]["tokens_per_second"])


def http_rate(server: Server, **more: Any) -> float:
    """Like `krait bench`: greedy, from one token, and the median of three. It times the whole request."""
    request = {"prompt": [100], "max_tokens": DECODED, "temperature": 0, "ignore_eos": True} | more
    times = []
    for _ in range(3):
        start = time.perf_counter()
        reply = server.send("/v1/completions", request)
        times.append(time.perf_counter() - start)
        if '"finish_reason":"length"' not in reply:
            raise SystemExit(f"the reply ended early:\n{reply[-500:]}")
    return DECODED / statistics.median(times)


def overhead(model: str, flags: str, rounds: int) -> None:
    with serve(model, f"{flags} --speculative-algorithm NONE") as server:
        cases: dict[str, Callable[[], float]] = {
            "krait bench": lambda: bench_rate(model, flags),
            "HTTP": lambda: http_rate(server),
            "streamed": lambda: http_rate(server, stream=True),
            "streamed, JSON Schema": lambda: http_rate(server, stream=True, json_schema=RECORDS),
        }
        rates: dict[str, list[float]] = {name: [] for name in cases}
        for index in range(rounds):
            for name in list(cases)[:: -1 if index % 2 else 1]:
                rates[name].append(cases[name]())
    for name, own in rates.items():
        shares = [rate / alone for rate, alone in zip(own, rates["krait bench"], strict=True)]
        spread = f"{statistics.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
        print(f"{name:22} {statistics.median(own):8.1f} tokens/s {spread:>28} {flags}", flush=True)


def conversation(lines: int = 2, messages: int = 1, tools: int = 0) -> dict[str, Any]:
    """A line is about 20 tokens."""
    line = "The keeper of lighthouse {} wrote down the wind, the tide and each ship that passed.\n"
    text = "".join(line.format(number) for number in range(lines))
    return {
        "messages": [
            {"role": "assistant" if turn % 2 else "user", "content": text} for turn in range(messages)
        ],
        "tools": [
            {"name": f"tool_{number}", "description": text, "input_schema": {"properties": RECORD}}
            for number in range(tools)
        ],
    }


def cost_of(model: str, flags: str, request: dict[str, Any], rounds: int) -> tuple[int, float, float]:
    """Tokens, seconds and megabytes to read, render and tokenize a request, on a new server."""
    with serve(model, flags) as server:
        process = Path(f"/proc/{server.pid}")
        clock = ~server.pid << 3 | 2  # as clock_getcpuclockid gives it, which Python lacks

        def peak_megabytes() -> float:
            return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) / 1000

        server.send("/v1/messages/count_tokens", conversation())
        time.sleep(1)  # an idle server commits some memory ahead
        (process / "clear_refs").write_text("5")  # resets the peak
        megabytes, seconds = peak_megabytes(), []
        for _ in range(rounds):
            start = time.clock_gettime(clock)
            tokens = json.loads(server.send("/v1/messages/count_tokens", request))["input_tokens"]
            seconds.append(time.clock_gettime(clock) - start)
            if len(seconds) == 1:
                megabytes = peak_megabytes() - megabytes
        return tokens, statistics.median(seconds), megabytes


def growth(model: str, flags: str, rounds: int) -> None:
    for what, usual in {"lines": 1000, "messages": 101, "tools": 30}.items():
        for count in (usual, usual * 10 | usual % 2):  # the last message is the user's
            tokens, seconds, megabytes = cost_of(model, flags, conversation(**{what: count}), rounds)
            print(
                f"{count:6} {what:9} {tokens:7} tokens {seconds * 1000:8.2f} ms {megabytes:6.1f} MB {flags}",
                flush=True,
            )


STUDIES = {each.__name__: each for each in (overhead, growth)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", help=f"some of {','.join([*WORKLOADS, *STUDIES])}")
    parser.add_argument("--model", required=True)
    parser.add_argument("--common", default="", help="flags for every server")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("flags", nargs="+")
    arguments = parser.parse_args()

    names = arguments.workloads.split(",")
    for name in filter(STUDIES.__contains__, names):
        for flags in arguments.flags:
            STUDIES[name](arguments.model, f"{arguments.common} {flags}", arguments.rounds)
    workloads = [name for name in names if name not in STUDIES]
    if not workloads:
        return

    with ExitStack() as stack:
        servers = [
            stack.enter_context(serve(arguments.model, f"{arguments.common} {flags}"))
            for flags in arguments.flags
        ]
        for name in workloads:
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
