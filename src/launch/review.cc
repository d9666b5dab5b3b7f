#include "launch/review.h"

#include <fmt/format.h>

#include <limits>

#include "launch/flags/config_file.h"
#include "launch/state_flags.h"
#include "launch/support.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

constexpr int64_t kMaxInt64 = std::numeric_limits<int64_t>::max();
constexpr int64_t kMaxPort = 65535;
constexpr int64_t kMaxThreads = 4096;

class Reviewer : FlagReader {
 public:
  Reviewer(const Command& command, Review& review) : FlagReader(command, review) {}

  void read_all() {
    classify();
    read_model();
    read_load_format();
    read_device();
    read_precision();
    read_kv_cache();
    read_limits();
    read_serving();
    read_state_format(*this);
    read_prefix_cache(*this);
    read_speculation(*this);
  }

 private:
  void classify() {
    std::vector<std::string> without_effect;
    for (const Argument* argument : command_.deciding()) {
      const std::string name(argument->name());
      const SupportRow& row = support_of(name);
      const bool harmless =
          argument->values.size() == 1 && (lists(row.harmless, argument->values[0].text) ||
                                           (!row.harmless.empty() && !argument->values[0].known()));
      if (row.support == Support::kHonoured) {
        review_.options.given.push_back(
            {name, argument->shown_value(), argument->origin.empty() ? "command line" : argument->origin});
      } else if (row.support == Support::kNoEffect || harmless) {
        without_effect.push_back(name);
      } else if (row.support == Support::kDiffers) {
        differs(name, row.note);
      } else {
        refuse("unsupported-flag", name, row.note);
      }
    }
    if (!without_effect.empty()) {
      review_.notices.push_back(
          {"no-effect", "accepted, and without effect here: " + join(without_effect, "and"), without_effect});
    }
  }

  void read_model() {
    ServeOptions& options = review_.options;
    options.model_path = text("--model-path").value_or("");
    options.tokenizer_path = text("--tokenizer-path");
    options.revision = text("--revision");
    options.download_dir = text("--download-dir");
    options.served_model_name = text("--served-model-name");

    options.chat_template = text("--chat-template");
    if (const auto& file = options.chat_template;
        file && !std::filesystem::exists(*file, ignored_) && file->find_first_of("./") == std::string::npos) {
      refuse("unsupported-value", "--chat-template",
             "Krait takes a Jinja file, not a built-in template's name");
    } else if (file && file->ends_with(".json")) {
      refuse("unsupported-value", "--chat-template",
             "Krait takes a Jinja file, not a JSON conversation template");
    }

    constexpr std::string_view kOverrides = "--json-model-override-args";
    options.json_model_override_args = text(kOverrides);
    if (const auto& json = options.json_model_override_args) {
      std::string complaint = json_complaint(*json, "its value");
      if (complaint.empty() && (*json)[json->find_first_not_of(" \t\r\n")] != '{') {
        complaint = "its value must be a JSON object";
      }
      if (!complaint.empty()) refuse("invalid-value", kOverrides, complaint);
    }
  }

  void read_load_format() {
    const std::string format = text("--load-format").value_or("auto");
    review_.options.dummy_weights = format == "dummy";
    if (!lists("auto dummy gguf safetensors fastsafetensors instanttensor runai_streamer layered", format))
      refuse("unsupported-flag", "--load-format", "Krait reads safetensors and GGUF checkpoints");
  }

  void read_device() {
    DeviceFlags& device = review_.options.device;
    const std::string name = text("--device").value_or("auto");
    const std::optional<int64_t> index = name.starts_with("cuda:") ? parse_integer(name.substr(5)) : 0;
    if (name == "cpu") {
      device.kind = DeviceFlags::Kind::kCpu;
    } else if (name == "cuda" || (name.starts_with("cuda:") && index >= 0 && index <= kMaxInt)) {
      device.kind = DeviceFlags::Kind::kCuda;
      device.gpu_index = static_cast<int>(*index);
    } else if (lists("xpu hpu npu mps musa", name)) {
      differs("--device", "Krait runs on NVIDIA GPUs and on CPUs, and chooses between those");
    } else if (name != "auto") {
      refuse("invalid-value", "--device", "it must be auto, cpu or cuda", "auto");
    }
    device.gpu_index = static_cast<int>(integer("--base-gpu-id", 0).value_or(device.gpu_index));
    device.graphs = !has("--disable-cuda-graph") && !has("--disable-decode-cuda-graph") &&
                    text("--cuda-graph-backend-decode") != "disabled";
    review_.options.watchdog_seconds = number("--watchdog-timeout", std::numeric_limits<double>::infinity());
  }

