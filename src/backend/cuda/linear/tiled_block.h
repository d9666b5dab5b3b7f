#pragma once

#include "backend/cuda/linear/fragments.h"
#include "backend/cuda/linear/product_parts.h"
#include "backend/cuda/linear/rounded.h"

// One block of a tiled product. Each warp has a tile of weights, which it takes from shared memory to
// registers and widens there, and all of the share's columns.
namespace krait::cuda {

inline constexpr int kTiledWarps = 8;
inline constexpr int kTiledThreads = kTiledWarps * kWarpSize;
inline constexpr int kTiledRows = kTiledWarps * kTileRows;
inline constexpr int kNarrowColumns = 32;
inline constexpr int kWideColumns = 128;

inline constexpr int kLineBytes = 128;
inline constexpr int kLineInputs = kLineBytes / sizeof(Bf16);
inline constexpr int kLineSlices = kLineInputs / 16;

// Few columns leave room for whole lines of weights, which memory delivers best.
constexpr int stage_inputs(Code code, int columns) {
  return std::max(int{kLineInputs}, columns == kNarrowColumns ? 2 * step_inputs(code) : step_inputs(code));
}

// Which part of a product a block has.
struct TiledPlace {
  Share share;
  int first_row;  // of Product::weight_rows()
  int first_stage;
  int stages;
  int first_output_row;  // where its split's sums start
};

template <Code kCode, int kColumns>
class TiledBlock {
  using Codes = LaneCodes<kCode>;
  static constexpr int kStageInputs = stage_inputs(kCode, kColumns);
  static constexpr int kSteps = kStageInputs / step_inputs(kCode);
  static constexpr int kLines = kStageInputs / kLineInputs;
  static constexpr int kRowChunks = kStageInputs * bits_of(kCode) / 128;  // of 16 bytes
  static constexpr int kWeightCopies = kTiledRows * kRowChunks / kTiledThreads;
  static constexpr int kInputCopies = kColumns * 8 / kTiledThreads;  // for each line

  // Even rows of weights come before odd ones, so that a warp's lanes read neighbours.
  struct Stage {
    Words4 inputs[kLines][kColumns][8];
    Words4 weights[kTiledRows][kRowChunks];
  };
  static constexpr int kStages = (96 << 10) / sizeof(Stage);
  static constexpr int kSumsPitch = kTiledRows + 4;

  struct Shared {
    union {
      Stage stages[kStages];
      float sums[kColumns][kSumsPitch];
    };
    int output_rows[kColumns];
  };

 public:
  static constexpr size_t kSharedBytes = sizeof(Shared);

  KRAIT_DEVICE TiledBlock(const TiledProduct& tiled, const TiledPlace& place)
      : tiled_(tiled),
        product_(tiled.product),
        place_(place),
        columns_(place.share.count * tiled.product.input.planes) {}

  KRAIT_DEVICE void run(bool awaits) {
    find_weights();
    for (int stage = 0; stage < kStages - 1; ++stage) copy_weights(stage, stage);
    Words4 scales[kSteps];
    fetch_scales(0, scales);
    if (awaits) await_turn();
    find_inputs();
    for (int stage = 0; stage < kStages - 1; ++stage) copy_inputs(stage, stage);

    Float4 sums[kColumns / 8] = {};
    const bool has_rows = place_.first_row + warp_index() * kTileRows < product_.weight_rows();
    int slot = 0;
    int free_slot = kStages - 1;
#pragma unroll 1
    for (int stage = 0; stage < place_.stages; ++stage) {
      wait_for_copies<kStages - 2>();
      sync_block();
      const auto fetch_more = [&] {
        copy_weights(stage + kStages - 1, free_slot);
        copy_inputs(stage + kStages - 1, free_slot);
        fetch_scales(stage + 1, scales);
      };
      if (has_rows) {
        multiply(shared().stages[slot], scales, sums, fetch_more);
      } else {
        fetch_more();
      }
      free_slot = slot;
      slot = slot + 1 < kStages ? slot + 1 : 0;
    }
    finish(sums);
  }

 private:
  KRAIT_DEVICE static Shared& shared() { return *shared_memory<Shared>(); }

  // Where a chunk of a row of weights is, such that the chunks which are read together meet in no bank.
  KRAIT_DEVICE static int swizzled(int line, int chunk) {
    if constexpr (kCode == Code::kBF16) return chunk ^ (line & 7);
    return kRowChunks > 4 ? chunk ^ (line & 1) * 4 : chunk;
  }

  KRAIT_DEVICE int packed_row_of(int row) const {
    const int index = place_.first_row + row;
    return index - index % kTileRows < product_.weight_rows() ? packed_row(product_.output, index)
                                                              : row % kTileRows;
  }

