#include "checkpoint/hub.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/gguf_models.h"
#include "checkpoint/hub/gguf_repository.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/settings.h"

namespace krait {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kWeightIndex = "model.safetensors.index.json";

// The files that hold the weights. An index counts only where there is no single file.
std::set<std::string> weight_files(const fs::path& snapshot) {
  const fs::path index_path = snapshot / kWeightIndex;
  if (fs::exists(snapshot / kWeights) || !fs::exists(index_path)) return {kWeights};
  const Json index = read_json_file(index_path);
  if (!index.contains("weight_map")) throw Error("{} has no weight_map", index_path.string());
  std::set<std::string> names;
  for (const Json& name : index["weight_map"]) {
    if (!name.is_string() || !is_inner_path(name.get<std::string>())) {
      throw Error("{} names {:.200}, which is not a file inside the model", index_path.string(), name.dump());
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

// A revision of a repository, on its way from the hub to the cache.
class Repository {
 public:
  Repository(std::string name, HubOptions options, HubCache cache)
      : name_(std::move(name)),
        options_(std::move(options)),
        cache_(std::move(cache)),
        commit_(cache_.commit_of(options_.revision)) {}

  fs::path checkpoint() const { return cache_.snapshot(commit_); }

  // The first file that the cache lacks and the caller cannot do without, or nothing.
  std::string missing_file() const {
    if (commit_.empty() || !has(kConfig)) return kConfig;
    if (options_.fetch != HubFetch::kModel) return "";
    for (const std::string& name : weight_files(checkpoint())) {
      if (!has(name)) return name;
    }
    return "";
  }

  void update(HubClient& client) {
    const bool knew_revision = !commit_.empty();
    if (commit_ != options_.revision || !has(kConfig)) {
      const std::optional<HubFile> config = client.look_up(options_.revision, kConfig);
      if (!config) refuse(client, fmt::format("is neither a folder nor a hub model with a {}", kConfig));
      commit_ = config->commit;
      if (!has(kConfig)) cache_.add(client, {{*config}});
    }
    if (options_.fetch != HubFetch::kConfig) fetch_model(client);
    // The revision moves last, and only to a whole model, so that the old one serves until then.
    if (options_.fetch == HubFetch::kModel || !knew_revision) cache_.set_commit(options_.revision, commit_);
  }

 private:
  bool has(const std::string& name) const { return fs::exists(checkpoint() / name); }

  // Tells the tags instead, if it is a repository of GGUF files.
  [[noreturn]] void refuse(HubClient& client, std::string_view complaint) const {
    std::string tags;
    try {
      tags = GgufModels(client.list(options_.revision).names).tags();
    } catch (const Error& error) {
      spdlog::debug("{}", error.what());
    }
    if (tags.empty()) throw Error("{} {}", name_, complaint);
    throw Error("{0} holds GGUF files; choose one as {0}:TAG, of {1}", name_, tags);
  }

  // Adds the file to `wanted` unless the cache has it. False if the hub has no such file.
  bool want(HubClient& client, const std::string& name, std::vector<HubFile>& wanted) const {
    if (has(name)) return true;
    if (cache_.is_absent(commit_, name)) return false;
    const std::optional<HubFile> file = client.look_up(commit_, name);
    if (file) {
      wanted.push_back(*file);
    } else {
      cache_.mark_absent(commit_, name);
    }
    return file.has_value();
  }

  // The weights come last, so a snapshot that has them has all else.
  void fetch_model(HubClient& client) const {
    std::vector<HubFile> wanted;
    for (const char* name : {"generation_config.json", "tokenizer.json", "tokenizer_config.json",
                             "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
                             "additional_chat_templates/tool_use.jinja", "hf_quant_config.json"}) {
      want(client, name, wanted);
    }
    if (options_.fetch == HubFetch::kText || want(client, kWeights, wanted))
      return cache_.add(client, wanted);
    if (!want(client, kWeightIndex, wanted)) refuse(client, "has no weights in safetensors files");
    cache_.add(client, wanted);

    wanted.clear();
    for (const std::string& name : weight_files(checkpoint())) {
      if (!want(client, name, wanted)) throw Error("{} lacks {}, which its index names", name_, name);
    }
    cache_.add(client, wanted);
  }

  std::string name_;
  HubOptions options_;
  HubCache cache_;
  std::string commit_;
};

template <class AnyRepository>
fs::path fetch(AnyRepository repository, const std::string& name, HubFetch what,
               const HubSettings& settings) {
  fs::path cached = repository.checkpoint();
  const std::string missing = repository.missing_file();
  if (settings.offline || what == HubFetch::kNothing) {
    if (missing.empty()) return cached;
    throw Error("{} is not a folder, and the Hugging Face cache lacks its {}{}", name, missing,
                settings.offline ? " (HF_HUB_OFFLINE forbids a download)" : "");
  }

  HubClient client(settings, name, /*impatient=*/missing.empty());
  try {
    repository.update(client);
    return repository.checkpoint();
  } catch (const std::runtime_error& error) {
    if (!missing.empty()) throw;
    spdlog::warn("using the cached copy: {}", error.what());
    return cached;
  }
}

fs::path resolve_on_hub(const std::string& name, const std::string& tag, const HubOptions& options) {
  if (!is_inner_path(options.revision)) throw Error("{:?} is not a branch, tag or commit", options.revision);
  const HubSettings settings = HubSettings::from_environment();
  const HubCache cache(options.download_dir.empty() ? settings.cache : options.download_dir, name);
  if (tag.empty()) return fetch(Repository(name, options, cache), name, options.fetch, settings);
  return fetch(GgufRepository(name, tag, options, cache), name, options.fetch, settings);
}

fs::path resolve_in_folder(const fs::path& folder, const std::string& tag, HubFetch what) {
  const bool has_text = what == HubFetch::kText && fs::exists(folder / "tokenizer.json");
  if (tag.empty() && (has_text || fs::exists(folder / kConfig))) return folder;
  // Split models come in a subfolder for each type.
  const GgufModels models = GgufModels::in_folder(folder, /*depth=*/1);
  if (!tag.empty()) return folder / models.choose(tag, folder.string());
  if (models.all().size() > 1) {
    throw Error("{} holds several GGUF models; give one of their files: {}", folder.string(),
                fmt::join(models.all(), ", "));
  }
  return models.all().empty() ? folder : folder / models.all().front();
}

}  // namespace

fs::path resolve_model_path(const std::string& model, const HubOptions& options) try {
  if (fs::is_directory(model)) return resolve_in_folder(model, "", options.fetch);
  if (fs::exists(model)) {
    if (is_gguf(model) && !model.ends_with(".safetensors")) return model;
    throw Error("{:?} is a file, but no GGUF file: give the model's folder", model);
  }
  const size_t colon = model.rfind(':');
  const std::string name = model.substr(0, colon);
  const std::string tag = colon == std::string::npos ? "" : model.substr(colon + 1);
  if (fs::is_directory(name)) return resolve_in_folder(name, tag, options.fetch);
  if (has_gguf_extension(model) && (tag.empty() || !is_repository_name(name)))
    throw Error("the model file {:?} does not exist", model);
  if (!is_repository_name(name) || name.ends_with(".safetensors"))
    throw Error("the model folder {:?} does not exist", name);
  return resolve_on_hub(name, tag, options);
} catch (const fs::filesystem_error& error) {
  throw Error("cannot use {:?}: {}", error.path1().string(), error.code().message());
}

}  // namespace krait
