// The host only reads a matrix's rows. The device rounds them and puts them in place.
#include <algorithm>
#include <future>
#include <thread>

#include "backend/cuda/kernel.h"
#include "backend/cuda/linear/layout.h"
#include "backend/cuda/operations.h"
#include "ops/quantization.h"

namespace krait::cuda {
namespace {

using WeightGroup = float[kGroupSize];

KRAIT_DEVICE float divide_or_zero(float a, float b) { return b == 0 ? 0 : a / b; }

KRAIT_DEVICE float nearest_code(float weight, float inverse_scale, CodeRange range) {
  return fminf(fmaxf(rintf(weight * inverse_scale), static_cast<float>(range.least)),
               static_cast<float>(range.most));
}

// Step for step as the CPU back end chooses it.
KRAIT_DEVICE float choose_scale(const WeightGroup& weights, CodeRange range, bool searches) {
  float extreme = 0;
  float mean_square = 0;
#pragma unroll
  for (const float weight : weights) {
    if (fabsf(weight) > fabsf(extreme)) extreme = weight;
    mean_square = fmaf(weight, weight * (1.0F / kGroupSize), mean_square);
  }
  constexpr auto kCandidates = kInt4ExtremeCodes;
  float best = extreme / static_cast<float>(range.least);
  float best_gain = 0;
#pragma unroll 1
  for (size_t i = 0; searches && i < kCandidates.size(); ++i) {
    const float inverse = divide_or_zero(kCandidates[i], extreme);
    float overlap = 0;
    float energy = 0;
#pragma unroll
    for (const float weight : weights) {
      const float code = nearest_code(weight, inverse, range);
      const float stressed = code * fmaf(weight, weight, mean_square);
      overlap = fmaf(stressed, weight, overlap);
      energy = fmaf(stressed, code, energy);
    }
    const float fitted = divide_or_zero(overlap, energy);
    if (fitted * overlap > best_gain) best = fitted;
    best_gain = fmaxf(fitted * overlap, best_gain);
  }
  return fmaf(mean_square, 0, best);  // NaN if a weight is not finite
}

// Some of a source's rows, as it gave them.
struct RawRows {
  const std::byte* data;
  const Scale* scales;  // [rows][spans], or null for plain numbers
  DType type;
  int row_bytes;
  int first;  // among the stacked rows
  int count;

  KRAIT_DEVICE const std::byte* row(int index) const { return data + static_cast<size_t>(index) * row_bytes; }
  KRAIT_DEVICE float number(int index, int input) const {
    const std::byte* from = row(index) + input * size_of(type);
    if (type == DType::kF32) return load_as<float>(from);
    return type == DType::kF16 ? to_float(load_as<F16>(from)) : to_float(load_as<Bf16>(from));
  }
};

// A thread takes one span of a row, which without scales is one group.
struct PlaceRows {
  static constexpr int kThreads = 128;
  RawRows raw;
  Layout layout;
  int span;
  int gates;  // rows that are gates, or 0
  std::byte* matrix;

  KRAIT_DEVICE void run() const {
    const int spans = ceil_div(layout.inputs, span);
    const int index = block_index().x * kThreads + thread_index();
    const int from = index / spans;
    if (from >= raw.count) return;
    const int stacked = raw.first + from;
    const int row = gates > 0 ? stacked % gates * 2 + stacked / gates : stacked;
    const int first = index % spans * span;
    std::byte* codes =
        matrix + static_cast<size_t>(row) * layout.row_bytes + first / 8 * bits_of(layout.code);
    const size_t scale_index = layout.scale_index(row, index % spans);
    if (layout.factors_at == 0) return place_plain(from, first, codes);
    if (layout.half_factors) return quantize_group(from, first, codes, scale_index);

    Scale scale = raw.scales != nullptr ? raw.scales[index] : Scale{largest_of(from) / kLargestFP8};
    const int count = std::min(span, layout.inputs - first);
    if (layout.code == Code::kInt4) {
      place_nibbles(raw.row(from) + first / 2, count, codes);
    } else if (!place_fp8(from, first, count, scale.factor, codes)) {
      scale.factor = NAN;  // the tensor cores' kernels do not know the code for it
    }
    reinterpret_cast<float*>(matrix + layout.factors_at)[scale_index] = scale.factor;
    if (layout.offsets_at != 0)
      reinterpret_cast<float*>(matrix + layout.offsets_at)[scale_index] = scale.offset;
  }

