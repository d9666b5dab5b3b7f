#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "server/http.h"

namespace krait {

// A failure that is not answered with 400.
class HttpError : public Error {
 public:
  HttpError(int status, std::string_view message) : Error("{}", message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

// Always valid UTF-8: bytes that form no character become U+FFFD.
std::string json_text(const Json& json);

HttpResponse json_response(const Json& json);

inline HttpError shutting_down() { return {503, "the server is shutting down"}; }

struct Failure {
  int status;
  std::string message;
  std::string code;  // OpenAI's, where it has one
};

Failure failure_of(const std::exception& error);

// SGLang's own routes use OpenAI's error object too.
Json openai_error(const Failure& failure);
Json anthropic_error(const Failure& failure);

// In the shape of the API that the request is for.
HttpResponse error_response(const HttpRequest& request, const Failure& failure);

// 32 random hexadecimal digits.
std::string new_request_id();

}  // namespace krait
