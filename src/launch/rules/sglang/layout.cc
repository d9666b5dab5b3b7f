#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {

RuleFamily layout_rules() {
  const Condition page_major = given(kPageMajor);
  const Condition unified = given(kUnifiedMemory);
  const Condition eagle = algorithm("EAGLE EAGLE3");

  std::vector<Rule> rules = {
      {.id = "hierarchical-cache-needs-radix",
       .when = given(kHierarchicalCache) && given(kNoRadixCache),
       .why = "The host tier extends the prefix cache, which is off.",
       .fix = "Drop --enable-hierarchical-cache, or whatever turns the prefix cache off.",
       .says = "enable-hierarchical-cache and disable-radix-cache are mutually exclusive"},
      {.id = "lmcache-limits",
       .versions = since(k0_5_21),
       .when = given(kLmCache) && (given(kHierarchicalCache) || given(kNoRadixCache) || given(kAlgorithm) ||
                                   dp_attention() || above(kDecodeCp, 1) || disaggregated()),
       .why =
           "LMCache needs the prefix cache on one plain server, with no other host tier and no speculation.",
       .fix = "Drop --enable-lmcache, or what conflicts with it.",
       .says = "--enable-lmcache and --enable-hierarchical-cache are|--enable-lmcache requires "
               "radix|LMCacheUnifiedRadixCache does not|LMCacheUnifiedRadixCache currently|--enable-lmcache "
               "with --dcp-size"},
      {.id = "unified-memory-implies-page-major",
       .when = unified,
       .changes = {Change{kPageMajor}},
       .why = "The unified pool is laid out page by page."},
      {.id = "page-major-needs-unified-memory",
       .versions = since(k0_5_19),
       .when = page_major && !unified,
       .why = "The page-major layout now works only within the unified pool.",
       .fix = "Add --enable-unified-memory, or drop the layout flag.",
       .says = "--enable-page-major-kv-layout without --enable-unified-memory"},
      {.id = "page-major-attention-backend",
       .versions = until(k0132848),
       .when = page_major && either_phase_other_than("triton") &&
               !(unified && latent_attention() &&
                 !either_phase_other_than("triton fa3 flashinfer trtllm_mla cutedsl_mla tokenspeed_mla")),
       .why = "Only Triton's attention reads the page-major layout, and a few MLA back ends with unified "
              "memory.",
       .fix = "Use --attention-backend triton.",
       .says = "--enable-page-major-kv-layout requires the Triton attention"},
      {.id = "page-major-attention-backend",
       .versions = since(k0_5_19),
       .when = unified &&
               (either_phase_other_than(
                    "triton fa3 fa4 flashinfer trtllm_mha trtllm_mla cutedsl_mla tokenspeed_mla flashmla") ||
                (latent_attention() && either_phase("fa4 trtllm_mha")) ||
                (!latent_attention() && either_phase("trtllm_mla cutedsl_mla tokenspeed_mla flashmla"))),
       .why = "Not every attention back end reads the page-major layout.",
       .fix = "Use --attention-backend triton.",
       .says = "--enable-page-major-kv-layout: the resolved attention"},
      {.id = "page-major-linear-decode",
       .when = page_major && !is(kLinearDecodeInUse, "triton flashinfer") &&
               !(is(kLinearDecodeInUse, "cutedsl helion") && latent_attention()),
       .why = "This linear-attention decode kernel cannot read state in the page-major layout.",
       .fix = "Set --linear-attn-decode-backend triton.",
       .says = "linear-attention DECODE backend must be"},
      {.id = "page-major-linear-prefill",
       .when = page_major && !is(kLinearPrefillInUse, "triton flashkda") &&
               !(is(kLinearPrefillInUse, "cutedsl helion") && latent_attention()) &&
               !(in_versions(since(k0_5_23)) && is(kLinearPrefillInUse, "flashinfer")),
       .why = "This linear-attention prefill kernel cannot read state in the page-major layout.",
       .fix = "Set --linear-attn-prefill-backend triton.",
       .says = "linear-attention PREFILL backend must be"},
      {.id = "page-major-mamba-backend",
       .when = page_major && !is(kMambaBackend, "triton"),
       .why = "Only Triton's Mamba kernels read state in the page-major layout.",
       .fix = "Use --mamba-backend triton, or drop the layout.",
       .says = "--enable-page-major-kv-layout requires the Triton Mamba"},
      {.id = "unified-memory-limits",
       .when =
           unified &&
           (given(kLmCache) ||
            (disaggregated() && (above(kPp, 1) || (in_versions(since(k0_5_21)) && given(kAlgorithm)))) ||
            (in_versions(until(k0_5_20)) && given(kHierarchicalCache)) ||
            (in_versions(until(k0_5_19)) && (above(kDecodeCp, 1) || is(kPrefillGraphs, "tc_piecewise"))) ||
            (in_versions({k0_5_19, k0_5_19}) && is_other_than(kPrefillGraphs, "disabled"))),
       .why = "The unified pool does not work with this host cache, form of parallelism or prefill graph.",
       .fix = "Drop either.",
       .says = "--enable-unified-memory is not yet compatible|--enable-unified-memory with "
               "PD|--enable-unified-memory supports decode cuda-graph|--enable-unified-memory supports "
               "monolithic|--enable-unified-memory only supports|--enable-unified-memory + "
               "|--enable-unified-memory supports a linear"},
      {.id = "unified-memory-limits",
       .versions = until(k0_5_21),
       .when =
           unified && given(kAlgorithm) &&
           (!algorithm("DSPARK") || either_phase_other_than("triton trtllm_mla cutedsl_mla tokenspeed_mla")),
       .why = "The unified pool's only speculation is DSPARK, on a few attention back ends.",
       .fix = "Drop either."},
      {.id = "unified-memory-limits",
       .versions = since(k0_5_22),
       .when = unified && ((given(kAlgorithm) && !algorithm("EAGLE EAGLE3 DSPARK DFLASH")) ||
                           is_other_than(kTopK, "1") || (eagle && (given(kHierarchicalCache) || !hybrid()))),
       .why = "The unified pool takes chains of drafts from EAGLE, DSPARK or DFLASH; for EAGLE only on a "
              "hybrid model without a host cache.",
       .fix = "Drop either, or set --speculative-eagle-topk 1."},
      {.id = "unified-memory-limits",
       .versions = {k0_5_22, k0_5_23},
       .when = unified && (eagle || algorithm("DFLASH")) &&
               either_phase_other_than("triton fa3 flashinfer") &&
               !(in_versions(since(k0_5_23)) && !either_phase_other_than("triton fa3 flashinfer trtllm_mha")),
       .why = "With the unified pool, few attention back ends verify drafts.",
       .fix = "Use triton, fa3 or flashinfer."},
      {.id = "unified-memory-trtllm-mha-graphs",
       .versions = {k0_5_22, k0_5_22},
       .when = unified && is(kDecodeInUse, "trtllm_mha") && !given(kNoDecodeGraphs) && !given(kNoGraphs),
       .why = "With the unified pool, trtllm_mha cannot replay decode graphs.",
       .fix = "Use another back end for decode, or --disable-decode-cuda-graph.",
       .says = "does not yet support decode cuda graphs with the trtllm_mha"},
  };
  return {"layout", "Cache tiers and memory layout",
          "The host tier of the prefix cache, the page-major layout and the unified memory pool.",
          std::move(rules)};
}

}  // namespace krait::launch::sglang
