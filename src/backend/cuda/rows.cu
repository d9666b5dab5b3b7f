// Operations that move rows and bytes about.
#include <algorithm>

#include "backend/cuda/kernel.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {
namespace {

constexpr int kRowThreads = 256;

KRAIT_DEVICE void copy_floats(const float* from, int count, float* to) {
  for (int i = thread_index(); i < count; i += kRowThreads) to[i] = from[i];
}

KRAIT_DEVICE float* remembered(const DelayLine& line, int slot, int position) {
  return reinterpret_cast<float*>(line.slots[slot]) + line.offset_of(position);
}

// Block (c, p) takes every gridDim.y-th piece of copy c.
struct CopyBytes {
  static constexpr int kThreads = kRowThreads;
  const ByteCopy* copies;

  KRAIT_DEVICE void run() const {
    const auto [from, to, bytes] = copies[block_index().x];
    const size_t first = static_cast<size_t>(block_index().y) * kThreads + thread_index();
    const size_t stride = static_cast<size_t>(grid_size().y) * kThreads;
    const bool aligned = (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % 16 == 0;
    const size_t whole = aligned ? bytes / 16 : 0;
    for (size_t i = first; i < whole; i += stride) store_as(load_as<Words4>(from + 16 * i), to + 16 * i);
    for (size_t i = 16 * whole + first; i < bytes; i += stride) to[i] = from[i];
  }
};

// The other kernels have a block for each row.
struct CopyRows {
  static constexpr int kThreads = kRowThreads;
  Rows input;
  const int* input_rows;  // or null
  RmsNorm norm;
  Rows output;

  KRAIT_DEVICE void run() const {
    const int row = block_index().x;
    const float* from = input.row(input_rows != nullptr ? input_rows[row] : row);
    if (norm.weight == nullptr) return copy_floats(from, input.width, output.row(row));
    float squares = 0;
    for (int i = thread_index(); i < input.width; i += kThreads) squares += from[i] * from[i];
    squares = block_sum<kThreads>(squares, shared_memory<float>());
    const float factor = inverse_sqrt(squares / static_cast<float>(input.width) + norm.epsilon);
    for (int i = thread_index(); i < input.width; i += kThreads)
      output.row(row)[i] = from[i] * factor * norm.weight[i];
  }
};

struct Recall {
  static constexpr int kThreads = kRowThreads;
  StepTables step;
  Rows input;
  DelayLine line;
  Rows output;

  KRAIT_DEVICE void run() const {
    const int row = block_index().x;
    const int position = step.rows[row].position;
    const Run& own = step.runs[step.rows[row].run];
    if (position == 0) {
      for (int i = thread_index(); i < line.width; i += kThreads) output.row(row)[i] = 0;
    } else {
      copy_floats(row > own.first_row ? input.row(row - 1) : remembered(line, own.slot, position - 1),
                  line.width, output.row(row));
    }
  }
};

struct Remember {
  static constexpr int kThreads = kRowThreads;
  StepTables step;
  Rows input;
  DelayLine line;

  KRAIT_DEVICE void run() const {
    const int row = block_index().x;
    const int position = step.rows[row].position;
    const Run& own = step.runs[step.rows[row].run];
    if (own.end() - position <= line.rollback + 1)
      copy_floats(input.row(row), line.width, remembered(line, own.slot, position));
  }
};

struct RotaryTable {
  static constexpr int kThreads = 64;
  StepTables step;
  RotaryOp op;

  KRAIT_DEVICE void run() const {
    const int pairs = op.output.width / 2;
    float* row = op.output.row(block_index().x);
    for (int pair = thread_index(); pair < pairs; pair += kThreads) {
      const float angle = static_cast<float>(step.rows[block_index().x].position) * op.frequencies[pair];
      row[pair] = cosf(angle) * op.scale;
      row[pairs + pair] = sinf(angle) * op.scale;
    }
  }
};

// A block for each run.
struct CheckFinite {
  static constexpr int kThreads = kRowThreads;
  StepTables step;
  Rows hidden;
  uint8_t* finite;

  KRAIT_DEVICE void run() const {
    const Run& own = step.runs[block_index().x];
    const float* row = hidden.row(own.first_row + std::max(own.final_end - own.first_position - 1, 0));
    int faults = 0;
    for (int i = thread_index(); i < hidden.width; i += kThreads) faults += is_finite(row[i]) ? 0 : 1;
    faults = block_sum<kThreads>(faults, shared_memory<int>());
    if (thread_index() == 0) finite[block_index().x] = faults == 0;
  }
};

constexpr size_t kRowPartialBytes = sizeof(float) * kRowThreads / kWarpSize;

}  // namespace

void copy_bytes(Context& context, std::span<const ByteCopy> copies) {
  if (copies.empty()) return;
  constexpr size_t kBytesPerBlock = 16 << 10;
  const size_t longest = std::ranges::max(copies, {}, &ByteCopy::bytes).bytes;
  launch(context, CopyBytes{context.queue.stage(copies, Queue::Lifetime::kFlush)},
         {static_cast<int>(copies.size()),
          static_cast<int>(std::min<size_t>(ceil_div(longest, kBytesPerBlock), 4096))});
}

void copy_rows(Context& context, Rows input, RmsNorm norm, Rows output) {
  launch(context, CopyRows{input, nullptr, norm, output}, {input.count}, kRowPartialBytes);
}

void gather(Context& context, Rows input, std::span<const TokenQuery> queries, Rows output) {
  std::vector<int> rows(queries.size());
  std::ranges::transform(queries, rows.begin(), &TokenQuery::row);
  launch(context, CopyRows{input, context.queue.stage<int>(rows, Queue::Lifetime::kFlush), {}, output},
         {output.count});
}

void recall(Context& context, Rows input, const DelayLine& line, Rows output) {
  launch(context, Recall{context.step, input, line, output}, {output.count});
}

void remember(Context& context, Rows input, const DelayLine& line) {
  launch(context, Remember{context.step, input, line}, {input.count});
}

void rotary(Context& context, const RotaryOp& op) {
  launch(context, RotaryTable{context.step, op}, {op.output.count});
}

void check_finite(Context& context, Rows hidden, std::span<uint8_t> finite) {
  auto* flags = context.scratch<uint8_t>("finite", finite.size());
  launch(context, CheckFinite{context.step, hidden, flags}, {static_cast<int>(finite.size())},
         kRowPartialBytes);
  context.download_later(flags, finite);
}

}  // namespace krait::cuda
