"""`krait check --file`: every way of writing one launch gives the same words."""

import json
import re
import shlex
import subprocess

import pytest
from support.launch import check_json, ids, krait

JSON = '{"a":"b c"}'
WORDS = ["--model-path", "org/m", "--tp", "2", "--json-model-override-args", JSON, "--trust-remote-code"]
ESCAPED_JSON = JSON.replace('"', '\\"')
FLAGS = shlex.join(WORDS)

# A file's name, the line of its launch, and its text.
FILES = [
    (
        "module.sh",
        3,
        f"""#!/bin/sh
# python -m sglang.launch_server --model-path old
A=1 python3 -m sglang.launch_server \\
    --model-path org/m --tp 2   \\
    --json-model-override-args '{JSON}' \\
    --trust-remote-code > log 2>&1 &
echo sglang serve started
""",
    ),
    (
        "variables.sh",
        7,
        f"""set -eu
export ORG=org
MODEL="${{MODEL:-$ORG/m}}"
ARGS=(--model-path "$MODEL"  # it's the model
      --tp 2)
ARGS+=(--json-model-override-args '{JSON}'); MORE="--trust-remote-code"
exec /opt/bin/sglang serve "${{ARGS[@]}}" $MORE | tee log
""",
    ),
    (
        "docker.sh",
        1,
        f"""docker run --rm -it --gpus all -p 1:1 --ipc=host \\
    -e "HF_TOKEN=$HF_TOKEN" -v ~/cache:/cache \\
    lmsysorg/sglang:v0.5.19-cu129 \\
    sglang serve {FLAGS}
""",
    ),
    ("entrypoint.sh", 1, f"docker run --entrypoint sglang lmsysorg/sglang serve {FLAGS}\n"),
    (
        "job.sbatch",
        4,
        f"""#!/bin/bash
#SBATCH --nodes=1
for i in $(seq 1 $((2 * 1))); do
  srun -N1 bash -c {shlex.quote("cd /work && python -m sglang.launch_server " + FLAGS)} &
done
""",
    ),
    (
        "here.sh",
        2,
        f"ssh node <<'END'\n  sglang serve {FLAGS}\nEND\ncat <<END\nsglang serve isn't run\nEND\n",
    ),
    (
        "wrapper.sh",
        1,
        f"""launch --framework sglang --framework-args "--model-path org/m
  --tp 2 --json-model-override-args '{ESCAPED_JSON}'
  --trust-remote-code"
""",
    ),
    (
        "compose.yaml",
        6,
        f"""x-base: &base
  image: lmsysorg/sglang:latest
services:
  llm:
    <<: *base
    entrypoint: python3 -m sglang.launch_server
    command: --model-path ${{MODEL:-org/m}}
      --tp 2 --json-model-override-args '{JSON}' --trust-remote-code
""",
    ),
    (
        "pod.yml",
        11,
        f"""kind: Service
---
kind: Pod
spec:
  containers:
    - name: llm
      env:
        - name: MODEL
          value: org/m
      image: lmsysorg/sglang
      command: [python3, -m, dynamo.sglang]
      args:
        - --model-path
        - $(MODEL)
        - --dyn-tool-call-parser
        - hermes
        - --tp
        - 2
        - --json-model-override-args
        - '{JSON}'
        - --trust-remote-code
""",
    ),
    (
        "shell_in_pod",
        3,
        f"""containers:
  - env: [{{name: TP, value: "2"}}]
    command: [bash, -c]
    args:
      - |
        sglang serve --model-path org/m \\
          --tp $TP --json-model-override-args '{JSON}' --trust-remote-code
""",
    ),
    (
        "recipe.yaml",
        3,
        f"""backend:
  sglang_config:
    aggregated:
      model-path: "org/m"
      tp: 2
      disable-radix-cache: false
      json_model_override_args: '{JSON}'
      trust-remote-code: true
""",
    ),
    (
        "Dockerfile",
        3,
        f"""FROM lmsysorg/sglang
ENV UNUSED="it's here"
ENTRYPOINT ["python3", "-m", \\
  # the module
  "sglang.launch_server"]
CMD {json.dumps(WORDS)}
""",
    ),
    (
        "gpu.Dockerfile",
        3,
        f"FROM lmsysorg/sglang\nENV TP 2\nCMD sglang serve {FLAGS.replace('--tp 2', '--tp $TP')}\n",
    ),
    (
        "task.yaml",
        3,
        f"""envs:
  TP: 2
run: |
  conda activate sglang
  sglang serve {FLAGS.replace("--tp 2", "--tp $TP")}
""",
    ),
    ("eval.sh", 2, f"CMD={shlex.quote('sglang serve ' + FLAGS)}\neval $CMD\n"),
    ("output.sh", 1, f"ID=$(docker run -d lmsysorg/sglang python -msglang.launch_server {FLAGS})\n"),
    ("router.sh", 1, f"$ python -m sglang_router.launch_server --router-policy random {FLAGS}\n"),
    ("source.sh", 1, f"function start {{ python3 python/sglang/launch_server.py {FLAGS}; }}\n"),
    ("windows.ps1", 1, f"docker run `\n  lmsysorg/sglang sglang serve `\n  {FLAGS}\n"),
    ("windows.bat", 1, f"python -m sglang.launch_server ^\n  {FLAGS}\n"),
]


