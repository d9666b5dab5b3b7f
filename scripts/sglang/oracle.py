"""A real SGLang release's argument handling, with its hardware probes replaced."""

import argparse
import contextlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import io
import logging
import os
import subprocess
import sys
import traceback
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

RELEASES = ["0.5.18", "0.5.19", "0.5.20", "0.5.21", "0.5.22", "0.5.23", "1.0.1"]

# What the argument handling imports, besides the packages of environment-dev.yml.
DEPENDENCIES = """aiohttp blake3 dill einops fastapi jsonschema meteorjson msgspec orjson partial_json_parser
    pillow pybase64 pyzmq requests sentencepiece setproctitle uvloop"""
DEPENDENCIES_THAT_NEED_TORCH = ["apache-tvm-ffi", "xgrammar==0.2.9"]

# Kernel packages and the like, which the argument handling imports and never calls.
STUBBED = """IPython aiter compressed_tensors cuda cutlass deep_gemm flashinfer gguf sgl_kernel torchvision
    triton"""


@dataclass(frozen=True)
class Hardware:
    gpu: str  # as `krait check --gpu` names it
    cuda: str | None
    capability: tuple[int, int] | None
    memory_mib: int | None


@dataclass
class Verdict:
    error: str | None = None  # as Python would print it, traceback included
    resolved: dict[str, Any] = field(default_factory=dict)


class StubFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        if name.partition(".")[0] not in STUBBED.split():
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        stub = mock.MagicMock(__path__=[], __spec__=spec, __version__="99.0")
        stub.runtime.driver.active.get_current_target.return_value.backend = "cuda"  # Triton's own probe
        return stub

    def exec_module(self, module: types.ModuleType) -> None:
        pass


def add_packages_option(parser: argparse.ArgumentParser) -> None:
    default = Path(__file__).parents[2] / ".env/sglang"
    parser.add_argument("--packages", type=Path, default=default, help="where releases are installed")


def install(folder: Path, *batches: Sequence[str]) -> None:
    if not folder.exists():
        for batch in batches:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
            subprocess.run([*pip, "--target", str(folder), *batch], check=True)
    sys.path.insert(0, str(folder))


class Oracle:
    """One release. Its modules stay imported, so a process holds only one."""

    def __init__(self, version: str, packages: Path) -> None:
        install(packages / f"sglang-{version}", ["--no-deps", f"sglang=={version}"])
        install(packages / "dependencies", DEPENDENCIES.split(), ["--no-deps", *DEPENDENCIES_THAT_NEED_TORCH])
        pin = next(r for r in importlib.metadata.requires("sglang") or () if r.startswith("transformers=="))
        install(packages / pin.replace("==", "-"), [pin])
        os.environ["HF_HUB_OFFLINE"] = "1"
        logging.disable(logging.CRITICAL)
        # These look for the stubbed packages, and must learn first that they are absent.
        for name in (
            "torch._dynamo",
            "torch.utils.flop_counter",
            "transformers.processing_utils",
            "xgrammar",
        ):
            importlib.import_module(name)
        sys.meta_path.append(StubFinder())
        vars(sys.modules["torch"])["compile"] = mock.MagicMock()
        vars(sys.modules["transformers"])["AutoImageProcessor"] = mock.MagicMock()  # needs torchvision
        self.server_args = importlib.import_module("sglang.srt.server_args").ServerArgs
        self.parser = argparse.ArgumentParser(prog="sglang serve", usage="")
        self.server_args.add_cli_args(self.parser)
        package = "sglang.srt" if version == "0.5.18" else "sglang.srt.utils"
        merging = importlib.import_module(f"{package}.server_args_config_parser")
        self.config_merger = merging.ConfigArgumentMerger(self.parser)

    def use(self, hardware: Hardware) -> None:
        """Makes PyTorch, and all that SGLang remembers of it, describe `hardware`."""
        torch = importlib.import_module("torch")
        kind = "cuda" if hardware.cuda else "hip" if hardware.capability else "cpu"
        os.environ["SGLANG_USE_CPU_ENGINE"] = "1" if kind == "cpu" else "0"
        torch.version.cuda = hardware.cuda
        torch.version.hip = "7.0" if kind == "hip" else None
        properties = types.SimpleNamespace(
            gcnArchName="gfx942", is_integrated=hardware.gpu == "gb10", multi_processor_count=128
        )
        torch.cuda.is_available = lambda: kind != "cpu"
        torch.cuda.is_initialized = lambda: True
        torch.cuda.device_count = lambda: 8
        torch.cuda.current_device = lambda: 0
        torch.cuda.get_device_capability = lambda *_: hardware.capability
        torch.cuda.get_device_name = lambda *_: hardware.gpu
        torch.cuda.get_device_properties = lambda *_: properties

        platforms = importlib.import_module("sglang.srt.platforms")
        platforms.current_platform.__class__ = type(platforms._resolve_platform())
        vars(platforms.current_platform).clear()
        for name, module in list(sys.modules.items()):
            if name.startswith("sglang."):
                replace_probes(vars(module), kind, hardware)

    def run(self, words: Sequence[str], wanted: Sequence[str]) -> Verdict:
        """Parses, resolves and checks, as a launch does before it starts any process."""
        printed = io.StringIO()
        try:
            with mock.patch.dict(os.environ), contextlib.redirect_stderr(printed):
                words = self.config_merger.merge_config_with_args(list(words))
                arguments = self.server_args.from_cli_args(self.parser.parse_args(words))
                if hasattr(arguments, "resolve_once"):
                    arguments.resolve_once()
                    view = importlib.import_module("sglang.srt.arg_groups.overrides").resolving_view(
                        arguments
                    )
                else:
                    view = arguments
                arguments.check_server_args()
        except SystemExit:
            return Verdict(printed.getvalue())
        except ModuleNotFoundError:
            raise  # a gap in DEPENDENCIES, and no verdict of SGLang's
        except Exception:
            return Verdict(traceback.format_exc(limit=-1, chain=False))
        return Verdict(resolved={flag: getattr(view, flag[2:].replace("-", "_")) for flag in wanted})


def replace_probes(names: dict[str, Any], kind: str, hardware: Hardware) -> None:
    for name, value in list(names.items()):
        if name in ("_is_cuda", "_is_hip", "_is_cpu") and isinstance(value, bool):
            names[name] = name == f"_is_{kind}"
        elif name == "get_device_memory_capacity":
            names[name] = lambda *_: hardware.memory_mib
        elif name == "cpu_has_amx_support":
            names[name] = lambda: kind == "cpu"
        elif type(value).__name__ == "_lru_cache_wrapper":
            value.cache_clear()
