"""Two servers as workers behind SGLang's own router, with cache-aware routing."""

import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support.server import HOST, KRAIT, Server, free_port, serve

ROUTER = "sglang-router==0.3.2"


@contextmanager
def route(workers):
    folder = KRAIT.parents[1] / ROUTER.replace("==", "-")
    if not folder.exists():
        install = ["install", "--quiet", "--no-compile", "--only-binary=:all:", "--target", folder]
        subprocess.run([sys.executable, "-m", "pip", *install, ROUTER], check=True)
    port = free_port()
    command = [sys.executable, "-m", "sglang_router.launch_router", "--policy", "cache_aware", "--host", HOST]
    command += ["--port", port, "--prometheus-host", HOST, "--prometheus-port", free_port()]
    # By default a dead worker gets ten tries, which is more than one request has.
    command += ["--cb-failure-threshold", 2]
    command += ["--worker-urls", *(worker.url for worker in workers)]
    variables = {"PYTHONPATH": str(folder), "PATH": os.environ["PATH"], "HF_HUB_OFFLINE": "1"}  # and no proxy
    with tempfile.NamedTemporaryFile() as log_file:
        process = subprocess.Popen(list(map(str, command)), env=variables, stdout=log_file, stderr=log_file)
        router = Server(process, port, log_file)
        try:
            router.wait_until(router.is_healthy)
            router.wait_until(
                lambda: sum(each["is_healthy"] for each in router.get("/workers")["workers"]) == 2
            )
            yield router
        finally:
            process.kill()
            process.wait()


def test_chats_stay_with_their_cache_and_outlive_a_worker(tiny_model):
    dice = random.Random(0)

    def say(length):
        return {"role": "user", "content": "".join(dice.choices("abcdefgh ", k=length))}

    def take_turn(chat, new_tokens=4):
        """Gives the tokens that came from the cache, and those of the prompt."""
        request = {
            "model": "tiny",
            "messages": chat,
            "max_tokens": new_tokens,
            "ignore_eos": True,
            "stream_options": {"include_usage": True},
        }
        usage = router.stream("/v1/chat/completions", **request)[-1]["usage"]
        chat += [{"role": "assistant", "content": "Yes."}, say(20)]
        return usage["prompt_tokens_details"]["cached_tokens"], usage["prompt_tokens"]

    flags = ["--threads", 1, "--served-model-name", "tiny"]
    with (
        serve(tiny_model, *flags) as survivor,
        serve(tiny_model, *flags, exit_code=-9) as victim,
        route([survivor, victim]) as router,
    ):
        facts = survivor.get("/model_info")
        assert (facts["model_type"], facts["architectures"]) == (
            "qwen3_5",
            ["Qwen3_5ForConditionalGeneration"],
        )

        chats = [[say(300)] for _ in range(16)]
        # The router gives a new chat to the worker with the fewest requests in flight, so these go at once.
        with ThreadPoolExecutor(len(chats)) as pool:
            lengths = [length for _, length in pool.map(lambda chat: take_turn(chat, 100), chats)]
        dice.shuffle(order := list(range(len(chats))))
        for index in order:
            assert take_turn(chats[index])[0] >= lengths[index] - 1
        assert survivor.metric("num_requests_total") > 0 and victim.metric("num_requests_total") > 0

        victim.process.kill()
        victim.process.wait()
        served = survivor.metric("num_requests_total")
        for chat in chats:
            take_turn(chat)
        assert survivor.metric("num_requests_total") == served + len(chats)
