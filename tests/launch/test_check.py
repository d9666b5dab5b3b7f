"""`krait check`. The expected verdicts are those of real releases; see scripts/sglang/compare.py."""

import json
import shlex
import subprocess
from contextlib import closing

import pytest
from support.launch import check, check_json, fixed_flags, ids, krait
from support.mock_hub import NAME, MockHub

ROUNDING = "--enable-mamba-cache-stochastic-rounding"
NEEDS_FLOAT16 = "stochastic-rounding-for-the-mamba-ssm-cache-requires"
NEEDS_SM100 = "stochastic-rounding-for-the-mamba-ssm-cache-with"
DECODE = "linear-attn-decode-backend-flashinfer-on-sm100"
VERIFY = "linear-attn-verify-backend-flashinfer-on-sm100"
PREFILL = "linear-attn-prefill-backend-flashinfer-on-sm100"
CUTEDSL = "cutedsl-mla-backend-is-only-supported-on-blackwell"


def write_model(folder, architecture, **config):
    (folder / "config.json").write_text(json.dumps({"architectures": [architecture], **config}))
    return folder


@pytest.mark.parametrize(
    ("flags", "gpu", "cuda", "errors", "fixed"),
    [
        (
            ROUNDING,
            "gb10",
            "13.0",
            [NEEDS_FLOAT16, NEEDS_SM100],
            f"{ROUNDING} --mamba-backend flashinfer --mamba-ssm-dtype float16",
        ),
        (
            f"{ROUNDING} --mamba-ssm-dtype float32",
            "b300",
            "13.0",
            [NEEDS_FLOAT16],
            f"{ROUNDING} --mamba-ssm-dtype float16",
        ),
        (
            f"{ROUNDING} --mamba-ssm-dtype float16",
            "mi300x",
            "13.0",
            ["stochastic-rounding-requires-cuda", NEEDS_SM100],
            "--mamba-ssm-dtype float16",
        ),
        (
            "--linear-attn-decode-backend=flashinfer",
            "rtx5090",
            "12.8",
            [DECODE, VERIFY],
            "--linear-attn-decode-backend=triton",
        ),
        (
            "--linear-attn-backend flashinfer",
            "11.0",
            "12.9",
            [DECODE, VERIFY, PREFILL],
            "--linear-attn-backend triton",
        ),
        (
            "--linear-attn-backend flashinfer --mamba-ssm-dtype bfloat16",
            "b300",
            "12.9",
            [PREFILL],
            "--linear-attn-backend flashinfer --mamba-ssm-dtype bfloat16 "
            "--linear-attn-prefill-backend triton",
        ),
        ("--decode-attention-backend cutedsl_mla --tp 8", "gb10", "13.0", [CUTEDSL], "--tp 8"),
        (
            "--attention-backend trtllm_mla --kv-cache-dtype bfloat16",
            "b200",
            "13.0",
            ["trtllm-mla-kv-dtype"],
            "--attention-backend trtllm_mla --kv-cache-dtype bf16",
        ),
        (
            "--attention-backend flashmla --chunked-prefill-size 1000",
            "h200",
            "12.8",
            ["chunked-prefill-page-multiple"],
            "--attention-backend flashmla --chunked-prefill-size 1024",
        ),
        (
            "--speculative-algo nextn --speculative-num-steps 2",
            "h100",
            "12.8",
            ["spec-eagle-topk-missing"],
            "--speculative-algo nextn --speculative-num-steps 2 --speculative-eagle-topk 1",
        ),
        (
            f"--mamba-ssm-dtype fp16 {ROUNDING}",
            "a100",
            "12.8",
            ["invalid-choice"],
            f"--mamba-ssm-dtype float16 {ROUNDING} --mamba-backend flashinfer",
        ),
        (
            "--page_size 16 --max-model-len 8k",
            "h100",
            "12.8",
            ["unknown-flag"],
            "--page-size 16 --context-length 8k",
        ),
        ("--enable-dp-lm-head --dp 2", "h100", "12.8", ["dp-lm-head-needs-dp-attention"], "--dp 2"),
        ("--enable-lin --port 1", "h100", "12.8", ["ambiguous-flag"], "--port 1"),
        ("--disable-radix-cache=true", "h100", "12.8", ["invalid-value"], "--disable-radix-cache"),
        ("--port --tp 2", "h100", "12.8", ["missing-value"], "--tp 2"),
    ],
)
def test_names_every_error_and_fixes_them_all(flags, gpu, cuda, errors, fixed):
    result = check(flags, gpu, cuda)
    assert ids(result["errors"]) == errors
    assert fixed_flags(result) == fixed
    assert check(result["fixed_args"], gpu, cuda)["ok"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--tp 2"], "are two words"),
        ([" --tp", "2"], "starts with a space"),
        (["\u2013tp", "2"], "not two hyphens"),
        (["\u00a0--tp", "2"], "no-break space"),
        (["--tp\u00a02"], "no-break space"),
    ],
)
def test_a_mangled_flag_is_retyped(words, cause):
    result = check(["--model-path", "m", *words])
    assert cause in result["errors"][0]["message"]
    assert (fixed_flags(result), result["fix"]["gives_up"]) == ("--tp 2", [])


