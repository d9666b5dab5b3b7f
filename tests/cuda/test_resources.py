"""What nvcc reported of each kernel as it compiled the back end."""

import re
import subprocess
from collections import defaultdict

import pytest
from support.server import KRAIT

BUILD = KRAIT.parent.parent
KERNEL = re.compile(
    r"Function properties for (\w+)\n.*?(\d+) bytes spill stores.*\n.*?Used (\d+) registers",
)
# A few spilled words outside a kernel's inner loop cost nothing that shows.
MOST_SPILLED_BYTES = 256


def kernels_by_architecture():
    found = defaultdict(list)
    objects = subprocess.run(
        ["ar", "t", BUILD / "src/backend/cuda/libkrait_cuda.a"], capture_output=True, text=True
    )
    for report in (BUILD / "src/backend/cuda").rglob("*.o.resources"):
        if report.stem not in objects.stdout.split():
            continue
        for entry in report.read_text().split("Compiling entry function")[1:]:
            name, spilled, registers = KERNEL.search(entry).groups()
            found[re.search(r"for '(sm_\w+)'", entry)[1]].append((name, int(registers), int(spilled)))
    return found


KERNELS = kernels_by_architecture()


@pytest.mark.skipif(not KERNELS, reason="nvcc was not found, so nothing was compiled for a GPU")
@pytest.mark.parametrize("architecture", sorted(KERNELS))
def test_every_kernel_compiles_with_few_spills(architecture):
    kernels = KERNELS[architecture]
    spilling = {name: spilled for name, _, spilled in kernels if spilled}
    most = max(registers for _, registers, _ in kernels)
    print(f"\n{architecture}: {len(kernels)} kernels, at most {most} registers, {len(spilling)} with spills")
    for name, spilled in spilling.items():
        readable = subprocess.run(["c++filt", "-p", name], capture_output=True, text=True).stdout.strip()
        print(f"  {spilled} bytes:", re.sub(r"krait::|cuda::|\(anonymous namespace\)::", "", readable))
    assert len(kernels) == max(map(len, KERNELS.values()))
    assert max(spilling.values(), default=0) <= MOST_SPILLED_BYTES
