#pragma once

#include <coroutine>
#include <cstddef>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace krait {

// A parsing function, as a coroutine that sleeps where its Scanner runs out of text. It starts when it is
// called, and awaiting it tells whether the text matched. How the text is split cannot change the result.
// GCC 14 miscompiles an && or || that holds a co_await, if it is in a co_return or also makes a temporary
// string.
class [[nodiscard]] Parse {
 public:
  struct promise_type {
    struct Return : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) const noexcept {
        return self.promise().caller;
      }
    };

    Parse get_return_object() { return Parse(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    Return final_suspend() const noexcept { return {}; }
    void return_value(bool value) { matched = value; }
    void unhandled_exception() { failure = std::current_exception(); }

    std::coroutine_handle<> caller = std::noop_coroutine();
    bool matched = false;
    std::exception_ptr failure;
  };

  Parse(Parse&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Parse() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return handle_.done(); }
  void await_suspend(std::coroutine_handle<> caller) const { handle_.promise().caller = caller; }
  bool await_resume() const {
    if (handle_.promise().failure) std::rethrow_exception(handle_.promise().failure);
    return handle_.promise().matched;
  }

 private:
  explicit Parse(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

// A place in a text that is still being written.
class Scanner {
  struct Wait {
    Scanner& scanner;
    std::string_view literal;

    bool await_ready() const { return scanner.can_tell(literal); }
    void await_suspend(std::coroutine_handle<> sleeper) const {
      scanner.sleeper_ = sleeper;
      scanner.awaited_ = literal;
    }
  };
  struct Peek : Wait {
    int await_resume() const {
      return scanner.rest().empty() ? kEnd : static_cast<unsigned char>(scanner.rest().front());
    }
  };
  struct Match : Wait {
    bool advances;

    bool await_resume() const {
      const bool matches = scanner.rest().starts_with(literal);
      if (matches && advances) scanner.position_ += literal.size();
      return matches;
    }
  };

 public:
  static constexpr int kEnd = -1;
  static bool is_space(int byte) { return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t'; }

  // The writer's side. Each runs the parse as far as it can go.
  void feed(std::string_view text) {
    text_ += text;
    wake();
  }
  void finish(bool is_cut) {
    has_ended_ = true;
    is_cut_ = is_cut;
    wake();
  }

  // To be awaited: the next byte or kEnd, and whether a literal comes next.
  Peek peek() { return {{*this, {}}}; }
  Match sees(std::string_view literal) { return {{*this, literal}, false}; }
  Match takes(std::string_view literal) { return {{*this, literal}, true}; }

  Parse skip_space() {
    while (is_space(co_await peek())) ++position_;
    co_return true;
  }

  // Like `takes`, after any white space.
  Parse takes_token(std::string_view literal) {
    const size_t start = position_;
    co_await skip_space();
    if (co_await takes(literal)) co_return true;
    position_ = start;
    co_return false;
  }

  char take() { return text_[position_++]; }  // a byte that has been seen
  size_t position() const { return position_; }
  void rewind(size_t position) { position_ = position; }

  // The text ended before its writer had finished. Known once kEnd has been seen.
  bool is_cut() const { return is_cut_; }

 private:
  std::string_view rest() const { return std::string_view(text_).substr(position_); }

  bool can_tell(std::string_view literal) const {
    return has_ended_ ||
           (!rest().empty() && (rest().size() >= literal.size() || !literal.starts_with(rest())));
  }

  void wake() {
    if (sleeper_ && can_tell(awaited_)) std::exchange(sleeper_, {}).resume();
  }

  std::string text_;
  size_t position_ = 0;
  bool has_ended_ = false;
  bool is_cut_ = false;
  std::coroutine_handle<> sleeper_;
  std::string_view awaited_;
};

}  // namespace krait
