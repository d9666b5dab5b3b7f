"""Starts Krait or a peer on a GGUF file, and times requests to it."""

import http.client
import json
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

HOST = "127.0.0.1"
# Every engine samples, in the way that costs llama.cpp least.
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 1, "min_p": 0, "ignore_eos": True}
# Random weights would draw lone bytes, and llama.cpp fails a reply that is not UTF-8.
NO_BYTES = {"logit_bias": dict.fromkeys(range(94, 256), -100)}

Setting = Literal["default", "single", "long", "batch"]


class EngineError(Exception):
    pass


@dataclass(frozen=True)
class Engine:
    name: str
    program: Path
    model_flag: str
    flags: dict[Setting, str]


def krait(program: Path) -> Engine:
    plain = "--speculative-algorithm NONE"
    return Engine(
        "Krait",
        program,
        "serve --device cpu --model-path",
        {"default": "", "single": plain, "long": plain, "batch": f"{plain} --disable-radix-cache"},
    )


def peer(name: str, program: Path, best: str, best_when_long: str, slots: int) -> Engine:
    flags: dict[Setting, str] = {
        "default": "",
        "single": f"{best} -np 1 -c 8192",
        "long": f"{best_when_long} -np 1 -c 12288",
        "batch": f"{best} -np {slots} -c 4096 --cache-ram 0",
    }
    return Engine(name, program, "-m", flags)


def llama_cpp(program: Path) -> Engine:
    """Without a mapping its weights get huge pages. At long context it is faster without flash attention."""
    return peer("llama.cpp", program, "--no-mmap -fa on", "--no-mmap -fa off", slots=16)


def ik_llama_cpp(program: Path) -> Engine:
    """It aborts when Qwen3.5 decodes 16 sequences at once."""
    return peer("ik_llama.cpp", program, "-rtr -fa on", "-rtr -fa on", slots=8)


@dataclass
class Reply:
    start: float
    first: float  # when the first token came
    end: float


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    start: float

    def complete(self, prompt: list[int], tokens: int) -> Reply:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        body = json.dumps(
            {"model": "any", "prompt": prompt, "max_tokens": tokens} | options | SAMPLING | NO_BYTES
        )
        events: list[tuple[float, Any]] = []
        start = time.perf_counter()
        with closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
            for line in connection.getresponse():
                if line.startswith(b"data: {"):
                    events.append((time.perf_counter(), json.loads(line[6:])))
        usage = (events[-1][1].get("usage") or {}) if events else {}
        if usage.get("completion_tokens") != tokens:
            raise EngineError(f"{self.process.args!r} did not give {tokens} tokens: {events[-1:]}")
        return Reply(start, events[0][0], events[-1][0])

    def is_ready(self) -> bool:
        with closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == http.client.OK
            except ConnectionError:
                return False

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])


@contextmanager
def serve(engine: Engine, model: Path, setting: Setting, threads: int) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    flags = f"--host {HOST} --port {port} --threads {threads} {engine.flags[setting]}"
    command = [str(engine.program), *engine.model_flag.split(), str(model), *shlex.split(flags)]
    huge_pages = {} if setting == "default" else {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    start = time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as folder,  # the peers leave files where they run
        open(Path(folder) / "log", "w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=os.environ | huge_pages) as process,
    ):
        try:
            server = Server(process, port, start)
            while not server.is_ready():
                if process.poll() is not None:
                    log.seek(0)
                    raise EngineError(f"{shlex.join(command)} has ended:\n{log.read()[-500:]}")
                time.sleep(0.01)
            yield server
        finally:
            process.kill()
