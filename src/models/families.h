#pragma once

#include "models/model.h"

namespace krait {

std::unique_ptr<Model> build_deepseek_v2(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_deepseek_v3(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_falcon_h1(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_glm4_moe_lite(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_granitemoehybrid(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_kimi_linear(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_lfm2(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_lfm2_moe(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_llama(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_mamba2(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_nemotron_h(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_qwen3(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_qwen3_5(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_qwen3_5_moe(const ModelSpec& spec, Inventory& inventory);
std::unique_ptr<Model> build_qwen3_next(const ModelSpec& spec, Inventory& inventory);

}  // namespace krait
