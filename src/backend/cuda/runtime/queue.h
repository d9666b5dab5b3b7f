#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "backend/cuda/runtime/memory.h"

namespace krait::cuda {

// Launches wait here until the host needs a result. A list of them that keeps coming back byte for byte, as a
// decode step's does, becomes a CUDA graph. So what changes from step to step belongs in staged tables, and
// not in a kernel's arguments or grid.
class Queue {
 public:
  // Launches something. `arguments` is not aligned.
  using Issue = void (*)(const LaunchShape& shape, const void* arguments);

  enum class Lifetime : uint8_t { kStep, kFlush };

  explicit Queue(bool graphs) : uses_graphs_(graphs) {}

  template <class Arguments>
  void push(Issue issue, const LaunchShape& shape, Arguments arguments) {
    static_assert(std::is_trivially_copyable_v<Arguments>);
#ifndef __clang__
    __builtin_clear_padding(&arguments);
#endif
    push_bytes(issue, shape, {reinterpret_cast<const char*>(&arguments), sizeof arguments});
  }

  // A copy of `values` on the device, for the launches pushed until the next step or the next flush. It is at
  // the same address as in the last step, as long as the tables before it keep about their sizes.
  template <class T>
  const T* stage(std::span<const T> values, Lifetime lifetime) {
    return reinterpret_cast<const T*>(stage_bytes(std::as_bytes(values), lifetime));
  }

  // Flushes, and ends the tables of the last step.
  void next_step();
  void flush();

  // Frees memory once the launches that were pushed so far have used it.
  void retire(Memory memory) { retired_.push_back(std::move(memory)); }

  // Flushes. Returns the GPU's median time for what was waiting, which runs `repeats` times as a graph.
  double flush_timed(int repeats);

 private:
  struct Tables {
    Memory device;
    std::vector<std::byte> host;
    size_t uploaded = 0;  // bytes
    std::vector<Memory> outgrown;

    void upload();
    void reset();
  };

  struct Graph {
    int sightings = 0;
    std::string commands;
    std::function<void()> replay;
  };

  void push_bytes(Issue issue, const LaunchShape& shape, std::string_view arguments);
  const std::byte* stage_bytes(std::span<const std::byte> bytes, Lifetime lifetime);
  void drain(const std::function<void(const std::string& commands)>& run);
  void run_or_replay(const std::string& commands);

  bool uses_graphs_;
  std::string commands_;  // each a header and its arguments
  Tables step_tables_;
  Tables flush_tables_;
  std::vector<Memory> retired_;
  std::unordered_map<size_t, Graph> graphs_;  // by the hash of their commands
};

}  // namespace krait::cuda
