#include "text/jinja/tests.h"

#include "base/error.h"
#include "text/jinja/comparisons.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace krait::jinja {
namespace {

template <class... Types>
bool is_any_of(const Value& subject) {
  return (subject.is<Types>() || ...);
}

template <class... Types>
constexpr Builtin kTypeTest = without_arguments<is_any_of<Types...>>;

bool is_defined(const Value& subject) { return !subject.is<Undefined>(); }

bool is_escaped(const Value& subject) { return subject.is<Text>() && subject.text().is_markup(); }

bool is_sequence(const Value& subject) {
  const auto* list = subject.get_if<List>();
  return list ? !list->is_dict_view() : is_any_of<Text, Dict, Undefined>(subject);
}

template <bool wanted>
bool is_flag(const Value& subject) {
  return subject.is<bool>() && subject.truthy() == wanted;
}

template <int remainder>
bool has_parity(const Value& subject) {
  return equal(modulo(subject, Integer{2}), Integer{remainder});
}

Value is_divisible_by(const Value& subject, const Arguments& arguments) {
  return equal(modulo(subject, Parameters(arguments, {"num"}).required(0)), Integer{0});
}

Value is_same_as(const Value& subject, const Arguments& arguments) {
  const Value other = Parameters(arguments, {"other"}).required(0);
  if (subject.type_name() != other.type_name() || !equal(subject, other)) return false;
  if (const auto* dict = subject.get_if<Dict>()) return dict == other.get_if<Dict>();
  if (!is_any_of<None, bool, Object>(subject))
    unsupported(fmt::format("the identity of a {}", subject.type_name()));
  return true;
}

const Builtins kTests{
    {"boolean", kTypeTest<bool>},
    {"callable", kTypeTest<Function, Loop, Undefined>},
    {"defined", without_arguments<is_defined>},
    {"divisibleby", is_divisible_by},
    {"escaped", without_arguments<is_escaped>},
    {"even", without_arguments<has_parity<0>>},
    {"false", without_arguments<is_flag<false>>},
    {"float", kTypeTest<double>},
    {"integer", kTypeTest<Integer>},
    {"iterable", kTypeTest<Text, List, Dict, Undefined, Generator, Loop>},
    {"lower", of_text<is_all_lower>},
    {"mapping", kTypeTest<Dict>},
    {"none", kTypeTest<None>},
    {"number", kTypeTest<Integer, double, bool>},
    {"odd", without_arguments<has_parity<1>>},
    {"sameas", is_same_as},
    {"sequence", without_arguments<is_sequence>},
    {"string", kTypeTest<Text>},
    {"true", without_arguments<is_flag<true>>},
    {"undefined", kTypeTest<Undefined>},
    {"upper", of_text<is_all_upper>},
};

const std::unordered_map<std::string_view, std::string_view> kComparisonNames{
    {"eq", "=="}, {"equalto", "=="},    {"ne", "!="}, {"lt", "<"}, {"lessthan", "<"},
    {"le", "<="}, {"greaterthan", ">"}, {"gt", ">"},  {"ge", ">="}};

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  if (const auto test = kTests.find(name); test != kTests.end())
    return test->second(subject, arguments).truthy();
  const auto symbol = kComparisonNames.find(name);
  const Comparison comparison = find_comparison(symbol == kComparisonNames.end() ? name : symbol->second);
  if (comparison == nullptr) unsupported(fmt::format("the test '{}'", name));
  return comparison(subject, Parameters(arguments, {"other"}).required(0));
}

}  // namespace krait::jinja
