#include "cli/model_options.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "checkpoint/gguf/gguf_file.h"
#include "cli/device_choice.h"

namespace krait {

void start_logging(const ServeOptions& options) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("krait"));
  spdlog::set_pattern("[%Y-%m-%d %T] %^%l%$: %v");
  spdlog::set_level(spdlog::level::from_str(options.log_level));
  for (const std::string& notice : options.notices) spdlog::warn("{}", notice);
}

std::filesystem::path find_checkpoint(const std::string& name, const ServeOptions& options, HubFetch fetch) {
  if (options.dummy_weights && fetch == HubFetch::kModel) fetch = HubFetch::kText;
  HubOptions hub{.download_dir = options.download_dir.value_or(""), .fetch = fetch};
  if (options.revision) hub.revision = *options.revision;
  return resolve_model_path(name, hub);
}

std::filesystem::path find_text_source(const ServeOptions& options, const std::filesystem::path& checkpoint) {
  return options.tokenizer_path ? find_checkpoint(*options.tokenizer_path, options, HubFetch::kText)
                                : checkpoint;
}

Tokenizer load_tokenizer(const ServeOptions& options, const std::filesystem::path& text_source) {
  const bool by_bytes = options.dummy_weights && !is_gguf(text_source) &&
                        !std::filesystem::exists(text_source / "tokenizer.json");
  return by_bytes ? Tokenizer::of_bytes() : Tokenizer::from_checkpoint(text_source);
}

RunnerOptions runner_options(const ServeOptions& options, const std::filesystem::path& checkpoint) {
  std::optional<Accelerator> gpu = choose_gpu(options.device);
  return {.model = {.checkpoint = checkpoint,
                    .config_overrides = options.json_model_override_args.value_or(""),
                    .precision = options.precision,
                    .kv_scales_file = options.quantization_param_path,
                    .dummy = options.dummy_weights,
                    .on_gpu = gpu.has_value()},
          .gpu = std::move(gpu),
          .threads = options.threads,
          .context_length = options.context_length,
          .max_running_requests = options.max_running_requests,
          .max_step_tokens = options.chunked_prefill_size,
          .max_total_tokens = options.max_total_tokens,
          .mem_fraction = options.mem_fraction_static};
}

}  // namespace krait
