#include "launch/rules/sglang/vocabulary.h"
#include "launch/text.h"

namespace krait::launch::sglang {
namespace {

constexpr std::string_view kAlgorithms =
    "EAGLE EAGLE3 NEXTN STANDALONE NGRAM DFLASH DSPARK FROZEN_KV_MTP NONE";

Value normal_name(const State& state) {
  const std::string name = upper_case(state[kAlgorithm].text);
  for (const std::string_view known : split(kAlgorithms)) {
    if (name == known) return make_value(kAlgorithm, known == "NEXTN" ? "EAGLE" : known);
  }
  return state[kAlgorithm];
}

}  // namespace

RuleFamily speculation_rules() {
  const Condition eagle = algorithm("EAGLE EAGLE3 STANDALONE");
  const Condition fixed_eagle = eagle && !given(kAdaptive);
  const Condition shape_unset = fixed_eagle && !given(kSteps) && !given(kTopK) && !given(kDraftTokens);
  const Condition ngram = algorithm("NGRAM");
  const Condition dflash = algorithm("DFLASH");
  const Condition dspark = algorithm("DSPARK");
  const Condition paged_tree = tree_drafts() && above(kPageSize, 1);

  std::vector<Rule> rules = {
      {.id = "spec-algorithm-normalise",
       .when = given(kAlgorithm),
       .changes = {Change{kAlgorithm, "its upper case, and EAGLE for NEXTN", normal_name, kAlgorithm}},
       .why = "Names are upper case, and NEXTN is EAGLE with the checkpoint's own draft head."},
      {.id = "spec-algorithm-unknown",
       .when = given(kAlgorithm) && !algorithm(kAlgorithms) &&
               !(in_versions(since(k0_5_20)) && algorithm("UNO")) &&
               !(in_versions(since(k1_0_1)) && algorithm("DFLY")),
       .why = "No built-in algorithm has this name.",
       .fix = "Use NEXTN for a checkpoint's own MTP head.",
       .says = "Unknown speculative algorithm name"},
      {.id = "spec-dp-attention",
       .when = algorithm("STANDALONE") && dp_attention(),
       .why = "A standalone draft model does not work with data-parallel attention.",
       .fix = "Drop either.",
       .says = "standalone speculative decoding does not support dp attention"},
      {.id = "spec-dflash-requirements",
       .when =
           dflash &&
           (is(kDevice, "cpu") || (in_versions(until(k0_5_22)) && dp_attention()) ||
            (is_other_than(kPp, "1") && !(in_versions(since(k1_0_1)) && is(kDisaggregation, "prefill"))) ||
            !given(kDraftModel) || below(kDflashBlock, 1) ||
            on_values("the block size differs from the draft count", {kDflashBlock, kDraftTokens},
                      [](const State& s) { return s[kDflashBlock] != s[kDraftTokens]; })),
       .why = "DFLASH needs a GPU, a draft model and a block size equal to the draft count, and works with "
              "neither pipeline stages nor data-parallel attention.",
       .fix = "Give --speculative-draft-model-path, and only one of the two sizes.",
       .says = "DFLASH speculative decoding |DFLASH pipeline parallelism|DFLASH requires "
               "--speculative-dflash|--speculative-dflash-block-size are set but they differ"},
      {.id = "spec-dspark-requirements",
       .when =
           dspark &&
           (is(kDevice, "cpu") || below(kDsparkBlock, 1) ||
            on_values("the draft count is not the block size plus 1", {kDsparkBlock, kDraftTokens},
                      [](const State& s) { return s[kDsparkBlock].number + 1 != s[kDraftTokens].number; })),
       .why = "DSPARK needs a GPU, and verifies one token more than its block size.",
       .fix = "Give only one of the two sizes.",
       .says = "DSpark speculative decoding only supports CUDA|DSpark requires --speculative-dspark|DSpark "
               "speculative_num_draft_tokens must"},
      {.id = "spec-block-one-step",
       .versions = since(k1_0_1),
       .when = (dflash || dspark) && is_other_than(kSteps, "1"),
       .why = "A block of drafts is made in one step.",
       .fix = "Drop --speculative-num-steps.",
       .says = "only supports --speculative-num-steps 1"},
      {.id = "spec-block-shape",
       .when = dflash && !given(kDflashBlock) && !given(kDraftTokens),
       .changes = {Change{kDraftTokens, "16"}},
       .why = "This is DFLASH's block size, unless the draft model's config names another."},
      {.id = "spec-block-shape",
       .when = dflash || dspark,
       .changes = {Change{kSteps, "1"}, Change{kTopK, "1"}},
       .why = "A block of drafts is made in one step."},
      {.id = "spec-block-shape",
       .when = dflash && given(kDflashBlock),
       .changes = {copy<kDflashBlock>(kDraftTokens, "the block size")},
       .why = "DFLASH verifies one block."},
      {.id = "spec-block-shape",
       .when = dspark && given(kDsparkBlock),
       .changes = {one_more_than<kDsparkBlock>(kDraftTokens, "the block size plus 1")},
       .why = "DSPARK verifies one block and one token."},
      {.id = "spec-max-running-default",
       .when = (eagle || ngram || dflash || dspark) && !given(kMaxRunning),
       .changes = {Change{kMaxRunning, "48"}},
       .why = "Speculation lowers the default number of running requests."},
      {.id = "spec-cpu-disables-overlap",
       .when = (eagle || ngram) && is(kDevice, "cpu"),
       .changes = {Change{kNoOverlap}},
       .why = "Speculation on a CPU does not overlap steps."},
      {.id = "spec-eagle-partial-params",
       .when = fixed_eagle && !given(kSteps) && (given(kTopK) || given(kDraftTokens)),
       .why = "The steps, the top-k and the draft count are given together or not at all.",
       .fix = "Give all three, or none.",
       .says = "speculative_eagle_topk is None"},
      {.id = "spec-eagle-auto-params",
       .when = shape_unset && !algorithm("STANDALONE") &&
               architecture("Llama or Grok", "LlamaForCausalLM Grok1ForCausalLM Grok1VForCausalLM"),
       .changes = {Change{kSteps, "5"}, Change{kTopK, "4"}, Change{kDraftTokens, "8"}},
       .why = "This is the model's default draft."},
      {.id = "spec-eagle-auto-params",
       .when = shape_unset && known_model(),
       .changes = {Change{kSteps, "3"}, Change{kTopK, "1"}, Change{kDraftTokens, "4"}},
       .why = "This is the default draft."},
      {.id = "spec-eagle-topk-missing",
       .when = fixed_eagle && given(kSteps) && !given(kTopK),
       .why = "With the steps given, SGLang fills in no top-k, and then fails when it compares it with 1.",
       .fix = "Add --speculative-eagle-topk 1.",
       .says = "speculative_eagle_topk > 1 and|if cfg.speculative_eagle_topk > 1|if "
               "server_args.speculative_eagle_topk > 1|'>' not supported between instances of 'NoneType' and "
               "'int'"},
      {.id = "spec-trtllm-mha-topk",
       .when = eagle && tree_drafts() && either_phase("trtllm_mha"),
       .why = "trtllm_mha verifies chains of drafts only.",
       .fix = "Set --speculative-eagle-topk 1.",
       .says = "trtllm_mha backend only supports topk = 1"},
      {.id = "spec-chain-draft-tokens",
       .when = eagle && is(kTopK, "1") && given(kSteps),
       .changes = {one_more_than<kSteps>(kDraftTokens, "the steps plus 1")},
       .why = "A chain has one draft for each step, after the token that it starts from."},
      {.id = "spec-tree-paged-backend",
       .when = eagle && paged_tree && is_other_than(kAttention, "flashinfer fa3 triton"),
       .why = "Few back ends verify a tree of drafts in a paged cache.",
       .fix = "Use flashinfer, fa3 or triton, or --speculative-eagle-topk 1.",
       .says = "speculative_eagle_topk > 1 with page_size > 1 is only supported"},
      {.id = "spec-ngram-defaults",
       .when = ngram,
       .changes = {copy<kNgramBreadth>(kTopK, "--speculative-ngram-max-bfs-breadth")},
       .why = "NGRAM's breadth is its top-k."},
      {.id = "spec-ngram-defaults",
       .when = ngram && !given(kDraftTokens),
       .changes = {Change{kDraftTokens, "12"}},
       .why = "This is NGRAM's default."},
      {.id = "spec-ngram-defaults",
       .when = ngram && !given(kSteps) && above(kTopK, 0),
       .changes = {Change{
           kSteps, "the draft count over the top-k",
           [](const State& s) { return number_value(s[kDraftTokens].number / s[kTopK].number); },
           kDraftTokens}},
       .why = "This is NGRAM's default."},
      {.id = "spec-ngram-paged-backend",
       .when = ngram && paged_tree && is_other_than(kAttention, "flashinfer"),
       .why = "Only FlashInfer verifies NGRAM's tree correctly in a paged cache.",
       .fix = "Use flashinfer, page size 1, or --speculative-ngram-max-bfs-breadth 1.",
       .says = "is unstable and produces incorrect results"},
      {.id = "spec-dp-attention",
       .when = ngram && dp_attention(),
       .why = "NGRAM does not work with data-parallel attention.",
       .fix = "Drop either.",
       .says = "ngram speculative decoding does not support dp attention"},
  };
  return {"speculation", "Speculative decoding",
          "The draft's shape and what it needs of the attention back end.", std::move(rules)};
}

}  // namespace krait::launch::sglang
