"""A quantized checkpoint behaves as transformers does on the weights that it stands for."""

import itertools
import json
import re
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import edit_config, make_checkpoint
from support.parity import EXACT, assert_exact, generate, random_prompt, score
from support.quantized import (
    PROJECTIONS,
    awq,
    compressed_tensors,
    fp8,
    gptq,
    pack_quantized,
    quantize_checkpoint,
)
from support.server import KRAIT, refusal, serve

EXPERTS = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 72,
    "shared_expert_intermediate_size": 40,
}
MODELS = {
    "llama": {"family": "llama", "attention_bias": True, "mlp_bias": True},
    "dense": {"family": "qwen3_5"},
    "experts": {"family": "qwen3_next", **EXPERTS},
    "fused experts": {"family": "qwen3_5_moe_text", "published_names": False, **EXPERTS},
}

FP8_BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [48, 64]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True, "desc_act": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "GEMM"}
INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}
FLOAT8 = {"type": "float", "num_bits": 8, "strategy": "channel"}
BLOCKS = fp8((48, 64), "weight_scale_inv")
PER_TENSOR = fp8((None, None), reshape=torch.squeeze)
PER_CHANNEL = fp8((1, None), scale_type=torch.bfloat16)

# The model, its quantization_config, and the writer of its projections or of several patterns.
CASES = {
    "fp8 tensors": ("llama", {"quant_method": "fp8", "activation_scheme": "static"}, PER_TENSOR),
    "fp8 blocks": ("experts", FP8_BLOCKS, BLOCKS),
    "fp8 blocks of fused experts": ("fused experts", FP8_BLOCKS, BLOCKS),
    "modelopt blocks": (
        "dense",
        {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO"},
        fp8((128, 128), reshape=lambda scale: scale[:, None, :, None]),
    ),
    "compressed fp8": (
        "dense",
        compressed_tensors(FLOAT8),
        {f"{PROJECTIONS}|embed_tokens|lm_head": PER_CHANNEL},
    ),
    "gptq": ("dense", GPTQ, {f"{PROJECTIONS}|in_proj_[ab]": gptq(64)}),
    "gptq in one order": ("experts", GPTQ | {"sym": False, "desc_act": True}, gptq(64, False, lambda: 0)),
    "gptq in many orders": ("llama", GPTQ | {"desc_act": True}, gptq(64, True, itertools.count().__next__)),
    "gptq v2 channels": (
        "llama",
        GPTQ | {"sym": False, "group_size": -1, "checkpoint_format": "gptq_v2"},
        gptq(-1, False, version=2, scale_type=torch.float32),
    ),
    "gptq exceptions": (
        "llama",
        GPTQ | {"dynamic": {r"+:.*\.k_proj": {"group_size": 32, "sym": False}, r"-:.*\.up_proj": {}}},
        {"k_proj.weight": gptq(32, False), "up_proj": None, PROJECTIONS: gptq(64)},
    ),
    "awq": ("experts", AWQ, awq(32)),
    "compressed int4": ("dense", compressed_tensors(INT4), pack_quantized(32)),
    "compressed zero points in order": (
        "llama",
        compressed_tensors(INT4 | {"symmetric": False, "actorder": "group"}),
        {f"{PROJECTIONS}|embed_tokens|lm_head": pack_quantized(32, False, lambda: 0)},
    ),
    "mixed": (
        "experts",
        compressed_tensors(INT4, FLOAT8, format="mixed-precision"),
        {"k_proj|1.up_proj": None, "(v|2.gate)_proj": PER_CHANNEL, PROJECTIONS: pack_quantized(32)},
    ),
}


def make_case(tmp_path, case, **sizes):
    """The transformers model and the quantized folder."""
    model_name, config, writers = CASES[case]
    plain, folder = tmp_path / "plain", tmp_path / "quantized"
    model = make_checkpoint(plain, **MODELS[model_name] | sizes)
    quantize_checkpoint(
        plain, folder, config, writers if isinstance(writers, dict) else {PROJECTIONS: writers}
    )
    return type(model).from_pretrained(plain, dtype=torch.float32).eval(), folder


def errors(model, folder, *flags):
    prompt = random_prompt(330)
    with serve(folder, *flags) as server:
        output, actual = generate(server, prompt, 8)
    return (torch.tensor(actual) - score(model, prompt + output)[0]).abs()


def dry_run(folder, *flags):
    command = [KRAIT, "serve", "--model-path", folder, "--dry-run", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def late_refusal(folder):
    """Some faults show only once the weights are loading, after the first lines of the log."""
    result = subprocess.run(
        [KRAIT, "serve", "--model-path", folder, "--port", "0"], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


def weight_size(folder, *flags):
    number, unit = re.search(r"(?i)weights +([\d.]+) (K|M)i?B", dry_run(folder, *flags).stdout).groups()
    return float(number) * (1024 if unit == "M" else 1)


@pytest.mark.parametrize("case", CASES)
def test_exact_mode_matches_transformers(tmp_path, case):
    assert errors(*make_case(tmp_path, case), *EXACT).max() < 1e-3


def test_batched_chunked_and_token_by_token_agree(tmp_path):
    assert_exact(*make_case(tmp_path, "mixed"))


@pytest.mark.parametrize("case", ["gptq in many orders", "compressed zero points in order"])
def test_default_mode_only_rounds_the_inputs(tmp_path, case):
    assert errors(*make_case(tmp_path, case)).mean() < 0.04


@pytest.mark.parametrize(
    ("case", "bits"), [("fp8 tensors", 8.2), ("gptq in many orders", 4.7), ("gptq exceptions", 13)]
)
def test_weights_stay_packed_and_config_alone_gives_their_size(tmp_path, case, bits):
    model, folder = make_case(tmp_path, case, hidden_size=256, intermediate_size=512, num_attention_heads=8)
    layers = sum(parameter.numel() for parameter in model.model.layers.parameters() if parameter.ndim == 2)
    size = weight_size(folder)
    assert size < weight_size(tmp_path / "plain") - layers * (32 - bits) / 8 / 1024 + 30
    assert weight_size(folder, "--quantization", "int4") < size - 500  # the embedding and the head
    (folder / "model.safetensors").unlink()
    assert weight_size(folder) == pytest.approx(size, rel=0.02)


@pytest.mark.parametrize(
    "settings",
    [{"ignore": ["re:.*mlp.*"]}, {"ignore": ["*.mlp.*"]}, {"ignore": ["model.layers.0.mlp", "1.mlp."]}],
)
def test_size_from_config_alone_leaves_out_ignored_modules(tmp_path, settings):
    make_checkpoint(tmp_path / "plain", "llama")
    folder = tmp_path / "quantized"
    writers = {"self_attn.*weight": pack_quantized(32)}
    quantize_checkpoint(tmp_path / "plain", folder, compressed_tensors(INT4, **settings), writers)
    size = weight_size(folder)
    (folder / "model.safetensors").unlink()
    assert weight_size(folder) == size


def test_modelopt_describes_itself_in_a_file_of_its_own(tmp_path):
    model, folder = make_case(tmp_path, "fp8 tensors")
    edit_config(folder, {"quantization_config": None})
    assert "is quantized in a way that config.json does not describe" in refusal(folder)
    described = {
        "producer": {"name": "modelopt"},
        "quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]},
    }
    (folder / "hf_quant_config.json").write_text(json.dumps(described))
    assert errors(model, folder, *EXACT, "--quantization", "modelopt").max() < 1e-3


def test_flag_must_name_the_checkpoints_scheme(tmp_path):
    _, folder = make_case(tmp_path, "gptq v2 channels")
    for flag in ["gptq", "gptq_marlin", "moe_wna16"]:
        assert dry_run(folder, "--quantization", flag).returncode == 0
    assert "is awq_marlin, but the checkpoint's scheme is gptq" in refusal(
        folder, "--quantization", "awq_marlin"
    )
    assert "is fp8, but the checkpoint's scheme is gptq" in refusal(folder, "--quantization", "fp8")
    assert "is awq, but the checkpoint is not quantized" in refusal(
        tmp_path / "plain", "--quantization", "awq"
    )


def test_fp8_rounds_the_projections_of_a_plain_checkpoint_by_rows(tmp_path):
    model = make_checkpoint(tmp_path, "llama")
    for name, weight in model.state_dict().items():
        if re.search(PROJECTIONS, name):
            scale = weight.abs().amax(1, keepdim=True) / 448
            weight.copy_((weight / scale).to(torch.float8_e4m3fn).float() * scale)
    assert errors(model, tmp_path, *EXACT, "--quantization", "fp8").max() < 1e-3
    assert weight_size(tmp_path, "--quantization", "fp8") < 0.6 * weight_size(tmp_path)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"quant_method": "bitsandbytes"}, 'quant_method is "bitsandbytes"'),
        ({"group_size": 64, "bits": 4}, "quant_method is missing"),
        (FP8_BLOCKS | {"fmt": "e5m2"}, 'fmt is "e5m2"'),
        (FP8_BLOCKS | {"weight_block_size": [128]}, "weight_block_size must be two numbers"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, 'quant_algo is "NVFP4"'),
        (GPTQ | {"bits": 8}, "bits is 8"),
        (GPTQ | {"dynamic": {".*": {"bits": 3}}}, "bits is 3"),
        (GPTQ | {"group_size": 16}, "group_size has a scale for 16 inputs"),
        (GPTQ | {"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        (AWQ | {"version": "gemv"}, 'version is "gemv"'),
        (compressed_tensors(INT4, format="nvfp4-pack-quantized"), 'format is "nvfp4-pack-quantized"'),
        (compressed_tensors(INT4 | {"num_bits": 8}), "num_bits is 8"),
        (compressed_tensors(INT4, sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24-bitmask"),
        (compressed_tensors(INT4, transform_config={"config_groups": {}}), "transform_config is set"),
    ],
)
def test_other_schemes_are_refused_by_name(tmp_path, config, words):
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": config}))
    assert words in dry_run(tmp_path).stderr


MODULE = "model.layers.1.mlp.down_proj."
CHANGES = {
    "fp8 tensors": [
        ("weight_scale", lambda scale: None, "is missing"),
        ("weight_scale", lambda scale: scale.repeat(3), "has shape [3], but config.json calls for"),
        ("weight_scale", lambda scale: scale / 0, "holds a scale that is not a finite number"),
        ("weight", lambda codes: codes.to(torch.float8_e5m2), 'has type "F8_E5M2"'),
    ],
    "gptq in many orders": [
        ("scales", lambda scales: scales[:2], "has shape [2, 96], but config.json calls for [4, 96]"),
        ("scales", lambda scales: scales.int(), 'has type "I32"'),
        ("qzeros", lambda zeros: None, "is missing"),
        ("qweight", lambda codes: codes.T, "has shape [96, 25]"),
        ("g_idx", lambda index: None, "is missing"),
        ("g_idx", lambda index: index + 1, "does not divide the inputs into groups of 64"),
        ("g_idx", lambda index: index // 2, "does not divide the inputs into groups of 64"),
    ],
    "compressed zero points in order": [("weight_zero_point", lambda zeros: None, "is missing")],
}


@pytest.mark.parametrize("case", CHANGES)
def test_wrong_or_missing_tensor_is_named(tmp_path, case):
    _, folder = make_case(tmp_path, case)
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    for suffix, change, words in CHANGES[case]:
        changed = tensors | {MODULE + suffix: change(tensors[MODULE + suffix])}
        kept = {name: tensor.contiguous() for name, tensor in changed.items() if tensor is not None}
        save_file(kept, folder / "model.safetensors")
        assert f"{MODULE}{suffix} {words}" in late_refusal(folder)


def test_only_extra_tensors_that_change_nothing_are_passed_over(tmp_path):
    _, folder = make_case(tmp_path, "gptq exceptions", mlp_bias=False)
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    tensors["model.layers.0.self_attn.k_proj.k_scale"] = torch.tensor(0.1)
    for suffix, value, accepted in [
        ("bias", 0.0, True),
        ("bias", 1.0, False),
        ("pre_quant_scale", 1.0, False),
    ]:
        save_file(tensors | {MODULE + suffix: torch.full([96], value)}, folder / "model.safetensors")
        assert (dry_run(folder).returncode == 0) == accepted
