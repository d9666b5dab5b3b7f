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
constexpr int kTokensPerTask = 32;

// A model often has a single group, whose heads are therefore shared out. That takes three rounds:
// what a group's heads have in common, then the heads, and then the norm across them.
class Mamba2Job {
 public:
  Mamba2Job(Context& context, const Mamba2Op& op)
      : context_(context),
        op_(op),
        shape_(op.shape),
        group_(shape_.group()),
        length_(shape_.format.ring_length),
        key_stride_(shape_.key_stride()),
        width_(shape_.value_stride()),
        sequences_(static_cast<int>(context.sequences.size())),
        shared_floats_(round_up(length_ * (2 * key_stride_ + length_ + 2 * group_), kPanelWidth)),
        shared_(context.shared.get<float>(shared_floats_ * shape_.key_heads *
                                          first_stretch(sequences_, op.input.count))) {}

  void run() const {
    ThreadPool& pool = context_.pool;
    const int groups = sequences_ * shape_.key_heads;
    const int parts = std::min(pool.size(), ceil_div(op_.input.count, sequences_ * kTokensPerTask));
    pool.run(parts * groups, [&](int task, int /*thread*/) HWY_ATTR {
      const Group group = group_at(task % groups);
      const int part = task / groups;
      const int stretches = Stretch::count_in(group.run, length_);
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
    });

    pool.run(op_.input.count + groups, [&](int task, int /*thread*/) HWY_ATTR {
      task < op_.input.count ? gate_and_normalize(task) : remember_keys(group_at(task - op_.input.count));
    });
  }

 private:
  // One group of one sequence.
  struct Group {
    const RowRun& run;
    int index;
    SlotLayout slot;
    CausalConvolution convolution;
    ChannelRange keys;
    ChannelRange queries;
    float* shared;  // of its first stretch
  };

  // What a group's heads have in common over one stretch. Each array is indexed by record.
  struct Common {
    KeyBlock ring;    // with the keys that were in the slot's ring before
    float* queries;   // [length_][key_stride_]
    float* overlaps;  // [length_][length_]
    float* steps;     // [length_][group_]
    float* alphas;    // [length_][group_]
  };

  // A run's first and last stretch may both be short.
  int first_stretch(int sequence, int row) const { return row / length_ + 2 * sequence; }

  Group group_at(int number) const {
    const int sequence = number % sequences_;
    const int index = number / sequences_;
    const RowRun& run = context_.sequences[sequence];
    const SlotLayout slot{shape_, op_.slots[run.sequence->state_slot]};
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
    float* queries = keys + length_ * key_stride_;
    float* overlaps = queries + length_ * key_stride_;
    float* steps = overlaps + length_ * length_;
    return {{shape_, keys}, queries, overlaps, steps, steps + length_ * group_};
  }

  void prepare(const Group& group, int index) const {
    const Stretch stretch(group.run, length_, index);
    const Common common = common_of(group, index);
    if (index == 0) {
      for (const ChannelRange range : {group.keys, group.queries}) group.convolution.prefetch_window(range);
      if (group.run.sequence->starts_empty) group.slot.clear_keys(group.index);
      std::copy_n(group.slot.keys(group.index, stretch.block), stretch.first_record * key_stride_,
                  common.ring.key(0));
    }
    const int first_head = group.index * group_;
    for (int i = 0; i < stretch.count; ++i) {
      const int token = stretch.first_token + i;
      const int record = stretch.first_record + i;
      for (const ChannelRange range : {group.keys, group.queries}) {
        if (token + kTokensAhead < group.run.count)
          group.convolution.prefetch_input(token + kTokensAhead, range);
      }
      float* query = common.queries + record * key_stride_;
      group.convolution.apply_with_silu(token, group.keys, common.ring.key(record));
      group.convolution.apply_with_silu(token, group.queries, query);
      common.ring.meet(query, record, common.overlaps + record * length_);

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
    const size_t spare_floats = RecurrentHead::spare_floats(shape_);
    float* projected = workspace.get<float>(length_ * width_ + RecurrentHead::scratch_floats(shape_) +
                                            (end_member - first_member) * spare_floats);
    float* scratch = projected + length_ * width_;
    const auto head_of = [&](const Stretch& stretch, int member) KRAIT_INLINE_LAMBDA {
      float* spare = scratch + RecurrentHead::scratch_floats(shape_) + (member - first_member) * spare_floats;
      return RecurrentHead(group.slot, group.index * group_ + member, run, stretch.block, spare, scratch);
    };
    group.convolution.prefetch_input(0, values);
    group.convolution.prefetch_window(values);
    const Stretch first(run, length_, 0);
    for (int member = first_member; member < end_member; ++member)
      head_of(first, member).prefetch_through(first.first_record);
    for (int index = 0; index < Stretch::count_in(run, length_); ++index) {
      const Stretch stretch(run, length_, index);
      const Common common = common_of(group, index);
      for (int member = first_member; member < end_member; ++member) {
        const RecurrentHead state = head_of(stretch, member);
        if (index == 0) state.begin_run();
        advance(group, stretch, common, member, state, projected);
      }
    }
    group.convolution.remember(values);
  }

  HWY_INLINE void advance(const Group& group, const Stretch& stretch, const Common& common, int member,
                          const RecurrentHead& state, float* projected) const {
    const int head = group.index * group_ + member;
    const ChannelRange values{head * shape_.value_dim, shape_.value_dim};
    state.project(common.queries + stretch.first_record * key_stride_, stretch.count, projected);
    for (int i = 0; i < stretch.count; ++i) {
      const int token = stretch.first_token + i;
      const int record = stretch.first_record + i;
      float* out = op_.output.row(group.run.first_row + token) + values.first;
      if (token + kTokensAhead < group.run.count) {
        group.convolution.prefetch_input(token + kTokensAhead, values);
        prefetch(op_.output.row(group.run.first_row + token + kTokensAhead) + values.first, values.count);
      }
      const Floats step = splat(common.steps[record * group_ + member]);
      group.convolution.apply(token, values, [&](auto at, Floats result) KRAIT_INLINE_LAMBDA {
        const Floats x = silu(result);
        at.set(state.delta(record), hn::Mul(x, step));
        at.set(out, hn::Mul(x, splat(op_.skip[head])));
      });

      float* mixed = projected + i * width_;
      const auto weights = state.decay(record, common.alphas[record * group_ + member]);
      state.complete(mixed, weights, common.overlaps + record * length_, record + 1);
      for_slices(values.count,
                 [&](auto at) KRAIT_INLINE_LAMBDA { at.set(out, hn::Add(at.of(out), at.of(mixed))); });
    }
    if (stretch.folds) state.fold(common.ring);
  }

  // Not in the earlier rounds, where other threads still read the window and the keys.
  void remember_keys(const Group& group) const {
    const int stretches = Stretch::count_in(group.run, length_);
    for (int index = std::max(0, stretches - shape_.ring_records() / length_); index < stretches; ++index) {
      const Stretch stretch(group.run, length_, index);
      std::copy_n(common_of(group, index).ring.key(stretch.first_record), stretch.count * key_stride_,
                  group.slot.keys(group.index, stretch.block) + stretch.first_record * key_stride_);
    }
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
  int group_;   // heads in a group
  int length_;  // of a block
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
