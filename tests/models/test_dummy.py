"""--load-format dummy, which needs config.json alone."""

import json
import math
import re
import shutil
from statistics import fmean

import pytest
from support.checkpoints import VOCAB_SIZE, edit_config
from support.families import FAMILIES
from support.parity import generate, random_prompt
from support.server import refusal, serve

DUMMY = ("--load-format", "dummy")


def assert_sensible(server):
    """The logits are neither flat nor peaked."""
    _, logprobs = generate(server, random_prompt(200), 4)
    assert -3 < fmean(logprobs) + math.log(VOCAB_SIZE) < -0.01


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_serves_from_its_config(checkpoint_of, tmp_path, family):
    shutil.copy(checkpoint_of(family)[0] / "config.json", tmp_path)
    with serve(tmp_path, *DUMMY) as server:
        assert_sensible(server)
        assert "the weights are random" in server.log()


@pytest.mark.parametrize(
    ("edits", "flags", "most_size"),
    [
        ({"dtype": "float16"}, ("--speculative-algorithm", "NEXTN"), 0.7),
        ({}, ("--quantization", "fp8"), 0.6),
        ({"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}, (), 0.6),
        ({"quantization_config": {"quant_method": "gptq", "group_size": 32, "desc_act": True}}, (), 0.5),
        ({"quantization_config": {"quant_method": "awq", "group_size": 32}}, (), 0.5),
    ],
)
def test_the_weights_take_the_form_that_is_declared(tiny_model, tmp_path, edits, flags, most_size):
    config = json.loads((tiny_model / "config.json").read_text())["text_config"]
    (tmp_path / "config.json").write_text(json.dumps(config | {"dtype": "float32"}))
    sizes = []
    for own_edits, own_flags in [({}, ()), (edits, flags)]:
        edit_config(tmp_path, own_edits)
        with serve(tmp_path, *DUMMY, *own_flags) as server:
            assert_sensible(server)
            number, unit = re.search(r"([\d.]+) (.)B of weights", server.log()).groups()
            sizes.append(float(number) * (1000 if unit == "M" else 1))
    assert sizes[1] < most_size * sizes[0]


def test_text_is_bytes_without_a_tokenizer_and_nothing_is_made_up_unasked(tiny_model, tmp_path):
    shutil.copy(tiny_model / "config.json", tmp_path)
    with serve(tmp_path, *DUMMY) as server:
        sampling = {"max_new_tokens": 2, "logit_bias": {ord("k"): 100}}
        reply = server.post("/generate", text="café", sampling_params=sampling)
        assert (reply["meta_info"]["prompt_tokens"], reply["text"]) == (5, "kk")
    shutil.copy(tiny_model / "tokenizer.json", tmp_path)
    assert "has no weights" in refusal(tmp_path)
