#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {

RuleFamily final_rules() {
  std::vector<Rule> rules = {
      {.id = "nodes-divide-ranks",
       .when = on_values("--tp-size times --pp-size is no multiple of --nnodes", {kNodes, kTp, kPp},
                         [](const State& s) {
                           return !divides(s[kNodes].number, s[kTp].number * s[kPp].number);
                         }) &&
               !is(kNodes, "1"),
       .why = "Every node holds the same number of ranks.",
       .fix = "Make --tp-size times --pp-size a multiple of --nnodes.",
       .says = "tp_size must be divisible by number of nodes"},
      {.id = "spec-pipeline-parallel",
       .versions = until(k0_5_20),
       .when = above(kPp, 1) && given(kAlgorithm),
       .why = "Speculation does not work across pipeline stages.",
       .fix = "Drop either.",
       .says = "Pipeline parallelism is not compatible with"},
      {.id = "spec-pipeline-parallel",
       .versions = since(k0_5_21),
       .when = above(kPp, 1) && given(kAlgorithm) &&
               !((algorithm("EAGLE DSPARK") || (in_versions(since(k1_0_1)) && algorithm("DFLASH"))) &&
                 is(kDisaggregation, "prefill")) &&
               !(algorithm("EAGLE") && is_in_any_case(kPipelineSpecVariable, "1 true")),
       .why = "Across pipeline stages, speculation works only on a prefill server, and only for some "
              "algorithms.",
       .fix = "Drop either.",
       .says = "Pipeline parallelism currently only supports|PP + speculative decoding|requires "
               "disaggregation-mode=prefill"},
      {.id = "multi-node-replicas",
       .when = above(kDp, 1) && !is(kNodes, "1") && !given(kDpAttention),
       .why = "Whole replicas cannot span nodes.",
       .fix = "Use data-parallel attention, or one server on each node behind a router.",
       .says = "multi-node data parallel is not supported|multi-node data-parallel replicas are not"},
      {.id = "chunked-prefill-page-multiple",
       .when = above(kChunkSize, 0) && !is(kDisaggregation, "decode") && !is(kPageSize, "1") &&
               on_values("--chunked-prefill-size is no multiple of --page-size", {kChunkSize, kPageSize},
                         [](const State& s) { return !divides(s[kPageSize].number, s[kChunkSize].number); }),
       .why =
           "A prefill chunk is a whole number of pages, after the back end has had its say on the page size.",
       .fix = "Make --chunked-prefill-size a multiple of the final page size.",
       .says = "chunked_prefill_size must be divisible by page_size"},
  };
  return {"final-checks", "Final checks", "What SGLang checks last, on the resolved values.",
          std::move(rules)};
}

}  // namespace krait::launch::sglang
