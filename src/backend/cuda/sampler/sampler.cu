#include <algorithm>

#include "backend/cuda/operations.h"
#include "backend/cuda/sampler/candidates.h"

namespace krait::cuda {
namespace {

// A block for each row.
struct AnswerQuestions {
  static constexpr int kThreads = Candidates::kThreads;
  SamplerTables tables;

  KRAIT_DEVICE void run() const {
    const int row = block_index().x;
    const Question question = tables.questions[row];
    const float* logits = tables.logits.row(row);
    const float peak = best_of(&Bucket::own).logit();
    double mass = 0;
    for (int i = thread_index(); i < tables.bucket_count(); i += kThreads)
      mass += buckets()[i].own.mass * weight_of(buckets()[i].own.best.logit(), peak, 1);
    const float log_mass = logf(static_cast<float>(block_sum<kThreads>(mass, shared().sums)));

    const TokenId token = is_finite(log_mass) ? choose(question) : kNoToken;
    const auto score = [&](TokenId id) { return TokenLogprob{id, logits[id] - peak - log_mass}; };
    if (thread_index() == 0) tables.results[row] = token != kNoToken ? score(token) : TokenLogprob{};
    if (token == kNoToken) return;

    TokenLogprob* top = tables.results + question.first_result;
    for (int i = thread_index(); i < question.scored; i += kThreads)
      top[question.top + i] = score(tables.scored[question.first_scored + i]);
    // The best of the buckets' bests is the next token, and gives way to the next best of its bucket.
    for (int rank = 0; rank < question.top; ++rank) {
      const Ranked best = best_of(&Bucket::own);
      if (const int bucket = best.token() / kBucketTokens; warp_index() == 0) {
        const Ranked next = BucketLogits(logits, tables.logits.width, bucket).best_below(best);
        if (lane_index() == 0) {
          buckets()[bucket].own.best = next;
          top[rank] = score(best.token());
        }
      }
      sync_block();
    }
  }

  KRAIT_DEVICE TokenId choose(const Question& question) const {
    if (question.given != kNoToken) return question.given;
    const Ranked best = best_of(&Bucket::choice);
    if (best.logit() == -INFINITY) return kNoToken;
    if (question.is_greedy()) return best.token();
    const Rows& logits = question.changes_logits() ? tables.changed : tables.logits;
    return Candidates(logits.row(block_index().x), logits.width, buckets(), best.logit(),
                      question.sharpness())
        .draw(question);
  }

  KRAIT_DEVICE Ranked best_of(Summary Bucket::* summary) const {
    uint64_t best = 0;
    for (int i = thread_index(); i < tables.bucket_count(); i += kThreads)
      best = Greater()(best, (buckets()[i].*summary).best.key);
    return {block_reduce<kThreads>(best, shared().keys, Greater())};
  }

  KRAIT_DEVICE Bucket* buckets() const { return tables.buckets + block_index().x * tables.bucket_count(); }
  KRAIT_DEVICE static Candidates::Shared& shared() { return *shared_memory<Candidates::Shared>(); }
};

// The queries of a call as flat tables.
struct QuestionList {
  std::vector<Question> questions;
  std::vector<LogitAdjustment> adjustments;
  std::vector<uint32_t> masks;
  std::vector<TokenId> scored;
  int results;

  explicit QuestionList(std::span<const TokenQuery> queries) : results(static_cast<int>(queries.size())) {
    const auto count = [](const auto& list) { return static_cast<int>(list.size()); };
    for (const TokenQuery& query : queries) {
      questions.push_back({.filter = query.filter,
                           .seed = query.seed,
                           .draw = query.draw,
                           .given = query.given,
                           .first_adjustment = count(adjustments),
                           .adjustments = count(query.adjustments),
                           .first_mask_word = query.allowed.empty() ? -1 : count(masks),
                           .first_result = results,
                           .top = count(query.top),
                           .scored = count(query.scored),
                           .first_scored = count(scored)});
      adjustments.insert(adjustments.end(), query.adjustments.begin(), query.adjustments.end());
      masks.insert(masks.end(), query.allowed.begin(), query.allowed.end());
      std::ranges::transform(query.scored, std::back_inserter(scored), &TokenLogprob::token);
      results += count(query.top) + count(query.scored);
    }
  }
};

}  // namespace

void choose_tokens(Context& context, Rows logits, std::span<const TokenQuery> queries,
                   std::span<TokenLogprob> answers) {
  const QuestionList list(queries.first(logits.count));
  const auto stage = [&](const auto& values) {
    return context.queue.stage(std::span(values), Queue::Lifetime::kFlush);
  };
  SamplerTables tables{.logits = logits,
                       .changed = logits,
                       .questions = stage(list.questions),
                       .adjustments = stage(list.adjustments),
                       .masks = stage(list.masks),
                       .scored = stage(list.scored),
                       .results = context.scratch<TokenLogprob>("sampler results", list.results)};
  const int buckets = tables.bucket_count();
  tables.buckets = context.scratch<Bucket>("sampler buckets", logits.count * buckets);
  if (std::ranges::any_of(list.questions, &Question::changes_logits))
    tables.changed.data = context.scratch<float>("changed logits", logits.count * logits.stride());

  launch(context, SummarizeBuckets{tables}, {ceil_div(buckets, SummarizeBuckets::kWarps), logits.count});
  launch(context, AnswerQuestions{tables}, {logits.count},
         sizeof(Candidates::Shared) + 2 * sizeof(float) * buckets);

  std::vector<TokenLogprob> results(list.results);
  context.download(tables.results, std::span(results));
  for (int row = 0; row < logits.count; ++row) {
    answers[row] = results[row];
    if (answers[row].token == kNoToken) continue;
    const auto lists = results.begin() + list.questions[row].first_result;
    std::copy_n(lists, queries[row].top.size(), queries[row].top.begin());
    std::copy_n(lists + list.questions[row].top, queries[row].scored.size(), queries[row].scored.begin());
  }
}

}  // namespace krait::cuda