  KRAIT_DEVICE void find_weights() {
#pragma unroll
    for (int i = 0; i < kWeightCopies; ++i) {
      const int line = (i * kTiledThreads + thread_index()) / kRowChunks;
      weight_chunks_[i] =
          static_cast<uint32_t>(packed_row_of(line % (kTiledRows / 2) * 2 + line / (kTiledRows / 2))) *
          (product_.layout.row_bytes / 16);
    }
    scale_row_ = packed_row_of(warp_index() * kTileRows + lane_index() / 4 * 2);
  }

  KRAIT_DEVICE void find_inputs() {
    const ProductInput& input = product_.input;
#pragma unroll
    for (int i = 0; i < kInputCopies; ++i) {
      const int column = (i * kTiledThreads + thread_index()) / 8;
      const int row = place_.share.row(std::min(column, columns_ - 1) >> (input.planes - 1));
      shared().output_rows[column] = place_.first_output_row + row;
      input_chunks_[i] =
          static_cast<uint32_t>((column & (input.planes - 1)) * tiled_.input.count + row / input.repeats) *
          static_cast<uint32_t>(tiled_.input.row_bytes / 16);
    }
  }

  KRAIT_DEVICE void copy_weights(int stage, int slot) const {
    if (stage >= place_.stages) return;
    const int own = thread_index() % kRowChunks;
    const int chunk = (place_.first_stage + stage) * kRowChunks + own;
    const bool valid = 16 * chunk < product_.layout.row_bytes;
    const auto* from = reinterpret_cast<const Words4*>(place_.share.weights) + (valid ? chunk : 0);
#pragma unroll
    for (int i = 0; i < kWeightCopies; ++i) {
      const int line = i * (kTiledThreads / kRowChunks) + thread_index() / kRowChunks;
      copy_async(&shared().stages[slot].weights[line][swizzled(line, own)], from + weight_chunks_[i], valid);
    }
  }

  // Ends the stage's group of copies. Columns past the last keep what they held, as their sums are dropped.
  KRAIT_DEVICE void copy_inputs(int stage, int slot) const {
    const int own = thread_index() % 8;
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const int chunk = ((place_.first_stage + stage) * kLines + line) * 8 + own;
      const bool valid = 8 * chunk < tiled_.input.width;
      const auto* from = reinterpret_cast<const Words4*>(tiled_.input.data) + (valid ? chunk : 0);
#pragma unroll
      for (int i = 0; i < kInputCopies; ++i) {
        const int column = i * (kTiledThreads / 8) + thread_index() / 8;
        if (column < columns_ && stage < place_.stages)
          copy_async(&shared().stages[slot].inputs[line][column][own ^ (column & 7)], from + input_chunks_[i],
                     valid);
      }
    }
    commit_copies();
  }

  KRAIT_DEVICE void fetch_scales(int stage, Words4 (&scales)[kSteps]) const {
    const Layout& layout = product_.layout;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int input = (place_.first_stage + stage) * kStageInputs + step * step_inputs(kCode) +
                        lane_index() % 4 * Codes::kCount;
      scales[step] =
          load_scales<kCode>(layout, place_.share.weights, scale_row_, std::min(input, layout.inputs - 1));
    }
  }

  KRAIT_DEVICE Codes read_step(const Stage& stage, int step, const Words4& scales) const {
    Codes codes;
#pragma unroll
    for (int i = 0; i < 2 * Codes::kLoads; ++i) {
      const int line = i % 2 * (kTiledRows / 2) + warp_index() * 8 + lane_index() / 4;
      codes.words[i % 2][i / 2] =
          stage.weights[line][swizzled(line, (4 * step + lane_index() % 4) * Codes::kLoads + i / 2)];
    }
    codes.scales = scales;
    codes.convert_scales(product_.layout);
    return codes;
  }

  // Weights that need no widening are read in their own order.
  KRAIT_DEVICE static Words4 read_slice(const Stage& stage, const Codes (&codes)[kSteps], int slice,
                                        int plane) {
    if constexpr (kCode == Code::kBF16) {
      const int line = lane_index() / 8 % 2 * (kTiledRows / 2) + warp_index() * 8 + lane_index() % 8;
      return load_matrices(&stage.weights[line][swizzled(line, 2 * slice + lane_index() / 16)]);
    }
    return codes[slice / Codes::kSlices].slice(slice % Codes::kSlices, plane);
  }

  KRAIT_DEVICE void read_codes(const Stage& stage, const Words4 (&scales)[kSteps],
                               Codes (&codes)[kSteps]) const {
    if constexpr (kCode != Code::kBF16) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) codes[step] = read_step(stage, step, scales[step]);
    }
  }

  // `meanwhile` replaces the scales.
  KRAIT_DEVICE void multiply(const Stage& stage, const Words4 (&scales)[kSteps], Float4 (&sums)[kColumns / 8],
                             const auto& meanwhile) const {
    Codes codes[kSteps] = {};
    read_codes(stage, scales, codes);
    meanwhile();
#pragma unroll
    for (int i = 0; i < kLines * kLineSlices * Codes::kPlanes; ++i) {
      const int slice = i / Codes::kPlanes;
      const Words4 weights = read_slice(stage, codes, slice, i % Codes::kPlanes);
      const int own = lane_index() / 16 * 8 + lane_index() % 8;
      const int chunk = (2 * (slice % kLineSlices) + lane_index() / 8 % 2) ^ (own & 7);
#pragma unroll
      for (int first = 0; first < kColumns; first += 16) {
        if (first >= kColumns / 2 && columns_ <= kColumns / 2) break;
        const Words4 inputs = load_matrices(&stage.inputs[slice / kLineSlices][first + own][chunk]);
        multiply_tiles<Bf16>(sums[first / 8], weights, inputs[0], inputs[1]);
        multiply_tiles<Bf16>(sums[first / 8 + 1], weights, inputs[2], inputs[3]);
      }
    }
  }

  // Through shared memory, so that a warp writes along one output row.
  KRAIT_DEVICE void finish(const Float4 (&sums)[kColumns / 8]) const {
    sync_block();
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      store_as(Float2{sums[i / 2][i % 2], sums[i / 2][i % 2 + 2]},
               &shared().sums[i / 2 * 8 + lane_index() % 4 * 2 + i % 2]
                             [warp_index() * kTileRows + lane_index() / 4 * 2]);
    }
    sync_block();
    const int planes = product_.input.planes;
    const int first = place_.first_row + 4 * lane_index();
    const ProductOutput output = product_.output;
    const RoundedRows rounded = tiled_.rounded_output;
    if (rounded.data != nullptr) return finish_rounded(output, rounded, first);
    if (output.accumulate && output.is_plain() && planes == 1 && first + 4 <= output.rows.width)
      return accumulate(output.rows.columns(first, 4));
