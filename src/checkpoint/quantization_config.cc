#include "checkpoint/quantization_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/precision.h"

namespace krait {
namespace {

using Choices = std::initializer_list<std::string_view>;

constexpr Coding kPerTensor{.block_rows = Coding::kWhole};
constexpr Coding kPerChannel{};

// In lower case. The first choice is the default.
std::string choice(const Config& config, std::string_view key, Choices choices) {
  const std::string given = config.text(key, std::string(*choices.begin()));
  std::string value = given;
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (!std::ranges::contains(choices, value))
    config.refuse(key, fmt::format("is {:?}; Krait reads {}", given, fmt::join(choices, ", ")));
  return value;
}

void require_bits(const Config& config, std::string_view key, int bits) {
  if (const int given = config.size(key, bits); given != bits)
    config.refuse(key, fmt::format("is {}; Krait reads 4-bit integers and 8-bit floats", given));
}

int checked_inputs(const Config& config, std::string_view key, int inputs) {
  if (inputs % Coding::kInputMultiple != 0)
    config.refuse(key, fmt::format("has a scale for {} inputs; Krait reads multiples of {}", inputs,
                                   Coding::kInputMultiple));
  return inputs;
}

int group_inputs(const Config& config, int fallback) {
  if (config.number("group_size", fallback) == -1) return Coding::kWhole;
  return config.has("group_size") ? checked_inputs(config, "group_size", config.size("group_size"))
                                  : fallback;
}

Coding fp8_blocks(const Config& config, std::string_view key) {
  const std::vector<int> sides = config.indices(key);
  if (sides.size() != 2) config.refuse(key, "must be two numbers");
  return {.block_rows = sides[0], .block_inputs = checked_inputs(config, key, sides[1])};
}

void read_fp8(const Config& config, QuantizationConfig& result) {
  choice(config, "fmt", {"e4m3"});
  if (config.has("weight_block_size")) {
    result.schemes = {{fp8_blocks(config, "weight_block_size")}};
  } else {
    result.schemes = {{kPerTensor}, {kPerChannel}};
  }
}

void read_modelopt(const Config& config, QuantizationConfig& result) {
  // With no algorithm, only the KV cache was calibrated.
  if (!config.has("quant_algo")) return;
  const std::string algorithm =
      choice(config, "quant_algo", {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo"});
  if (algorithm == "fp8_pb_wo") {
    const int side = group_inputs(config, 128);
    result.schemes = {{{.block_rows = side, .block_inputs = side}}};
  } else {
    result.schemes = {{algorithm == "fp8" ? kPerTensor : kPerChannel}};
  }
}

void read_awq(const Config& config, QuantizationConfig& result) {
  for (const char* key : {"version", "format"}) choice(config, key, {"gemm"});
  require_bits(config, "bits", 4);
  result.schemes = {{{.int4 = true,
                      .block_inputs = group_inputs(config, 128),
                      .zero_points = config.flag("zero_point", true)}}};
}

void read_gptq(const Config& config, QuantizationConfig& result) {
  result.zeros_less_one =
      choice(config, config.either("checkpoint_format", "format"), {"gptq", "gptq_v2"}) == "gptq";
  if (config.flag("is_marlin_format", false))
    config.refuse("is_marlin_format", "is set; Krait reads gptq, gptq_v2");
  if (config.has("rotation")) config.refuse("rotation", "is set, which Krait does not implement");
  const auto coding_in = [](const Config& settings, Coding coding) {
    require_bits(settings, "bits", 4);
    coding.block_inputs = group_inputs(settings, coding.block_inputs);
    coding.zero_points = !settings.flag("sym", !coding.zero_points);
    coding.reordered = settings.flag("desc_act", coding.reordered);
    return coding;
  };
  const Coding usual = coding_in(config, {.int4 = true, .block_inputs = 128});
  // GPTQModel's exceptions, by regular expression.
  if (const auto dynamic = config.section("dynamic")) {
    for (const std::string& key : dynamic->keys()) {
      if (key.starts_with("-:")) {
        result.excluded.add("re:" + key.substr(2));
      } else if (const auto settings = dynamic->section(key)) {
        result.schemes.push_back({coding_in(*settings, usual), ModuleSet()});
        result.schemes.back().targets->add("re:" + key.substr(key.starts_with("+:") ? 2 : 0));
      }
    }
  }
  result.schemes.push_back({usual});
}

Coding compressed_coding(const Config& weights) {
  const bool int4 = choice(weights, "type", {"int", "float"}) == "int";
  require_bits(weights, "num_bits", int4 ? 4 : 8);
  const std::string strategy = choice(weights, "strategy", {"tensor", "channel", "group", "block"});
  Coding coding = strategy == "tensor" ? kPerTensor : kPerChannel;
  if (strategy == "group") coding.block_inputs = group_inputs(weights, 128);
  if (strategy == "block") coding = fp8_blocks(weights, "block_structure");
  coding.int4 = int4;
  coding.zero_points = !weights.flag("symmetric", true);
  if (coding.zero_points && (!int4 || coding.block_rows != 1))
    weights.refuse("symmetric", "is false; Krait reads zero points for channels and groups of integers");
  return coding;
}

void read_compressed_tensors(const Config& config, QuantizationConfig& result) {
  const Choices formats = {"pack-quantized", "float-quantized", "naive-quantized", "mixed-precision",
                           "dense"};
  choice(config, "format", formats);
  if (const auto sparsity = config.section("sparsity_config")) choice(*sparsity, "format", {"dense"});
  if (const auto transforms = config.section("transform_config"); transforms && !transforms->keys().empty())
    config.refuse("transform_config", "is set, which Krait does not implement");
  const auto groups = config.section("config_groups");
  if (!groups) return;
  for (const std::string& key : groups->keys()) {
    const auto group = groups->section(key);
    const auto weights = group ? group->section("weights") : std::nullopt;
    if (!weights) continue;
    choice(*group, "format", formats);
    QuantizationConfig::Scheme scheme{compressed_coding(*weights)};
    const std::vector<std::string> targets = group->texts("targets");
    if (std::ranges::contains(targets, "Linear")) {
      result.schemes.push_back(scheme);
    } else {  // a name comes before a class
      scheme.targets.emplace();
      for (const std::string& target : targets) scheme.targets->add(target);
      result.schemes.insert(result.schemes.begin(), scheme);
    }
  }
}

std::optional<Config> find_section(const Config& root, const std::filesystem::path& folder) {
  for (const Config& config : {root, root.text_model()}) {
    for (const char* key : {"quantization_config", "compression_config"}) {
      if (auto section = config.section(key)) return section;
    }
  }
  // ModelOpt's older exports leave config.json as it was.
  if (const auto file = folder / "hf_quant_config.json"; std::filesystem::exists(file))
    return Config::from_file(file);
  return std::nullopt;
}

}  // namespace

QuantizationConfig::QuantizationConfig(const Config& root, const std::filesystem::path& folder) {
  const std::optional<Config> section = find_section(root, folder);
  if (!section) return;
  const Config config = section->section("quantization").value_or(*section);
  if (config.has("quant_method")) {
    method = choice(config, "quant_method", {"fp8", "modelopt", "compressed-tensors", "gptq", "awq"});
  } else {
    if (!section->has("producer") && !config.has("quant_algo")) config.refuse("quant_method", "is missing");
    method = "modelopt";
  }
  if (method == "fp8") read_fp8(config, *this);
  if (method == "modelopt") read_modelopt(config, *this);
  if (method == "compressed-tensors") read_compressed_tensors(config, *this);
  if (method == "gptq") read_gptq(config, *this);
  if (method == "awq") read_awq(config, *this);
  for (const char* key : {"modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules"}) {
    if (!config.has(key)) continue;
    for (const std::string& pattern : config.texts(key)) excluded.add(pattern);
  }
}

void QuantizationConfig::check_flag(std::string_view flag) const {
  if (flag.empty() || std::ranges::count(kCheckpointSchemes, CheckpointScheme{flag, method}) > 0) return;
  if (!method.empty())
    throw Error("--quantization is {}, but the checkpoint's scheme is {}; leave the flag out", flag, method);
  throw Error(
      "--quantization is {}, but the checkpoint is not quantized; fp8, int8 or int4 shrinks one as it loads",
      flag);
}

std::optional<Coding> QuantizationConfig::expected_coding(const std::string& tensor_name) const {
  const std::string module = tensor_name.substr(0, tensor_name.rfind(".weight"));
  const std::string nested =
      "model.language_model" + module.substr(std::min(module.find('.'), module.size()));
  const auto is_in = [&](const ModuleSet& set) { return set.contains(module) || set.contains(nested); };
  if (schemes.empty() || is_in(excluded)) return std::nullopt;
  for (const auto& [coding, targets] : schemes) {
    if (!targets || is_in(*targets)) return coding;
  }
  return std::nullopt;
}

}  // namespace krait
