#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {

RuleFamily mamba_rules() {
  std::vector<Rule> rules = {
      {.id = "mamba-philox-rounds-negative",
       .when = below(kPhiloxRounds, 0),
       .why = "The count of Philox rounds cannot be negative, even with rounding off.",
       .fix = "Use 0 for the back end's own count, or a positive count.",
       .says = "philox-rounds must be non-negative"},
      {.id = "mamba-max-states-per-path-range",
       .when = is(kStatesPerPath, "0") || below(kStatesPerPath, -1),
       .why = "The cap on states along a cached path is -1 for none, or at least 1.",
       .fix = "Use -1 or a positive count.",
       .says = "max-states-per-path must be -1"},
      {.id = "stochastic-rounding-for-the-mamba-ssm-cache-requires",
       .when = given(kRounding) && !is(kStateDtype, "float16"),
       .why = "SGLang rounds stochastically only into float16 state. Leaving the type out fails too.",
       .fix = "On SM10x with CUDA 12.8+, set --mamba-ssm-dtype float16. On any other NVIDIA GPU that alone "
              "trips the next rule, so add --mamba-backend flashinfer as well. On SM10x and later, float16 "
              "rules out FlashInfer as the linear-attention decode back end. Or drop the rounding flag, best "
              "with float32 state.",
       .says = "Stochastic rounding for the Mamba SSM cache requires"},
      {.id = "stochastic-rounding-requires-cuda",
       .when = !cuda() && given(kRounding),
       .why = "SGLang's stochastic rounding exists only for NVIDIA GPUs.",
       .fix = "Drop the rounding flag, best with float32 state.",
       .says = "Stochastic rounding for the Mamba SSM cache is only"},
      {.id = "stochastic-rounding-for-the-mamba-ssm-cache-with",
       .when = !sm100() && given(kRounding) && is(kMambaBackend, "triton"),
       .why = "The Triton Mamba kernel, which is the default, rounds with an instruction that only SM10x "
              "(B200, B300) has, and needs PyTorch built with CUDA 12.8+. RTX 5090 and GB10 lack it.",
       .fix = "Add --mamba-backend flashinfer, which needs the package flashinfer-python, rounds in "
              "software, and rules out tree drafts and the page-major layout. On SM10x, use a PyTorch built "
              "with CUDA 12.8+; a newer toolkit or driver changes nothing. Or drop the rounding flag, best "
              "with float32 state.",
       .says = "Stochastic rounding for the Mamba SSM cache with|cvt.rs.f16x2.f32"},
      {.id = "mamba-flashinfer-unavailable",
       .when = is(kMambaBackend, "flashinfer") && !flashinfer_available(),
       .why = "FlashInfer's Mamba kernels need an NVIDIA GPU and the package flashinfer-python.",
       .fix = "Use --mamba-backend triton, or install the package.",
       .says = "FlashInfer mamba module not available"},
      {.id = "int8-checkpoint-hierarchical-cache",
       .when = given(kInt8Checkpoints) && given(kHierarchicalCache),
       .why = "The host tier of the cache cannot hold int8 states.",
       .fix = "Drop either.",
       .says = "int8-mamba-checkpoint is not supported together with --enable-hierarchical"},
      {.id = "int8-checkpoint-radix-backend",
       .when = given(kInt8Checkpoints) && given(kRadixBackend),
       .why = "Only the built-in prefix cache can hold int8 states.",
       .fix = "Drop either.",
       .says = "int8-mamba-checkpoint only supports the built-in"},
      {.id = "int8-checkpoint-lmcache",
       .versions = since(k0_5_21),
       .when = given(kInt8Checkpoints) && given(kLmCache),
       .why = "LMCache cannot hold int8 states.",
       .fix = "Drop either.",
       .says = "int8-mamba-checkpoint is not supported together with --enable-lmcache"},
      {.id = "int8-checkpoint-unified-memory",
       .versions = since(k1_0_1),
       .when = given(kInt8Checkpoints) && given(kUnifiedMemory),
       .why = "The unified pool cannot hold int8 states.",
       .fix = "Drop either.",
       .says = "int8-mamba-checkpoint is not supported together with --enable-unified"},
  };
  return {
      "mamba", "Mamba-2 state",
      "The state's type, its rounding and its kernels. SGLang applies these whatever the model is. They look "
      "at --mamba-ssm-dtype itself: neither the model's config nor SGLANG_MAMBA_SSM_DTYPE satisfies them.",
      std::move(rules)};
}

}  // namespace krait::launch::sglang
