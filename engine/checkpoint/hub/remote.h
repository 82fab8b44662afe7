#pragma once

#include <string>

#include "engine/checkpoint/hub/cache.h"
#include "engine/checkpoint/hub/http.h"
#include "engine/checkpoint/hub/listings.h"
#include "engine/checkpoint/hub/partial_blob.h"
#include "engine/checkpoint/hub/settings.h"

namespace sluice::engine::hub {

// One model on the hub. What may pass is retried, and a TransientError means that it did not.
class Remote {
 public:
  Remote(Settings settings, std::string model_id);

  // Tries only once unless `insist`.
  Listing list(const std::string& revision, bool insist);

  // Puts the file into the commit's snapshot, verified, unless it is there already.
  void fetch(const ModelCache& cache, const std::string& commit, const std::string& file);

 private:
  BlobInfo describe(const std::string& url, const std::string& file);
  void download(const std::string& url, const std::string& file, PartialBlob& blob);
  void receive_rest(const std::string& url, const std::string& file, PartialBlob& blob);
  void check_status(const Response& response, const std::string& subject) const;

  Settings settings_;
  std::string model_id_;
  HttpClient http_;
};

}  // namespace sluice::engine::hub
