#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "ops/slot_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/int8_slot.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/state_strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

// One head's state in int8: a scale for each element of a key, and then codes laid out as the state's strips.
struct Int8State {
  const RecurrenceShape& shape;
  std::byte* memory;

  HWY_NOINLINE void store_from(const float* state) const {
    const hn::Rebind<int8_t, FloatTag> bytes;
    for (int row = 0; row < shape.key_dim; ++row) {
      Floats largest = splat(1e-30F);
      for_row(row, [&](int i) KRAIT_INLINE_LAMBDA { largest = hn::Max(largest, hn::Abs(load(state + i))); });
      scales()[row] = hn::ReduceMax(kFloats, largest) / 127;
      const Floats inverse = splat(1 / scales()[row]);
      for_row(row, [&](int i) KRAIT_INLINE_LAMBDA {
        hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(hn::Mul(load(state + i), inverse))), bytes,
                   codes() + i);
      });
    }
  }

  HWY_NOINLINE void load_into(float* state) const {
    const hn::Rebind<int8_t, FloatTag> bytes;
    for (int row = 0; row < shape.key_dim; ++row) {
      for_row(row, [&](int i) KRAIT_INLINE_LAMBDA {
        const Floats values = hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(bytes, codes() + i)));
        store(hn::Mul(values, splat(scales()[row])), state + i);
      });
    }
  }

 private:
  float* scales() const { return reinterpret_cast<float*>(memory); }
  int8_t* codes() const { return reinterpret_cast<int8_t*>(scales() + shape.key_stride()); }

  HWY_INLINE void for_row(int row, const auto& body) const {
    for (int column = 0; column < shape.value_stride(); column += kPanelWidth) {
      for (int i = 0; i < kPanelWidth; i += kLanes) body(column * shape.key_dim + row * kPanelWidth + i);
    }
  }
};

void convert_head(const Int8SlotOp& op, int index, Workspace& workspace) {
  const RecurrenceShape& shape = op.shape;
  const SlotLayout whole{shape, op.slot};
  const SlotLayout small{shape, op.int8_slot, shape.int8_state_bytes()};
  const auto carry = [&](void* in_whole, void* in_small, size_t bytes) {
    op.to_int8 ? std::memcpy(in_small, in_whole, bytes) : std::memcpy(in_whole, in_small, bytes);
  };
  const HeadLayout head = whole.head(index);
  const Int8State codes{shape, small.head(index).memory};
  if (index == 0) carry(whole.window(), small.window(), shape.convolution().window_bytes());
  if (const int key_head = index / shape.group(); index % shape.group() == 0)
    carry(whole.keys(key_head, 0), small.keys(key_head, 0), shape.key_ring_bytes());
  carry(head.deltas(), codes.memory + small.state_bytes, shape.value_ring_bytes());

  auto* state = workspace.get<float>(shape.key_dim * shape.value_stride());
  if (!op.to_int8) codes.load_into(state);
  with_state_element(shape.format.type, [&]<class T>() KRAIT_INLINE_LAMBDA {
    for (int column = 0; column < shape.value_stride(); column += kPanelWidth) {
      const StateStrip<T> strip{head.strip<T>(column), head.scales() + column / kPanelWidth, shape.key_dim};
      float* values = state + column * shape.key_dim;
      op.to_int8 ? strip.read(values) : strip.write(values, whole.noise_site(index, head.folded()), column);
    }
  });
  if (op.to_int8) codes.store_from(state);
}

void run_int8_slot(Context& context, const Int8SlotOp& op) {
  context.pool.run(op.shape.value_heads,
                   [&](int head, int thread) HWY_ATTR { convert_head(op, head, context.own[thread]); });
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_int8_slot);
void int8_slot(Context& context, const Int8SlotOp& op) { HWY_DYNAMIC_DISPATCH(run_int8_slot)(context, op); }

}  // namespace krait::cpu
#endif
