#include "engine/model_identity.h"

#include <fmt/format.h>

#include <ranges>
#include <set>

#include "base/digest.h"
#include "checkpoint/safetensors.h"

namespace krait {
namespace {

std::string identity_of(const ModelSource& source) {
  std::set<std::filesystem::path> files;
  const TensorIndex tensors = source.dummy ? TensorIndex() : read_safetensors(source.folder);
  for (const StoredTensor& tensor : std::views::values(tensors)) files.insert(tensor.file->path());
  for (const char* name :
       {"config.json", "quantize_config.json", "quant_config.json", "hf_quant_config.json"}) {
    if (std::filesystem::exists(source.folder / name)) files.insert(source.folder / name);
  }
  Digest digest;
  for (const std::filesystem::path& path : files) digest.add(File(path));
  if (source.kv_scales_file) digest.add(File(*source.kv_scales_file));

  const auto& [compute, quantization, kv, scheme, state] = precision_of(source);
  const auto& [type, ring_length, philox_rounds, rollback] = state;
  using fmt::underlying;
  return fmt::format("{} {:?} {} {} {} {} {} {} {} {}\n", digest.hex(), source.config_overrides, source.mtp,
                     underlying(compute), underlying(quantization), kv ? underlying(*kv) : -1,
                     underlying(type), ring_length, philox_rounds, rollback);
}

}  // namespace

std::string model_identity(const RunnerOptions& options) {
  // A sequence that has gone on from an int8 snapshot carries its error.
  return (options.gpu ? options.gpu->layout : "cpu") + (options.int8_snapshots ? " int8\n" : "\n") +
         identity_of(options.model) + (options.draft_model ? identity_of(*options.draft_model) : "");
}

}  // namespace krait