  void read_precision() {
    Precision& precision = review_.options.precision;
    const std::string dtype = text("--dtype").value_or("auto");
    if (lists("float float32", dtype)) precision.compute = ComputeType::kFloat32;
    if (lists("half float16", dtype)) precision.compute = ComputeType::kFloat16;
    if (dtype == "bfloat16") precision.compute = ComputeType::kBFloat16;

    precision.deterministic = has("--enable-deterministic-inference");
    if (precision.deterministic && has("--enable-int8-mamba-checkpoint"))
      refuse("unsupported-flag", "--enable-int8-mamba-checkpoint",
             "a rounded snapshot changes the answer, which --enable-deterministic-inference forbids");

    const std::string scheme = text("--quantization").value_or("unquant");
    if (scheme == "int8") {
      precision.quantization = Quantization::kInt8;
    } else if (scheme == "int4") {
      precision.quantization = Quantization::kInt4;
    } else if (const auto* stored = std::ranges::find(kCheckpointSchemes, scheme, &CheckpointScheme::flag);
               stored != std::end(kCheckpointSchemes)) {
      precision.scheme = stored->flag;
    } else if (scheme != "unquant") {
      const bool eight_bits = scheme.contains('8') && !scheme.contains('4');
      refuse(
          "unsupported-value", "--quantization",
          "Krait reads FP8, GPTQ, AWQ, compressed-tensors and GGUF checkpoints, and quantizes others to fp8, "
          "int8 or int4",
          eight_bits ? "int8" : "int4");
    }
  }

  void read_kv_cache() {
    std::optional<KvType>& type = review_.options.precision.kv;
    const std::string name = text("--kv-cache-dtype").value_or("auto");
    if (lists("bf16 bfloat16", name)) type = KvType::kBF16;
    if (name == "fp8_e4m3") type = KvType::kE4M3;
    if (name == "fp8_e5m2") type = KvType::kE5M2;
    if (!type && name != "auto")
      refuse("unsupported-value", "--kv-cache-dtype", "Krait's KV types are bf16, fp8_e4m3 and fp8_e5m2",
             "fp8_e4m3");

    const std::string scales = "--quantization-param-path";
    if (const std::optional<std::string> file = text(scales); type && is_float8(*type)) {
      review_.options.quantization_param_path = file;
    } else if (file) {
      review_.notices.push_back(
          {"no-effect", scales + " is without effect unless --kv-cache-dtype is FP8", {scales}});
    }
  }

  void read_limits() {
    ServeOptions& options = review_.options;
    options.context_length = integer("--context-length", 1, kMaxInt);
    options.max_running_requests = integer("--max-running-requests", 1, kMaxInt);
    options.max_queued_requests = integer("--max-queued-requests", 0, kMaxInt);
    options.max_total_tokens = integer("--max-total-tokens", 1, kMaxInt64);
    options.threads = integer("--threads", 1, kMaxThreads);
    options.chunked_prefill_size = integer("--chunked-prefill-size", -1, kMaxInt);
    if (options.chunked_prefill_size == 0) options.chunked_prefill_size = -1;
    options.mem_fraction_static = number("--mem-fraction-static", 1);
  }

  void read_serving() {
    ServeOptions& options = review_.options;
    options.host = text("--host").value_or(options.host);
    options.port = static_cast<int>(integer("--port", 0, kMaxPort).value_or(options.port));
    options.api_key = text("--api-key");
    options.random_seed = integer("--random-seed", -kMaxInt64, kMaxInt64);
    options.model_sampling_defaults = text("--sampling-defaults") != "openai";
    options.incremental_streaming_output = has("--incremental-streaming-output");
    options.reasoning_parser = text("--reasoning-parser").value_or(options.reasoning_parser);
    options.tool_call_parser = text("--tool-call-parser").value_or(options.tool_call_parser);
    options.keep_billing_header = has("--keep-billing-header");
    options.dry_run = has("--dry-run");

    options.log_level = lower_case(text("--log-level").value_or(options.log_level));
    if (options.log_level == "warn") options.log_level = "warning";
    if (options.log_level == "fatal") options.log_level = "critical";
    if (!lists("debug info warning error critical", options.log_level)) {
      refuse("invalid-value", "--log-level", "it must be debug, info, warning, error or critical", "info");
    }
  }

  std::error_code ignored_;
};

}  // namespace

Review review_for_krait(const Command& command) {
  Review review;
  Reviewer(command, review).read_all();
  return review;
}

}  // namespace krait::launch
