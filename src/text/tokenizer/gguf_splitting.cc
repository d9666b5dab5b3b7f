#include "text/tokenizer/gguf_splitting.h"

#include <algorithm>
#include <ranges>

#include "text/tokenizer/byte_level.h"

namespace krait {
namespace {

constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                           R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kKimiPattern =
    R"(\p{Han}+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeek3Pattern =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// The original lists its letters range by range. They are those that have a case, less a few blocks.
constexpr std::string_view kDeepSeek2Letters =
    R"(\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\u0560-\u0588\u10C7-\u10FF\u1C80-\u1C8F\u2D00-\u2D2D\uA790-\uAB6F)"
    R"(\x{10570}-\x{105BC}\x{10D40}-\x{10D8F}\x{16E40}-\x{1DFFF}]]+)";
constexpr std::string_view kDeepSeek2Marks =
    R"(\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+)";
constexpr std::string_view kDeepSeek2Scripts = R"([\u0800-\u9FA5\uAC00-\uD7FF]+)";
constexpr std::string_view kDigit = R"(\p{N})";

constexpr GgufSplitting kGgufSplittings[] = {
    {.names = "gpt-2 granite-docling", .patterns = {kGpt2Pattern}},
    {.names = "mpt olmo", .patterns = {kGpt2Pattern}, .composes = true},
    {.names = "smollm refact starcoder", .patterns = {kDigit, kGpt2Pattern}},
    {.names = "llama-bpe llama3 llama-v3",
     .patterns = {kLlama3Pattern},
     .whole_words = true,
     .adds_bos = true},
    {.names = "glm4 lfm2 falcon-h1", .patterns = {kLlama3Pattern}, .whole_words = true},
    {.names = "dbrx smaug-bpe", .patterns = {kLlama3Pattern}},
    {.names = "qwen2 deepseek-r1-qwen", .patterns = {kQwen2Pattern}, .composes = true},
    {.names = "qwen35", .patterns = {kQwen35Pattern}, .composes = true},
    {.names = "tekken pixtral", .patterns = {kTekkenPattern}, .whole_words = true},
    {.names = "kimi-k2", .patterns = {kKimiPattern}, .whole_words = true},
    {.names = "deepseek-v3",
     .patterns = {R"(\p{N}{1,3})", R"([\u4E00-\u9FA5\u3040-\u30FF]+)", kDeepSeek3Pattern}},
    {.names = "deepseek-llm",
     .patterns = {R"([\r\n])", kDeepSeek2Letters, kDeepSeek2Marks, R"(\s+$)", kDeepSeek2Scripts, kDigit}},
    {.names = "deepseek-coder",
     .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeek2Scripts, kDigit}},
};

}  // namespace

const GgufSplitting* find_gguf_splitting(std::string_view name) {
  for (const GgufSplitting& splitting : kGgufSplittings) {
    for (const auto known : std::views::split(splitting.names, ' ')) {
      if (std::ranges::equal(known, name)) return &splitting;
    }
  }
  return nullptr;
}

}  // namespace krait
