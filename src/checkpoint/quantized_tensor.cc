#include "checkpoint/quantized_tensor.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace krait {
namespace {

using Layout = QuantizedTensor::Layout;

constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kFP8Type = "F8_E4M3";
constexpr size_t kSampledWords = 1024;

const StoredTensor* find_stored(const TensorIndex& tensors, std::string_view name) {
  const auto entry = tensors.find(name);
  return entry == tensors.end() ? nullptr : &entry->second;
}

// Writers differ in the dimensions of 1 that they give to scales.
TensorShape squeezed(TensorShape shape) {
  std::erase(shape, 1);
  return shape;
}

// Picks the config's scheme that has scales of the stored shape.
void choose_coding(const QuantizationConfig& config, const TensorShape& stack, QuantizedTensor& tensor) {
  std::vector<TensorShape> allowed;
  for (const auto& scheme : config.schemes) {
    if (scheme.coding.int4 != (tensor.layout != Layout::kFP8)) continue;
    tensor.coding = scheme.coding;
    TensorShape& shape = allowed.emplace_back(stack);
    shape.insert(shape.end(), {tensor.row_blocks(), tensor.groups()});
    if (tensor.is_input_major()) std::ranges::reverse(shape);
    if (squeezed(shape) == squeezed(tensor.scales->shape))
      return tensor.scales->check(tensor.scales->shape, size_of(tensor.scales->type()));
  }
  if (allowed.empty()) tensor.codes->refuse("is quantized in a way that config.json does not describe");
  tensor.scales->refuse(fmt::format("has shape {}, but config.json calls for {}", tensor.scales->shape,
                                    fmt::join(allowed, " or ")));
}

void check_words(const StoredTensor* tensor, const TensorShape& shape) {
  if (tensor == nullptr) return;
  if (tensor->type_name != "I32") tensor->refuse(fmt::format("has type {:?}, not I32", tensor->type_name));
  tensor->check(shape, sizeof(int32_t));
}

// Checks the 4-bit tensors, and corrects the config's word on zero points and order by what they hold.
void check_int4(QuantizedTensor& tensor) {
  const int input_words = ceil_div(tensor.inputs, QuantizedTensor::kPerWord);
  const int row_words = ceil_div(tensor.rows, QuantizedTensor::kPerWord);
  if (tensor.layout == Layout::kCompressed) check_words(tensor.codes, {tensor.rows, input_words});
  if (tensor.layout == Layout::kGptq) check_words(tensor.codes, {input_words, tensor.rows});
  if (tensor.layout == Layout::kAwq) check_words(tensor.codes, {tensor.inputs, row_words});
  check_words(tensor.zeros, tensor.is_input_major() ? TensorShape{tensor.groups(), row_words}
                                                    : TensorShape{row_words, tensor.groups()});
  check_words(tensor.group_index, {tensor.inputs});

  if (tensor.zeros != nullptr && !tensor.coding.zero_points) {
    tensor.coding.zero_points = std::ranges::any_of(
        tensor.zeros->to_words(kSampledWords),
        [&](uint32_t word) { return tensor.true_zeros(word) != QuantizedTensor::kMiddleZeros; });
  }
  tensor.coding.reordered =
      tensor.group_index != nullptr && !std::ranges::is_sorted(tensor.group_index->to_words());
}

}  // namespace

const StoredTensor* QuantizedTensor::find_packed(const TensorIndex& tensors, std::string_view name) {
  if (!name.ends_with(kWeight)) return nullptr;
  const std::string module(name.substr(0, name.size() - kWeight.size()));
  const StoredTensor* packed = find_stored(tensors, module + ".qweight");
  return packed != nullptr ? packed : find_stored(tensors, module + ".weight_packed");
}

std::optional<QuantizedTensor> QuantizedTensor::find(const TensorIndex& tensors,
                                                     const QuantizationConfig& config,
                                                     const std::string& name, const TensorShape& shape) {
  const StoredTensor* plain = find_stored(tensors, name);
  QuantizedTensor tensor{.zeros_less_one = config.zeros_less_one,
                         .codes = plain != nullptr ? plain : find_packed(tensors, name)};
  if (tensor.codes == nullptr || shape.size() < 2 || (plain != nullptr && plain->type_name != kFP8Type))
    return std::nullopt;
  tensor.rows = static_cast<int>(shape[shape.size() - 2]);
  tensor.inputs = static_cast<int>(shape.back());
  const TensorShape stack(shape.begin(), shape.end() - 2);
  const auto require = [&](const std::string& companion) {
    const StoredTensor* found = find_stored(tensors, companion);
    if (found == nullptr)
      tensor.codes->refuse(fmt::format("is quantized, but the tensor {} is missing", companion));
    return found;
  };

  if (plain != nullptr) {
    plain->check(shape, 1);
    // Both names hold what the codes are multiplied by. transformers gives blocks the second.
    const bool inverse =
        tensors.contains(name + "_scale_inv") ||
        (!tensors.contains(name + "_scale") && config.method == "fp8" && config.schemes.size() == 1);
    tensor.scales = require(name + (inverse ? "_scale_inv" : "_scale"));
    choose_coding(config, stack, tensor);
    return tensor;
  }
  if (config.method == "gptq" || config.method == "awq") {
    const std::string module = name.substr(0, name.size() - kWeight.size());
    tensor.layout = config.method == "gptq" ? Layout::kGptq : Layout::kAwq;
    tensor.scales = require(module + ".scales");
    tensor.zeros = require(module + ".qzeros");
    choose_coding(config, stack, tensor);
    tensor.group_index =
        tensor.coding.reordered ? require(module + ".g_idx") : find_stored(tensors, module + ".g_idx");
  } else {
    tensor.layout = Layout::kCompressed;
    if (config.method != "compressed-tensors")
      tensor.codes->refuse("is quantized in a way that config.json does not describe");
    tensor.scales = require(name + "_scale");
    choose_coding(config, stack, tensor);
    // Schemes with the same shape of scales may differ in this.
    const bool all_have_zeros = std::ranges::all_of(
        config.schemes, [](const auto& scheme) { return scheme.coding.zero_points || !scheme.coding.int4; });
    tensor.zeros =
        all_have_zeros ? require(name + "_zero_point") : find_stored(tensors, name + "_zero_point");
    tensor.group_index = find_stored(tensors, name + "_g_idx");
  }
  if (!stack.empty()) tensor.codes->refuse("is a stack of 4-bit matrices; Krait reads them one to a tensor");
  check_int4(tensor);
  return tensor;
}

bool QuantizedTensor::has_order_of(const QuantizedTensor& other) const {
  if (!coding.reordered || !other.coding.reordered) return coding.reordered == other.coding.reordered;
  return group_index == other.group_index || group_index->equals(*other.group_index);
}

}  // namespace krait
