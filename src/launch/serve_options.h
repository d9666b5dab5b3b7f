#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/precision.h"
#include "base/speculation.h"

namespace krait {

// A flag that the command gave and Krait honours.
struct GivenSetting {
  std::string flag;    // its main name, with dashes
  std::string value;   // secrets are masked
  std::string origin;  // "command line", or a file and line
};

struct CacheFlags {
  bool enabled = true;
  std::optional<int> track_interval;
  std::optional<int> max_states;
  std::optional<int> max_states_per_path;
  bool int8_snapshots = false;
  std::optional<std::string> disk_folder;
  int64_t disk_bytes = 10'000'000'000;
};

struct DeviceFlags {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };

  Kind kind = Kind::kAuto;
  int gpu_index = 0;
  bool graphs = true;
};

// What a launch command asks of Krait. Values are in range; unset ones are left to the model and machine.
struct ServeOptions {
  std::string model_path;  // a folder or a hub name
  std::optional<std::string> tokenizer_path;
  std::optional<std::string> revision;
  std::optional<std::string> download_dir;
  std::optional<std::string> served_model_name;
  std::optional<std::string> chat_template;             // a file's path
  std::optional<std::string> json_model_override_args;  // the text of a JSON object
  Precision precision;
  std::optional<std::string> quantization_param_path;
  bool dummy_weights = false;
  DeviceFlags device;
  std::optional<double> watchdog_seconds;

  std::string host = "127.0.0.1";
  int port = 30000;  // 0 asks for any free port
  std::optional<std::string> api_key;

  std::optional<int> context_length;
  std::optional<int> max_running_requests;
  std::optional<int> max_queued_requests;
  std::optional<int> chunked_prefill_size;  // -1, which turns chunking off, or positive
  std::optional<int64_t> max_total_tokens;
  std::optional<double> mem_fraction_static;
  std::optional<int> threads;

  CacheFlags cache;
  SpeculationOptions speculation;
  std::optional<std::string> draft_model_path;
  std::optional<std::string> draft_model_revision;

  std::optional<uint64_t> random_seed;
  bool model_sampling_defaults = true;  // from generation_config.json, rather than OpenAI's
  bool incremental_streaming_output = false;
  std::string reasoning_parser = "auto";
  std::string tool_call_parser = "auto";
  bool keep_billing_header = false;
  std::string log_level = "info";  // debug, info, warning, error or critical
  bool dry_run = false;

  std::vector<GivenSetting> given;
  std::vector<std::string> notices;  // lines to log once at start: flags without effect, and the like
};

// A flag that one command takes besides the launch flags. Only its exact name matches.
struct ExtraFlag {
  std::string_view name;  // with dashes
  bool takes_value = true;
  std::function<void(const std::string& value)> set;
};

// Reads the words after `krait serve` as SGLang reads them. A command that cannot be parsed, or that asks
// for something Krait cannot honour, throws an Error with the reason and the edit that works.
ServeOptions parse_serve_options(std::span<const std::string> words, std::span<const ExtraFlag> extra = {});

// One line for each flag that Krait honours, for a command's help.
std::string describe_serve_flags();

}  // namespace krait
