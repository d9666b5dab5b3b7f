#include <spdlog/spdlog.h>

#include "checkpoint/checkpoint.h"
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

constexpr double kDefaultWatchdogSeconds = 300;

void announce(const ServeOptions& options, int port) {
  if (!options.api_key && !is_loopback(options.host)) {
    spdlog::warn("Anyone who can reach this machine can use the model; --api-key would guard it");
  }
  const bool is_ipv6 = options.host.contains(':');
  spdlog::info("Serving on http://{}:{}", is_ipv6 ? fmt::format("[{}]", options.host) : options.host, port);
}

ReplyFormat choose_reply_format(const ServeOptions& options, const std::filesystem::path& text_source) {
  std::string source;
  const ChatTemplateSources sources =
      read_chat_template_files(text_source, options.chat_template.value_or("")).sources;
  for (const auto& each : {sources.ordinary, sources.tool_use}) source += each ? each->text : "";
  ReplyFormat format = ReplyFormat::of_template(source);
  const auto lacks = [](std::string_view flag, const std::string& name) {
    spdlog::warn("{}: Krait has no parser named {:?}, and chooses by the chat template", flag, name);
  };
  if (!format.choose_reasoning(options.reasoning_parser))
    lacks("--reasoning-parser", options.reasoning_parser);
  if (!format.choose_calls(options.tool_call_parser)) lacks("--tool-call-parser", options.tool_call_parser);
  spdlog::info("Reasoning is {}; tool calls are {}{}",
               format.thinking == Thinking::kNever ? "not parsed" : "parsed",
               format.calls == nullptr ? "not parsed" : "parsed as ",
               format.calls == nullptr ? "" : format.calls->name());
  return format;
}

// Whatever can fail quickly comes before the weights.
void run_server(const ServeOptions& options) {
  StopSignals signals;
  HttpServer server(options.host, options.port);

  const std::filesystem::path checkpoint = find_checkpoint(options.model_path, options, HubFetch::kModel);
  const std::filesystem::path text_source = find_text_source(options, checkpoint);
  const Tokenizer tokenizer = load_tokenizer(options, text_source);
  GrammarCompiler grammars(tokenizer);
  const GenerationConfig config =
      read_generation_config(checkpoint, tokenizer, options.model_sampling_defaults);
  ServiceOptions service_options{
      .model_name = options.served_model_name.value_or(options.model_path),
      .model_path = options.model_path,
      .tokenizer_path = options.tokenizer_path.value_or(options.model_path),
      .chat_template = ChatTemplate::from_checkpoint(text_source, options.chat_template.value_or("")),
      .keeps_billing_header = options.keep_billing_header,
      .default_sampling = config.sampling,
      .incremental_streaming_output = options.incremental_streaming_output,
      .host = options.host,
      .api_key = options.api_key};

  const RunnerOptions chosen = serving_runner_options(options, checkpoint, HubFetch::kModel);
  check_draft_vocabulary(chosen, tokenizer);
  ModelRunner runner(chosen);
  Engine engine(runner, tokenizer,
                {.eos_tokens = config.eos_tokens,
                 .max_queued = options.max_queued_requests.value_or(kDefaultMaxQueued),
                 .seed = options.random_seed,
                 .repeats_seed = options.precision.deterministic,
                 .cache = cache_options(options, chosen, runner.limits()),
                 .speculation = options.speculation,
                 .on_failure = [&] { server.stop(); }});
  service_options.reply_format = choose_reply_format(options, text_source);
  const Config model = read_config(checkpoint);
  service_options.model_type = model.text("model_type", "");
  if (model.has("architectures")) service_options.architectures = model.texts("architectures");
  Service service(engine, grammars, std::move(service_options));
  Router router(service);
  announce(options, server.port());
  const std::jthread status_line = start_status_line(engine);
  const std::jthread watchdog =
      chosen.gpu || options.watchdog_seconds
          ? start_watchdog(engine, options.watchdog_seconds.value_or(kDefaultWatchdogSeconds))
          : std::jthread();
  const auto drain = [&] { return service.activity.drain(); };
  const auto stop = [&] {
    service.stopping = true;
    server.stop();
  };
  signals.run([&] { server.serve(router); }, {drain, stop});
  engine.throw_if_failed();
}

}  // namespace

int serve_command(Words words) {
  if (asks_for_help(words)) {
    fmt::print("Usage: krait serve --model-path MODEL [FLAGS]\n\n");
    fmt::print("Serves a model with OpenAI's, Anthropic's and SGLang's HTTP APIs.\n\n{}",
               describe_serve_flags());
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
