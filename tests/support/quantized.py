"""Quantizes a checkpoint in the layouts that publishers use.

A writer maps a weight to the tensors that are stored for it, by suffix, and to the values they stand for.
"""

import re
import shutil

import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import edit_config
from torch.nn.functional import pad

PROJECTIONS = r"layers\..*(_proj(_qkv|_qkvz|_z|_with_mqa)?)(\.weight)?$"
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def fp8(block, scale_name="weight_scale", scale_type=torch.float32, reshape=lambda scale: scale):
    """`block` is the rows and inputs that share a scale, with None for all."""

    def write(weight):
        *stack, rows, inputs = weight.shape
        height, width = block[0] or rows, block[1] or inputs
        padded = pad(weight.abs(), (0, -inputs % width, 0, -rows % height))
        largest = padded.reshape(*stack, -1, height, padded.shape[-1] // width, width).amax((-3, -1))
        # Uneven, so that a neighbour's scale will not do, and at times so large that the codes are subnormal.
        scale = (largest / 440 * 4000 ** torch.rand_like(largest) ** 4).to(scale_type)
        spread = scale.float().repeat_interleave(height, -2).repeat_interleave(width, -1)[..., :rows, :inputs]
        codes = (weight / spread).to(torch.float8_e4m3fn)
        stored = {"weight": codes, scale_name: reshape(scale), "input_scale": torch.tensor(0.1)}
        return stored, codes.float() * spread

    return write


def round_to_nibbles(weight, group, symmetric, order_seed, scale_type):
    """Codes [rows, inputs], scales and zeros [rows, groups], each input's group, and the values."""
    inputs = weight.shape[1]
    index = torch.arange(inputs) // (group if group > 0 else inputs)
    if order_seed is not None:
        index = index[torch.randperm(inputs, generator=torch.Generator().manual_seed(order_seed()))]
    largest = torch.stack([weight[:, index == i].abs().amax(1) for i in range(index.max() + 1)], 1)
    scales = (largest / (5 + 3 * torch.rand_like(largest))).to(scale_type)
    zeros = torch.full(scales.shape, 8) if symmetric else torch.randint(16, scales.shape)
    codes = ((weight / scales[:, index]).round().long() + zeros[:, index]).clamp(0, 15)
    return codes, scales, zeros, index.int(), (codes - zeros[:, index]) * scales[:, index].float()


def pack_nibbles(nibbles, order=range(8)):
    """Eight of each row to an int32."""
    eights = pad(nibbles, (0, -nibbles.shape[1] % 8)).unflatten(1, (-1, 8))[..., list(order)]
    return (eights << torch.arange(0, 32, 4)).sum(-1).int()


def gptq(group, symmetric=True, order_seed=None, version=1, scale_type=torch.float16):
    def write(weight):
        codes, scales, zeros, index, values = round_to_nibbles(
            weight, group, symmetric, order_seed, scale_type
        )
        packed_zeros = pack_nibbles(zeros.T) - (0x11111111 if version == 1 else 0)
        return {
            "qweight": pack_nibbles(codes).T,
            "qzeros": packed_zeros,
            "scales": scales.T,
            "g_idx": index,
        }, values

    return write


def awq(group):
    def write(weight):
        codes, scales, zeros, _, values = round_to_nibbles(weight, group, False, None, torch.float16)
        stored = {"qweight": pack_nibbles(codes.T, AWQ_ORDER), "qzeros": pack_nibbles(zeros.T, AWQ_ORDER)}
        return stored | {"scales": scales.T}, values

    return write


def pack_quantized(group, symmetric=True, order_seed=None, scale_type=torch.bfloat16):
    def write(weight):
        codes, scales, zeros, index, values = round_to_nibbles(
            weight, group, symmetric, order_seed, scale_type
        )
        stored = {"weight_packed": pack_nibbles(codes), "weight_scale": scales}
        stored["weight_shape"] = torch.tensor(weight.shape)
        if not symmetric:
            stored["weight_zero_point"] = pack_nibbles(zeros.T).T
        if order_seed is not None:
            stored["weight_g_idx"] = index
        return stored, values

    return write


def compressed_tensors(*weights, **settings):
    """A quantization_config with a group for each of `weights`."""
    groups = {f"group_{i}": {"targets": ["Linear"], "weights": each} for i, each in enumerate(weights)}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ["lm_head"]} | settings


def quantize_checkpoint(plain, folder, config, writers):
    """Copies `plain` to `folder`, quantized, and leaves the dequantized weights in `plain`.

    `writers` maps patterns to writers. A tensor gets the first that matches, and with None it stays as it is.
    """
    torch.manual_seed(1)
    shutil.copytree(plain, folder)
    weights = load_file(plain / "model.safetensors")
    stored = {}
    for name, weight in weights.items():
        write = next((writer for pattern, writer in writers.items() if re.search(pattern, name)), None)
        if write is None:
            stored[name] = weight
            continue
        parts, weights[name] = write(weight.float())
        for suffix, part in parts.items():
            if name.endswith(".weight"):
                stored[name.removesuffix("weight") + suffix] = part.contiguous()
            elif suffix.startswith("weight"):  # experts in one tensor
                stored[name + suffix.removeprefix("weight")] = part.contiguous()
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    save_file(weights, plain / "model.safetensors", {"format": "pt"})
    edit_config(folder, {"quantization_config": config})
