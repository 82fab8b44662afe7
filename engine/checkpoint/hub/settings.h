#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace sluice::engine::hub {

// What the environment says about the hub, under huggingface_hub's names. Empty means unset.
struct Settings {
  static Settings from_environment();

  std::string endpoint;  // no trailing slash
  std::string token;
  std::filesystem::path cache_dir;
  bool offline = false;
  bool show_progress = true;
  std::chrono::seconds stall_timeout{30};
  std::string ca_file;
  std::string ca_dir;
  std::string http_proxy;  // libcurl reads every proxy variable itself, except HTTP_PROXY
};

}  // namespace sluice::engine::hub
