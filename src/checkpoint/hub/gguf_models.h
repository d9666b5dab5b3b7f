#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace krait {

bool has_gguf_extension(std::string_view name);

// The GGUF models among the files of a repository or folder, each by the name of its first shard. Vision
// projectors, importance matrices and draft heads are no models.
class GgufModels {
 public:
  explicit GgufModels(std::span<const std::string> file_names);
  // Looks into `depth` levels of subfolders. A folder that is not there has none.
  static GgufModels in_folder(const std::filesystem::path& folder, int depth);

  const std::vector<std::string>& all() const { return models_; }

  // Those that fit the tag best, in any case: by file name, as UD-Q4_K_XL, or as Q4_K_XL.
  std::vector<std::string> matching(std::string_view tag) const;

  // The one that the tag means. Otherwise an Error tells the choices that `place` has.
  std::string choose(std::string_view tag, std::string_view place) const;

  // A tag for each model, with commas between them.
  std::string tags() const;

 private:
  std::vector<std::string> models_;
};

}  // namespace krait
