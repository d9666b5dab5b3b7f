#include "cli/check_request.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/hub.h"
#include "cli/model_options.h"
#include "launch/text.h"

namespace krait {
namespace {

using namespace launch;

constexpr std::string_view kValuedOptions = "--engine --gpu --cuda --sglang-version --file --format";

std::filesystem::path find_config(const Command& command, HubFetch fetch) {
  const std::string model = *command.text_of("--model-path");
  const HubOptions options{command.text_of("--revision").value_or("main"),
                           command.text_of("--download-dir").value_or(""), fetch};
  try {
    const std::filesystem::path checkpoint = resolve_model_path(model, options);
    if (!is_gguf(checkpoint)) return checkpoint / "config.json";
  } catch (const Error&) {
    if (fetch == HubFetch::kConfig || model.starts_with('/') || model.starts_with('.')) throw;
    throw Error("the config of {} is not on disk; --fetch-config downloads it", model);
  }
  throw Error("{} is a GGUF file, and the rules read a model's config.json", model);
}

void add_values(std::string_view option, std::string_view values, CheckOptions& options) {
  for (const std::string_view value : split(values, ',')) {
    if (option == "--cuda") {
      options.cuda.push_back(parse_cuda_version(value));
    } else if (option == "--gpu" && value == "all") {
      options.targets.append_range(named_targets());
    } else if (option == "--gpu") {
      options.targets.push_back(parse_target(value));
    } else if (value == "all") {
      std::ranges::transform(kVersionNames, std::back_inserter(options.versions), parse_version);
    } else {
      options.versions.push_back(parse_version(value));
    }
  }
}

void set_option(std::string_view option, const std::string& value, CheckRequest& request) {
  if (value.find_first_not_of(',') == std::string::npos || value == "--")
    throw Error("{} needs a value", option);
  if (option == "--file") {
    if (request.file) throw Error("--file may be given only once");
    request.file = value == "-" ? "/dev/stdin" : value;
  } else if (option == "--engine") {
    request.engine = lower_case(value);
    if (!lists("sglang krait", *request.engine))
      throw Error("--engine takes sglang or krait, not {:?}", value);
  } else if (option == "--format") {
    if (!lists("text json", value)) throw Error("--format takes text or json, not {:?}", value);
    request.json = value == "json";
  } else {
    add_values(option, value, request.options);
  }
}

}  // namespace

std::vector<Launch> CheckRequest::launches() const {
  if (!file) return {launch_from_words(command)};
  std::vector<Launch> found = find_launches(*file);
  if (found.empty()) throw Error("{} holds no SGLang launch", printable(*file));
  for (Launch& each : found) std::ranges::move(to_words(command), std::back_inserter(each.arguments));
  return found;
}

CheckRequest parse_check_request(Words words) {
  CheckRequest request;
  HubFetch fetch = HubFetch::kNothing;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const std::string option = word.substr(0, word.find('='));
    if (word == "--") {
      request.command.assign(words.begin() + static_cast<ptrdiff_t>(i) + 1, words.end());
      break;
    }
    if (asks_for_help({&word, 1})) {
      request.help = true;
    } else if (word == "--fetch-config") {
      fetch = HubFetch::kConfig;
    } else if (!lists(kValuedOptions, option)) {
      request.other_words.push_back(word);
    } else if (option != word) {
      set_option(option, word.substr(option.size() + 1), request);
    } else {
      set_option(option, ++i < words.size() ? words[i] : "", request);
    }
  }
  start_logging({});  // a download reports on standard error, and leaves the output to the report
  request.options.find_config = [fetch](const Command& command) { return find_config(command, fetch); };
  return request;
}

}  // namespace krait
