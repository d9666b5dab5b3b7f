#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/module_set.h"

namespace krait {

// How the weights of one tensor are coded.
struct Coding {
  static constexpr int kWhole = 0;
  static constexpr int kInputMultiple = 32;

  bool int4 = false;  // or else FP8, in E4M3
  // The weights that share a scale.
  int block_rows = 1;
  int block_inputs = kWhole;  // a multiple of kInputMultiple
  bool zero_points = false;   // some 4-bit codes have their zero elsewhere than at 8
  bool reordered = false;     // the inputs that share a scale are not neighbours
};

// What a checkpoint says of its quantization. What it stores decides for each tensor, among `schemes`.
struct QuantizationConfig {
  struct Scheme {
    Coding coding;
    std::optional<ModuleSet> targets;  // absent for every projection
  };

  // Throws for a scheme that Krait does not read.
  QuantizationConfig(const Config& root, const std::filesystem::path& folder);

  // Throws unless this is the kind of checkpoint that --quantization names.
  void check_flag(std::string_view flag) const;

  // For sizing a model without its weights: how a projection is likely to be stored, if not as plain numbers.
  std::optional<Coding> expected_coding(const std::string& tensor_name) const;

  std::string method;  // fp8, modelopt, compressed-tensors, gptq or awq; empty if there is none
  std::vector<Scheme> schemes;
  ModuleSet excluded;
  bool zeros_less_one = false;  // GPTQ's first format
};

}  // namespace krait