@pytest.mark.parametrize(
    "command",
    [
        "sglang serve m '--api-key hunter2'",
        "sglang serve m \u2013api-key hunter2",
        "sglang serve m --api-key\u00a0hunter2",
        "sglang serve m --api-key ${PREFIX}hunter2",
        "HF_TOKEN=${PREFIX}hunter2 python -m sglang_router.launch_server --model m --router-api-key hunter2",
    ],
)
def test_a_secret_is_masked_however_it_is_written(command):
    done = krait("check", "--engine", "sglang", "--gpu", "h100", "--", f"{command} {ROUNDING}")
    assert "REDACTED" in done.stdout
    assert "hunter2" not in done.stdout


def test_a_fix_keeps_the_rounding_that_the_advised_type_would_break():
    flags = f"{ROUNDING} --mamba-ssm-dtype float16 --linear-attn-decode-backend flashinfer"
    result = check(flags, "b200")
    assert set(result["errors"][0]["flags"]) == {"--linear-attn-decode-backend", "--mamba-ssm-dtype"}
    assert fixed_flags(result) == flags.replace("flashinfer", "triton")


def test_says_what_a_fix_gives_up_and_needs():
    fix = check("--linear-attn-prefill-backend flashinfer", "b200", "12.9")["fix"]
    assert fix["gives_up"] == ["--linear-attn-prefill-backend flashinfer"]
    assert "use b200 with CUDA 13.0, h100" in fix["elsewhere"][0]
    fix = check(f"{ROUNDING} --mamba-ssm-dtype float16")["fix"]
    assert (fix["gives_up"], fix["packages"]) == ([], ["flashinfer-python"])
    assert "subnormals" in fix["warnings"][0]


def test_reports_silent_changes():
    result = check("--attention-backend trtllm_mha --page-size 8 --mamba-ssm-dtype bfloat16", "b300", "13.0")
    assert result["ok"]
    assert result["resolved"]["--page-size"] == 64
    assert result["resolved"]["--linear-attn-decode-backend"] == "flashinfer"
    assert result["resolved"]["--linear-attn-prefill-backend"] is None
    assert "trtllm-mha-page-size" in ids(result["changes"])
    assert ids(result["warnings"]) == ["state-nearest-rounding"]


