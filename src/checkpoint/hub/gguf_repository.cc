#include "checkpoint/hub/gguf_repository.h"

#include <climits>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/units.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/hub/gguf_models.h"

namespace krait {

GgufRepository::GgufRepository(std::string name, std::string tag, HubOptions options, HubCache cache)
    : name_(std::move(name)),
      tag_(std::move(tag)),
      options_(std::move(options)),
      cache_(std::move(cache)),
      commit_(cache_.commit_of(options_.revision)) {
  if (commit_.empty()) return;
  const GgufModels cached = GgufModels::in_folder(cache_.snapshot(commit_), INT_MAX);
  if (const auto found = cached.matching(tag_); found.size() == 1) model_ = found.front();
}

std::string GgufRepository::missing_file() const {
  if (model_.empty()) return fmt::format("GGUF model with the tag {:?}", tag_);
  for (const std::string& shard : gguf_shard_names(model_)) {
    if (!has(shard)) return shard;
  }
  return "";
}

void GgufRepository::update(HubClient& client) {
  if (commit_ == options_.revision && missing_file().empty()) return;
  const HubListing listing = client.list(options_.revision);
  model_ = GgufModels(listing.names).choose(tag_, name_);
  commit_ = listing.commit;

  std::vector<HubFile> wanted;
  for (const std::string& shard : gguf_shard_names(model_)) {
    if (has(shard)) continue;
    const std::optional<HubFile> file = client.look_up(commit_, shard);
    if (!file) throw Error("{} lacks {}, which is a part of the model", name_, shard);
    wanted.push_back(*file);
  }
  if (const uint64_t bytes = cache_.missing_bytes(wanted); bytes > 0 && options_.fetch != HubFetch::kModel) {
    throw Error(
        "a GGUF file holds its own config, so {} of {} is needed, and {} of it is not in the cache; "
        "serving the model downloads it",
        model_, name_, format_bytes(bytes));
  }
  cache_.add(client, wanted);
  cache_.set_commit(options_.revision, commit_);
}

}  // namespace krait
