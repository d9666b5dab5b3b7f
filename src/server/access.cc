#include "server/access.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace krait {
namespace {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

bool is_local_name(std::string_view name) { return name == "localhost" || name.ends_with(".localhost"); }

bool is_ipv4(std::string_view name) {
  return name.find_first_not_of("0123456789.") == std::string_view::npos;
}

bool is_key(std::string_view given, std::string_view key) {
  if (given.empty() || given.size() != key.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < key.size(); ++i) difference |= given[i] ^ key[i];
  return difference == 0;
}

}  // namespace

bool bears_key(const HttpRequest& request, std::string_view key) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string header = request.header("Authorization");
  const bool is_bearer = lower_case(header).starts_with(kScheme);
  return (is_bearer && is_key(header.substr(kScheme.size()), key)) ||
         is_key(request.header("x-api-key"), key);
}

// A browser sends no Origin when it follows a link or loads an image, but it does send Sec-Fetch-Site.
bool comes_from_other_origin(const HttpRequest& request) {
  const std::string site = request.header("Sec-Fetch-Site");
  const std::string origin = lower_case(request.header("Origin"));
  return site == "cross-site" || site == "same-site" ||
         (!origin.empty() && !origin.ends_with("://" + lower_case(request.header("Host"))));
}

bool names_foreign_host(const HttpRequest& request, std::string_view listening_host) {
  const std::string host = lower_case(request.header("Host"));
  const std::string name = host.substr(0, host.find(':'));
  return is_loopback(listening_host) && !is_local_name(name) && !is_ipv4(name) && !name.starts_with('[');
}

bool is_loopback(std::string_view host) {
  return is_local_name(lower_case(host)) || host == "::1" || (is_ipv4(host) && host.starts_with("127."));
}

}  // namespace krait
