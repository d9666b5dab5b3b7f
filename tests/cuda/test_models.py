"""Whole models on the CUDA back end. The CPU, in exact mode, scores what they generate."""

import shlex
from statistics import fmean

import pytest
import torch
from models.test_quantized import CASES, make_case
from safetensors.torch import load_file
from support.checkpoints import LATENT, add_tensors, make_checkpoint
from support.cuda import ON_GPU, needs_gpu, serve_on_cuda
from support.families import FAMILIES
from support.mtp import BLOCKS, make_mtp_checkpoint
from support.parity import COLD, EXACT, answer, answers, random_prompt
from support.server import serve

# Between them: attention, Gated DeltaNet, Mamba-2, KDA, latent attention, the short convolution and experts.
EACH_MIXER = ["qwen3_5", "nemotron_h", "kimi_linear", "lfm2"]
PROMPT_TOKENS = 300 if ON_GPU else 35
NEW_TOKENS = 24 if ON_GPU else 5
DRAFTS = ("--speculative-num-draft-tokens", 4)
NARROW = ("--mamba-ssm-dtype", "float16", "--kv-cache-dtype", "fp8_e4m3")

# Errors of a log-probability, where the logits have a deviation of 2. The largest in exact mode. Otherwise
# the mean, since a rounding may choose another expert: bfloat16 keeps 8 bits, and an FP8 key or value 4.
EXACT_ERROR = 1e-3
DEFAULT_ERROR = 0.05
NARROW_ERROR = 0.15
MODES = {
    "exact": (EXACT, max, EXACT_ERROR),
    "default": ((), fmean, DEFAULT_ERROR),
    "narrow": (NARROW, fmean, NARROW_ERROR),
}


def score(server, tokens):
    """For every token but the first: its log-probability, and that of the likeliest."""
    fields = {"logprob_start_len": 0, "top_logprobs_num": 1}
    meta = answer(server, tokens, 0, fields=fields).meta
    return (
        [row[0] for row in meta["input_token_logprobs"][1:]],
        [top[0][0] for top in meta["input_top_logprobs"][1:]],
    )


