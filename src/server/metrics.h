#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/engine.h"

namespace krait {

// Prometheus metrics, under SGLang's names. Any thread may call it.
class Metrics {
 public:
  explicit Metrics(const std::string& model_name);
  ~Metrics();

  // Outputs that have just finished.
  void observe(std::span<const Output> outputs, Clock::time_point submitted);

  std::string scrape(const Engine& engine);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace krait
