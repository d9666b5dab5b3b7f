#pragma once

#include "backend/cuda/context.h"

// The operations of Device, which says what they do.
namespace krait::cuda {

Matrix pack(Context& context, const MatrixShape& shape, std::span<const RowSource> sources);
void embed(Context& context, const Matrix& table, float scale, Rows output);
void linears(Context& context, std::span<const LinearOp> ops);
void experts(Context& context, const ExpertsOp& op);

void attention(Context& context, const AttentionOp& op);
void latent_attention(Context& context, const LatentAttentionOp& op);

void gated_delta(Context& context, const GatedDeltaOp& op);
void mamba2(Context& context, const Mamba2Op& op);
void short_convolution(Context& context, const ShortConvolutionOp& op);
void int8_slot(Context& context, const Int8SlotOp& op);

void copy_bytes(Context& context, std::span<const ByteCopy> copies);
void copy_rows(Context& context, Rows input, RmsNorm norm, Rows output);
void recall(Context& context, Rows input, const DelayLine& line, Rows output);
void remember(Context& context, Rows input, const DelayLine& line);
void rotary(Context& context, const RotaryOp& op);
void gather(Context& context, Rows input, std::span<const TokenQuery> queries, Rows output);
void check_finite(Context& context, Rows hidden, std::span<uint8_t> finite);
void choose_tokens(Context& context, Rows logits, std::span<const TokenQuery> queries,
                   std::span<TokenLogprob> answers);

DeviceLimits measure_limits(Context& context);

}  // namespace krait::cuda
