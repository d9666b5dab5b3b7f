#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/safetensors.h"
#include "layers/inventory.h"

namespace krait {

// Both give the inventory's KV caches their calibrated scales, which only 8-bit types use. Where there are
// several for one layer, by head or by tensor-parallel rank, the largest covers them all.

// From the tensors that quantizers store beside a layer's attention, if there are any.
void read_kv_scales(const TensorIndex& tensors, Inventory& inventory);

// From a file in the format of SGLang's --quantization-param-path, which must cover every such layer.
void read_kv_scales(const std::filesystem::path& file, const std::string& family, Inventory& inventory);

}  // namespace krait
