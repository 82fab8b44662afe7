#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/chat/formats.h"
#include "server/chat/lookahead.h"

namespace sluice::server {

struct Tool;

// Turns one call's arguments into JSON as they arrive. It closes only what the model closed.
class ArgumentsReader {
 public:
  virtual ~ArgumentsReader() = default;

  // Reads some of `input`, which is not empty. Returns whether the arguments have ended.
  virtual bool read(Lookahead& input, std::string& json) = 0;
};

// Copies one JSON value. It follows only strings and brackets, so broken JSON stays broken.
class JsonCopier final : public ArgumentsReader {
 public:
  bool read(Lookahead& input, std::string& json) override;

 private:
  void copy_string_byte(char byte, std::string& json);

  std::size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

// `tool` is null if the model made up the name.
std::unique_ptr<ArgumentsReader> make_arguments_reader(const ToolFormat& format, const Tool* tool);

// What `json` spells, if it is a string.
std::optional<std::string> unquoted(std::string_view json);

}  // namespace sluice::server
