#include "launch/check/check.h"

#include <algorithm>

#include "base/error.h"
#include "launch/check/fix.h"
#include "launch/check/verdict.h"
#include "launch/machine.h"
#include "launch/review.h"
#include "launch/support.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

Report start_report(const Launch& launch) {
  Report report{.file = launch.file, .line = launch.line, .notes = launch.notes};
  for (const Word& word : launch.arguments) report.arguments.push_back(word.text);
  return report;
}

// The PyTorch installed here says nothing about a container's.
CudaBuild find_cuda_build(const Launch& launch) {
  if (const std::optional<MajorMinor> version = cuda_of_image(launch.image)) {
    return {*version, "the tag of " + printable(launch.image)};
  }
  if (launch.image.empty()) {
    if (std::optional<CudaBuild> installed = installed_torch_cuda()) return std::move(*installed);
  }
  return {kDefaultCuda, "SGLang's default build, assumed for want of --cuda"};
}

// A tag such as v0.5.19-cu129 names the release that the launch would meet.
void note_image_version(std::string_view image, Report& report) {
  const size_t tag = image.find("sglang:v");
  if (tag == std::string_view::npos) return;
  std::string_view release = image.substr(tag + std::string_view("sglang:v").size());
  release = release.substr(0, release.find_first_not_of("0123456789."));
  if (release.ends_with('.')) release.remove_suffix(1);
  if (release.empty() || release == name_of(kNewestVersion)) return;
  const bool has_rules = std::ranges::contains(kVersionNames, release);
  report.notes.push_back(fmt::format("the image holds SGLang {}; {}", release,
                                     has_rules
                                         ? fmt::format("--sglang-version {} applies its rules", release)
                                         : fmt::format("there are rules only for {} to {}",
                                                       name_of(kOldestVersion), name_of(kNewestVersion))));
}

std::vector<Target> choose_targets(const Launch& launch, const CheckOptions& options, Report& report) {
  std::vector<Target> machines = options.targets;
  if (machines.empty()) {
    machines.push_back(this_machine());
    report.sources.push_back(fmt::format("Target: {}, this machine. --gpu names another.", machines[0].name));
  }
  std::vector<MajorMinor> builds = options.cuda;
  if (std::ranges::contains(machines, Platform::kCuda, &Target::platform)) {
    if (builds.empty()) {
      const CudaBuild build = find_cuda_build(launch);
      builds.push_back(build.version);
      report.sources.push_back(fmt::format("CUDA: {}, from {}.", build.version.text(), build.source));
    } else {
      report.sources.emplace_back("CUDA: from --cuda.");
    }
  }
  std::vector<Target> targets;
  for (const Target& machine : machines) {
    if (machine.platform != Platform::kCuda) {
      targets.push_back(machine);
      continue;
    }
    for (const MajorMinor build : builds) targets.emplace_back(machine).cuda = build;
  }
  return targets;
}

std::optional<ModelFacts> find_model(const Launch& launch, const CheckOptions& options, Report& report) {
  const Dialect every_version = krait_dialect();
  const Command command = parse_command(launch.arguments, every_version, launch.parsing);
  const Argument* model = command.find("--model-path");
  if (model == nullptr || model->values.empty() || !options.find_config) return std::nullopt;
  try {
    if (!model->values[0].known()) throw Error("{} is not set", printable(model->values[0].text));
    const std::filesystem::path config = options.find_config(command);
    ModelFacts facts = read_model_facts(config, command.text_of("--json-model-override-args").value_or(""));
    report.sources.push_back(
        fmt::format("Model: {}, from {}.", printable(facts.architecture), printable(config.string())));
    return facts;
  } catch (const Error& error) {
    report.sources.push_back(fmt::format("Model: not known ({}).", printable(error.what())));
    return std::nullopt;
  }
}

}  // namespace

bool Report::ok() const {
  return std::ranges::all_of(verdicts, [](const Verdict& verdict) { return verdict.errors.empty(); });
}

bool Report::needs_fix() const { return std::ranges::any_of(verdicts, &Verdict::needs_fix); }

Report check_for_sglang(const Launch& launch, const CheckOptions& options) {
  Report report = start_report(launch);
  const std::vector<Target> targets = choose_targets(launch, options, report);
  const std::optional<ModelFacts> model = find_model(launch, options, report);
  if (options.versions.empty()) note_image_version(launch.image, report);
  std::vector<Scenario> scenarios;
  for (const Version version : options.versions.empty() ? std::vector{kNewestVersion} : options.versions) {
    const Dialect dialect(version);
    const Command command = parse_command(launch.arguments, dialect, launch.parsing);
    for (const Target& target : targets) {
      scenarios.push_back({target, version, model ? &*model : nullptr});
      report.verdicts.push_back(judge(command, launch.environment, scenarios.back()));
    }
  }
  if (options.finds_fix && report.needs_fix()) report.fix = fix_for_sglang(launch, scenarios);
  return report;
}

Report check_for_krait(const Launch& launch) {
  Report report = start_report(launch);
  const Dialect dialect = krait_dialect();
  const Command command = parse_command(launch.arguments, dialect, launch.parsing);
  Verdict& verdict = report.verdicts.emplace_back(Verdict{.engine = "Krait " KRAIT_VERSION,
                                                          .target = "cpu",
                                                          .not_checked = command.not_checked,
                                                          .resolved = given_flags(command)});
  if (std::optional<Finding> error = command.error()) {
    verdict.errors.push_back(std::move(*error));
  } else {
    Review review = review_for_krait(command);
    for (Refusal& refusal : review.refusals) verdict.errors.push_back(std::move(refusal.finding));
    verdict.warnings = std::move(review.notices);

    for (const Argument* argument : command.deciding()) {
      if (std::ranges::all_of(argument->values, &Word::known)) continue;
      verdict.not_checked.push_back({"unset-variable",
                                     fmt::format("{} depends on an unset variable", argument->name()),
                                     {std::string(argument->name())}});
    }
    verdict.not_checked.push_back(
        {"model", "the model and its memory, which `krait serve --dry-run` checks"});
  }
  if (report.needs_fix()) report.fix = fix_for_krait(launch);
  return report;
}

}  // namespace krait::launch
