#include "launch/serve_options.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/error.h"
#include "launch/text.h"

namespace krait {
namespace {

ServeOptions parse(std::string_view line, std::span<const ExtraFlag> extra = {}) {
  const std::vector<std::string_view> words = launch::split(line);
  return parse_serve_options(std::vector<std::string>(words.begin(), words.end()), extra);
}

testing::AssertionResult refuses(std::string_view line, std::string_view piece) {
  try {
    parse(line);
    return testing::AssertionFailure() << "accepted " << line;
  } catch (const Error& error) {
    const bool says = std::string_view(error.what()).contains(piece);
    return testing::AssertionResult(says) << error.what();
  }
}

TEST(ServeOptions, LeavesToTheModelWhatIsNotGiven) {
  const ServeOptions options = parse("org/model");
  EXPECT_EQ(options.model_path, "org/model");
  EXPECT_EQ(options.host, "127.0.0.1");
  EXPECT_EQ(options.port, 30000);
  EXPECT_FALSE(options.context_length || options.chunked_prefill_size || options.api_key || options.threads);
}

TEST(ServeOptions, ReadsAliasesPrefixesAndRepeats) {
  const ServeOptions options = parse(
      "python3 -m sglang.launch_server --model m --port 1 --port=2 --mem-frac .5 --chunked-prefill -1 "
      "--context-len 1.001k "
      "--max-total-tokens 4Ki --stream-output --dtype half --quantization int4 --log-level WARN "
      "--sampling-defaults openai");
  EXPECT_EQ(options.model_path, "m");
  EXPECT_EQ(options.port, 2);
  EXPECT_EQ(options.mem_fraction_static, 0.5);
  EXPECT_EQ(options.chunked_prefill_size, -1);
  EXPECT_EQ(options.context_length, 1001);
  EXPECT_EQ(options.max_total_tokens, 4096);
  EXPECT_TRUE(options.incremental_streaming_output);
  EXPECT_EQ(options.precision.compute, ComputeType::kFloat16);
  EXPECT_EQ(options.precision.quantization, Quantization::kInt4);
  EXPECT_EQ(options.log_level, "warning");
  EXPECT_FALSE(options.model_sampling_defaults);
}

TEST(ServeOptions, TakesKvScalesOnlyForFloat8) {
  const ServeOptions options =
      parse("m --dtype float32 --kv-cache-dtype fp8_e5m2 --quantization-param-path s.json");
  EXPECT_EQ(options.precision.kv, KvType::kE5M2);
  EXPECT_EQ(options.quantization_param_path, "s.json");
  const ServeOptions plain = parse("m --kv-cache-dtype auto --quantization-param-path s.json");
  EXPECT_FALSE(plain.precision.kv || plain.quantization_param_path);
  EXPECT_EQ(plain.notices.size(), 1);
  EXPECT_TRUE(refuses("m --kv-cache-dtype nvfp4", "Use fp8_e4m3"));
}

TEST(ServeOptions, ReadsTheDeviceAndEverySpellingOfNoGraphs) {
  using enum DeviceFlags::Kind;
  EXPECT_EQ(parse("m").device.kind, kAuto);
  EXPECT_EQ(parse("m --device cpu").device.kind, kCpu);
  EXPECT_EQ(parse("m --device cuda").device.kind, kCuda);
  EXPECT_EQ(parse("m --device cuda:2").device.gpu_index, 2);
  EXPECT_EQ(parse("m --base-gpu-id 3").device.gpu_index, 3);
  EXPECT_EQ(parse("m --device xpu").notices.size(), 1);
  EXPECT_TRUE(refuses("m --device gpu", "auto, cpu or cuda"));
  EXPECT_TRUE(refuses("m --device cuda:x", "auto, cpu or cuda"));
  EXPECT_TRUE(refuses("m --load-format bitsandbytes", "safetensors"));
  EXPECT_TRUE(parse("m --cuda-graph-backend-decode full").device.graphs);
  for (const char* line :
       {"m --disable-cuda-graph", "m --disable-decode-cuda-graph", "m --cuda-graph-backend-decode disabled"})
    EXPECT_FALSE(parse(line).device.graphs) << line;
}

TEST(ServeOptions, TheCommandLineWinsOverAConfigFile) {
  const std::string file = testing::TempDir() + "serve_options.yaml";
  std::ofstream(file) << "model: m\nport: 1\nhost: '::'\napi-key:\ndry-run: no\njson-model-override-args: "
                         "{a: [1, yes, '2']}\n";
  const ServeOptions options = parse("--port 2 --config " + file);
  EXPECT_EQ(options.port, 2);
  EXPECT_EQ(options.host, "::");
  EXPECT_FALSE(options.api_key || options.dry_run);
  EXPECT_EQ(options.json_model_override_args, R"({"a":[1,true,"2"]})");
  EXPECT_EQ(options.given.at(0).origin, file + ":1");
  EXPECT_TRUE(refuses("--config " + file + " --config " + file, "only once"));
  EXPECT_TRUE(refuses("m --config settings.json", ".yaml or .yml"));
}

TEST(ServeOptions, ListsWhatHasNoEffectOnce) {
  const ServeOptions options =
      parse("m --tp 4 --attention-backend fa3 --trust-remote-code --attention-backend triton");
  EXPECT_EQ(options.notices.at(0), "--tp-size 4: Krait serves the whole model on one device");
  EXPECT_EQ(options.notices.at(1),
            "accepted, and without effect here: --trust-remote-code and --attention-backend");
}

TEST(ServeOptions, RefusesWithTheReasonAndTheEdit) {
  EXPECT_TRUE(refuses("m --nnodes 2", "one machine"));
  EXPECT_TRUE(refuses("m --ssl-keyfile k --lora-paths a=b", "Drop it. --lora-paths a=b is refused"));
  EXPECT_TRUE(refuses("m --quantization w8a8_int8", "Use int8"));
  EXPECT_TRUE(refuses("m --chat-template chatml", "Jinja file"));
  EXPECT_TRUE(refuses("m --admin-api-key hunter2", "--admin-api-key REDACTED"));
  EXPECT_TRUE(refuses("m --api-key=", "empty"));
  EXPECT_TRUE(refuses("m --json-model-override-args [1]", "JSON object"));
  EXPECT_TRUE(refuses("m --mem-fraction-static nan", "above 0"));
  EXPECT_TRUE(refuses("m --context-length 99999999999999999999", "from 1 to"));
}

TEST(ServeOptions, SuggestsWhatWasMeant) {
  EXPECT_TRUE(refuses("m --contxet-length 8", "did you mean --context-length?"));
  EXPECT_TRUE(refuses("--model_path m", "did you mean --model-path?"));
  EXPECT_TRUE(refuses("m --max-model-len 8", "did you mean --context-length?"));
  EXPECT_TRUE(refuses("m --dtype bf16", "write bfloat16"));
  EXPECT_TRUE(refuses("m --mamba x", "ambiguous"));
  EXPECT_TRUE(refuses("m --port", "needs a value"));
}

TEST(ServeOptions, TakesACommandsOwnFlagsByTheirExactName) {
  std::string repeats;
  const ExtraFlag extra{"--trials", true, [&](const std::string& value) { repeats = value; }};
  EXPECT_NO_THROW(parse("m --trials=3 --triton-attention-num-kv-splits 2", {&extra, 1}));
  EXPECT_EQ(repeats, "3");
  EXPECT_THROW(parse("m --trial 3", {&extra, 1}), Error);
}

}  // namespace
}  // namespace krait
