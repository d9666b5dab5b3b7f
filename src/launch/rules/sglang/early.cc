#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

Value default_chunk_size(const State& state) {
  const int memory = state.scenario.target.memory_gib;
  if (memory == 0) return number_value(4096);
  const int small = state.scenario.version < k0_5_20 ? 35 : 20;
  return number_value(memory < small ? 2048 : memory < 60 ? 4096 : memory < 160 ? 8192 : 16384);
}

Rule rename_compressed(Setting setting) {
  return {.id = "compressed-renamed-dsv4",
          .versions = until(k0_5_23),
          .when = is(setting, "compressed"),
          .changes = {Change{setting, "dsv4"}},
          .why = "compressed is the old name of dsv4."};
}

}  // namespace

RuleFamily early_rules() {
  std::vector<Rule> rules = {
      {.id = "dummy-model-skips-resolution",
       .when = is_in_any_case(kModelPath, "none dummy"),
       .ends_resolution = true,
       .why =
           "SGLang applies none of its rules to a placeholder model, so this says nothing about a real one.",
       .fix = "Name the real model."},
      {.id = "grpc-mode-encoder-only",
       .versions = since(k1_0_1),
       .when = given(kGrpcMode) && !given(kEncoderOnly),
       .why = "--grpc-mode now serves only an encoder.",
       .fix = "Drop it, and use --grpc-port for a language model.",
       .says = "--grpc-mode serves the encoder over gRPC"},
      rename_compressed(kAttention),
      rename_compressed(kPrefillAttention),
      rename_compressed(kDecodeAttention),
      rename_compressed(kDraftAttention),
      {.id = "tokenspeed-mla-renamed",
       .versions = {k0_5_23, k0_5_23},
       .when = is(kAttention, "tokenspeed_mla"),
       .changes = {Change{kAttention, "cutedsl_mla"}, Change{kKvDtype, "fp8_e4m3"}},
       .why = "cutedsl_mla with FP8 KV took the place of tokenspeed_mla."},
      {.id = "tokenspeed-mla-renamed",
       .versions = {k0_5_23, k0_5_23},
       .when = is(kDecodeAttention, "tokenspeed_mla"),
       .changes = {Change{kDecodeAttention, "cutedsl_mla"}, Change{kKvDtype, "fp8_e4m3"}},
       .why = "cutedsl_mla with FP8 KV took the place of tokenspeed_mla."},
      {.id = "tokenspeed-mla-renamed",
       .versions = {k0_5_23, k0_5_23},
       .when = is(kPrefillAttention, "tokenspeed_mla"),
       .changes = {Change{kPrefillAttention, "trtllm_mla"}},
       .why = "For prefill, trtllm_mla took the place of tokenspeed_mla."},
      {.id = "device-default",
       .when = !given(kDevice) && cpu(),
       .changes = {Change{kDevice, "cpu"}},
       .why = "Without a GPU the device is the CPU, given SGLang's CPU build or SGLANG_USE_CPU_ENGINE=1."},
      {.id = "decode-server-disables-radix",
       .when = is(kDisaggregation, "decode") && !given(kDecodeRadixCache),
       .changes = {Change{kNoRadixCache}},
       .why = "A decode server has no prefix cache unless --disaggregation-decode-enable-radix-cache asks "
              "for one."},
      {.id = "decode-radix-speculative",
       .versions = until(k0_5_20),
       .when = is(kDisaggregation, "decode") && given(kDecodeRadixCache) && given(kAlgorithm),
       .why = "A decode server's prefix cache does not work with speculation.",
       .fix = "Drop either.",
       .says = "decode-enable-radix-cache is incompatible with speculative"},
      {.id = "decode-server-enables-radix",
       .when = is(kDisaggregation, "decode") && given(kDecodeRadixCache),
       .changes = {Change{kNoRadixCache, "off", [](const State&) { return Value{}; }}},
       .why = "The decode server's own switch wins over --disable-radix-cache."},
      {.id = "device-attention-default",
       .when = is(kDevice, "hpu"),
       .changes = {Change{kAttention, "torch_native"}},
       .why = "An HPU always takes PyTorch's attention."},
      {.id = "device-attention-default",
       .when = is(kDevice, "cpu") && !given(kAttention),
       .changes = {Change{kAttention, "intel_amx"}},
       .why = "This is the CPU's default."},
      {.id = "chunked-prefill-default",
       .when = !given(kChunkSize),
       .changes = {Change{kChunkSize,
                          "2048 below 20 GiB (35 before 0.5.20), 4096 below 60 GiB or if not known, 8192 "
                          "below 160 GiB, else 16384",
                          default_chunk_size}},
       .why = "The default goes by the device's memory."},
  };
  return {"early-defaults", "Early defaults",
          "What SGLang settles from the machine, before it reads the model.", std::move(rules)};
}

}  // namespace krait::launch::sglang
