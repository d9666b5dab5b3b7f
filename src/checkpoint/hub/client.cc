#include "checkpoint/hub/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <exception>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/hub/names.h"

namespace krait {
namespace {

constexpr long kImpatientSeconds = 3;
constexpr long kConnectSeconds = 10;
constexpr int kMaxRetries = 5;  // in a row without progress

void wait_before_retry(int failures) {
  std::this_thread::sleep_for(std::chrono::milliseconds(100 << failures));
}

std::string escape(std::string_view text, std::string_view also_plain) {
  std::string escaped;
  for (const char byte : text) {
    const bool plain = std::isalnum(static_cast<uint8_t>(byte)) != 0 || also_plain.contains(byte);
    escaped += plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<uint8_t>(byte));
  }
  return escaped;
}

std::string_view trim(std::string_view text, std::string_view junk) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(junk)));
  return text.substr(0, text.find_last_not_of(junk) + 1);
}

}  // namespace

// One request and its reply, through all redirects.
struct HubClient::Exchange {
  const Sink* sink = nullptr;
  uint64_t offset = 0;  // of the next byte
  CURL* curl = nullptr;
  CURLcode result = CURLE_OK;
  std::map<std::string, std::string> headers;  // by lower-case name; a later reply's replace an earlier one's
  bool has_body = false;
  std::exception_ptr sink_error;

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  std::string header(const char* name, const std::string& fallback = "") const {
    const auto entry = headers.find(name);
    return entry == headers.end() ? fallback : entry->second;
  }

  // The hub describes a large file in the redirect to its store, whose addresses may be good for GET only.
  bool is_described() const {
    return sink == nullptr && headers.contains("x-linked-etag") && headers.contains("x-linked-size");
  }

  bool succeeded() const { return is_described() || (result == CURLE_OK && status() / 100 == 2); }

  bool is_busy() const { return status() == 429 || status() >= 500; }
  bool may_pass() const { return !succeeded() && (result != CURLE_OK || is_busy()); }

  static size_t on_header(char* data, size_t /*unit*/, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    const std::string_view line = trim({data, size}, "\r\n");
    if (line.empty()) return exchange.is_described() ? 0 : size;
    if (line.starts_with("HTTP/")) exchange.headers.erase("content-length");
    const std::string name = lower_case(line.substr(0, line.find(':')));
    exchange.headers[name] = trim(line.substr(name.size()), ": \t");
    return size;
  }

  static size_t on_body(char* data, size_t /*unit*/, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    if (exchange.status() / 100 != 2) return size;
    if (!std::exchange(exchange.has_body, true) && exchange.status() != 206) exchange.offset = 0;
    try {
      (*exchange.sink)(exchange.offset, {data, size});
    } catch (...) {
      exchange.sink_error = std::current_exception();
      return 0;
    }
    exchange.offset += size;
    return size;
  }
};

HubClient::HubClient(HubSettings settings, std::string repository, bool impatient)
    : settings_(std::move(settings)),
      repository_(std::move(repository)),
      impatient_(impatient),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "krait/" KRAIT_VERSION);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 20);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings_.stall_seconds);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Exchange::on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Exchange::on_body);
  if (!settings_.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.ca_file.c_str());
  if (!settings_.ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings_.ca_folder.c_str());
  if (!settings_.token.empty()) {
    // libcurl keeps credentials from a redirect to another host, port or scheme.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
}

std::string HubClient::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, escape(revision, "-._"),
                     escape(name, "-._/"));
}

void HubClient::send(const std::string& url, Exchange& exchange) {
  CURL* curl = exchange.curl = curl_.get();
  const std::string range = fmt::format("{}-", exchange.offset);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, exchange.sink == nullptr ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
  curl_easy_setopt(curl, CURLOPT_RANGE, exchange.offset > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, impatient_ && !has_answered_ ? kImpatientSeconds : 0L);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  exchange.result = curl_easy_perform(curl);
  if (exchange.sink_error) std::rethrow_exception(exchange.sink_error);
  if (!exchange.may_pass() || (exchange.is_busy() && !impatient_)) has_answered_ = true;
}

