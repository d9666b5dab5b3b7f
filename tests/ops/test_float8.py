"""What an 8-bit KV cache keeps of a value, against torch's float8 types, on every instruction set."""

import subprocess

import pytest
import torch
from support.server import KRAIT

TYPES = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
pytestmark = pytest.mark.parametrize("name", TYPES)


def cached(name, scale, rows):
    """[instruction set][row][element]"""
    command = [KRAIT.with_name("kv_probe"), name, str(scale), str(rows.shape[1])]
    output = subprocess.run(command, input=rows.numpy().tobytes(), capture_output=True, check=True).stdout
    return torch.frombuffer(bytearray(output), dtype=torch.float32).view(-1, *rows.shape)


def all_codes(name):
    return torch.arange(256, dtype=torch.uint8).view(TYPES[name]).float()


@pytest.mark.parametrize("scale", [1, 0.03125])
def test_every_code_and_every_tie_rounds_as_in_torch(name, scale):
    codes = all_codes(name)
    codes = codes[codes.isfinite()].sort().values
    ties = (codes[1:] + codes[:-1]) / 2
    rows = torch.stack([codes[1:], codes[:-1], ties, ties.nextafter(codes[1:]), ties.nextafter(codes[:-1])])
    assert (cached(name, scale, rows * scale) == rows.to(TYPES[name]).float() * scale).all()


@pytest.mark.parametrize("scale", [0, 1e-20])
def test_nothing_is_clipped_at_any_size(name, scale):
    torch.manual_seed(0)
    rows = (1 + torch.rand(60, 50)) * torch.randn(60, 50).sign() * torch.logspace(-12, 12, 60)[:, None]
    half_step = torch.finfo(TYPES[name]).eps / 2
    assert ((cached(name, scale, rows) / rows - 1).abs() <= half_step).all()


@pytest.mark.parametrize("scale", [0, 1])
def test_zeros_stay_zeros_and_what_is_not_finite_stays_so(name, scale):
    codes = all_codes(name)
    odd = torch.cat([codes[~codes.isfinite()], torch.tensor([torch.inf])])
    rows = torch.zeros(1 + len(odd), 40)
    rows[1:, 37] = odd
    result = cached(name, scale, rows)
    assert (result[:, 0] == 0).all()
    assert not result[:, 1:, 37].isfinite().any()
