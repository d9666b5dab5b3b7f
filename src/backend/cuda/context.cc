#include "backend/cuda/context.h"

#include <algorithm>
#include <utility>

namespace krait::cuda {

Context::Context(const CudaOptions& options)
    : gpu(open_gpu(options.index)), exact(options.exact), queue(options.graphs) {
  if (options.least_shared_memory) gpu.shared_bytes = 99 << 10;
}

void Context::begin_step(const Step& next) {
  queue.next_step();
  step_tables_.clear();
  downloads_.clear();
  runs.clear();
  places_.clear();
  pages_.clear();
  for (const SequenceStep& sequence : next.sequences) {
    for (int position = sequence.first_position; position < sequence.end(); ++position)
      places_.push_back({static_cast<int>(runs.size()), position});
    const auto pages =
        sequence.pages.first(std::min<size_t>(sequence.pages.size(), ceil_div(sequence.end(), kPageTokens)));
    runs.push_back({.first_row = static_cast<int>(places_.size()) - sequence.token_count,
                    .first_position = sequence.first_position,
                    .count = sequence.token_count,
                    .final_end = sequence.final_end(),
                    .slot = sequence.state_slot,
                    .starts_empty = sequence.starts_empty,
                    .first_page = static_cast<int>(pages_.size()),
                    .page_count = static_cast<int>(pages.size())});
    pages_.append_range(pages);
  }
  constexpr auto kStep = Queue::Lifetime::kStep;
  step = {queue.stage(next.tokens, kStep), queue.stage<RowPlace>(places_, kStep),
          queue.stage<Run>(runs, kStep), queue.stage<int32_t>(pages_, kStep)};
}

void Context::finish_downloads() {
  for (const auto& [from, host] : downloads_) download(from, host);
  downloads_.clear();
}

std::byte* Context::scratch_bytes(std::string_view name, size_t bytes) {
  Memory& memory = scratch_[name];
  if (bytes > memory.size())
    queue.retire(std::exchange(memory, Memory(std::max(bytes, memory.size() + memory.size() / 4))));
  return memory.data();
}

}  // namespace krait::cuda