HubClient::Exchange HubClient::ask(const std::string& url, const Sink* sink) {
  for (int failures = 0;; wait_before_retry(failures++)) {
    Exchange exchange{.sink = sink};
    send(url, exchange);
    if (!exchange.may_pass() || !has_answered_ || failures == kMaxRetries) return exchange;
  }
}

void HubClient::fail(const Exchange& exchange, const std::string& revision, const std::string& name) const {
  if (exchange.result != CURLE_OK) {
    throw Error("cannot get {} of {} from {}: {}", name, repository_, settings_.endpoint,
                curl_easy_strerror(exchange.result));
  }
  const std::string code = exchange.header("x-error-code");
  if (code == "RevisionNotFound") throw Error("{} has no revision {:?}", repository_, revision);
  if (code == "GatedRepo") {
    throw Error("{0} is gated: ask for access at {1}/{0} and set HF_TOKEN", repository_, settings_.endpoint);
  }
  if (code == "RepoNotFound" || exchange.status() == 401) {
    throw Error("{} is neither a folder nor a model at {}: check the spelling, and HF_TOKEN if it is private",
                repository_, settings_.endpoint);
  }
  throw Error("cannot get {} of {} from {}: HTTP status {}", name, repository_, settings_.endpoint,
              exchange.status());
}

std::optional<HubFile> HubClient::look_up(const std::string& revision, const std::string& name) {
  const Exchange exchange = ask(url_of(revision, name), nullptr);
  if (exchange.status() == 404 && exchange.header("x-error-code", "EntryNotFound") == "EntryNotFound")
    return {};
  if (!exchange.succeeded()) fail(exchange, revision, name);

  std::string etag = exchange.header("x-linked-etag", exchange.header("etag"));
  if (etag.starts_with("W/")) etag.erase(0, 2);
  HubFile file{
      .name = name, .commit = exchange.header("x-repo-commit"), .etag = std::string(trim(etag, "\""))};
  const std::string size = exchange.header("x-linked-size", exchange.header("content-length"));
  if (std::from_chars(size.data(), size.data() + size.size(), file.size).ec != std::errc() ||
      !is_hex_digest(file.commit, kSha1Digits) || !is_inner_path(file.etag) || file.etag.contains('/')) {
    throw Error("{} does not answer as a Hugging Face hub does: no valid commit, ETag and size for {}",
                settings_.endpoint, name);
  }
  return file;
}

HubListing HubClient::list(const std::string& revision) {
  const std::string url =
      fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, repository_, escape(revision, "-._"));
  std::string body;
  const Sink gather = [&](uint64_t offset, std::string_view bytes) {
    if (offset > kMaxJsonFileBytes) throw Error("{} is longer than {} bytes", url, kMaxJsonFileBytes);
    body.replace(offset, std::string::npos, bytes);
  };
  if (const Exchange exchange = ask(url, &gather); !exchange.succeeded())
    fail(exchange, revision, "the list of files");

  const Json model = parse_json(body, url);
  try {
    HubListing listing{.commit = model.at("sha")};
    for (const Json& file : model.at("siblings")) listing.names.push_back(file.at("rfilename"));
    if (!is_hex_digest(listing.commit, kSha1Digits)) throw Error("no valid commit");
    return listing;
  } catch (const std::exception& error) {
    throw Error("{} does not answer as a Hugging Face hub does: {}", url, error.what());
  }
}

void HubClient::download(const HubFile& file, uint64_t offset, const Sink& sink) {
  uint64_t furthest = offset;
  for (int failures = 0; offset < file.size;) {
    Exchange exchange{.sink = &sink, .offset = offset};
    send(url_of(file.commit, file.name), exchange);
    if (exchange.succeeded()) return;
    if (exchange.offset > furthest) failures = 0;
    offset = exchange.offset;
    furthest = std::max(furthest, offset);
    if (!exchange.may_pass() || failures == kMaxRetries) fail(exchange, file.commit, file.name);
    wait_before_retry(failures++);
  }
}

}  // namespace krait
