#include "text/jinja/limits.h"

#include "base/error.h"

namespace krait::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

}  // namespace

Budget::Budget(int64_t steps) : limit_(steps) { current_budget = this; }

Budget::~Budget() { current_budget = nullptr; }

void Budget::spend(size_t steps) {
  if (current_budget == nullptr) return;
  current_budget->spent_ += static_cast<int64_t>(steps);
  if (current_budget->spent_ > current_budget->limit_) {
    throw Error("rendering takes more than the limit of {} steps", current_budget->limit_);
  }
}

void check_depth(int depth, int limit, std::string_view what) {
  if (depth > limit) throw Error("{} goes deeper than the limit of {} levels", what, limit);
}

void unsupported(std::string_view what) { throw Error("{} is not supported", what); }

}  // namespace krait::jinja
