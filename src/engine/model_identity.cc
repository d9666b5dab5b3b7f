#include "engine/model_identity.h"

#include <fmt/format.h>

#include <ranges>
#include <set>

#include "base/digest.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/gguf_file.h"

namespace krait {
namespace {

std::string identity_of(const ModelSource& source) {
  std::set<std::filesystem::path> files;
  const TensorIndex tensors = source.dummy ? TensorIndex() : read_tensors(source.checkpoint);
  for (const StoredTensor& tensor : std::views::values(tensors)) files.insert(tensor.file->path());
  if (is_gguf(source.checkpoint))
    files.insert(gguf_shard_names(source.checkpoint).front());  // it may hold only metadata
  for (const char* name :
       {"config.json", "quantize_config.json", "quant_config.json", "hf_quant_config.json"}) {
    if (std::filesystem::exists(source.checkpoint / name)) files.insert(source.checkpoint / name);
  }
  Digest digest;
  for (const std::filesystem::path& path : files) digest.add(File(path));
  if (source.kv_scales_file) digest.add(File(*source.kv_scales_file));

  const auto& [compute, quantization, kv, scheme, state, deterministic] = precision_of(source);
  const auto& [type, ring_length, philox_rounds, rollback] = state;
  using fmt::underlying;
  return fmt::format("{} {:?} {} {} {} {} {} {} {} {}{}\n", digest.hex(), source.config_overrides, source.mtp,
                     underlying(compute), underlying(quantization), kv ? underlying(*kv) : -1,
                     underlying(type), ring_length, philox_rounds, rollback,
                     deterministic ? " deterministic" : "");
}

}  // namespace

std::string model_identity(const RunnerOptions& options) {
  // A sequence that has gone on from an int8 snapshot carries its error.
  return (options.gpu ? options.gpu->layout : "cpu") + (options.int8_snapshots ? " int8\n" : "\n") +
         identity_of(options.model) + (options.draft_model ? identity_of(*options.draft_model) : "");
}

}  // namespace krait
