"""Compares a served model's log-probabilities with those of transformers."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest
import torch
from support.checkpoints import VOCAB_SIZE
from support.server import serve

EXACT = ("--dtype", "float32")
COLD = ("--disable-radix-cache", "--speculative-algorithm", "NONE")


def random_prompt(length, seed=0):
    return random.Random(seed).choices(range(VOCAB_SIZE), k=length)


def generate(server, prompt, new_tokens):
    """The output's tokens, and the log-probability of every token but the first."""
    parameters = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
    reply = server.post(
        "/generate", input_ids=prompt, sampling_params=parameters, return_logprob=True, logprob_start_len=0
    )
    meta = reply["meta_info"]
    return reply["output_ids"], [
        row[0] for row in meta["input_token_logprobs"][1:] + meta["output_token_logprobs"]
    ]


@torch.no_grad()
def score(model, tokens, **inputs):
    """For every token but the first: its log-probability, and that of the likeliest."""
    tokens = torch.tensor(tokens)
    logprobs = model(tokens[None, :-1], **inputs).logits[0].float().log_softmax(-1)
    return logprobs.gather(1, tokens[1:, None])[:, 0], logprobs.max(-1).values


def assert_exact(model, folder, *flags, across_steps=0):
    """Exact mode gives transformers' log-probabilities, and gives them again, to within `across_steps`,
    token by token and in a batch of odd chunks."""
    prompt = random_prompt(330)
    with serve(folder, *EXACT, *flags) as server:
        output, actual = generate(server, prompt, 24)
    expected, best = score(model, prompt + output)
    assert len(output) == 24
    assert (torch.tensor(actual) - expected).abs().max() < 1e-3
    assert (best - expected)[-24:].max() < 1e-3

    for chunk, neighbours in [(1, []), (37, [random_prompt(90, 1), random_prompt(5, 2)])]:
        with (
            serve(folder, *EXACT, *flags, "--chunked-prefill-size", chunk) as server,
            ThreadPoolExecutor() as clients,
        ):
            *_, (again, logprobs) = clients.map(lambda ids: generate(server, ids, 24), [*neighbours, prompt])
        assert again == output
        assert (torch.tensor(logprobs) - torch.tensor(actual)).abs().max() <= across_steps


@dataclass
class Answer:
    tokens: list[int]
    logprobs: list[float]
    meta: dict = field(compare=False)

    @property
    def cached(self):
        return self.meta["cached_tokens"]


def answers(server, prompts, new_tokens=8, *, fields=None, **sampling):
    """To prompts that arrive together. Unlike generate(), this lets the cache serve them."""
    parameters = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True} | sampling
    replies = server.post(
        "/generate", input_ids=prompts, sampling_params=parameters, return_logprob=True, **(fields or {})
    )
    return [
        Answer(reply["output_ids"], [row[0] for row in meta["output_token_logprobs"]], meta)
        for reply in replies
        for meta in [reply["meta_info"]]
    ]


def answer(server, prompt, new_tokens=8, **options):
    return answers(server, [prompt], new_tokens, **options)[0]


def assert_same(actual, expected, tolerance=0):
    assert actual.tokens == expected.tokens
    assert actual.logprobs == pytest.approx(expected.logprobs, abs=tolerance, rel=0)