def test_rules_that_need_the_model_use_its_config(tmp_path):
    unknown = check("--enable-linear-replayssm --port 1")
    assert unknown["ok"]
    assert {"mamba-strategy-auto", "replayssm-extra-buffer", "no-rule"} <= set(ids(unknown["not_checked"]))

    model = write_model(tmp_path, "Qwen3NextForCausalLM")
    known = check("--enable-linear-replayssm", model=model)
    assert ids(known["errors"]) == ["replayssm-extra-buffer"]
    assert fixed_flags(known) == "--enable-linear-replayssm --disable-overlap-schedule"
    rounded = check(f"{ROUNDING} --mamba-ssm-dtype float16", "b200", model=model)
    assert ids(rounded["warnings"]) == ["state-nearest-rounding", "stochastic-rounding-no-effect"]


@pytest.mark.parametrize(
    ("rope", "most"),
    [
        (None, 4096),
        ({"factor": 4.0}, 16384),
        ({"factor": 4.0, "original_max_position_embeddings": 1024}, 4096),
    ],
)
def test_the_context_may_exceed_the_models_only_by_a_variable(tmp_path, rope, most):
    model = write_model(tmp_path, "LlamaForCausalLM", max_position_embeddings=4096, rope_scaling=rope)
    assert check(f"--context-length {most}", model=model)["ok"]
    longer = f"--context-length {most + 1}"
    assert ids(check(longer, model=model)["errors"]) == ["context-length-exceeds-model"]
    assert check(longer, model=model, variables={"SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": "1"})["ok"]
    assert "context-length-exceeds-model" in ids(check(longer)["not_checked"])


def test_sparse_attention_settles_its_kv_type_and_page(tmp_path):
    model = write_model(tmp_path, "DeepseekV32ForCausalLM", kv_lora_rank=512, index_topk=2048)
    for gpu, kv_type in [("h100", "bfloat16"), ("b200", "fp8_e4m3")]:
        resolved = check("--attention-backend triton", gpu, model=model)["resolved"]
        assert (resolved["--kv-cache-dtype"], resolved["--page-size"]) == (kv_type, 64)
    assert ids(check("--kv-cache-dtype fp8_e5m2", model=model)["errors"]) == ["sparse-attention-kv-dtype"]


