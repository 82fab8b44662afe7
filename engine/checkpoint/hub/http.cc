#include "engine/checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <exception>
#include <utility>

#include "base/ascii.h"

namespace sluice::engine::hub {
namespace {

using Clock = std::chrono::steady_clock;

// "scheme://host[:port]", or empty unless `url` is an http or https URL.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart name) {
    char* text = nullptr;
    curl_url_get(parsed.get(), name, &text, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return lowercase(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return {};
  const std::string port = part(CURLUPART_PORT);
  return fmt::format("{}://{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

// The state of one exchange, and libcurl's callbacks on it.
struct Exchange {
  static std::size_t on_header(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    return static_cast<Exchange*>(self)->receive(&Exchange::add_header, {data, size});
  }

  static std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    return static_cast<Exchange*>(self)->receive(&Exchange::add_body, {data, size});
  }

  // Runs at least once a second, from name lookup on; non-zero aborts.
  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const auto* exchange = static_cast<const Exchange*>(self);
    return Clock::now() - exchange->last_heard > exchange->stall_timeout ? 1 : 0;
  }

  // An exception may not unwind through libcurl.
  std::size_t receive(void (Exchange::*handler)(std::string_view), std::string_view data) {
    try {
      (this->*handler)(data);
    } catch (...) {
      failure = std::current_exception();
      return 0;
    }
    last_heard = Clock::now();
    return data.size();
  }

  void add_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      response = {};
      curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    }
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string_view value = line.substr(colon + 1);
    value.remove_prefix(std::min(value.find_first_not_of(" \t"), value.size()));
    response.headers[lowercase(line.substr(0, colon))] =
        value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
  }

  void add_body(std::string_view part) {
    constexpr std::size_t kMaxErrorPage = 1U << 20U;
    if (response.ok()) {
      request->on_body(response, part);
      return;
    }
    discarded += part.size();
    if (discarded > kMaxErrorPage) {
      throw TransientError("status {} came with an endless body", response.status);
    }
  }

  CURL* curl;
  const Request* request;
  std::chrono::seconds stall_timeout;
  Clock::time_point last_heard = Clock::now();
  Response response;
  std::size_t discarded = 0;
  std::exception_ptr failure;
};

void configure(CURL* curl, const Settings& settings, const std::string& url, Exchange& exchange) {
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "sluice/" SLUICE_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOBODY, exchange.request->on_body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &Exchange::on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Exchange::on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &Exchange::on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (const std::uint64_t offset = exchange.request->offset; offset > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
  }
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_dir.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_dir.c_str());
  if (!settings.http_proxy.empty() && url.starts_with("http:")) {
    curl_easy_setopt(curl, CURLOPT_PROXY, settings.http_proxy.c_str());
  }
}

CURL* open_curl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) throw Error("libcurl failed to start");
  return curl;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto entry = headers.find(name);
  return entry == headers.end() ? "" : entry->second;
}

std::optional<std::uint64_t> Response::number(const std::string& name) const {
  const std::string text = header(name);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

HttpClient::HttpClient(Settings settings)
    : settings_(std::move(settings)),
      origin_(origin_of(settings_.endpoint)),
      curl_(open_curl(), curl_easy_cleanup) {
  if (origin_.empty()) throw Error("HF_ENDPOINT must be an http:// or https:// URL");
}

Response HttpClient::send(const Request& request) {
  constexpr int kMaxRedirects = 10;
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Response response = send_once(url, request);
    if (response.status == 408 || response.status == 429 || response.status >= 500) {
      TransientError error("{} answered with status {}", origin_of(url), response.status);
      error.retry_after = std::chrono::seconds(
          std::min<std::uint64_t>(response.number("retry-after").value_or(0), 60));
      throw std::move(error);
    }
    const std::string& next = response.redirect;
    if ((request.is_enough && request.is_enough(response)) || next.empty()) return response;
    const std::string from = origin_of(url);
    if (!origin_of(next).starts_with(from.starts_with("https") ? "https" : "http")) {
      throw Error("{} redirected to a URL that is not https", from);
    }
    url = next;
  }
  throw Error("{} redirected more than {} times", origin_, kMaxRedirects);
}

Response HttpClient::send_once(const std::string& url, const Request& request) {
  CURL* curl = curl_.get();
  const std::string origin = origin_of(url);  // the rest may hold a signature: never print it
  Exchange exchange{curl, &request, settings_.stall_timeout};
  std::array<char, CURL_ERROR_SIZE> detail{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
  if (!settings_.token.empty() && origin == origin_) {
    headers.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + settings_.token).c_str()));
  }
  configure(curl, settings_, url, exchange);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl);
  const char* next = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
  exchange.response.redirect = next != nullptr ? next : "";
  curl_easy_reset(curl);  // forgets the pointers to these locals, and keeps the connections

  if (exchange.failure) std::rethrow_exception(exchange.failure);
  const char* cause = detail[0] != '\0' ? detail.data() : curl_easy_strerror(code);
  switch (code) {
    case CURLE_OK: return std::move(exchange.response);
    case CURLE_ABORTED_BY_CALLBACK:
      throw TransientError("{} sent nothing for {} s", origin, settings_.stall_timeout.count());
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      throw Error("{}: {}; set SSL_CERT_FILE to the CA bundle to trust", origin, cause);
    default: throw TransientError("{}: {}", origin, cause);
  }
}

std::string escape(std::string_view text, std::string_view keep) {
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = std::isalnum(byte) != 0 || c == '-' || c == '.' || c == '_' ||
                          keep.find(c) != std::string_view::npos;
    out += is_plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return out;
}

}  // namespace sluice::engine::hub
