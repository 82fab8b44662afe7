#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "tests/engine/support.h"
#include "tests/support/temp_dir.h"

namespace sluice::test {

// A copy of a fixture, to be changed or broken.
class ModelCopy {
 public:
  explicit ModelCopy(const std::filesystem::path& folder) { copy(folder, dir_.path()); }

  std::filesystem::path path(const std::string& file) const { return dir_.path() / file; }
  void write(const std::string& file, const std::string& contents) { dir_.write(file, contents); }

  // As a JSON merge patch, in which null removes a key.
  void patch(const std::string& changes, const std::string& file = "config.json") {
    nlohmann::json contents = nlohmann::json::parse(read_file(path(file)));
    contents.merge_patch(nlohmann::json::parse(changes));
    write(file, contents.dump());
  }

  template <class Edit>
  void edit_weights(const Edit& edit) {
    const std::string file = read_file(path("model.safetensors"));
    std::uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof length);
    nlohmann::json header = nlohmann::json::parse(file.substr(sizeof length, length));
    std::string data = file.substr(sizeof length + length);
    edit(header, data);
    length = header.dump().size();
    write("model.safetensors", std::string(reinterpret_cast<const char*>(&length), sizeof length) +
                                   header.dump() + data);
  }

  // Appends a tensor with the bytes of another.
  void duplicate(const std::string& from, const std::string& to, bool shifted = false) {
    edit_weights([&](nlohmann::json& header, std::string& data) {
      const std::array<std::size_t, 2> offsets = header[from]["data_offsets"];
      std::string bytes = data.substr(offsets[0], offsets[1] - offsets[0]);
      if (shifted) std::rotate(bytes.begin(), bytes.begin() + 4, bytes.end());
      header[to] = header[from];
      header[to]["data_offsets"] = {data.size(), data.size() + bytes.size()};
      data += bytes;
    });
  }

  // Replaces a part of every tensor's name that has it.
  void rename(const std::string& from, const std::string& to) {
    edit_weights([&](nlohmann::json& header, std::string& /*data*/) {
      nlohmann::json renamed;
      for (const auto& item : header.items()) {
        std::string name = item.key();
        const std::size_t at = name.find(from);
        if (at != std::string::npos) name.replace(at, from.size(), to);
        renamed[name] = item.value();
      }
      header = renamed;
    });
  }

  std::unique_ptr<scheduler::Executor> load(engine::EngineOptions options = {}) const {
    options.model_dir = dir_.path();
    options.threads = 1;
    return engine::load(options);
  }

  Answer answer(const engine::EngineOptions& options = {}) const {
    const scheduler::Request request{
        .prompt = {5, 6, 7, 8}, .sampling = {.logprobs = 1}, .max_tokens = 30};
    return run(*load(options), {request}).answers[0];
  }

  std::string error(const engine::EngineOptions& options = {}) const {
    try {
      load(options);
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  }

 private:
  TempDir dir_;
};

}  // namespace sluice::test
