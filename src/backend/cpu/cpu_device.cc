#include "backend/cpu/cpu_device.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/kernels.h"
#include "base/error.h"
#include "base/machine.h"

namespace krait {
namespace {

// Asked once, because asking also undoes a restriction that is in force.
const std::vector<int64_t>& supported_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : context_(threads) {}

  std::string description() const override {
    const int threads = context_.pool.size();
    return fmt::format("{} CPU thread{} with {}", threads, threads == 1 ? "" : "s",
                       cpu::instruction_set_in_use());
  }

  std::byte* allocate(size_t bytes) override { return pools_.allocate(bytes); }

  const float* upload(std::span<const float> values) override {
    // A panel more, so that kernels may read whole vectors from any element on.
    auto* copy = reinterpret_cast<float*>(weights_.allocate(sizeof(float) * (values.size() + kPanelWidth)));
    std::ranges::copy(values, copy);
    return copy;
  }

  Matrix pack(const MatrixShape& shape, std::span<const RowSource> sources) override {
    return cpu::pack(context_, shape, sources, weights_.allocate(shape.packed_bytes()));
  }

  void copy_bytes(std::span<const ByteCopy> copies) override {
    const int threads = context_.pool.size();
    const int parts = ceil_div(threads, static_cast<int>(copies.size()));
    context_.pool.run(parts * static_cast<int>(copies.size()), [&](int task, int /*thread*/) {
      const auto& [from, to, bytes] = copies[task / parts];
      const size_t first = bytes * (task % parts) / parts;
      std::copy(from + first, from + bytes * (task % parts + 1) / parts, to + first);
    });
  }

  void read(const std::byte* from, std::span<std::byte> host) override {
    copy_bytes(std::array{ByteCopy{from, host.data(), host.size()}});
  }
  void write(std::span<const std::byte> host, std::byte* to) override {
    copy_bytes(std::array{ByteCopy{host.data(), to, host.size()}});
  }
  void int8_slot(const Int8SlotOp& op) override { cpu::int8_slot(context_, op); }

  void begin_step(const Step& step) override {
    context_.step = step;
    context_.sequences.clear();
    context_.blocks.clear();
    // A block lies within a page. Smaller ones only serve to occupy more threads.
    const auto share = static_cast<unsigned>(step.tokens.size()) / (2 * context_.pool.size());
    const int block_rows = std::clamp(static_cast<int>(std::bit_floor(share)), 4, kPageTokens);
    for (int row = 0; const SequenceStep& sequence : step.sequences) {
      context_.sequences.push_back({&sequence, row, sequence.first_position, sequence.token_count});
      const int end = sequence.first_position + sequence.token_count;
      for (int position = sequence.first_position; position < end;) {
        const int count = std::min(end, round_up(position + 1, block_rows)) - position;
        context_.blocks.push_back({&sequence, row, position, count});
        row += count;
        position += count;
      }
    }
  }

  void embed(const Matrix& table, float scale, Rows output) override {
    cpu::embed(context_, table, scale, output);
  }
  void linears(std::span<const LinearOp> ops) override { cpu::linears(context_, ops); }
  void experts(const ExpertsOp& op) override {
    cpu::experts(context_, op);
    if (op.shared != nullptr) linear(*op.shared);
  }
  void attention(const AttentionOp& op) override { cpu::attention(context_, op); }
  void latent_attention(const LatentAttentionOp& op) override { cpu::latent_attention(context_, op); }
  void gated_delta(const GatedDeltaOp& op) override { cpu::gated_delta(context_, op); }
  void mamba2(const Mamba2Op& op) override { cpu::mamba2(context_, op); }
  void short_convolution(const ShortConvolutionOp& op) override { cpu::short_convolution(context_, op); }

  void rotary(const RotaryOp& op) override {
    const int pairs = op.output.width / 2;
    context_.pool.run(static_cast<int>(context_.blocks.size()), [&](int task, int /*thread*/) {
      const cpu::RowRun& block = context_.blocks[task];
      for (int i = 0; i < block.count; ++i) {
        float* row = op.output.row(block.first_row + i);
        for (int pair = 0; pair < pairs; ++pair) {
          const float angle = static_cast<float>(block.first_position + i) * op.frequencies[pair];
          row[pair] = std::cos(angle) * op.scale;
          row[pairs + pair] = std::sin(angle) * op.scale;
        }
      }
    });
  }

  void copy(Rows input, RmsNorm norm, Rows output) override { cpu::copy_rows(context_, input, norm, output); }

  void recall(Rows input, const DelayLine& line, Rows output) override {
    for (const cpu::RowRun& run : context_.sequences) {
      float* first = output.row(run.first_row);
      if (run.first_position == 0) {
        std::fill_n(first, line.width, 0.0F);
      } else {
        std::copy_n(line.at(run.sequence->state_slot, run.first_position - 1), line.width, first);
      }
      if (run.count > 1)
        copy(input.slice(run.first_row, run.count - 1), {}, output.slice(run.first_row + 1, run.count - 1));
    }
  }

  void remember(Rows input, const DelayLine& line) override {
    for (const cpu::RowRun& run : context_.sequences) {
      for (int token = std::max(0, run.count - line.rollback - 1); token < run.count; ++token) {
        std::copy_n(input.row(run.first_row + token), line.width,
                    line.at(run.sequence->state_slot, run.first_position + token));
      }
    }
  }

  void check_finite(Rows hidden, std::span<uint8_t> finite) override {
    for (size_t i = 0; const cpu::RowRun& run : context_.sequences) {
      const float* row = hidden.row(run.first_row + run.count - run.sequence->tentative - 1);
      finite[i++] = std::all_of(row, row + hidden.width, [](float value) { return std::isfinite(value); });
    }
  }

  void gather(Rows input, std::span<const TokenQuery> queries, Rows output) override {
    for (int i = 0; i < output.count; ++i) std::copy_n(input.row(queries[i].row), input.width, output.row(i));
  }

  void choose_tokens(Rows logits, std::span<const TokenQuery> queries,
                     std::span<TokenLogprob> answers) override {
    context_.pool.run(logits.count, [&](int row, int thread) {
      answers[row] =
          cpu::choose_token(std::span(logits.row(row), logits.width), queries[row], context_.own[thread]);
    });
  }

  DeviceLimits measure_limits(std::span<const Matrix> matrices, WeightFormat format) override {
    return cpu::measure_limits(context_, matrices, format);
  }

 private:
  cpu::Arena weights_;  // apart from the pools, whose unused parts would otherwise share their huge pages
  cpu::Arena pools_;
  cpu::Context context_;
};

}  // namespace

int default_thread_count() {
  // Rounded down: a spinning thread beyond the quota would get the whole process throttled.
  return std::max(1,
                  static_cast<int>(std::min<double>(physical_cores(), processor_quota().value_or(INFINITY))));
}

std::unique_ptr<Device> make_cpu_device(int threads) { return std::make_unique<CpuDevice>(threads); }

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const int64_t target : supported_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void use_cpu_instruction_set(std::string_view name) {
  for (const int64_t target : supported_targets()) {
    if (name == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  throw Error("instruction set {:?} is not one of this machine's: {}", name,
              fmt::join(cpu_instruction_sets(), ", "));
}

}  // namespace krait
