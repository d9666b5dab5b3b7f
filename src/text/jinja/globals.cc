#include "text/jinja/globals.h"

#include <chrono>
#include <ctime>

#include "base/error.h"
#include "text/jinja/access.h"

namespace krait::jinja {
namespace {

Dict make_dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) throw Error("expected at most 1 argument without a name");
  Dict dict;
  for (const Value& source : arguments.positional) {
    source.require_defined();
    for (const Value& item : source.is<Dict>() ? source.dict().items() : iterate(source)) {
      const List pair = iterate(item);
      if (pair.size() != 2) throw Error("a dict is made of pairs, not of {} values", pair.size());
      dict.set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.named.entries()) dict.set(name, value);
  return dict;
}

Value make_range(const Arguments& arguments) {
  const Parameters parameters(arguments, {"start", "stop", "step"});
  const bool has_start = arguments.positional.size() > 1;
  const int64_t start = has_start ? parameters.required(0).index() : 0;
  const int64_t stop = parameters.required(has_start ? 1 : 0).index();
  const int64_t step = parameters.get(2, Integer{1}).index();
  if (std::max(std::abs(start), std::abs(stop)) > INT64_MAX / 4) unsupported("a range beyond 61 bits");
  const int64_t size = count_steps(start, stop, step);
  if (size > kMaxRange) throw Error("a range is longer than the limit of {} items", kMaxRange);
  return List::range(start, step, size);
}

Value raise_exception(const Arguments& arguments) {
  throw Error("{}", to_text(Parameters(arguments, {"message"}).required(0)).view());
}

Value strftime_now(const Arguments& arguments) {
  const Text format = Parameters(arguments, {"format"}).required(0).text();
  const auto now = std::chrono::system_clock::now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);

  // Python fills these in itself: a time without a zone has no %z or %Z.
  std::string pattern = " ";  // so that only a failure gives an empty result
  const std::string_view bytes = format.view();
  for (size_t i = 0; i < bytes.size();) {
    const std::string_view piece = bytes.substr(i, bytes[i] == '%' ? 2 : 1);
    i += piece.size();
    if (piece == "%f") {
      pattern += fmt::format("{:06}", now.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000);
    } else if (piece != "%z" && piece != "%Z") {
      pattern += piece;
    }
  }
  std::string result(1024, '\0');
  result.resize(std::strftime(result.data(), result.size(), pattern.c_str(), &local));
  if (result.empty()) unsupported("a date of more than 1000 bytes");
  return Text(std::string_view(result).substr(1),
              format.quoted().empty() ? Origin::kTemplate : Origin::kRequest);
}

}  // namespace

Globals::~Globals() {
  for (const auto& space : namespaces_) space->clear();
}

std::optional<Value> Globals::find(std::string_view name) {
  if (name == "namespace") {
    return make_function([this](const Arguments& arguments) {
      return Value(namespaces_.emplace_back(std::make_shared<Namespace>(make_dict(arguments))));
    });
  }
  if (name == "dict") return make_function(make_dict);
  if (name == "range") return make_function(make_range);
  if (name == "raise_exception") return make_function(raise_exception);
  if (name == "strftime_now") return make_function(strftime_now);
  if (name == "cycler" || name == "joiner" || name == "lipsum")
    unsupported(fmt::format("the function '{}'", name));
  return std::nullopt;
}

}  // namespace krait::jinja
