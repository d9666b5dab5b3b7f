#include "models/packing.h"

#include <algorithm>
#include <numeric>

namespace krait {
namespace {

static_assert(Coding::kInputMultiple % kGroupSize == 0);
static_assert(Coding::kWhole == 0, "which std::gcd passes over");

// Consecutive parts in one format.
struct Run {
  StoredForm form;
  int rows = 0;
  bool dequantized = false;

  bool takes(const Run& next) const {
    if (form.blocks != next.form.blocks) return false;
    if (!form.coding || !next.form.coding)
      return !form.coding && !next.form.coding && dequantized == next.dequantized;
    return form.coding->int4 == next.form.coding->int4 &&
           (form.tensor == nullptr || form.tensor->has_order_of(*next.form.tensor));
  }

  // Widens the form until it holds both exactly.
  void append(const Run& next) {
    rows += next.rows;
    if (form.type != next.form.type) form.type = DType::kF32;
    if (!form.coding) return;
    form.coding->block_inputs = std::gcd(form.coding->block_inputs, next.form.coding->block_inputs);
    form.coding->zero_points |= next.form.coding->zero_points;
  }
};

Run dequantized_run(int rows) { return {.rows = rows, .dequantized = true}; }

bool needs_float_input(MatrixRole role, const Precision& precision) {
  return role == MatrixRole::kGate || precision.compute == ComputeType::kFloat32;
}

std::vector<Run> find_runs(const WeightMatrix& matrix, const StoredWeights& stored,
                           const Precision& precision, bool on_gpu) {
  // The scales of a transposed part would run across the matrix's rows.
  const bool transposed = std::ranges::any_of(matrix.parts, &TensorPart::transposed);
  std::vector<Run> runs;
  for (const TensorPart& part : matrix.parts) {
    Run run{stored.form_of(part, matrix.role), part.matrix_rows()};
    if (run.form.coding && transposed) run = dequantized_run(run.rows);
    if (run.form.blocks != nullptr && (transposed || needs_float_input(matrix.role, precision)))
      run = dequantized_run(run.rows);
    if (run.form.blocks != nullptr && on_gpu) run.form = {DType::kF16};
    if (!runs.empty() && runs.back().takes(run)) {
      runs.back().append(run);
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

bool can_be_pieces(const std::vector<Run>& runs, const MatrixShape& whole) {
  if (whole.gated) return runs.size() == 2 && runs[0].rows == whole.outputs;
  return std::all_of(runs.begin(), runs.end() - 1,
                     [](const Run& run) { return run.rows % kPanelWidth == 0; });
}

// --quantization applies only to what is stored as plain numbers.
WeightFormat choose_format(const Run& run, MatrixRole role, const Precision& precision) {
  const bool float_input = needs_float_input(role, precision);
  if (run.dequantized) return WeightFormat::kF32;
  if (run.form.blocks != nullptr) return WeightFormat::kBlocks;
  if (run.form.coding) {
    if (!run.form.coding->int4) return WeightFormat::kScaledFP8;
    return float_input ? WeightFormat::kScaledInt4 : WeightFormat::kScaledInt4Dot;
  }
  if (precision.quantization == Quantization::kFp8) {
    if (role == MatrixRole::kProjection) return WeightFormat::kScaledFP8;
  } else if (role != MatrixRole::kGate && precision.quantization != Quantization::kNone) {
    if (precision.quantization == Quantization::kInt8 || role == MatrixRole::kEmbedding ||
        role == MatrixRole::kLatent)
      return WeightFormat::kInt8;
    return role == MatrixRole::kHead ? WeightFormat::kInt4Refined : WeightFormat::kInt4;
  }
  if (run.form.type == DType::kF32) return WeightFormat::kF32;
  if (run.form.type == DType::kF16) return WeightFormat::kF16;
  return float_input ? WeightFormat::kBF16 : WeightFormat::kBF16Dot;
}

}  // namespace

void plan_packing(WeightMatrix& matrix, const StoredWeights& stored, const Precision& precision,
                  bool on_gpu) {
  const MatrixShape& whole = matrix.packed.shape;
  std::vector<Run> runs = find_runs(matrix, stored, precision, on_gpu);
  if (runs.size() > 1 && !can_be_pieces(runs, whole)) runs = {dequantized_run(whole.rows())};
  for (const Run& run : runs) {
    MatrixShape shape = runs.size() == 1 ? whole : MatrixShape{run.rows, whole.inputs};
    shape.format = choose_format(run, matrix.role, precision);
    shape.blocks = run.form.blocks;
    shape.scaling.reordered = run.form.reordered;
    if (const auto& coding = run.form.coding) {
      shape.scaling = {.span = coding->block_inputs == Coding::kWhole ? round_up(whole.inputs, kGroupSize)
                                                                      : coding->block_inputs,
                       .offsets = coding->zero_points,
                       .reordered = coding->reordered};
    } else if (is_scaled(shape.format)) {
      shape = fp8_by_rows(shape);
    }
    matrix.pieces.push_back({shape});
  }
}

void pack(WeightMatrix& matrix, StoredWeights& stored, Device& device) {
  auto part = matrix.parts.begin();
  for (Matrix& piece : matrix.pieces) {
    std::vector<RowSource> sources;
    for (int rows = 0; rows < piece.shape.rows(); rows += sources.back().rows)
      sources.push_back(stored.take_rows(*part++, matrix.role, piece.shape.format));
    piece = device.pack(piece.shape, sources);
  }
  if (matrix.pieces.size() == 1) {
    matrix.packed = matrix.pieces[0];
  } else {
    matrix.packed.pieces = matrix.pieces;
  }
}

}  // namespace krait
