#include <spdlog/spdlog.h>

#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "cli/dry_run.h"
#include "cli/engine_options.h"
#include "cli/model_options.h"
#include "engine/generation_config.h"
#include "engine/model_runner.h"
#include "launch/serve_options.h"
#include "server/access.h"
#include "server/router.h"
#include "server/stop_signals.h"

namespace krait {
namespace {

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
  const std::filesystem::path text_folder = find_text_folder(options, folder);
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

  const RunnerOptions chosen = serving_runner_options(options, folder, HubFetch::kModel);
  check_draft_vocabulary(chosen, tokenizer);
  ModelRunner runner(chosen);
  Engine engine(runner, tokenizer,
                {.eos_tokens = config.eos_tokens,
                 .max_queued = options.max_queued_requests.value_or(kDefaultMaxQueued),
                 .seed = options.random_seed,
                 .cache = cache_options(options, chosen),
                 .speculation = options.speculation});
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
    print_dry_run(options);
  } else {
    run_server(options);
  }
  return 0;
}

}  // namespace krait
