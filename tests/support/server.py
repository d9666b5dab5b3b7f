"""Runs `krait serve` for a test, on a free loopback port."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

KRAIT = Path(os.environ.get("KRAIT_BINARY", Path(__file__).parents[2] / "build" / "bin" / "krait"))
HOST = "127.0.0.1"
PATIENCE = 300  # seconds; only a broken server takes them


def hide_gpus() -> None:
    """Keeps the tests on the CPU. Those of the CUDA back end undo it with `with_gpus`."""
    os.environ.setdefault("KRAIT_VISIBLE_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES") or "0")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def with_gpus(**variables: str) -> dict[str, str]:
    return {**os.environ, "CUDA_VISIBLE_DEVICES": os.environ["KRAIT_VISIBLE_GPUS"], **variables}


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self) -> Any:
        return json.loads(self.text)

    def events(self) -> list[Any]:
        """The events of a stream, less the [DONE] that must end it unless they have names."""
        assert self.headers["Content-Type"] == "text/event-stream", self.text
        assert self.text.endswith("\n\n")
        events = re.findall(r"^data: (.*)\n\n", self.text, re.MULTILINE)
        if not self.text.startswith("event: "):
            assert events.pop() == "[DONE]"
        return [json.loads(event) for event in events]


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    log_file: IO[bytes]

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def log(self) -> str:
        return Path(self.log_file.name).read_text(errors="replace")

    def send(self, method: str, path: str, body: Any = None, headers=None) -> http.client.HTTPConnection:
        """Sends a request and leaves its response unread. A body that is not bytes goes as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
        connection.request(method, path, body, {"Content-Type": "application/json", **(headers or {})})
        return connection

    def request(self, method: str, path: str, body: Any = None, headers=None) -> Response:
        return read_response(self.send(method, path, body, headers))

    def get(self, path: str) -> Any:
        return self._succeed("GET", path).json()

    def post(self, path: str, **body: Any) -> Any:
        return self._succeed("POST", path, body).json()

    def stream(self, path: str, **body: Any) -> list[Any]:
        return self._succeed("POST", path, {**body, "stream": True}).events()

    def metric(self, name: str) -> float:
        text = self._succeed("GET", "/metrics").text
        return float(re.search(rf"^(?:sglang|krait):{name}{{.*}} (\S+)$", text, re.MULTILINE)[1])

    def wait_until(self, condition) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None, f"the server has exited:\n{self.log()}"
            assert time.monotonic() < deadline, f"gave up waiting:\n{self.log()}"
            time.sleep(0.01)

    def _succeed(self, method: str, path: str, body: Any = None) -> Response:
        response = self.request(method, path, body)
        assert response.status == 200, response.text
        return response

    def is_healthy(self) -> bool:
        try:
            return self.request("GET", "/health").status == 200
        except ConnectionError:
            return False


def read_response(connection: http.client.HTTPConnection) -> Response:
    with closing(connection):
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read().decode())


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve(
    model: str | Path, *flags: object, exit_code: int = 0, program: Path = KRAIT, **options: Any
) -> Iterator[Server]:
    """Serves `model` until the block ends, and checks that the server then exits as expected."""
    port = free_port()
    command = [program, "serve", "--model-path", model, "--port", port, *flags]
    with tempfile.NamedTemporaryFile() as log_file:
        process = subprocess.Popen(list(map(str, command)), stdout=log_file, stderr=log_file, **options)
        server = Server(process, port, log_file)
        try:
            server.wait_until(server.is_healthy)
            yield server
            process.terminate()
            assert process.wait(PATIENCE) == exit_code, server.log()
        finally:
            process.kill()
            process.wait()


def refusal(folder, *flags, **options):
    """The one line with which the server refuses to start."""
    command = [KRAIT, "serve", "--model-path", folder, "--port", "0", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line