def errors_of(folder, *flags, cpu_flags=(), length=PROMPT_TOKENS):
    """Of a batch of prompts, and then of a second turn, which is served from the cache and with drafts."""
    prompts = [random_prompt(length), random_prompt(3, 1)]
    prompts += [random_prompt(length // part, part) for part in range(2, 6) if ON_GPU]
    with serve_on_cuda(folder, *DRAFTS, *flags) as server:
        replies = answers(server, prompts, NEW_TOKENS)
        # With two tokens to choose from, the n-gram drafter is often right and often wrong.
        prompts.append(prompts[0] + replies[0].tokens + [7, 7, 9, 9, 7, 9, 7, 7])
        replies.append(answer(server, prompts[-1], NEW_TOKENS, logit_bias={7: 100, 9: 100}))
        assert replies[-1].cached >= length
        assert replies[-1].meta["spec_draft_token_num"] > 0
        read = prompts[0] if ON_GPU else prompts[0][:12]
        read_logprobs, _ = score(server, read)

    with serve(folder, *EXACT, *COLD, "--threads", 2, *cpu_flags) as cpu:
        errors = [abs(a - b) for a, b in zip(read_logprobs, score(cpu, read)[0], strict=True)]
        for prompt, reply in zip(prompts, replies, strict=True):
            own, best = (values[-NEW_TOKENS:] for values in score(cpu, prompt + reply.tokens))
            errors += [abs(a - b) for a, b in zip(reply.logprobs, own, strict=True)]
            if reply is not replies[-1]:
                assert fmean(best) - fmean(own) <= 2 * max(errors) + 1e-5, "it chose unlikely tokens"
    return errors


def assert_agrees(folder, mode, *flags, **options):
    mode_flags, summary, tolerance = MODES[mode]
    types = NARROW if mode == "narrow" else ()
    assert summary(errors_of(folder, *mode_flags, *flags, cpu_flags=types, **options)) < tolerance


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("family", FAMILIES if ON_GPU else EACH_MIXER)
def test_a_tiny_model_gives_the_cpus_answers(checkpoint_of, family, mode):
    assert_agrees(checkpoint_of(family)[0], mode)


@pytest.mark.parametrize("family", BLOCKS if ON_GPU else ["qwen3_5"])
def test_an_mtp_head_drafts_as_on_the_cpu(tmp_path, family):
    make_mtp_checkpoint(tmp_path, family)
    # Only a few tokens are ever likely, so that some drafts are right.
    head = load_file(tmp_path / "model.safetensors")["lm_head.weight"].clone()
    head[3:] = 0
    add_tensors(tmp_path, {"lm_head.weight": head})
    flags = (*EXACT, "--speculative-algorithm", "NEXTN", "--speculative-num-steps", 2)
    results = []
    for start in (serve, serve_on_cuda):
        with start(tmp_path, *flags) as server:
            results.append(answer(server, random_prompt(PROMPT_TOKENS // 4), 3 * NEW_TOKENS))
    expected, actual = results
    assert actual.tokens == expected.tokens
    assert actual.logprobs == pytest.approx(expected.logprobs, abs=EXACT_ERROR)
    accepted = actual.meta["spec_accept_token_num"]
    assert 0 < accepted == expected.meta["spec_accept_token_num"] < actual.meta["spec_draft_token_num"]


def test_the_disk_cache_serves_only_the_back_end_that_wrote_it(checkpoint_of, tmp_path):
    model, _ = checkpoint_of("lfm2")
    flags = (*EXACT, "--disk-cache-dir", tmp_path)
    prompt = random_prompt(PROMPT_TOKENS)
    with serve(model, *flags) as server:
        expected = answer(server, prompt, 2)
    for is_stored in (False, True):
        with serve_on_cuda(model, *flags) as server:
            actual = answer(server, prompt, 2)
        assert (actual.cached > 0) == is_stored
        assert actual.logprobs == pytest.approx(expected.logprobs, abs=EXACT_ERROR)


@needs_gpu
@pytest.mark.parametrize("mode", ["exact", "default"])
@pytest.mark.parametrize("case", CASES)
def test_a_quantized_checkpoint_gives_the_cpus_answers(tmp_path, case, mode):
    assert_agrees(make_case(tmp_path, case)[1], mode)


WIDE = {"hidden_size": 512, "intermediate_size": 1024, "moe_intermediate_size": 256}
WIDE_LATENT = {
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "max_position_embeddings": 4096,
}
REAL_HEADS = {
    "llama": {"num_attention_heads": 8, "head_dim": 64},
    "qwen3_5_moe": {
        "num_attention_heads": 16,
        "head_dim": 256,
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 8,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "num_experts": 16,
        "shared_expert_intermediate_size": 256,
    },
    "nemotron_h": {
        "num_attention_heads": 8,
        "head_dim": 128,
        "mamba_num_heads": 16,
        "mamba_head_dim": 64,
        "ssm_state_size": 128,
        "n_groups": 2,
        "conv_kernel": 4,
        "moe_shared_expert_intermediate_size": 512,
    },
    "kimi_linear": WIDE_LATENT
    | {
        "linear_attn_config": FAMILIES["kimi_linear"]["linear_attn_config"]
        | {"num_heads": 4, "head_dim": 128, "short_conv_kernel_size": 4}
    },
    "deepseek_v3": LATENT | WIDE | WIDE_LATENT | {"q_lora_rank": 256},
}


@pytest.fixture(scope="session")
def wide_checkpoint_of(tmp_path_factory):
    def make(family):
        folder = tmp_path_factory.getbasetemp() / f"wide_{family}"
        if not folder.exists():
            config = FAMILIES[family] | WIDE | REAL_HEADS[family]
            make_checkpoint(folder, family, dtype=torch.bfloat16, **config)
        return folder

    return make


@needs_gpu
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("family", REAL_HEADS)
def test_real_head_sizes_give_the_cpus_answers(wide_checkpoint_of, family, mode):
    assert_agrees(wide_checkpoint_of(family), mode, length=900)


@needs_gpu
@pytest.mark.parametrize(
    ("family", "flags"),
    [
        # The five launches that SGLang refuses on one GPU or another.
        ("deepseek_v3", "--attention-backend cutedsl_mla --kv-cache-dtype fp8_e4m3"),
        ("qwen3_5_moe", "--linear-attn-decode-backend flashinfer --mamba-ssm-dtype float16"),
        ("qwen3_5_moe", "--linear-attn-prefill-backend flashinfer"),
        ("nemotron_h", "--enable-mamba-cache-stochastic-rounding --mamba-ssm-dtype bfloat16"),
        (
            "nemotron_h",
            "--enable-mamba-cache-stochastic-rounding --mamba-ssm-dtype float16 --mamba-backend triton",
        ),
        ("qwen3_5_moe", "--quantization fp8"),
        ("qwen3_5_moe", "--quantization int8"),
        ("qwen3_5_moe", "--quantization int4"),
        ("qwen3_5_moe", "--enable-int8-mamba-checkpoint --dtype float16 --disable-cuda-graph"),
        ("kimi_linear", "--chunked-prefill-size 100 --linear-replayssm-cache-len 1"),
    ],
)
def test_other_launches_give_the_cpus_answers(wide_checkpoint_of, family, flags):
    words = shlex.split(flags)
    errors = errors_of(wide_checkpoint_of(family), *words, cpu_flags=words)
    is_narrow = "fp8_e4m3" in words or "--quantization" in words
    assert fmean(errors) < (NARROW_ERROR if is_narrow else DEFAULT_ERROR)


def test_a_gguf_file_gives_the_cpus_answers(tmp_path, tiny_model):
    gguf = pytest.importorskip("gguf", reason="a borrowed machine may lack it")
    from support.gguf_files import GgufModel, Type

    model = GgufModel(tiny_model, "qwen3_5")
    for name, kind in {"blk.0.attn_qkv": Type.Q4_0, "blk.0.ssm_out": Type.Q5_1, "output": Type.Q8_0}.items():
        model.tensors[f"{name}.weight"] = (gguf.quantize(model.tensors[f"{name}.weight"], kind), kind)
    assert_agrees(model.write(tmp_path / "model.gguf"), "default")


def test_deterministic_mode_gives_the_same_bits_in_any_step(checkpoint_of):
    folder, _ = checkpoint_of("kimi_linear")
    flags = ("--enable-deterministic-inference", "--quantization", "int8")
    prompt = random_prompt(PROMPT_TOKENS)
    with serve_on_cuda(folder, *flags, *COLD) as server:
        expected = answer(server, prompt, 3)
    with serve_on_cuda(folder, *flags, "--chunked-prefill-size", 7) as server:
        assert answers(server, [random_prompt(3, 1), prompt], 3)[1] == expected
