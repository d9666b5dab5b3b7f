"""--kv-cache-dtype against transformers with a cache that rounds in the same way."""

import json
import re
import shutil
import subprocess

import pytest
import torch
import transformers
from support.checkpoints import LATENT, add_tensors, make_checkpoint
from support.parity import EXACT, generate, random_prompt, score
from support.server import KRAIT, refusal, serve

TYPES = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
CONFIGS = {"llama": {}, "deepseek_v2": LATENT | {"num_hidden_layers": 2, "first_k_dense_replace": 2}}


def rounded(rows, name, given):
    """Each row gets the smallest bfloat16 factor that fits it, and with a given scale at least 1."""
    if name not in TYPES:
        return rows.bfloat16().float()
    needed = rows.abs().amax(-1, keepdim=True) / torch.finfo(TYPES[name]).max / (given or 1)
    factor = ((needed.clamp(min=1 if given else 0).view(torch.int32) + 0xFFFF) & ~0xFFFF).view(torch.float32)
    scale = factor * (given or 1)
    return (rows / scale).to(TYPES[name]).float() * scale


class RoundingCache(transformers.DynamicCache):
    def __init__(self, config, name, scales):
        super().__init__(config=config)
        self.name, self.scales, self.latent = name, scales, hasattr(config, "kv_lora_rank")

    def update(self, keys, values, layer, *_):
        key_scale, value_scale = self.scales[layer]
        if not self.latent:
            return rounded(keys, self.name, key_scale), rounded(values, self.name, value_scale)
        both = rounded(torch.cat([keys, values], -1), self.name, key_scale)
        return both.split([keys.shape[-1], values.shape[-1]], -1)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folders = {family: tmp_path_factory.mktemp(family) for family in CONFIGS}
    return {
        family: (folder, make_checkpoint(folder, family, **CONFIGS[family]))
        for family, folder in folders.items()
    }


@pytest.fixture
def checkpoint(originals, tmp_path):
    return lambda family: (shutil.copytree(originals[family][0], tmp_path / "model"), originals[family][1])


def assert_rounds(model, folder, name, *flags, scales=((0, 0), (0, 0))):
    """A last bit can tip an element to the next code, so the yardstick is what the rounding costs."""
    prompt = random_prompt(280)
    with serve(folder, *EXACT, "--kv-cache-dtype", name, *flags) as server:
        output, actual = generate(server, prompt, 40)
    tokens = prompt + output
    expected = score(model, tokens, past_key_values=RoundingCache(model.config, name, scales))[0]
    cost = (expected - score(model, tokens)[0]).abs().mean()
    error = (torch.tensor(actual) - expected).abs()
    assert error.mean() < cost / 10
    assert error[-39:].mean() < cost / 10


@pytest.mark.parametrize("name", ["bf16", *TYPES])
@pytest.mark.parametrize("family", CONFIGS)
def test_each_token_and_head_finds_its_scale(checkpoint, family, name):
    folder, model = checkpoint(family)
    assert_rounds(model, folder, name)


# The smallest scales overflow for most tokens, and the largest leave only subnormal codes.
@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("llama", ["k_scale", "v_scale"]),
        ("llama", ["k_proj.k_scale", "v_proj.v_scale"]),
        ("llama", ["k_proj.output_scale", "v_proj.output_scale"]),
        ("llama", ["kv_scale"]),
        ("deepseek_v2", ["k_scale", "v_scale"]),
    ],
)
def test_scales_from_the_checkpoint(checkpoint, family, names):
    folder, model = checkpoint(family)
    scales = [(0.004, 70.0), (50.0, 0.3)]
    if len(names) == 1:
        scales = [(key, key) for key, _ in scales]
    tensors = {
        f"model.layers.{layer}.self_attn.{name}": torch.tensor(scale)
        for layer, pair in enumerate(scales)
        for name, scale in zip(names, pair, strict=False)
    }
    add_tensors(folder, tensors | {"model.layers.0.self_attn.q_scale": torch.tensor(2.0)})
    assert_rounds(model, folder, "fp8_e4m3", scales=scales)


def scales_file(folder, family="llama", **changes):
    section = {
        "dtype": "float8_e4m3fn",
        "scaling_factor": {0: {0: 0.02, 1: 9}, 1: {0: 0.01, 1: 60}},
    } | changes
    text = json.dumps({"model_type": family, "kv_cache": section}, indent=2)
    (folder / "scales.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return "--quantization-param-path", folder / "scales.json"


def test_a_file_of_scales_wins_over_the_checkpoint(checkpoint):
    folder, model = checkpoint("llama")
    add_tensors(folder, {"model.layers.0.self_attn.kv_scale": torch.tensor(90.0)})
    assert_rounds(model, folder, "fp8_e4m3", *scales_file(folder), scales=[(0.02, 0.02), (60, 60)])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"family": "qwen3"}, 'model_type is "qwen3"'),
        ({"dtype": "int8"}, 'kv_cache.dtype is "int8"'),
        ({"scaling_factor": {}}, "kv_cache.scaling_factor.0 is missing"),
        ({"scaling_factor": {0: {0: 1}}}, "kv_cache.scaling_factor.0.1 is missing"),
        ({"scaling_factor": {0: {0: 1, 1: 0}}}, "kv_cache.scaling_factor.0.1 must be from"),
    ],
)
def test_a_bad_file_of_scales_is_refused(checkpoint, changes, words):
    folder, _ = checkpoint("llama")
    assert words in refusal(folder, "--kv-cache-dtype", "fp8_e4m3", *scales_file(folder, **changes))


def test_a_bad_stored_scale_matters_only_to_fp8(checkpoint):
    folder, model = checkpoint("llama")
    add_tensors(folder, {"model.layers.1.self_attn.v_scale": torch.tensor(torch.nan)})
    assert "layers.1.self_attn.v_scale holds nan" in refusal(folder, "--kv-cache-dtype", "fp8_e5m2")
    assert_rounds(model, folder, "bfloat16")


@pytest.mark.parametrize(
    ("family", "name", "size"),
    [
        ("llama", "bf16", 2 * 2 * 2 * 32 * 2),  # layers, heads, key and value, elements
        ("llama", "fp8_e4m3", 2 * 2 * 2 * (32 + 2)),
        ("deepseek_v2", "bf16", 2 * 128 * 2),  # 96 + 16 elements, once, in whole panels
        ("deepseek_v2", "fp8_e5m2", 2 * (128 + 2)),
    ],
)
def test_bytes_for_each_token(originals, family, name, size):
    command = [KRAIT, "serve", "--model-path", originals[family][0], "--kv-cache-dtype", name, "--dry-run"]
    assert re.search(rf"KV cache .* {size} B\w* for each token", subprocess.check_output(command, text=True))


def test_quality_can_measure_the_kv_type_alone(originals, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text(" ".join(map(str, random_prompt(200))))

    def divergence(*flags):
        command = [
            KRAIT,
            "quality",
            "--model-path",
            originals["llama"][0],
            "--text",
            text,
            "--quantization",
            "int4",
        ]
        return float(
            re.search(r"KL divergence: +(\S+)", subprocess.check_output([*command, *flags], text=True))[1]
        )

    fp8 = ("--kv-cache-dtype", "fp8_e4m3")
    assert divergence("--baseline", "16-bit-kv") == 0
    assert 0 < divergence("--baseline", "16-bit-kv", *fp8) < divergence(*fp8)
