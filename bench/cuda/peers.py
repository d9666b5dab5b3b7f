"""Times PyTorch's kernels at the shapes in a table that cuda_bench has printed: peers.py TABLE

PyTorch gets bfloat16 rows and contiguous keys and values. Krait's times are of whole operations on float32
rows, with the norm, the gate, the rotation and the paged cache."""

import importlib.util
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import linear, scaled_dot_product_attention

Calls = list[Callable[[], object]]

BEYOND_CACHE = 200 << 20  # bytes
OTHER_PEERS = ["flashinfer", "flash_attn", "flash_mla", "fla", "mamba_ssm"]
PRODUCT = re.compile(r".*?(\d+) x (\d+) bf16, (\d+) rows")
# A decode of `sequences x length`, or a whole prompt of `1 x length of length`.
ATTENTION = re.compile(r"attention (\d+)/(\d+)/(\d+), bf16, (\d+) x (\d+)(?: of (\5))?")


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def copies(elements: int) -> range:
    return range(min(max(BEYOND_CACHE // (2 * elements), 2), 100))


def products(outputs: int, inputs: int, rows: int) -> Calls:
    x = normal(rows, inputs)
    return [partial(linear, x, normal(outputs, inputs)) for _ in copies(outputs * inputs)]


def attentions(heads: int, kv_heads: int, dim: int, sequences: int, length: int, tokens: int = 0) -> Calls:
    cache = (sequences, kv_heads, length, dim)
    # In a decode, the heads that share a key are the rows of one query.
    q = normal(sequences, heads, tokens, dim) if tokens else normal(*cache[:2], heads // kv_heads, dim)
    attend = partial(scaled_dot_product_attention, is_causal=tokens > 0, enable_gqa=tokens > 0)
    count = range(2) if tokens else copies(2 * sequences * kv_heads * length * dim)
    return [partial(attend, q, normal(*cache), normal(*cache)) for _ in count]


def microseconds(calls: Calls) -> float:
    """Of one call, as the median of replays of a graph of them all."""
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    times = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return float(1e3 * sorted(times)[3] / len(calls))


def main() -> None:
    for name in OTHER_PEERS:
        print(f"{name}:", "installed, but not timed here" if importlib.util.find_spec(name) else "not found")
    if not torch.cuda.is_available():
        print("PyTorch with CUDA: not found")
        return
    print(f"{'':64}{'Krait, us':>10}{'PyTorch':>10}")
    compared = 0
    for line in Path(sys.argv[1]).read_text().splitlines():
        name, own = line[:64].strip(), line[64:74]
        for pattern, make_calls in ((PRODUCT, products), (ATTENTION, attentions)):
            if found := pattern.fullmatch(name):
                sizes = [int(size) for size in found.groups() if size]
                print(f"{name:64}{own}{microseconds(make_calls(*sizes)):10.1f}", flush=True)
                compared += 1
    if not compared:
        raise SystemExit("the table has no row that PyTorch has a kernel for")


if __name__ == "__main__":
    main()
