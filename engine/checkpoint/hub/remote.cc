#include "engine/checkpoint/hub/remote.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "base/log.h"
#include "engine/checkpoint/hub/names.h"
#include "engine/checkpoint/hub/progress.h"

namespace sluice::engine::hub {
namespace {

constexpr int kAttempts = 6;

// Runs `attempt` until it has failed `limit` times in a row without `position` reaching a new high.
template <class Attempt, class Position>
void retry(int limit, Attempt attempt, Position position) {
  using std::chrono::milliseconds;
  std::uint64_t furthest = position();
  for (int failures = 1;; ++failures) {
    try {
      attempt();
      return;
    } catch (const TransientError& error) {
      if (position() > furthest) failures = 1;
      furthest = std::max<std::uint64_t>(furthest, position());
      if (failures == limit) throw;
      log::warning("{}; trying again", error.what());
      std::this_thread::sleep_for(
          std::max<milliseconds>(milliseconds(125) * (1 << failures), error.retry_after));
    }
  }
}

template <class Attempt>
void retry(int limit, Attempt attempt) {
  retry(limit, attempt, [] { return 0U; });
}

// W/"abc" is abc.
std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// Readies the blob for the body of `response`, which starts over if the server ignored the range.
void line_up(PartialBlob& blob, const Response& response) {
  if (response.status != 206) {
    blob.clear();
  } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", blob.size()))) {
    blob.clear();
    throw TransientError("the server sent the wrong range");
  }
}

}  // namespace

Remote::Remote(Settings settings, std::string model_id)
    : settings_(std::move(settings)), model_id_(std::move(model_id)), http_(settings_) {}

void Remote::check_status(const Response& response, const std::string& subject) const {
  if (response.ok()) return;
  const std::string code = response.header("x-error-code");
  const char* token_advice =
      settings_.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN is valid and has access";
  if (code == "GatedRepo") {
    throw Error("the model is gated; accept its terms at {}/{} and {}", http_.origin(), model_id_,
                token_advice);
  }
  if (code == "RevisionNotFound" || code == "EntryNotFound") {
    throw Error("{} has no {}", http_.origin(), subject);
  }
  // The hub answers 401 for a model that does not exist, so as not to reveal private ones.
  if (code == "RepoNotFound" || response.status == 401 || response.status == 403 ||
      response.status == 404) {
    throw Error(
        "not a folder, and {} answered {} for {}; check the name, and for a private or gated model "
        "{}",
        http_.origin(), response.status, subject, token_advice);
  }
  throw Error("{} answered {} for {}", http_.origin(), response.status, subject);
}

Listing Remote::list(const std::string& revision, bool insist) {
  constexpr std::size_t kMaxBytes = 32U << 20U;
  std::string body;
  const Request request{.url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint,
                                           model_id_, escape(revision)),
                        .on_body = [&](const Response& /*response*/, std::string_view part) {
                          if (body.append(part).size() > kMaxBytes)
                            throw Error("the list of files is too long");
                        }};
  retry(insist ? kAttempts : 1, [&] {
    body.clear();
    check_status(http_.send(request), "revision " + revision);
  });
  std::optional<Listing> listing = parse_model_info(body);
  if (!listing) throw Error("{} sent no list of files; check HF_ENDPOINT", http_.origin());
  return std::move(*listing);
}

// The hub redirects, and describes the file in x-linked-* headers. A mirror may serve it directly.
BlobInfo Remote::describe(const std::string& url, const std::string& file) {
  std::string etag;
  std::optional<std::uint64_t> size;
  const auto learn = [&](const Response& response) {
    if (response.status >= 400) return true;
    if (etag.empty()) etag = response.header("x-linked-etag");
    if (etag.empty() && response.ok()) etag = response.header("etag");
    if (!size) size = response.number("x-linked-size");
    if (!size && response.ok()) size = response.number("content-length");
    return !etag.empty() && size;
  };
  retry(kAttempts, [&] {
    const Response last = http_.send({.url = url, .is_enough = learn});
    if (last.redirect.empty()) check_status(last, "file " + file);
  });
  etag = bare_etag(etag);
  if (!size || !(is_sha1(etag) || is_sha256(etag))) {
    throw Error("{} gave no hash and size to verify {} by; check HF_ENDPOINT", http_.origin(),
                file);
  }
  return {etag, *size};
}

void Remote::receive_rest(const std::string& url, const std::string& file, PartialBlob& blob) {
  std::optional<Progress> progress;
  if (settings_.show_progress) progress.emplace(file, blob.size(), blob.size() + blob.missing());
  bool is_first_part = true;
  const auto store = [&](const Response& response, std::string_view part) {
    if (std::exchange(is_first_part, false)) line_up(blob, response);
    if (part.size() > blob.missing()) {
      blob.clear();
      throw Error("{} is longer than {} said", file, http_.origin());
    }
    blob.append(part);
    if (progress) progress->update(blob.size());
  };
  const Response response = http_.send({.url = url, .offset = blob.size(), .on_body = store});
  if (response.status == 416) {
    blob.clear();
  } else {
    check_status(response, "file " + file);
  }
  if (blob.missing() > 0) throw TransientError("{} ended {} bytes short", file, blob.missing());
}

void Remote::download(const std::string& url, const std::string& file, PartialBlob& blob) {
  // Twice, since the fault may lie in what an earlier run left.
  for (int pass = 0; pass < 2; ++pass) {
    if (pass > 0) log::warning("{} does not match its hash; downloading it again", file);
    const auto attempt = [&] {
      if (blob.missing() > 0) receive_rest(url, file, blob);
    };
    retry(kAttempts, attempt, [&] { return blob.size(); });
    if (blob.publish()) return;
  }
  throw Error("{} from {} does not match its hash; a mirror or proxy may be damaging it", file,
              http_.origin());
}

void Remote::fetch(const ModelCache& cache, const std::string& commit, const std::string& file) {
  if (cache.has(commit, file)) return;
  // By commit, so that a push in mid-download cannot mix two versions.
  const std::string url =
      fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, model_id_, commit, escape(file, "/"));
  const BlobInfo info = describe(url, file);

  std::optional<WritableFile> lock;
  while (!lock.emplace(cache.lock(info.hash)).lock()) {
  }
  if (cache.has(commit, file)) return;
  std::error_code absent;
  if (std::filesystem::file_size(cache.blob(info.hash), absent) != info.size || absent) {
    PartialBlob blob(cache.blob(info.hash), info);
    download(url, file, blob);
  }
  cache.link(commit, file, info.hash);
}

}  // namespace sluice::engine::hub
