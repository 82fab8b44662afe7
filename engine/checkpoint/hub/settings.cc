#include "engine/checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <charconv>
#include <fstream>
#include <initializer_list>

#include "base/ascii.h"
#include "base/environment.h"

namespace sluice::engine::hub {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::optional<std::string> value = environment_variable(name)) return *value;
  }
  return {};
}

bool is_true(std::string_view text) {
  const std::string value = lowercase(text);
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path home() {
  if (std::string path = variable({"HOME"}); !path.empty()) return path;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : "/";
}

// A tilde is expanded, because unit files and Dockerfiles do not.
fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = variable(names);
  if (value.starts_with("~/")) return home() / value.substr(2);
  return value.empty() ? fallback : fs::path(value);
}

std::string find_token(const fs::path& hf_home) {
  if (is_true(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return {};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) std::ifstream(path_variable({"HF_TOKEN_PATH"}, hf_home / "token")) >> token;
  // Secrets often end in a newline, which must not reach a header.
  std::erase_if(token, [](unsigned char c) { return c <= ' '; });
  return token;
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path hf_home = path_variable(
      {"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, home() / ".cache") / "huggingface");
  Settings settings{
      .endpoint = variable({"HF_ENDPOINT"}),
      .token = find_token(hf_home),
      .cache_dir = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub"),
      .offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
      .show_progress = !is_true(variable({"HF_HUB_DISABLE_PROGRESS_BARS"})),
      .ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
      .ca_dir = variable({"SSL_CERT_DIR"}),
      .http_proxy = variable({"http_proxy", "HTTP_PROXY"}),
  };
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (settings.endpoint.empty()) settings.endpoint = "https://huggingface.co";

  const std::string timeout = variable({"HF_HUB_DOWNLOAD_TIMEOUT"});
  int seconds = 0;
  std::from_chars(timeout.data(), timeout.data() + timeout.size(), seconds);
  if (seconds > 0) settings.stall_timeout = std::chrono::seconds(seconds);
  return settings;
}

}  // namespace sluice::engine::hub
