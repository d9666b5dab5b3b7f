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

// OpenAI's error object. SGLang's own routes use the same one, with the message alone.
HttpResponse error_response(int status, std::string_view message, std::string_view code = {});

// The response to the exception that is being handled.
HttpResponse exception_response();

// 32 random hexadecimal digits.
std::string new_request_id();

}  // namespace krait
