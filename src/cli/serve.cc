#include <spdlog/spdlog.h>

#include "base/units.h"
#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "engine/generation_config.h"
#include "engine/model_runner.h"
#include "launch/serve_options.h"
#include "server/access.h"
#include "server/router.h"
#include "server/stop_signals.h"

namespace krait {
namespace {

void print_plan(const ServeOptions& options) {
  const RunnerPlan plan =
      plan_runner(runner_options(options, find_folder(options.model_path, options, HubFetch::kConfig)));
  fmt::print("Model: {}, on {} threads\n", plan.family, plan.threads);
  fmt::print("Context: {} tokens, of the {} that the model was trained for\n", plan.limits.context_length,
             plan.trained_context_length);
  fmt::print("Batch: {} sequences, {} tokens in a step, {} tokens of KV\n", plan.limits.slots,
             plan.limits.max_step_tokens, int64_t{plan.limits.pages} * kPageTokens);
  fmt::print("Memory: {} of weights and at most {} in all, of {} available\n",
             format_bytes(plan.footprint.weights), format_bytes(plan.most_bytes()),
             format_bytes(plan.available_bytes));
}

void announce(const ServeOptions& options, int port) {
  if (!options.api_key && !is_loopback(options.host)) {
    spdlog::warn("Anyone who can reach this machine can use the model; --api-key would guard it");
  }
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  spdlog::info("Serving on http://{}:{}", is_ipv6 ? fmt::format("[{}]", options.host) : options.host, port);
}

// Whatever can fail quickly comes before the weights.
void run_server(const ServeOptions& options) {
  StopSignals signals;
  HttpServer server(options.host, options.port);

  const std::filesystem::path folder = find_folder(options.model_path, options, HubFetch::kModel);
  const std::filesystem::path text_folder =
      options.tokenizer_path ? find_folder(*options.tokenizer_path, options, HubFetch::kModel) : folder;
  const Tokenizer tokenizer = Tokenizer::from_folder(text_folder);
  const GenerationConfig config = read_generation_config(folder, tokenizer, options.model_sampling_defaults);
  ServiceOptions service_options{
      .model_name = options.served_model_name.value_or(options.model_path),
      .model_path = options.model_path,
      .tokenizer_path = options.tokenizer_path.value_or(options.model_path),
      .chat_template = ChatTemplate::from_folder(text_folder, options.chat_template.value_or("")),
      .default_sampling = config.sampling,
      .incremental_streaming_output = options.incremental_streaming_output,
      .host = options.host,
      .api_key = options.api_key};

  ModelRunner runner(runner_options(options, folder));
  Engine engine(runner, tokenizer,
                {.eos_tokens = config.eos_tokens,
                 .max_queued = options.max_queued_requests.value_or(kDefaultMaxQueued),
                 .seed = options.random_seed});
  Service service(engine, std::move(service_options));
  Router router(service);
  announce(options, server.port());
  signals.run([&] { server.serve(router); },
              [&] {
                service.stopping = true;
                server.stop();
              });
}

}  // namespace

int serve_command(Words words) {
  if (asks_for_help(words)) {
    fmt::print("Usage: krait serve --model-path MODEL [FLAGS]\n\n");
    fmt::print("Serves a model with OpenAI's and SGLang's HTTP APIs.\n\n{}", describe_serve_flags());
    return 0;
  }
  const ServeOptions options = parse_serve_options(words);
  start_logging(options);
  if (options.dry_run) {
    print_plan(options);
  } else {
    run_server(options);
  }
  return 0;
}

}  // namespace krait
