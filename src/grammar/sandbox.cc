#include "grammar/sandbox.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace krait {
namespace {

// A task's process answers with kStarted, then one of the others, and after kThrown the cause. A crash cuts
// that short.
constexpr char kStarted = 'S', kDone = 'D', kThrown = 'E', kOutOfTime = 'T', kOutOfMemory = 'M';
constexpr int kTaskSocket = STDOUT_FILENO;  // a fixed number, for a signal's handler
constexpr rlim_t kStackBytes = 1 << 20;
constexpr int kInheritedDescriptors = 1024;

[[noreturn]] void throw_unstarted(int code) {
  throw std::system_error(code, std::generic_category(),
                          "could not start the process that compiles grammars");
}

struct SocketPair {
  explicit SocketPair(int type) {
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_unstarted(errno);
  }
  SocketPair(const SocketPair&) = delete;
  ~SocketPair() {
    for (const int end : ends) {
      if (end >= 0) close(end);
    }
  }

  std::array<int, 2> ends{-1, -1};
};

// One byte, and one descriptor with it.
struct Envelope {
  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> room{};
  msghdr message{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = room.data(), .msg_controllen = room.size()};
};

void send_descriptor(int socket, int descriptor) {
  Envelope envelope;
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_len = CMSG_LEN(sizeof descriptor);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  if (TEMP_FAILURE_RETRY(sendmsg(socket, &envelope.message, MSG_NOSIGNAL)) < 0) throw_unstarted(errno);
}

// -1 once the other end has closed.
int receive_descriptor(int socket) {
  Envelope envelope;
  int descriptor = -1;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &envelope.message, 0)) <= 0) return descriptor;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message))
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
  return descriptor;
}

// If the other end has gone, what it answered tells why.
void send_all(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent < 0) return;
    bytes.remove_prefix(sent);
  }
}

std::string receive_all(int socket) {
  std::string bytes;
  std::array<char, 1 << 16> buffer;
  for (ssize_t size = 0; (size = TEMP_FAILURE_RETRY(read(socket, buffer.data(), buffer.size()))) > 0;)
    bytes.append(buffer.data(), size);
  return bytes;
}

[[noreturn]] void answer(char outcome, std::string_view text = {}) {
  signal(SIGXCPU, SIG_IGN);
  send_all(kTaskSocket, {&outcome, 1});
  send_all(kTaskSocket, text);
  _exit(0);
}

void limit_process(rlim_t cpu_seconds, size_t memory_bytes) {
  size_t mapped_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages;
  const rlim_t most_bytes = mapped_pages * getpagesize() + memory_bytes;
  const rlimit memory{most_bytes, most_bytes}, time{cpu_seconds, cpu_seconds + 2},
      stack{kStackBytes, kStackBytes}, core{};
  // These fail only where the limit in force is lower.
  setrlimit(RLIMIT_AS, &memory);
  setrlimit(RLIMIT_CPU, &time);
  setrlimit(RLIMIT_STACK, &stack);
  setrlimit(RLIMIT_CORE, &core);
  signal(SIGXCPU, [](int) { answer(kOutOfTime); });
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

[[noreturn]] void run_task(const Sandbox::Task& task) {
  send_all(kTaskSocket, {&kStarted, 1});
  try {
    task(receive_all(kTaskSocket));
    answer(kDone);
  } catch (const std::bad_alloc&) {
    answer(kOutOfMemory);
  } catch (const std::exception& error) {
    answer(kThrown, error.what());
  }
}

// No exception may reach the frames that this process has copied from the server.
[[noreturn]] void fork_tasks(int control, const std::function<void()>& prepare, const Sandbox::Task& task,
                             int cpu_seconds, size_t memory_bytes) noexcept {
  for (int descriptor = STDERR_FILENO + 1; descriptor < kInheritedDescriptors; ++descriptor) {
    if (descriptor != control) close(descriptor);
  }
  prctl(PR_SET_NAME, "krait-grammar");
  // The server may drain after a signal to its whole group. This process ends when the server does.
  for (const int ignored : {SIGINT, SIGTERM, SIGCHLD}) signal(ignored, SIG_IGN);
  bool is_prepared = false;
  for (int socket = -1; (socket = receive_descriptor(control)) >= 0; close(socket)) {
    if (!std::exchange(is_prepared, true)) prepare();
    if (fork() != 0) continue;
    close(control);
    dup2(socket, kTaskSocket);
    limit_process(cpu_seconds, memory_bytes);
    run_task(task);
  }
  _exit(0);
}

}  // namespace

Sandbox::Sandbox(const std::function<void()>& prepare, const Task& task, int cpu_seconds, size_t memory_bytes)
    : cpu_seconds_(cpu_seconds), memory_bytes_(memory_bytes) {
  SocketPair control(SOCK_SEQPACKET);
  forker_ = fork();
  if (forker_ < 0) throw_unstarted(errno);
  if (forker_ == 0) {
    close(control.ends[0]);
    fork_tasks(control.ends[1], prepare, task, cpu_seconds, memory_bytes);
  }
  control_ = std::exchange(control.ends[0], -1);
}

Sandbox::~Sandbox() {
  close(control_);
  waitpid(forker_, nullptr, 0);
}

void Sandbox::run(std::string_view input) const {
  SocketPair sockets(SOCK_STREAM);
  send_descriptor(control_, sockets.ends[1]);
  close(std::exchange(sockets.ends[1], -1));
  send_all(sockets.ends[0], input);
  shutdown(sockets.ends[0], SHUT_WR);
  std::string text = receive_all(sockets.ends[0]);
  if (text.empty()) throw_unstarted(EAGAIN);
  const char outcome = text[1];
  text.erase(0, 2);
  switch (outcome) {
    case kDone:
      return;
    case kThrown:
      throw Error("{:.400}", text.substr(0, text.find('\n')));
    case kOutOfTime:
      throw Error("it takes more than {} s of processor time", cpu_seconds_);
    case kOutOfMemory:
      throw Error("it takes more than {} of memory", format_bytes(memory_bytes_));
    default:
      throw Error("it crashed the process that worked on it, perhaps by being nested too deeply");
  }
}

}  // namespace krait