  KRAIT_DEVICE float weight_at(int from, int input) const {
    return input < layout.inputs ? raw.number(from, input) : 0;
  }

  KRAIT_DEVICE void place_plain(int from, int first, std::byte* to) const {
#pragma unroll 1
    for (int i = 0; i < kGroupSize; i += 2) {
      const Float2 pair{weight_at(from, first + i), weight_at(from, first + i + 1)};
      if (layout.code == Code::kF32) {
        store_as(pair, to + 4 * i);
      } else {
        store_as(
            layout.code == Code::kF16 ? pack_pair<F16>(pair[0], pair[1]) : pack_pair<Bf16>(pair[0], pair[1]),
            to + 2 * i);
      }
    }
  }

  KRAIT_DEVICE void quantize_group(int from, int first, std::byte* to, size_t scale_index) const {
    const bool int4 = layout.code == Code::kInt4;
    const CodeRange range =
        int4 ? CodeRange{kInt4Range.least, kInt4Range.most} : CodeRange{kInt8Range.least, kInt8Range.most};
    WeightGroup weights;
#pragma unroll
    for (int i = 0; i < kGroupSize; ++i) weights[i] = weight_at(from, first + i);
#pragma unroll 1
    for (size_t part = 0; part < (layout.second_at != 0 ? 2 : 1); ++part) {
      const F16 stored = from_float<F16>(choose_scale(weights, range, int4));
      reinterpret_cast<F16*>(matrix + part * layout.second_at + layout.factors_at)[scale_index] = stored;
      const float scale = to_float(stored);
      const float inverse = divide_or_zero(1, scale);
      Words4 nibbles{};
      Words4 bytes[2] = {};
#pragma unroll
      for (int i = 0; i < kGroupSize; ++i) {
        const float code = nearest_code(weights[i], inverse, range);
        weights[i] = fmaf(-code, scale, weights[i]);
        nibbles[i / 8] |= static_cast<uint32_t>(static_cast<int>(code) + 8) << 4 * nibble_of(i % 8);
        bytes[i / 16][i / 4 % 4] |= static_cast<uint32_t>(static_cast<int>(code) + 128) << 8 * (i % 4);
      }
      store_as(int4 ? nibbles : bytes[0], to + part * layout.second_at);
      if (!int4) store_as(bytes[1], to + sizeof(Words4));
    }
  }

  KRAIT_DEVICE static void place_nibbles(const std::byte* from, int count, std::byte* to) {
    for (int at = 0; 2 * at < count; at += 4) {
      const auto given = load_as<uint32_t>(from + at);
      uint32_t word = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) word |= (given >> 4 * i & 15) << 4 * nibble_of(i);
      store_as(word, to + at);
    }
  }

  KRAIT_DEVICE float largest_of(int from) const {
    float largest = 0;
    for (int i = 0; i < layout.inputs; ++i) largest = fmaxf(largest, fabsf(raw.number(from, i)));
    return largest;
  }

  // Returns whether all the codes are numbers.
  KRAIT_DEVICE bool place_fp8(int from, int first, int count, float factor, std::byte* to) const {
    bool numbers = true;
#pragma unroll 1
    for (int at = 0; at < count; at += 4) {
      Pack<uint8_t, 4> codes{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (at + i >= count) continue;
        const int input = first + at + i;
        codes[i] = raw.scales != nullptr
                       ? load_as<uint8_t>(raw.row(from) + input)
                       : from_float<E4M3>(raw.number(from, input) / (factor > 0 ? factor : 1)).bits;
        numbers = numbers && (codes[i] & 0x7F) != 0x7F;
      }
      store_as(codes, to + at);
    }
    return numbers;
  }
};

// Products fetch weights while the kernel before them runs, so that must not be the one that writes them.
struct SettleWeights {
  static constexpr int kThreads = kWarpSize;

