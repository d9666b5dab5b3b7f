#include "backend/cuda/runtime/queue.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace krait::cuda {
namespace {

constexpr size_t kLeastTableBytes = 256;
constexpr size_t kLeastGraphBytes = 2048;  // of commands: a few launches are quicker by themselves
constexpr int kSightingsForGraph = 3;
constexpr size_t kMostGraphs = 1024;

struct CommandHeader {
  Queue::Issue issue;
  LaunchShape shape;
  int argument_bytes;
};
static_assert(std::has_unique_object_representations_v<CommandHeader>);

void issue_all(const std::string& commands) {
  for (size_t at = 0; at < commands.size();) {
    CommandHeader header{};
    std::memcpy(&header, &commands[at], sizeof header);
    header.issue(header.shape, &commands[at + sizeof header]);
    at += sizeof header + header.argument_bytes;
  }
}

}  // namespace

void Queue::Tables::upload() {
  if (uploaded < host.size())
    driver::upload(&host[uploaded], device.data() + uploaded, host.size() - uploaded);
  uploaded = host.size();
}

void Queue::Tables::reset() {
  host.clear();
  uploaded = 0;
  outgrown.clear();
}

void Queue::push_bytes(Issue issue, const LaunchShape& shape, std::string_view arguments) {
  const CommandHeader header{issue, shape, static_cast<int>(arguments.size())};
  commands_.append(reinterpret_cast<const char*>(&header), sizeof header).append(arguments);
}

const std::byte* Queue::stage_bytes(std::span<const std::byte> bytes, Lifetime lifetime) {
  Tables& tables = lifetime == Lifetime::kStep ? step_tables_ : flush_tables_;
  const size_t room = std::bit_ceil(std::max(bytes.size(), kLeastTableBytes));
  if (const size_t needed = tables.host.size() + room; needed > tables.device.size()) {
    tables.upload();
    tables.outgrown.push_back(std::exchange(tables.device, Memory(2 * needed)));
    tables.host.clear();
    tables.uploaded = 0;
  }
  const size_t first = tables.host.size();
  tables.host.append_range(bytes);
  tables.host.resize(first + room);
  return tables.device.data() + first;
}

void Queue::next_step() {
  flush();
  step_tables_.reset();
}

void Queue::drain(const std::function<void(const std::string&)>& run) {
  step_tables_.upload();
  flush_tables_.upload();
  try {
    run(commands_);
  } catch (...) {
    commands_.clear();
    throw;
  }
  commands_.clear();
  flush_tables_.reset();
  retired_.clear();
}

void Queue::flush() {
  drain([&](const std::string& commands) { run_or_replay(commands); });
}

void Queue::run_or_replay(const std::string& commands) {
  if (!uses_graphs_ || commands.size() < kLeastGraphBytes) return issue_all(commands);
  if (graphs_.size() >= kMostGraphs) {
    std::erase_if(graphs_, [](const auto& entry) { return !entry.second.replay; });
    if (graphs_.size() >= kMostGraphs / 2) graphs_.clear();
  }
  Graph& graph = graphs_[std::hash<std::string>()(commands)];
  if (graph.replay && graph.commands == commands) return graph.replay();
  issue_all(commands);
  // Making a graph takes milliseconds, so it is done while the GPU has work.
  if (!graph.replay && ++graph.sightings >= kSightingsForGraph) {
    graph.replay = driver::capture([&] { issue_all(commands); });
    graph.commands = commands;
  }
}

double Queue::flush_timed(int repeats) {
  std::vector<double> seconds(repeats);
  drain([&](const std::string& commands) {
    const auto replay = driver::capture([&] { issue_all(commands); });
    // The run before keeps the GPU busy while the host launches the timed one.
    std::ranges::generate(seconds, [&] { return replay(), driver::seconds_of(replay); });
  });
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace krait::cuda