#pragma unroll 1
    for (int column = warp_index() * planes; column < columns_; column += kTiledWarps * planes)
      finish_outputs(output, output.rows.row(shared().output_rows[column]), first, sums_of(column, planes));
  }

  KRAIT_DEVICE static Float4 sums_of(int column, int planes) {
    const auto four = load_as<Float4>(&shared().sums[column][4 * lane_index()]);
    return planes == 1 ? four : plus(four, load_as<Float4>(&shared().sums[column + 1][4 * lane_index()]));
  }

  // All the old values are on their way before the first is needed.
  KRAIT_DEVICE void accumulate(Rows output) const {
    Float4 old[kColumns / kTiledWarps] = {};
#pragma unroll
    for (int i = 0; i < kColumns / kTiledWarps; ++i) {
      const int column = i * kTiledWarps + warp_index();
      if (column < columns_) old[i] = load_as<Float4>(output.row(shared().output_rows[column]));
    }
#pragma unroll
    for (int i = 0; i < kColumns / kTiledWarps; ++i) {
      const int column = i * kTiledWarps + warp_index();
      if (column < columns_)
        store_as(plus(old[i], sums_of(column, 1)), output.row(shared().output_rows[column]));
    }
  }

  // For experts, which have one plane and an activation at most.
  KRAIT_DEVICE void finish_rounded(const ProductOutput& output, const RoundedRows& rounded, int first) const {
    const int own = output.gated ? first / 2 : first;
    if (own >= rounded.width) return;
    const int places[] = {rounded.place_of(own / 2), rounded.place_of(own / 2 + 1)};
#pragma unroll 2
    for (int column = warp_index(); column < columns_; column += kTiledWarps) {
      Float4 four = sums_of(column, 1);
      if (output.gated) four = gated_pairs(four);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (output.squared_relu) four[i] *= fmaxf(four[i], 0);
        if (own + i >= output.rows.width) four[i] = 0;
      }
      auto* row = reinterpret_cast<uint32_t*>(rounded.row(shared().output_rows[column]));
      const Pack<uint32_t, 2> pairs{pack_pair<Bf16>(four[0], four[1]), pack_pair<Bf16>(four[2], four[3])};
      if (!output.gated && rounded.lane_pairs == 1) {
        store_as(pairs, row + places[0]);
      } else {
        row[places[0]] = pairs[0];
        if (!output.gated) row[places[1]] = pairs[1];
      }
    }
  }

  const TiledProduct& tiled_;
  const Product& product_;
  TiledPlace place_;
  int columns_;
  // Where the rows start that this thread copies from, in units of 16 bytes.
  uint32_t weight_chunks_[kWeightCopies] = {};
  uint32_t input_chunks_[kInputCopies] = {};
  int scale_row_ = 0;
};

}  // namespace krait::cuda
