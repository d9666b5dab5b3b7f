#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

int64_t attention_ranks(const State& state) {
  return state[kAttentionDp].number > 1 ? state[kAttentionDp].number : state[kDp].number;
}

Value chunk_per_rank(const State& state) {
  const int64_t size = state[kChunkSize].number;
  return number_value(size < 0 ? -1 : size / attention_ranks(state));
}

bool phases_agree(const State& state) {
  const auto in_use = [&](Setting own) { return state[state[own].is_set() ? own : kAttention]; };
  return in_use(kPrefillAttention) == in_use(kDecodeAttention);
}

}  // namespace

RuleFamily kv_cache_rules() {
  const Condition four_bits = is(kKvDtype, "nvfp4 fp4_mx_block16");
  const Condition same_phases = on_values("both phases use one back end", {kAttention}, phases_agree);
  const Condition native_nvfp4 = sm100() && is(kKvDtype, "nvfp4") && either_phase("trtllm_mha");
  const Condition fa4_prefill = is(kPrefillInUse, "fa4");

  std::vector<Rule> rules = {
      {.id = "kv4-requires-cuda",
       .when = !cuda() && four_bits,
       .why = "Four-bit KV exists only for NVIDIA GPUs.",
       .fix = "Use fp8_e4m3 or the default type.",
       .says = "KV4 is not tested on non-CUDA"},
      {.id = "kv-nvfp4-arch",
       .when = cuda() && !sm100() && !sm120() && is(kKvDtype, "nvfp4"),
       .why = "nvfp4 KV needs SM10x or SM12x with CUDA 12.8+.",
       .fix = "Use fp4_mx_block16 or fp8_e4m3.",
       .says = "--kv-cache-dtype=nvfp4 requires Blackwell"},
      {.id = "kv4-unified-memory",
       .versions = since(k0_5_21),
       .when = cuda() && four_bits && given(kUnifiedMemory),
       .why = "The unified pool has no room for four-bit KV's scales.",
       .fix = "Drop either.",
       .says = "FP4 KV cache does not yet support --enable-unified-memory"},
      {.id = "kv-nvfp4-native-limits",
       .versions = since(k0_5_21),
       .when = native_nvfp4 &&
               ((given(kAlgorithm) && !algorithm("EAGLE EAGLE3 NEXTN NGRAM")) ||
                (algorithm("NGRAM") && !is(kNgramBreadth, "1")) ||
                (algorithm("EAGLE EAGLE3 NEXTN") && is_other_than(kDraftAttention, "trtllm_mha")) ||
                disaggregated() || given(kHierarchicalCache) || given(kLmCache)),
       .why = "nvfp4 KV with trtllm_mha on SM10x works on one server without a host cache, and with EAGLE on "
              "trtllm_mha or NGRAM chains as its only speculation.",
       .fix = "Use fp8_e4m3, or drop what conflicts.",
       .says = "SM100 native NVFP4"},
      {.id = "kv4-attention-backend",
       .when =
           cuda() && four_bits &&
           ((fa4_prefill &&
             ((latent_attention() && is_other_than(kDecodeInUse, "cutlass_mla flashinfer trtllm_mla")) ||
              (!latent_attention() && is_other_than(kDecodeInUse, "triton torch_native flex_attention")))) ||
            (!fa4_prefill && same_phases &&
             ((latent_attention() && is_other_than(kAttention, "cutlass_mla flashinfer trtllm_mla")) ||
              (!latent_attention() &&
               is_other_than(kAttention, "triton torch_native flex_attention trtllm_mha"))))),
       .why = "Few attention back ends read four-bit KV.",
       .fix = "Use triton, or flashinfer for an MLA model.",
       .says = "KV4 FA4 MLA expects|KV4 FA4 MHA expects|KV4 MLA expects|KV4 MHA expects"},
      {.id = "kv-mxfp8-requires-blackwell",
       .when = !blackwell() && is(kKvDtype, "mxfp8"),
       .why = "mxfp8 KV needs Blackwell with CUDA 12.8+.",
       .fix = "Use fp8_e4m3.",
       .says = "--kv-cache-dtype mxfp8 requires an|--kv-cache-dtype mxfp8 on SM90"},
      {.id = "kv-mxfp8-unified-memory",
       .versions = since(k1_0_1),
       .when = sm120() && is(kKvDtype, "mxfp8") && given(kUnifiedMemory),
       .why = "On SM12x, mxfp8 KV does not work in the unified pool.",
       .fix = "Use fp8_e4m3.",
       .says = "--kv-cache-dtype mxfp8 on SM12"},
      {.id = "kv-dtype-other-platform",
       .versions = since(k1_0_1),
       .when = is(kKvDtype, "int8"),
       .why = "int8 KV exists only for Ascend NPUs.",
       .fix = "Use fp8_e4m3.",
       .says = "--kv-cache-dtype int8 is supported on Ascend"},
      {.id = "page-size-default",
       .when = rocm() && !given(kPageSize) && is_in_any_case(kAiterLayoutVariable, "vectorized_5d"),
       .changes = {Change{kPageSize, "64"}},
       .why = "AITER's five-dimensional layout is paged."},
      {.id = "page-size-default",
       .when = !given(kPageSize),
       .changes = {Change{kPageSize, "1"}},
       .why = "This is the default where no back end asks for pages."},
      {.id = "dp-attention-size",
       .versions = since(k0_5_22),
       .when = below(kAttentionDp, 1) || (above(kAttentionDp, 1) && above(kDp, 1)),
       .why = "--attn-dp-size is at least 1, and cannot be combined with whole replicas.",
       .fix = "Keep one of --attn-dp-size and --dp-size.",
       .says = "--attn-dp-size must be positive|data-parallel replicas combined with"},
      {.id = "dp-attention-divides-tp",
       .when = dp_attention() &&
               on_values("--tp-size is no multiple of the attention's data-parallel size",
                         {kTp, kDp, kAttentionDp},
                         [](const State& s) { return !divides(attention_ranks(s), s[kTp].number); }),
       .why = "Data-parallel attention splits the tensor-parallel ranks into equal groups.",
       .fix = "Make --tp-size a multiple of the data-parallel size.",
       .says = "tp_size % cfg.dp_size == 0|tp_size % self.dp_size == 0|tp_size % cfg.attn_dp_size == 0"},
      {.id = "dp-attention-splits-chunk",
       .when = dp_attention(),
       .changes = {Change{kChunkSize, "its share for one data-parallel rank", chunk_per_rank, kChunkSize}},
       .why = "The prefill chunk is shared among the ranks."},
      {.id = "dp-lm-head-needs-dp-attention",
       .when = given(kDpLmHead) && above(kDp, 1) && !dp_attention(),
       .why = "The output layer can be split among data-parallel attention's groups, but not among whole "
              "replicas.",
       .fix = "Drop --enable-dp-lm-head.",
       .says =
           "enable dp attention when setting enable_dp_lm_head|--enable-dp-lm-head requires attention DP"},
      {.id = "pipeline-disables-overlap",
       .when = above(kPp, 1),
       .changes = {Change{kNoOverlap}},
       .why = "Pipeline stages do not overlap steps."},
  };
  return {"kv-cache", "KV types and sizes",
          "The narrow KV formats, the default page size, and what data-parallel attention does to the "
          "prefill chunk.",
          std::move(rules)};
}

}  // namespace krait::launch::sglang
