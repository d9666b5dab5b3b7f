"""Renders templates with Krait and with transformers."""

import functools
import json
import subprocess
import sys
import zipfile
from pathlib import Path

from support.server import KRAIT
from transformers.utils.chat_template_utils import render_jinja_template

BUILD = KRAIT.parents[1]
PROBE = BUILD / "bin/template_probe"
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

# Hugging Face's trl ships the templates of many models. Only its wheel is read: installing it would bring
# in a training stack.
TRL_VERSION = "1.21.0"


@functools.cache
def real_templates():
    """Sources by name, such as "qwen3_5_think"."""
    wheel = BUILD / f"trl-{TRL_VERSION}-py3-none-any.whl"
    if not wheel.exists():
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", BUILD]
        subprocess.run([sys.executable, "-m", "pip", *download, f"trl=={TRL_VERSION}"], check=True)
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith(".jinja")]
        return {Path(name).stem: archive.read(name).decode() for name in names}


def ask(requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    result = subprocess.run([PROBE], input=lines.encode(), capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def render_chats(source, chats):
    return ask([{"source": source, "special_tokens": SPECIAL_TOKENS, **chats[0]}, *chats[1:]])


def render_chat(source, messages, **options):
    return render_chats(source, [{"messages": messages, **options}])[0]


def reference_chat(source, messages, tools=None, variables=None, **options):
    """What apply_chat_template gives, or None if it fails."""
    options.setdefault("add_generation_prompt", not options.get("continue_final_message"))
    options |= SPECIAL_TOKENS | (variables or {})
    try:
        return render_jinja_template([messages], tools, chat_template=source, **options)[0][0]
    except Exception:
        return None


def quoted_parts(answer):
    text = answer["text"].encode()
    return [text[begin:end].decode() for begin, end in answer["quoted"]]


def unquoted_text(answer):
    """The prompt with a NUL in place of each part that came from the request."""
    text = answer["text"].encode()
    edges = [0, *(edge for part in answer["quoted"] for edge in part), len(text)]
    assert edges == sorted(edges)
    return b"\0".join(text[begin:end] for begin, end in zip(edges[::2], edges[1::2], strict=True)).decode()
