// An int8 state is a scale for each element of a key, and then codes laid out as the state's strips.
#include <array>

#include "backend/cuda/operations.h"
#include "backend/cuda/recurrence/state_strip.h"

namespace krait::cuda {
namespace {

// A block for each value head.
struct ConvertSlot {
  static constexpr int kThreads = 256;
  static constexpr int kWarps = kThreads / kWarpSize;
  RecurrenceShape shape;
  SlotParts whole;
  SlotParts small;
  bool to_int8;

  KRAIT_DEVICE void run() const {
    const int member = block_index().x;
    const int key_head = block_index().y;
    if (member == 0) carry(whole.key_ring(0, key_head), small.key_ring(0, key_head), whole.states);
    std::byte* head = whole.head(0, key_head, member);
    std::byte* small_head = small.head(0, key_head, member);
    carry(head + whole.deltas, small_head + small.deltas, whole.head_bytes - whole.deltas);
    sync_block();  // the strips' scales were among those bytes
    auto* scales = reinterpret_cast<float*>(small_head);
    auto* codes = reinterpret_cast<int8_t*>(scales + shape.key_stride());
    to_int8 ? encode(scales, codes) : decode(scales, codes, load_as<int>(head + whole.folded));
  }

  KRAIT_DEVICE void carry(std::byte* in_whole, std::byte* in_small, int bytes) const {
    const std::byte* from = to_int8 ? in_whole : in_small;
    std::byte* to = to_int8 ? in_small : in_whole;
    for (int i = 16 * thread_index(); i < bytes; i += 16 * kThreads)
      store_as(load_as<Words4>(from + i), to + i);
  }

  KRAIT_DEVICE int strip_count() const { return shape.value_stride() / kPanelWidth; }
  KRAIT_DEVICE SlotStrip strip_at(int index) const {
    const Grid block = block_index();
    return {shape, whole, 0, block.y, block.x, block.y * grid_size().x + block.x, index};
  }
  KRAIT_DEVICE int place_of(int strip, int key, int column) const {
    return (strip * shape.key_dim + key) * kPanelWidth + column;
  }

  KRAIT_DEVICE float element(int index, int key) const {
    const SlotStrip strip = strip_at(index);
    float value = 0;
    with_state_element(shape.format.type, [&]<class T>(T) {
      value = to_float(reinterpret_cast<const T*>(strip.elements)[key * kPanelWidth + lane_index()]);
    });
    return value * *strip.scale;
  }

  KRAIT_DEVICE void encode(float* scales, int8_t* codes) const {
    for (int key = warp_index(); key < shape.key_dim; key += kWarps) {
      float largest = 1e-30F;
      for (int strip = 0; strip < strip_count(); ++strip) {
        const float value = element(strip, key);
        largest = is_finite(value) ? fmaxf(largest, fabsf(value)) : INFINITY;
      }
      const float scale = warp_max(largest) / 127;  // if it is infinite, the row comes back as NaN
      if (lane_index() == 0) scales[key] = scale;
      for (int strip = 0; strip < strip_count(); ++strip) {
        const float code = is_finite(scale) ? rintf(element(strip, key) / scale) : 0;
        codes[place_of(strip, key, lane_index())] = static_cast<int8_t>(code);
      }
    }
  }

  KRAIT_DEVICE void decode(const float* scales, const int8_t* codes, int position) const {
    for (int strip = warp_index(); strip < strip_count(); strip += kWarps) {
      strip_at(strip).write(position, [&]<class Piece>(Piece piece, int key, int column) {
        const auto own = load_as<Pack<int8_t, Piece::kValues>>(codes + place_of(strip, key, column));
#pragma unroll
        for (int i = 0; i < Piece::kValues; ++i) piece.values[i] = static_cast<float>(own[i]) * scales[key];
        return piece;
      });
    }
  }
};

}  // namespace

void int8_slot(Context& context, const Int8SlotOp& op) {
  const RecurrenceShape& shape = op.shape;
  const size_t window_bytes = shape.convolution().window_bytes();
  copy_bytes(context, std::array{op.to_int8 ? ByteCopy{op.slot, op.int8_slot, window_bytes}
                                            : ByteCopy{op.int8_slot, op.slot, window_bytes}});
  launch(context,
         ConvertSlot{shape,
                     {shape, {op.slot}, shape.state_bytes()},
                     {shape, {op.int8_slot}, shape.int8_state_bytes()},
                     op.to_int8},
         {shape.group(), shape.key_heads});
}

}  // namespace krait::cuda
