"""Writes the inputs that each fuzzer starts from, in the layouts of targets.cc: seeds.py FOLDER"""

import json
import struct
import sys
import tempfile
from pathlib import Path

import gguf
from launch.test_launch_files import FILES
from replies.test_parsers import ARGUMENTS, qwen_call
from support.agent import TOOLS, history
from support.checkpoints import make_checkpoint
from support.families import FAMILIES
from support.gguf_files import ARCHITECTURES, GgufModel
from support.jinja_programs import VARIABLES, random_program
from support.template_probe import real_templates
from support.tokenizer_probe import SAMPLES
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors


def templates():
    chat = json.dumps({"messages": history(["ok"]), "tools": TOOLS, "add_generation_prompt": True})
    yield from ((source, chat) for source in real_templates().values() if len(source) < 8000)
    yield from ((random_program(seed), json.dumps(VARIABLES)) for seed in range(150))


def tokenizers():
    """Tiny ones, so that most mutations fall outside the vocabulary."""
    words = ["<unk>", "<s>", "a", "b", "Ġ", "▁", "ab", "Ġa", "<0xC3>", "<0xA9>"]
    bpe = {"vocab": {word: i for i, word in enumerate(words)}, "merges": [("a", "b"), ("Ġ", "a")]}
    by_bytes = Tokenizer(models.BPE(**bpe))
    by_bytes.normalizer = normalizers.NFC()
    split = pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}{1,3}|\s+(?!\S)|[^\s\p{L}]+"), "isolated")
    by_bytes.pre_tokenizer = pre_tokenizers.Sequence(
        [split, pre_tokenizers.Digits(), pre_tokenizers.ByteLevel()]
    )
    by_bytes.decoder = decoders.ByteLevel()
    pieces = Tokenizer(models.BPE(**bpe, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    pieces.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    pieces.decoder = decoders.Sequence(steps)
    added = {"10": {"content": "<end>", "special": True, "lstrip": True}}
    config = json.dumps({"eos_token": "<end>", "added_tokens_decoder": added, "add_bos_token": False})
    for tokenizer in (by_bytes, pieces):
        tokenizer.add_special_tokens(["<s>"])
        yield from ((tokenizer.to_str(), config, f"<s> ab é{text[:80]} <end>") for text in SAMPLES)


def checkpoints():
    for family, sizes in FAMILIES.items():
        with tempfile.TemporaryDirectory() as name:
            make_checkpoint(Path(name), family, **sizes)
            config = json.loads(Path(name, "config.json").read_text())
            weights = Path(name, "model.safetensors").read_bytes()
        yield json.dumps(config), weights[8 : 8 + struct.unpack_from("<Q", weights)[0]].decode()
        yield json.dumps(config), ""
        for scheme in (
            {"quant_method": "fp8", "weight_block_size": [32, 32]},
            {"quant_method": "gptq", "bits": 4, "group_size": 32},
        ):
            yield json.dumps(config | {"quantization_config": scheme}), ""


def ggufs():
    """With few tokens, so that most mutations fall elsewhere."""
    for family in ARCHITECTURES:
        with tempfile.TemporaryDirectory() as name:
            make_checkpoint(Path(name), family, **FAMILIES[family])
            model = GgufModel(Path(name), family)
            tokens = {
                "tokens": ["a", "b", "ab", "<s>"],
                "token_type": [1, 1, 1, 3],
                "merges": ["a b"],
                "eos_token_id": 3,
            }
            model.metadata |= {f"tokenizer.ggml.{key}": value for key, value in tokens.items()}
            path = model.write(Path(name, "model.gguf"))
            header = path.read_bytes()[: gguf.GGUFReader(path).data_offset]
        yield (header.decode(errors="surrogateescape"),)


def launches():
    for name, _, text in FILES:
        yield (
            "docker" if "dockerfile" in name.lower() else name.rpartition(".")[2].replace("yml", "yaml"),
            text,
        )


def replies():
    arguments = json.dumps(ARGUMENTS)
    call = f'{{"name": "f", "arguments": {arguments}}}'
    kimi = f"<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
    deepseek = f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{arguments}\n```<｜tool▁call▁end｜>"
    keywords = ", ".join(f"{key}={value!r}" for key, value in ARGUMENTS.items())
    texts = {
        "qwen3_coder": qwen_call(**ARGUMENTS, level="ab"),
        "hermes": f"<tool_call>\n{call}\n</tool_call>",
        "glm47": "<tool_call>f<arg_key>count</arg_key><arg_value>1</arg_value></tool_call>",
        "lfm2": f"<|tool_call_start|>[f({keywords}), g()]<|tool_call_end|>",
        "kimi_k2": f"<|tool_calls_section_begin|>{kimi}<|tool_calls_section_end|>",
        "deepseekv3": f"<｜tool▁calls▁begin｜>{deepseek}<｜tool▁calls▁end｜>",
        "mistral": f"[TOOL_CALLS] [{call}, {call}]",
        "llama3": call,
    }
    for parser, text in texts.items():
        yield from ((parser, each) for each in (f"0{text}", f"1So {text}</think>Well. {text}"))


if __name__ == "__main__":
    targets = {
        "template": templates,
        "tokenizer": tokenizers,
        "checkpoint": checkpoints,
        "gguf": ggufs,
        "launch": launches,
        "reply": replies,
    }
    for target, seeds in targets.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True)
        for number, parts in enumerate(seeds()):
            (folder / f"seed-{number}").write_bytes("\0".join(parts).encode(errors="surrogateescape"))
