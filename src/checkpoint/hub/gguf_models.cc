#include "checkpoint/hub/gguf_models.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <ranges>
#include <set>

#include "base/error.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/hub/names.h"

namespace krait {
namespace {

std::string_view without_folder(std::string_view name) { return name.substr(name.rfind('/') + 1); }

bool starts_with_type(std::string_view text) {
  constexpr std::string_view kTypes[] = {"q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"};
  const size_t digit = text.find_first_of("0123456789");
  return digit != std::string_view::npos && std::ranges::contains(kTypes, lower_case(text.substr(0, digit)));
}

// As Q4_K_XL in Model-BF16-UD-Q4_K_XL-00001-of-00002.gguf or model_q4_k_xl.gguf. Empty if there is none.
std::string_view type_in(std::string_view name) {
  while (!name.empty()) {
    const size_t start = name.find_last_of("-./") + 1;
    for (std::string_view word = name.substr(start); !word.empty();) {
      if (starts_with_type(word)) return word;
      word.remove_prefix(std::min(word.size() - 1, word.find('_')) + 1);
    }
    name = name.substr(0, start == 0 ? 0 : start - 1);
  }
  return name;
}

// The type with the prefix of Unsloth's dynamic quantizations.
std::string tag_in(std::string_view name) {
  const std::string_view type = type_in(name);
  const std::string before = lower_case({name.begin(), type.begin()});
  const bool is_dynamic = before.ends_with("-ud-") || without_folder(before) == "ud-";
  return fmt::format("{}{}", is_dynamic ? "UD-" : "", type);
}

bool is_side_file(std::string_view path) {
  const std::string name = lower_case(without_folder(path));
  const auto starts_name = [&](const char* prefix) { return name.starts_with(prefix); };
  // Models that were made with an importance matrix may say so beside their type.
  return name.contains("mmproj") || (name.contains("imatrix") && type_in(name).empty()) ||
         lower_case(path).starts_with("mtp/") ||
         std::ranges::any_of(std::array{".", "mtp-", "eagle3-", "dflash-"}, starts_name);
}

}  // namespace

bool has_gguf_extension(std::string_view name) { return lower_case(name).ends_with(".gguf"); }

GgufModels::GgufModels(std::span<const std::string> file_names) {
  std::set<std::string> models;
  for (const std::string& name : file_names) {
    if (has_gguf_extension(name) && is_inner_path(name) && !is_side_file(name))
      models.insert(gguf_shard_names(name).front());
  }
  models_.assign_range(models);
}

GgufModels GgufModels::in_folder(const std::filesystem::path& folder, int depth) {
  namespace fs = std::filesystem;
  std::vector<std::string> names;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, ignored),
       end;
       entry != end; ++entry) {
    if (entry.depth() == depth) entry.disable_recursion_pending();
    if (entry->is_regular_file(ignored)) names.push_back(entry->path().lexically_relative(folder));
  }
  return GgufModels(names);
}

std::vector<std::string> GgufModels::matching(std::string_view tag) const {
  const auto fitting = [&](const std::string& wanted, const auto& key_of) {
    std::vector<std::string> found;
    for (const std::string& model : models_) {
      if (lower_case(key_of(model)) == lower_case(wanted)) found.push_back(model);
    }
    return found;
  };
  const std::string wanted = gguf_shard_names(std::string(tag)).front();
  for (const auto& found : {fitting(wanted, std::identity()), fitting(wanted, without_folder),
                            fitting(wanted, tag_in), fitting(wanted, type_in)}) {
    if (!found.empty() && !tag.empty()) return found;
  }
  return {};
}

std::string GgufModels::choose(std::string_view tag, std::string_view place) const {
  if (models_.empty()) throw Error("{} has no GGUF model for the tag {:?} to choose", place, tag);
  const std::vector<std::string> found = matching(tag);
  if (found.empty()) throw Error("{} has no GGUF model with the tag {:?}; it has {}", place, tag, tags());
  if (found.size() > 1) {
    throw Error("{} has several GGUF models with the tag {:?}; give one of these as the tag: {}", place, tag,
                fmt::join(found, ", "));
  }
  return found.front();
}

std::string GgufModels::tags() const {
  std::vector<std::string> tags = models_ | std::views::transform(tag_in) | std::ranges::to<std::vector>();
  const auto lowered = tags | std::views::transform(lower_case) | std::ranges::to<std::multiset>();
  for (size_t i = 0; i < tags.size(); ++i) {
    if (tags[i].empty() || lowered.count(lower_case(tags[i])) > 1) tags[i] = models_[i];
  }
  return fmt::format("{}", fmt::join(tags, ", "));
}

}  // namespace krait
