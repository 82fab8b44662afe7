#include "cli/bench/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"

namespace sluice::cli::bench {
namespace {

template <auto Free>
struct Deleter {
  void operator()(auto* handle) const { Free(handle); }
};

using Easy = std::unique_ptr<CURL, Deleter<curl_easy_cleanup>>;
using Multi = std::unique_ptr<CURLM, Deleter<curl_multi_cleanup>>;
using Headers = std::unique_ptr<curl_slist, Deleter<curl_slist_free_all>>;

// Returns false to end the transfer.
using Receiver = std::function<bool(std::string_view)>;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string api_root(std::string_view url) {
  while (url.ends_with('/')) url.remove_suffix(1);
  if (url.ends_with("/completions")) {
    throw Error("give the server's URL without the route, and choose that with --endpoint");
  }
  return fmt::format("{}{}", url, url.ends_with("/v1") ? "" : "/v1");
}

Headers make_headers(const std::string& api_key) {
  curl_slist* list = curl_slist_append(nullptr, "Content-Type: application/json");
  list = curl_slist_append(list, "Expect:");  // or a long prompt waits for "100 Continue"
  if (!api_key.empty())
    list = curl_slist_append(list, ("Authorization: Bearer " + api_key).c_str());
  return Headers(list);
}

std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t size, void* receiver) {
  return (*static_cast<Receiver*>(receiver))({bytes, size}) ? size : 0;
}

long response_status(CURL* easy) {
  long status = 0;
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

// One request in flight. libcurl holds pointers to the members, so it does not move.
struct Transfer {
  Transfer(const Job& job, std::string request) : body(std::move(request)), reader(job, now()) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    if (multi != nullptr) curl_multi_remove_handle(multi, easy.get());
  }

  std::string body;
  ReplyReader reader;
  Receiver receiver = [this](std::string_view bytes) { return reader.feed(bytes, now()); };
  CURLM* multi = nullptr;
  Easy easy;
};

using Transfers = std::map<CURL*, std::unique_ptr<Transfer>>;

}  // namespace

struct Client::Session {
  std::string root;
  Headers headers;
  std::chrono::milliseconds timeout;
  Multi multi;  // keeps connections from one request to the next

  Easy open(std::string_view route, Receiver& receiver) const {
    Easy easy(curl_easy_init());
    SLUICE_CHECK(easy != nullptr);
    curl_easy_setopt(easy.get(), CURLOPT_URL, fmt::format("{}{}", root, route).c_str());
    curl_easy_setopt(easy.get(), CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy.get(), CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(easy.get(), CURLOPT_TIMEOUT_MS, static_cast<long>(timeout.count()));
    curl_easy_setopt(easy.get(), CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(easy.get(), CURLOPT_WRITEDATA, &receiver);
    return easy;
  }

  void start(const Job& job, const RequestStyle& style, Transfers& transfers) const {
    auto transfer = std::make_unique<Transfer>(job, request_body(job, style));
    const bool chat = style.endpoint == Endpoint::kChat;
    transfer->easy = open(chat ? "/chat/completions" : "/completions", transfer->receiver);
    CURL* easy = transfer->easy.get();
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, transfer->body.c_str());
    SLUICE_CHECK(curl_multi_add_handle(multi.get(), easy) == CURLM_OK);
    transfer->multi = multi.get();
    transfers.emplace(easy, std::move(transfer));
  }

  // Does the I/O that is ready, and moves the transfers that have ended to `outcomes`.
  void advance(Transfers& transfers, std::vector<Outcome>& outcomes) const {
    int remaining = 0;
    const CURLMcode code = curl_multi_perform(multi.get(), &remaining);
    if (code != CURLM_OK) throw Error("libcurl: {}", curl_multi_strerror(code));
    while (const CURLMsg* message = curl_multi_info_read(multi.get(), &remaining)) {
      CURL* easy = message->easy_handle;
      const CURLcode result = message->data.result;
      outcomes.push_back(std::move(transfers.at(easy)->reader)
                             .finish(response_status(easy),
                                     result == CURLE_OK ? "" : curl_easy_strerror(result), now()));
      transfers.erase(easy);
    }
  }
};

Client::Client(const Target& target)
    : session_(std::make_unique<Session>(Session{api_root(target.url), make_headers(target.api_key),
                                                 target.timeout, Multi(curl_multi_init())})) {}

Client::~Client() = default;

std::string Client::first_model() const {
  constexpr std::size_t kMaxBytes = 16 << 20;
  std::string body;
  Receiver collect = [&body](std::string_view bytes) {
    return body.append(bytes).size() <= kMaxBytes;
  };
  const Easy easy = session_->open("/models", collect);
  const std::string url = session_->root + "/models";
  const CURLcode result = curl_easy_perform(easy.get());
  if (result != CURLE_OK) throw Error("{}: {}", url, curl_easy_strerror(result));
  const long status = response_status(easy.get());
  if (status != 200) throw Error("{}: {}", url, describe_refusal(status, body));
  if (auto id = first_model_id(body)) return std::move(*id);
  throw Error("{} lists no model; name one with --model", url);
}

std::vector<Outcome> Client::send(std::span<const Job> jobs, const RequestStyle& style,
                                  int concurrency, const std::function<bool()>& stop) {
  constexpr double kLongestSleep = 0.2;  // bounds the wait for `stop`
  const double started = now();
  std::vector<Outcome> outcomes;
  Transfers transfers;
  const auto time_to_next_job = [&] {
    if (jobs.empty() || std::ssize(transfers) >= concurrency) return kLongestSleep;
    return std::min(kLongestSleep, started + jobs.front().arrival - now());
  };

  while (!stop()) {
    // One at a time, so that a burst of long prompts does not delay the streams being timed.
    if (time_to_next_job() <= 0) {
      session_->start(jobs.front(), style, transfers);
      jobs = jobs.subspan(1);
    }
    session_->advance(transfers, outcomes);
    if (jobs.empty() && transfers.empty()) break;
    if (const double sleep = time_to_next_job(); sleep > 0) {
      curl_multi_poll(session_->multi.get(), nullptr, 0, std::ceil(1000 * sleep), nullptr);
    }
  }
  return outcomes;
}

}  // namespace sluice::cli::bench
