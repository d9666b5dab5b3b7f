#include <algorithm>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/mamba2.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/convolution-inl.h"
#include "backend/cpu/recurrence-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTeamChannels = 256;  // of the heads in one task, so that it reads long pieces of each row
constexpr int kStretchesPerTask = 4;

// A model often has a single group, whose heads are therefore shared out. That takes three rounds:
// what a group's heads have in common, then the heads, and then the norm across them.
class Mamba2Job {
 public:
  Mamba2Job(Context& context, const Mamba2Op& op)
      : context_(context),
        op_(op),
        shape_(op.shape),
        group_(shape_.group()),
        key_stride_(round_up(shape_.key_dim, kPanelWidth)),
        width_(round_up(shape_.value_dim, kPanelWidth)),
        sequences_(static_cast<int>(context.sequences.size())),
        shared_floats_(round_up(kRingLength * (2 * key_stride_ + kRingLength + 2 * group_), kPanelWidth)),
        shared_(context.shared.get<float>(shared_floats_ * shape_.key_heads *
                                          first_stretch(sequences_, op.input.count))) {}

  void run() const {
    ThreadPool& pool = context_.pool;
    const int groups = sequences_ * shape_.key_heads;
    const int parts =
        std::min(pool.size(), ceil_div(op_.input.count, sequences_ * kStretchesPerTask * kRingLength));
    pool.run(parts * groups, [&](int task, int /*thread*/) HWY_ATTR {
      const Group group = group_at(task % groups);
      const int part = task / groups;
      const int stretches = Stretch::count_in(group.run);
      for (int index = part * stretches / parts; index < (part + 1) * stretches / parts; ++index)
        prepare(group, index);
    });

    // Teams vary slowest, so that each thread's run of tasks has its share of a long prompt.
    const int teams = std::min(group_, std::max(ceil_div(group_ * shape_.value_dim, kTeamChannels),
                                                ceil_div(4 * pool.size(), groups)));
    pool.run(teams * groups, [&](int task, int thread) HWY_ATTR {
      const int team = task / sequences_ % teams;
      const Group group = group_at(task / (sequences_ * teams) * sequences_ + task % sequences_);
      advance_team(group, team * group_ / teams, (team + 1) * group_ / teams, context_.own[thread]);
      if (team == 0) remember_keys(group);
    });

    pool.run(op_.input.count, [&](int row, int /*thread*/) HWY_ATTR { gate_and_normalize(row); });
  }

 private:
  // One group of one sequence.
  struct Group {
    const RowRun& run;
    int index;
    RecurrentSlot slot;
    CausalConvolution convolution;
    ChannelRange keys;
    ChannelRange queries;
    float* shared;  // of its first stretch
  };

  // What a group's heads have in common over one stretch. Each array is indexed by record.
  struct Common {
    KeyRing ring;     // with the keys that were in the slot's ring before
    float* queries;   // [kRingLength][key_stride_]
    float* overlaps;  // [kRingLength][kRingLength]
    float* steps;     // [kRingLength][group_]
    float* alphas;    // [kRingLength][group_]
  };

  // A run's first and last stretch may both be short.
  static int first_stretch(int sequence, int row) { return row / kRingLength + 2 * sequence; }

  Group group_at(int number) const {
    const int sequence = number % sequences_;
    const int index = number / sequences_;
    const RowRun& run = context_.sequences[sequence];
    const RecurrentSlot slot(shape_, op_.slots, run);
    const int first_key = shape_.values_width() + index * shape_.key_dim;
    return {.run = run,
            .index = index,
            .slot = slot,
            .convolution = {shape_.convolution(), op_.convolution, op_.input, run, slot.window()},
            .keys = {first_key, shape_.key_dim},
            .queries = {first_key + shape_.keys_width(), shape_.key_dim},
            .shared = shared_ +
                      shared_floats_ * (first_stretch(sequence, run.first_row) * shape_.key_heads + index)};
  }

  Common common_of(const Group& group, int stretch) const {
    float* keys = group.shared + shared_floats_ * stretch * shape_.key_heads;
    float* queries = keys + kRingLength * key_stride_;
    float* overlaps = queries + kRingLength * key_stride_;
    float* steps = overlaps + kRingLength * kRingLength;
    return {{shape_, keys}, queries, overlaps, steps, steps + kRingLength * group_};
  }

  void prepare(const Group& group, int index) const {
    const Stretch stretch(group.run, index);
    const Common common = common_of(group, index);
    if (index == 0) {
      for (const ChannelRange range : {group.keys, group.queries}) group.convolution.prefetch_window(range);
      if (group.run.sequence->starts_empty) group.slot.clear_ring(group.index);
      std::copy_n(group.slot.ring(group.index).key(0), stretch.first_record * key_stride_,
                  common.ring.key(0));
    }
    const int first_head = group.index * group_;
    for (int i = 0; i < stretch.count; ++i) {
      const int token = stretch.first_token + i;
      const int record = stretch.first_record + i;
      for (const ChannelRange range : {group.keys, group.queries}) {
        if (token + kRingLength < group.run.count)
          group.convolution.prefetch_input(token + kRingLength, range);
      }
      float* query = common.queries + record * key_stride_;
      group.convolution.apply_with_silu(token, group.keys, common.ring.key(record));
      group.convolution.apply_with_silu(token, group.queries, query);
      common.ring.meet(query, record, common.overlaps + record * kRingLength);

      const float* dt = op_.dt.row(group.run.first_row + token) + first_head;
      for_slices(group_, [&](auto at) KRAIT_INLINE_LAMBDA {
        const Floats step = hn::Clamp(softplus(hn::Add(at.of(dt), at.of(op_.dt_bias + first_head))),
                                      splat(op_.step_limits.least), splat(op_.step_limits.most));
        at.set(common.steps + record * group_, step);
        at.set(common.alphas + record * group_, decay_over(step, at.of(op_.a_log + first_head)));
      });
    }
  }