  KRAIT_DEVICE void run() const {}
};

// Calls body(first, count) for shares of the rows, on as many threads as their bytes are worth.
void share_rows(int rows, size_t row_bytes, const std::function<void(int, int)>& body) {
  constexpr size_t kBytesPerThread = 512 << 10;
  static const size_t most_threads = std::clamp(std::thread::hardware_concurrency(), 1U, 16U);
  const int share = ceil_div(rows, std::clamp<size_t>(rows * row_bytes / kBytesPerThread, 1, most_threads));
  std::vector<std::future<void>> others;
  for (int first = share; first < rows; first += share)
    others.push_back(std::async(std::launch::async, body, first, std::min(share, rows - first)));
  body(0, share);
  for (std::future<void>& other : others) other.get();
}

void pack_source(Context& context, const MatrixShape& shape, const RowSource& source, int first_stacked,
                 std::byte* matrix) {
  constexpr size_t kChunkBytes = 16 << 20;
  const Layout layout = layout_of(shape);
  const bool coded = is_scaled(shape.format) && source.scale;
  const int span = is_scaled(shape.format) ? shape.scaling.span : kGroupSize;
  const size_t row_bytes =
      coded ? code_bytes(shape.format, shape.inputs) : shape.inputs * size_of(source.type);
  const int scales_per_row = coded ? layout.spans : 0;
  const int chunk_rows = static_cast<int>(ceil_div(kChunkBytes, row_bytes));
  thread_local std::vector<std::byte> buffer;  // kept, since fresh pages cost more than filling them
  for (int done = 0; done < source.rows; done += chunk_rows) {
    const int count = std::min(chunk_rows, source.rows - done);
    const size_t scales_at = round_up(count * row_bytes, sizeof(Scale));
    const size_t bytes = scales_at + sizeof(Scale) * count * scales_per_row;
    buffer.resize(std::max(buffer.size(), bytes));
    std::byte* host = buffer.data();
    share_rows(count, row_bytes, [&](int first, int rows) {
      source.read(done + first, {host + first * row_bytes, rows * row_bytes});
      auto* scales = reinterpret_cast<Scale*>(host + scales_at);
      for (int row = first; row < first + rows; ++row) {
        for (int i = 0; i < scales_per_row; ++i)
          scales[row * scales_per_row + i] = source.scale(done + row, i * span);
      }
    });
    auto* device = context.scratch<std::byte>("rows to pack", bytes);
    driver::upload(host, device, bytes);
    const RawRows raw{device,
                      coded ? reinterpret_cast<const Scale*>(device + scales_at) : nullptr,
                      source.type,
                      static_cast<int>(row_bytes),
                      first_stacked + done,
                      count};
    launch(context, PlaceRows{raw, layout, span, shape.gated ? shape.outputs : 0, matrix},
           {ceil_div(count * ceil_div(shape.inputs, span), PlaceRows::kThreads)});
    context.queue.flush();  // before the next upload
  }
}

}  // namespace

Matrix pack(Context& context, const MatrixShape& shape, std::span<const RowSource> sources) {
  std::byte* matrix = context.allocate(shape.packed_bytes());
  if (const size_t order_at = layout_of(shape).order_at; order_at != 0)
    driver::upload(sources[0].order.data(), matrix + order_at, sources[0].order.size_bytes());
  int first = 0;
  for (const RowSource& source : sources) {
    if (is_scaled(shape.format)) check_scaled_source(source, shape);
    pack_source(context, shape, source, first, matrix);
    first += source.rows;
  }
  launch(context, SettleWeights{}, {});
  context.queue.flush();
  return {shape, matrix};
}

}  // namespace krait::cuda
