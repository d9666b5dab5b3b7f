#pragma once

#include "ops/device.h"
#include "ops/reference/vectors.h"

namespace krait::reference {

// Matrices are float32, [rows][inputs].
const float* row_of(const Matrix& matrix, size_t row);
void linear(const LinearOp& op);

// One token's result. Moves the window on.
Vector convolve(ConvolutionShape shape, ConvolutionWeights weights, const float* input, float* window);

// Each of these does one row of its operation.
void mix_experts(const ExpertsOp& op, int row);
void attend(const LatentAttentionOp& op, const SequenceStep& sequence, int row, int position);
void attend(const AttentionOp& op, const SequenceStep& sequence, int row, int position);
void advance_delta_rule(const GatedDeltaOp& op, float* slot, int row);
void advance_mamba2(const Mamba2Op& op, float* slot, int row);
void advance_short_convolution(const ShortConvolutionOp& op, float* slot, int row);
TokenLogprob choose_token(std::span<const float> logits, const TokenQuery& query);

}  // namespace krait::reference
