#include "launch/support.h"

#include <algorithm>

#include "launch/text.h"

namespace krait::launch {
namespace {

using enum Support;

constexpr Flag kOwnFlags[] = {
    {.name = "--dry-run", .arity = Arity::kNone},
    {.name = "--disk-cache-dir"},
    {.name = "--disk-cache-size", .type = ValueType::kFloat},
    {.name = "--threads", .type = ValueType::kInt},
    {.name = "--quantization", .choices = "int8 int4"},
    {.name = "--reasoning-parser", .choices = "nano_v3 none"},
    {.name = "--tool-call-parser", .choices = "granite nemotron_json none"},
    {.name = "--keep-billing-header", .arity = Arity::kNone},
};

constexpr SupportRow kRows[] = {
    {"--model-path", kHonoured,
     "a folder, a GGUF file, or a name on the Hugging Face hub, as org/repo or org/repo:Q4_K_M"},
    {"--tokenizer-path", kHonoured, "the tokenizer's folder or hub name, if not the model's"},
    {"--revision", kHonoured, "the model's branch, tag or commit on the hub"},
    {"--download-dir", kHonoured, "where downloads go, in place of the Hugging Face cache"},
    {"--json-model-override-args", kHonoured, "a JSON object of values that replace config.json's"},
    {"--dtype", kHonoured, "float32 is the exact mode; the others choose the KV cache's type"},
    {"--kv-cache-dtype", kHonoured, "bf16, fp8_e4m3 or fp8_e5m2; auto follows --dtype"},
    {"--quantization-param-path", kHonoured, "a JSON file of each layer's scale for an FP8 KV cache"},
    {"--quantization", kHonoured,
     "fp8, int8 or int4: quantize unquantized weights as they load; or the checkpoint's own scheme"},
    {"--load-format", kHonoured, "dummy makes up the weights from config.json alone, for timing"},
    {"--device", kHonoured, "cuda, cpu or auto, which takes a GPU that passes a self-check"},
    {"--base-gpu-id", kHonoured, "which GPU to use; by default 0"},
    {"--disable-cuda-graph", kHonoured, "launch each kernel by itself"},
    {"--disable-decode-cuda-graph", kHonoured, "the same"},
    {"--cuda-graph-backend-decode", kHonoured, "the same, if it is disabled"},
    {"--watchdog-timeout", kHonoured, "exit if a step takes so many seconds; by default 300 on a GPU"},
    {"--context-length", kHonoured, "the most tokens of one prompt and its output"},
    {"--max-running-requests", kHonoured, "the most requests that run at once"},
    {"--max-queued-requests", kHonoured, "the most requests that wait"},
    {"--chunked-prefill-size", kHonoured, "the most prompt tokens of one step; -1 for no limit"},
    {"--max-total-tokens", kHonoured, "the budget for KV and snapshots, in tokens of KV"},
    {"--mem-fraction-static", kHonoured, "the share of memory for weights and caches"},
    {"--mamba-ssm-dtype", kHonoured, "the recurrent state's type: float32, float16 or bfloat16"},
    {"--enable-mamba-cache-stochastic-rounding", kHonoured,
     "always on for 16-bit state; alone, it selects float16"},
    {"--mamba-cache-philox-rounds", kHonoured, "rounds of the rounding's generator; by default 10"},
    {"--enable-linear-replayssm", kHonoured, "always on, unless the ring's length is 1"},
    {"--linear-replayssm-cache-len", kHonoured, "tokens between two writes of the state; by default 8"},
    {"--disable-radix-cache", kHonoured, "reuse nothing between requests"},
    {"--mamba-track-interval", kHonoured,
     "the most tokens between two snapshots; by default 256, or a step on a GPU"},
    {"--max-mamba-cache-size", kHonoured, "the most states, running and kept together"},
    {"--mamba-max-states-per-path", kHonoured, "the most snapshots along one sequence, forks apart"},
    {"--enable-int8-mamba-checkpoint", kHonoured, "keep snapshots in int8, at some loss"},
    {"--disk-cache-dir", kHonoured, "a folder in which conversations outlast a restart"},
    {"--disk-cache-size", kHonoured, "the most GB in that folder; by default 10"},
    {"--speculative-algorithm", kHonoured, "NGRAM (the default), NEXTN or EAGLE, STANDALONE, or NONE"},
    {"--speculative-draft-model-path", kHonoured, "STANDALONE's draft model: a folder or a hub name"},
    {"--speculative-draft-model-revision", kHonoured, "its branch, tag or commit on the hub"},
    {"--speculative-num-steps", kHonoured, "a fixed number of drafts in each step"},
    {"--speculative-num-draft-tokens", kHonoured, "the same, counting the token before them"},
    {"--speculative-adaptive", kHonoured, "make that number a limit, and draft only what pays"},
    {"--speculative-eagle-topk", kHonoured, "above 1, the tree runs as a chain"},
    {"--threads", kHonoured, "compute threads; by default one for each physical core"},
    {"--host", kHonoured, "the address to listen on; by default 127.0.0.1"},
    {"--port", kHonoured, "the port to listen on; by default 30000"},
    {"--api-key", kHonoured, "the key that clients must send"},
    {"--served-model-name", kHonoured, "the model's name in the API"},
    {"--chat-template", kHonoured, "a Jinja file that replaces the model's chat template"},
    {"--reasoning-parser", kHonoured, "how reasoning is marked, or none; by default as the template shows"},
    {"--tool-call-parser", kHonoured,
     "how tool calls are written, or none; by default as the template shows"},
    {"--keep-billing-header", kHonoured,
     "show the model Claude Code's billing line, which defeats the cache"},
    {"--sampling-defaults", kHonoured, "model (from generation_config.json) or openai"},
    {"--enable-deterministic-inference", kHonoured,
     "the same bits for a request, whatever else the server does"},
    {"--random-seed", kHonoured, "the seed for requests that bring none"},
    {"--incremental-streaming-output", kHonoured, "/generate streams only new text, not all so far"},
    {"--log-level", kHonoured, "debug, info, warning, error or critical"},
    {"--config", kHonoured, "a YAML file of flags, which the command line overrides"},
    {"--dry-run", kHonoured, "print the plan and its memory, and load no weights"},
    {"--help", kHonoured, "print the help"},

    {"--nnodes", kRefused, "Krait runs on one machine, so each node would serve a copy of its own", "1"},
    {"--node-rank", kRefused, "Krait runs on one machine", "0"},
    {"--disaggregation-mode --enable-pd-role-switch --encoder-only --language-only --decoupled-spec-role",
     kRefused, "Krait runs every phase of a request in one server", "null"},
    {"--ssl-* --enable-ssl-refresh", kRefused,
     "Krait does not encrypt connections; put a TLS proxy in front"},
    {"--admin-api-key", kRefused, "Krait has one key for all routes, --api-key"},
    {"--grpc-mode --smg-grpc-mode --grpc-port --enable-http2 --sidecar --fastapi-root-path", kRefused,
     "Krait serves HTTP/1.1 at the root path, and nothing else"},
    {"--enable-lora --lora-paths --uno-lora-path", kRefused,
     "Krait loads no adapters; merge them into the model"},
    {"--is-embedding --prefill-only-disable-kv-cache --enable-mis --dllm-algorithm --training-free-loop "
     "--inkling2-* --model-type",
     kRefused, "Krait generates text token by token, with the model as published", "auto llm"},
    {"--enable-multimodal --enable-token-space-processor --uocr-*", kRefused, "Krait takes text only"},
    {"--modelopt-* --quantize-and-serve --rl-quant-profile --custom-weight-loader --decrypted-config-file "
     "--model-checksum --delete-ckpt-after-loading --checkpoint-* --model-config-parser",
     kRefused, "Krait loads the checkpoint as it is, with no step before or after", "auto"},
    {"--skip-tokenizer-init --tokenizer-mode", kRefused, "Krait always uses the model's tokenizer.json",
     "auto slow"},
    {"--hf-chat-template-name --completion-template --default-chat-template-kwargs "
     "--trust-request-chat-template",
     kRefused,
     "Krait builds prompts from the default template or --chat-template, and each request's arguments"},
    {"--preferred-sampling-params --allow-auto-truncate --stream-response-default-include-usage "
     "--return-input-ids --return-output-ids --enable-strict-thinking --constrained-json-*",
     kRefused, "it changes replies, and Krait does not apply it"},
    {"--rl-on-policy-target", kRefused, "Krait's kernels do not round as a trainer's do"},
    {"--enable-custom-logit-processor --forward-hooks --tool-server", kRefused,
     "Krait runs no Python code and no tools"},
    {"--enable-return-* --return-hidden-states-mode --return-aux-hidden-state-layer-ids "
     "--enable-prefill-weight-versions",
     kRefused, "Krait does not return the model's inner values"},
    {"--enable-watermark --watermark-*", kRefused, "Krait does not watermark text"},
    {"--enable-response-store --enable-streaming-session", kRefused, "Krait keeps no responses or sessions"},

    {"--tp-size --pp-size --dp-size --ep-size --attn-dp-size --attn-cp-size --dcp-size --moe-dp-size "
     "--dwdp-size",
     kDiffers, "Krait serves the whole model on one device", "1"},
    {"--enable-hierarchical-cache --enable-lmcache --enable-flexkv", kDiffers,
     "Krait's second tier is --disk-cache-dir"},

    {"--radix-* --enable-session-radix-cache --disable-chunked-prefix-cache --strip-thinking-cache "
     "--hicache-* "
     "--*lmcache* --*flexkv* --*unified-cache-* --enable-linker-mla-dedup --hybrid-cache-checkpoints-level",
     kNoEffect, "it tunes SGLang's caches"},
    {"--enable-cache-report", kNoEffect, "Krait always reports cached tokens"},
    {"--*mamba-* --linear-attn-* --*linear-replayssm*", kNoEffect,
     "Krait has one set of recurrent kernels and one cache strategy, which work with every other flag"},
    {"--speculative-* --decoupled-spec-* --spec-trace-dir --enable-multi-layer-eagle "
     "--decrypted-draft-config-file",
     kNoEffect, "it tunes SGLang's drafters; Krait's speculation is always lossless"},
    {"--trust-remote-code --model-impl", kNoEffect,
     "Krait has its own model code, and runs none of a checkpoint's"},
    {"--*lora*", kNoEffect, "it applies to adapters only"},
    {"--mm-* --*-mm-* --*media* --*multimodal --*image-processor* --asr-* --language-model-only --*encoder-* "
     "--*-encoder --disable-normalize-embedding --enable-precise-embedding-interpolation",
     kNoEffect, "it applies to images, audio or embeddings only"},
    {"--*log-* --*metric* --bucket-* --*-buckets --collect-tokens-histogram --enable-trace --trace-modules "
     "--otlp-* --show-time-cost --*-logging --crash-dump-folder --debug-* --msprobe-dump-config --kv-canary* "
     "--kv-events-config --*-publish-* --*nvtx* --weight-version",
     kNoEffect, "Krait has its own logs, and always serves /metrics"},
    {"--*disaggregation-* --num-reserved-decode-tokens --optimistic-prefill-attempts --*pdmux* "
     "--sm-group-num "
     "--*dist-* --*nccl* --*-port --*gpu-id* --numa-node --use-ray --load-balance-method --pp-* --dcp-* "
     "--no-dcp-* --cp-* --*-cp --*-cp-* --*context-parallel --*dp-* --*-tp --*-tp-* --*-vp-size --*-sp "
     "--layernorm-sp-* --*all-reduce --*allreduce* --*symm-mem --enable-mscclpp --enable-p2p-check "
     "--enable-quant-communications --boundary-reduction --enable-kv-cache-sharding",
     kNoEffect, "it spreads work over devices or machines"},
    {"--*moe* --*expert* --*eplb* --ep-* --*-ep-* --deepep-* --fuseep-mode --enable-waterfill --mooncake-* "
     "--kt-* --flashinfer-*",
     kNoEffect, "it tunes SGLang's expert and FlashInfer kernels"},
    {"--*-backend --*cuda-graph* --enable-cudagraph-gc --*torch-compile* --triton-* --*dsa-* --*indexer* "
     "--*hisparse* --*kernel --*engram* --*swa-* --*ple-offload* --*tf32-matmul --enable-fp32-lm-head "
     "--*fused-qk-norm-rope --*flashmla* --disable-flashinfer-autotune --enable-lean-attention "
     "--enable-scattered-sconv --mlx-* --dllm-* --no-dllm-* --*page-size --enable-page-major-kv-layout "
     "--enable-unified-memory --prefill-kv-cache-dequant-dtype",
     kNoEffect, "it chooses kernels or memory layouts of SGLang's"},
    {"--*schedul* --*priority* --*prefill-* --*overlap --tbo-* --retraction-policy --*uniboost* "
     "--enable-dynamic-chunking --enable-mixed-chunk --num-continuous-decode-steps --min-free-slots-delay "
     "--max-running-requests-cap --stream-interval --batch-notify-size --sleep-on-idle",
     kNoEffect, "it tunes SGLang's scheduler"},
    {"--*tokenizer-* --*-tokenizer --*watchdog-timeout --*warmup* --gc-* --http2-* --grpc-* --sidecar-args "
     "--enable-http-worker-reuseport --file-storage-path --sampling-mask-max-tokens "
     "--disable-outlines-disk-cache --*weight-* --*offload-* --*-cpu-backup --enable-memory-saver "
     "--model-loader-extra-config --modelexpress-config",
     kNoEffect, "it tunes SGLang's processes or its loader"},

    {"*", kRefused, "Krait does not support it"},
};

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  for (size_t rest = star; rest <= name.size(); ++rest) {
    if (matches(pattern.substr(star + 1), name.substr(rest))) return true;
  }
  return false;
}

}  // namespace

std::span<const SupportRow> support_table() { return kRows; }

const SupportRow& support_of(std::string_view main_name) {
  return *std::ranges::find_if(kRows, [&](const SupportRow& row) {
    return std::ranges::any_of(split(row.flags),
                               [&](std::string_view pattern) { return matches(pattern, main_name); });
  });
}

Dialect krait_dialect(std::span<const Flag> extra) {
  std::vector<Flag> own(std::begin(kOwnFlags), std::end(kOwnFlags));
  own.append_range(extra);
  return Dialect(std::move(own));
}

}  // namespace krait::launch