  void advance_team(const Group& group, int first_member, int end_member, Workspace& workspace) const {
    const RowRun& run = group.run;
    const int dim = shape_.value_dim;
    const ChannelRange values{(group.index * group_ + first_member) * dim, (end_member - first_member) * dim};
    float* projected = workspace.get<float>(kRingLength * width_);
    group.convolution.prefetch_input(0, values);
    group.convolution.prefetch_window(values);
    for (int member = first_member; member < end_member; ++member) {
      const RecurrentHead state = group.slot.head(group.index, member);
      run.sequence->starts_empty ? state.clear() : state.prefetch_through(run.first_position % kRingLength);
    }
    for (int index = 0; index < Stretch::count_in(run); ++index) {
      const Stretch stretch(run, index);
      const Common common = common_of(group, index);
      for (int member = first_member; member < end_member; ++member)
        advance(group, stretch, common, member, projected);
    }
    group.convolution.remember(values);
  }

  HWY_INLINE void advance(const Group& group, const Stretch& stretch, const Common& common, int member,
                          float* projected) const {
    const int head = group.index * group_ + member;
    const ChannelRange values{head * shape_.value_dim, shape_.value_dim};
    const RecurrentHead state = group.slot.head(group.index, member);
    state.project(common.queries + stretch.first_record * key_stride_, stretch.count, projected);
    for (int i = 0; i < stretch.count; ++i) {
      const int token = stretch.first_token + i;
      const int record = stretch.first_record + i;
      float* out = op_.output.row(group.run.first_row + token) + values.first;
      if (token + kRingLength < group.run.count) {
        group.convolution.prefetch_input(token + kRingLength, values);
        prefetch(op_.output.row(group.run.first_row + token + kRingLength) + values.first, values.count);
      }
      const Floats step = splat(common.steps[record * group_ + member]);
      group.convolution.apply(token, values, [&](auto at, Floats result) KRAIT_INLINE_LAMBDA {
        const Floats x = silu(result);
        at.set(state.delta(record), hn::Mul(x, step));
        at.set(out, hn::Mul(x, splat(op_.skip[head])));
      });

      float* mixed = projected + i * width_;
      const auto weights = state.decay(record, common.alphas[record * group_ + member]);
      state.complete(mixed, weights, common.overlaps + record * kRingLength, record + 1);
      for_slices(values.count,
                 [&](auto at) KRAIT_INLINE_LAMBDA { at.set(out, hn::Add(at.of(out), at.of(mixed))); });
      if (record == kRingLength - 1) state.fold(weights, common.ring.folding(nullptr));
    }
  }

  // Not in the first round, where other threads still read the window.
  void remember_keys(const Group& group) const {
    const int last = Stretch::count_in(group.run) - 1;
    const Stretch stretch(group.run, last);
    std::copy_n(common_of(group, last).ring.key(stretch.first_record), stretch.count * key_stride_,
                group.slot.ring(group.index).key(stretch.first_record));
    for (const ChannelRange range : {group.keys, group.queries}) group.convolution.remember(range);
  }

  void gate_and_normalize(int row) const {
    const int length = shape_.values_width() / op_.norm_style.groups;
    for (int first = 0; first < shape_.values_width(); first += length) {
      float* y = op_.output.row(row) + first;
      const float* z = op_.z.row(row) + first;
      RmsNorm norm = op_.output_norm;
      if (norm.weight != nullptr) norm.weight += first;
      if (op_.norm_style.before_gate) normalize(y, norm, length, y);
      for_slices(length, [&](auto at) KRAIT_INLINE_LAMBDA { at.set(y, hn::Mul(at.of(y), silu(at.of(z)))); });
      if (!op_.norm_style.before_gate) normalize(y, norm, length, y);
    }
  }

  Context& context_;
  const Mamba2Op& op_;
  const RecurrenceShape& shape_;
  int group_;  // heads in a group
  int key_stride_;
  int width_;
  int sequences_;
  size_t shared_floats_;  // behind one Common
  float* shared_;         // [stretch][group][shared_floats_]
};

void run_mamba2(Context& context, const Mamba2Op& op) { Mamba2Job(context, op).run(); }

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_mamba2);
void mamba2(Context& context, const Mamba2Op& op) { HWY_DYNAMIC_DISPATCH(run_mamba2)(context, op); }

}  // namespace krait::cpu
#endif
