#include "engine/checkpoint/hub/gguf_choice.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"

namespace sluice::engine::hub {
namespace {

constexpr std::string_view kExtension = ".gguf";

// Not a vision projector or a calibration record, which come in the same format.
bool is_model(const std::string& file) {
  const std::string name = lowercase(file.substr(file.rfind('/') + 1));
  return name.ends_with(kExtension) && name.find("mmproj") == std::string::npos &&
         !name.ends_with("imatrix.gguf");
}

bool is_split(const std::string& file) {
  return ::fnmatch("*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf", file.c_str(),
                   0) == 0;
}

// As a whole word, so that F16 is not BF16 and Q6_K is not Q6_K_L. Nor is Q4_K_M its neighbour
// UD-Q4_K_M, which may be the only one of the two in the cache.
bool has_tag(const std::string& file, std::string_view tag) {
  const std::string name = lowercase("/" + file);
  const std::string word = lowercase(tag);
  for (std::size_t at = name.find(word, 1); at != std::string::npos; at = name.find(word, at + 1)) {
    const std::string_view before = std::string_view(name).substr(0, at);
    const char after = name[at + word.size()];
    if (std::string_view("-./").find(before.back()) != std::string_view::npos &&
        !before.ends_with("-ud-") && (after == '.' || after == '-')) {
      return true;
    }
  }
  return false;
}

FileNames matches(const FileNames& files, std::string_view choice) {
  FileNames found;
  for (const std::string& file : files) {
    if (choice.ends_with(kExtension) ? file == choice : is_model(file) && has_tag(file, choice)) {
      found.insert(file);
    }
  }
  return found;
}

}  // namespace

ModelName::ModelName(std::string_view text) : id(text) {
  std::size_t end = text.find(':');
  if (end == std::string_view::npos && text.ends_with(kExtension)) {
    end = text.find('/', text.find('/') + 1);
  }
  if (end == std::string_view::npos) return;
  id = text.substr(0, end);
  gguf = text.substr(end + 1);
}

std::optional<std::string> find_gguf(const FileNames& files, std::string_view choice) {
  FileNames found = matches(files, choice);
  std::erase_if(found, is_split);
  return found.size() == 1 ? std::optional(*found.begin()) : std::nullopt;
}

std::string choose_gguf(const FileNames& files, std::string_view choice) {
  if (std::optional<std::string> file = find_gguf(files, choice)) return *std::move(file);
  const FileNames found = matches(files, choice);
  if (found.empty()) {
    const std::string others = list_ggufs(files);
    throw Error("has no GGUF file for {}, {}", choice,
                others.empty() ? "nor any other" : "only " + others);
  }
  if (std::ranges::all_of(found, is_split)) {
    throw Error(
        "{} is one part of a split model, which is not supported; download the parts and join "
        "them with `llama-gguf-split --merge`",
        *found.begin());
  }
  throw Error("has several GGUF files for {}; give one's name in its place: {}", choice,
              list_ggufs(found));
}

std::string list_ggufs(const FileNames& files) {
  std::string list;
  for (const std::string& file : files) {
    if (is_model(file)) list.append(list.empty() ? "" : ", ").append(file);
  }
  return list;
}

}  // namespace sluice::engine::hub