def indent_with_tabs(text, width):
    return re.sub(r"(?m)^ +", lambda run: "\t" * (len(run[0]) // width) + " " * (len(run[0]) % width), text)


SAVED_AS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: indent_with_tabs(text, 2),
    "wide tabs": lambda text: indent_with_tabs(text, 4),
    "one tab": lambda text: text.replace("\n    ", "\n\t", 1),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").rstrip(),
}


def check_file(path, text, *more, **keywords):
    path.write_bytes(text.encode())
    return check_json("--engine", "sglang", "--gpu", "b200", "--file", path, *more, **keywords)


@pytest.mark.parametrize(("name", "line", "text"), FILES, ids=[name for name, _, _ in FILES])
def test_finds_the_launch_however_it_is_saved(tmp_path, name, line, text):
    for how, save in SAVED_AS.items():
        result = check_file(tmp_path / name, save(text))
        assert (result["fixed_args"], len(result["launches"])) == (WORDS, 1), how
        assert result["line"] == (2 * line - 1 if how == "blank lines" else line), how


@pytest.mark.parametrize(
    "word",
    [
        r'"a\"b\$c\d"',
        r"a\ b'c\'",
        r"$'a\tb\x41\''",
        '"$A"x${A}y',
        "$B",
        '"$B"',
        '"${C[@]}"',
        "${E:-d e}",
        '"${E-d}"',
        "${A:+on $A}",
        "a#b",
        '""',
        "a$",
    ],
)
def test_expands_words_as_bash_does(tmp_path, word):
    script = f"A=1 B='x  y' E=; C=(p 'q r')\nsglang serve m --lora-paths {word}\n"
    printer = "sglang() { shift; printf '%s\\0' \"$@\"; }\n"
    printed = subprocess.run(
        ["bash", "-c", printer + script], capture_output=True, text=True, check=True
    ).stdout
    assert check_file(tmp_path / "run.sh", script)["fixed_args"] == printed.split("\0")[:-1]


def test_a_file_of_flags_is_read_as_a_config(tmp_path):
    text = "# flags\nmodel: m\n\ntp-size: 4\nmamba-ssm-dtype: float16\nlinear-attn-backend: flashinfer\n"
    result = check_file(tmp_path / "server.yaml", SAVED_AS["windows"](text))
    assert result["resolved"]["--tp-size"] == 4
    assert result["fix"]["edits"] == ["add --linear-attn-decode-backend triton"]


def test_reports_each_launch_with_its_line_and_variables(tmp_path):
    launch = "sglang serve m --mamba-backend flashinfer\n"
    script = f"{launch}\nexport SGLANG_IS_FLASHINFER_AVAILABLE=false\n{launch}"
    result = check_file(tmp_path / "two.sh", script)
    assert [launch["ok"] for launch in result["launches"]] == [True, False]
    assert [(error["id"], error["line"]) for error in result["errors"]] == [
        ("mamba-flashinfer-unavailable", 4)
    ]


@pytest.mark.parametrize(
    "setup", ["", "TYPE=$(touch ran)\n", "if test -e x; then TYPE=float16; else TYPE=float32; fi\n"]
)
def test_an_unknown_value_leaves_its_rules_unchecked(tmp_path, setup, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = setup + 'sglang serve "$MODEL" --linear-attn-backend flashinfer --mamba-ssm-dtype "$TYPE"\n'
    result = check_file(tmp_path / "run.sh", script)
    assert result["ok"]
    assert "linear-attn-decode-backend-flashinfer-on-sm100" in ids(result["not_checked"])
    assert not (tmp_path / "ran").exists()


def test_a_fix_keeps_unset_variables(tmp_path):
    result = check_file(
        tmp_path / "run.sh", 'sglang serve --model-path="/my models/$NAME" $EXTRA --attention-backend fa3\n'
    )
    assert result["fix"]["command"] == """sglang serve --model-path='/my models/'"${NAME}" ${EXTRA}"""


@pytest.mark.parametrize(
    "script",
    [
        "bash -c \"sglang serve m --tp '$TP'\"",
        "sglang serve <model-path> --tp <n>",
        'containers: [{command: [sglang, serve, m, --tp, "{{ .Values.tp }}"]}]',
    ],
)
def test_a_gap_is_no_bad_value(tmp_path, script):
    result = check_file(tmp_path / "launch", script)
    assert result["ok"]
    assert result["fixed_args"][1] == "--tp"


@pytest.mark.parametrize(
    "script",
    [
        'A=(sglang serve m --page-size 8)\nif test -e x; then A+=(--tp 2); fi\n"${A[@]}"',
        'A=(sglang serve m --page-size 8)\ntest -e x && A+=(--tp 2)\n"${A[@]}"',
        'A="m --page-size 8"\nfor i in 1; do A="$A --tp 2"; done\nsglang serve $A',
        'A="m --page-size 8"\ncase $1 in a) A+=" --tp 2";;\nb) sglang serve $A;; esac',
    ],
)
def test_a_branch_that_adds_flags_leaves_the_earlier_ones_known(tmp_path, script):
    result = check_file(tmp_path / "run.sh", script)
    assert result["fixed_args"] == ["m", "--page-size", "8", "${ADDED_AT_LINE_2}"]
    assert "unset-variable" in ids(result["not_checked"])


def test_a_recipes_variants_inherit_its_base(tmp_path):
    recipe = """base:
  backend: {sglang_config: {decode: {model-path: m, tp: 8, page-size: 16}}}
override_small:
  backend: {sglang_config: {decode: {tp: 2, page-size: null}}}
zip_override_sweep:
  backend: {sglang_config: {decode: {tp: [1, 4], page-size: [64]}}}
"""
    launches = check_file(tmp_path / "recipe.yaml", recipe)["launches"]
    assert [
        (each["line"], each["resolved"]["--tp-size"], each["resolved"]["--page-size"]) for each in launches
    ] == [(2, 8, 16), (4, 2, 1), (6, 1, 64), (6, 4, 64)]


@pytest.mark.parametrize("runner", ["docker run $OPTIONS ", "apptainer exec --nv docker://"])
def test_reads_the_images_tag(tmp_path, runner):
    result = check_file(tmp_path / "run.sh", f"{runner}lmsysorg/sglang:v0.5.19.post1-cu129 sglang serve m")
    assert result["target"] == "b200 with CUDA 12.9"
    assert result["notes"] == ["the image holds SGLang 0.5.19; --sglang-version 0.5.19 applies its rules"]


def test_notes_a_missing_backslash(tmp_path):
    result = check_file(tmp_path / "run.sh", "sglang serve m \\\n  --tp 2\n  --port 1\n")
    assert result["fixed_args"] == ["m", "--tp", "2"]
    assert result["notes"] == ["line 3: the command ends before --port, for want of a backslash"]


def test_notes_a_continuation_that_a_shell_would_break(tmp_path):
    result = check_file(tmp_path / "run.sh", "sglang serve m \\\n  # --tp 2 \\\n  --port 1 \\\n\necho done\n")
    assert result["fixed_args"] == ["m", "--port", "1"]
    assert result["notes"][0].startswith("line 1: a shell would end the command")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("a.sh", "true\nsglang serve 'm\n", r"a\.sh:2: this ' is never closed"),
        ("a.sh", "\nsglang\u00a0serve m\n", r"a\.sh:2: a no-break space"),
        ("a.sh", "ls\n", "holds no SGLang launch"),
        ("a.sh", "\xff\xfes\0", r"a\.sh:1: .* save it as UTF-8"),
        ("a.sh", "A=xx\n" + "A=$A$A\n" * 60, "limit of 64 MiB"),
        ("a.sh", "echo " + "${A:-" * 100 + "}" * 100, "limit of 64 levels"),
        ("a.sh", 'A=\'eval "$A" sglang\'\neval "$A"', "limit of 64 levels"),
        ("a.sh", "sglang serve m" + " --tp 1" * 3000, "limit of 4096 words"),
        ("a.sh", "#" * (5 << 20), "larger than the limit"),
        ("a.yaml", "a: 1\nb: [1\n", r"a\.yaml:\d: not valid YAML"),
        ("a.yaml", "a: {{ .Name }}-x\nb: 1\n", r"a\.yaml:1: .*helm template"),
        ("Dockerfile", "FROM sglang\nCMD ['sglang', 'serve']\n", "Dockerfile:2: this is not a JSON list"),
        ("a.yaml", "model: m\ntp:\u00a02\n", r"a\.yaml:2: a no-break space"),
        ("a.yaml", "```yaml\nmodel: m\n```\n", r"a\.yaml:1: remove this Markdown fence"),
        ("a.yaml", ",\n", "not valid YAML"),
        ("a.yaml", "a: " + "[" * 100 + "]" * 100, "limit of 64 levels"),
        ("a.yaml", "a: &a [*a]", "contains it"),
        ("a.yaml", LAUGHS, "limit of 64 MiB"),
    ],
    ids=lambda value: json.dumps(value)[1:20],
)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    done = krait("check", "--engine", "sglang", "--file", tmp_path / name)
    assert done.returncode == 2
    assert re.search(complaint, done.stderr), done.stderr
