"""A checkpoint that cannot be served ends in one line that names the cause."""

import json
import os
import resource
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.server import refusal

NORM = "model.language_model.norm.weight"


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def edit_config(folder, text, whole):
    config = json.loads((folder / "config.json").read_text()) | whole
    config["text_config"] |= text
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("text", "whole", "words"),
    [
        ({}, {"model_type": "gpt\n2"}, r'"gpt\n2" is not a family'),
        ({"hidden_size": 128}, {}, "has shape [515, 96], but config.json calls for [515, 128]"),
        (
            {"hidden_size": "96"},
            {},
            'text_config.hidden_size must be a whole number from 1 to 16777216, not "96"',
        ),
        ({"vocab_size": None}, {}, "text_config.vocab_size is missing"),
        ({"num_key_value_heads": 4}, {}, "not a multiple of num_key_value_heads"),
        ({"num_hidden_layers": 5, "layer_types": None}, {}, "lacks the tensor model.layers.4."),
        ({"num_hidden_layers": 3, "layer_types": None}, {}, "has no place for"),
        ({"num_hidden_layers": 3}, {}, "has 4 entries for 3 layers"),
        ({"layer_types": ["sliding_attention"] * 4}, {}, "sliding_attention"),
        ({"hidden_act": "gelu"}, {}, 'hidden_act is "gelu"'),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, {}, 'rope_type is "dynamic"'),
    ],
)
def test_config_that_does_not_fit(folder, text, whole, words):
    edit_config(folder, text, whole)
    assert words in refusal(folder)


@pytest.mark.parametrize("length", [0, 5, 200, -1])
def test_cut_weights(folder, length):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:length])
    assert "model.safetensors is cut short" in refusal(folder)


def header(entries):
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "not a safetensors file"),
        (header({"a": 1}), "malformed"),
        (header({"a": {"dtype": "F32", "shape": [0], "data_offsets": [0, 1e93]}}), "malformed"),
        (header({"a": {"dtype": "F32", "shape": [1.5], "data_offsets": [0, 0]}}), "malformed"),
        (header({"a": {"dtype": "F32", "shape": [0], "data_offsets": [0]}}), "malformed"),
    ],
)
def test_weights_that_are_something_else(folder, content, words):
    (folder / "model.safetensors").write_bytes(content)
    assert words in refusal(folder)


def test_missing_weights_and_shards(folder):
    (folder / "model.safetensors").rename(folder / "one.safetensors")
    assert "has no weights" in refusal(folder)
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "two.safetensors: No such file" in refusal(folder)


def test_tensor_of_another_type(folder):
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors | {NORM: tensors[NORM].to(torch.int8)}, folder / "model.safetensors")
    assert f'{NORM} has type "I8"' in refusal(folder)


def test_too_little_memory(folder):
    assert "not enough memory" in refusal(folder, "--mem-fraction-static", "0.000001")


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="sanitizers reserve terabytes of addresses")
def test_too_little_address_space(folder):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    assert "lower --context-length" in refusal(
        folder, "--context-length", "16000000", preexec_fn=limit_memory
    )