def test_finds_the_config_in_the_hub_cache(tmp_path):
    repository = tmp_path / "hub/models--org--model"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text("a" * 40)
    (repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    write_model(repository / "snapshots" / ("a" * 40), "Lfm2ForCausalLM")
    result = check("--attention-backend triton", variables={"HF_HOME": str(tmp_path)})
    assert ids(result["errors"]) == ["lfm2-rejects-triton"]


def test_fetches_the_config_and_prints_only_the_report(tmp_path):
    with closing(MockHub()) as hub:
        hub.publish({"config.json": json.dumps({"architectures": ["Lfm2ForCausalLM"]}).encode()})
        words = shlex.split(f"--engine sglang --gpu h100 --fetch-config -- {NAME} --attention-backend triton")
        result = check_json(*words, variables={"HF_HOME": str(tmp_path), "HF_ENDPOINT": hub.url})
    assert ids(result["errors"]) == ["lfm2-rejects-triton"]


def test_a_fix_for_an_unknown_model_also_suits_common_ones(tmp_path):
    fixed = check("--enable-linear-replayssm --mamba-radix-cache-strategy extra_buffer")
    assert check(fixed_flags(fixed), model=write_model(tmp_path, "Qwen3NextForCausalLM"))["ok"]


def test_a_failure_at_load_is_a_warning_with_a_fix():
    result = check("--attention-backend fa3", "b200")
    assert result["ok"]
    assert ids(result["warnings"]) == ["fa3-arch"]
    assert fixed_flags(result) == ""


def test_one_command_for_several_targets_and_versions():
    result = check(
        f"{ROUNDING} --mamba-ssm-dtype float16 --cuda-graph-max-bs 8", "b200,h100", version="0.5.19,1.0.1"
    )
    assert [ids(each["errors"]) for each in result["results"]] == [
        [],
        [NEEDS_SM100],
        *[["ambiguous-flag"]] * 2,
    ]
    assert fixed_flags(result).endswith("--cuda-graph-max-bs-decode 8 --mamba-backend flashinfer")


def test_a_prefill_server_speculates_across_stages_only_in_later_releases():
    result = check(
        "--pp-size 2 --speculative-algorithm NEXTN --disaggregation-mode prefill", version="0.5.20,0.5.21"
    )
    assert [ids(each["errors"]) for each in result["results"]] == [["spec-pipeline-parallel"], []]


def test_flags_that_the_newest_version_removed_get_their_successors():
    result = check("--tp 8 --dp 8 --enable-dp-attention --disable-cuda-graph", version="1.0.1")
    assert ids(result["errors"]) == ["removed-flag"]
    assert (
        fixed_flags(result)
        == "--tp 8 --disable-decode-cuda-graph --disable-prefill-cuda-graph --attn-dp-size 8"
    )


def test_names_the_source_of_the_cuda_version(tmp_path):
    def sources(*command, **keywords):
        return " ".join(
            check_json("--engine", "sglang", "--gpu", "b200", "--", *command, **keywords)["sources"]
        )

    torch = tmp_path / "lib/python3.12/site-packages/torch"
    torch.mkdir(parents=True)
    (torch / "version.py").write_text("__version__ = '2.8.0'\ncuda: Optional[str] = '12.6'\nhip = None\n")
    installed = {"VIRTUAL_ENV": str(tmp_path)}
    assert "13.0, from SGLang's default build" in sources("m")
    assert f"12.6, from {torch}/version.py" in sources("m", variables=installed)
    docker = shlex.split("docker run --rm --gpus all lmsysorg/sglang:v0.5.19-cu129 sglang serve m")
    assert "12.9, from the tag of" in sources(*docker, variables=installed)


def test_config_files_follow_the_version(tmp_path):
    config = tmp_path / "server.yaml"
    config.write_text("mamba-radix-cache-strategy: no_buffer\nattention-backend: cutedsl_mla\n")
    assert ids(check(f"--config {config}", "b200", version="0.5.19")["errors"]) == ["config-key-unsupported"]
    assert check(f"--config {config}", "b200", version="1.0.1")["ok"]
    assert ids(check(f"--config={config}")["warnings"]) == ["config-ignored"]
    assert check(f"--config {config}", version="1.0.1")["fixed_args"] == shlex.split(
        "--mamba-radix-cache-strategy no_buffer --model-path org/model"
    )


def test_the_printed_command_is_safe_to_paste():
    name = "it's $(touch x) `a`\n\x1b[2J"
    command = [
        "HF_TOKEN=hf_secret",
        "sglang",
        "serve",
        "m",
        "--served-model-name",
        name,
        "--api-key=sk-secret",
    ]
    done = krait("check", "--engine", "sglang", "--gpu", "h100", "--", *command, ROUNDING)
    assert "secret" not in done.stdout
    assert "\x1b" not in done.stdout
    line = next(line for line in done.stdout.splitlines() if "sglang serve" in line)
    script = f"sglang() {{ printf '%s\\0' \"$@\"; }}; {line}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split(
        "\0"
    )
    assert words[:5] == ["serve", "m", "--served-model-name", name, "--api-key=REDACTED"]
    assert words[6:-1] == ["--mamba-backend", "flashinfer", "--mamba-ssm-dtype", "float16"]


def test_checks_for_krait_itself():
    assert check_json("--", "m", "--attention-backend", "cutedsl_mla", ROUNDING)["ok"]
    result = check_json("--", *shlex.split("m --nnodes 2 --quantization mxfp4 --threads 2"))
    assert [error["flags"] for error in result["errors"]] == [["--nnodes"], ["--quantization"]]
    assert result["fix"]["command"] == "krait serve m --quantization int4 --threads 2"


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--gpu h101 -- m",
        "--cuda new -- m",
        "--sglang-version 0.4 -- m",
        "--engine vllm -- m",
        "--model m",
        "--file /absent",
        "--gpu",
    ],
)
def test_misuse_exits_with_2_and_one_line(words):
    done = krait("check", *shlex.split(words))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
