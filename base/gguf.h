// The header of a GGUF file: its keys and its list of tensors. What they mean is up to the reader.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace sluice {

// A key that is missing with no fallback, or has the wrong type or range, is an Error that names
// the file and the key. Views last as long as this object.
class Gguf {
 public:
  struct Tensor {
    std::vector<std::int64_t> shape;  // slowest first, as in NumPy; each from 1 to INT32_MAX
    std::uint32_t type = 0;           // ggml's number for it
    std::uint64_t begin = 0;          // in the file, which may end sooner
  };
  using Tensors = std::map<std::string, Tensor, std::less<>>;

  // Takes any bytes, in time and memory that are linear in the header. Throws Error.
  explicit Gguf(const std::filesystem::path& path);

  const std::shared_ptr<const File>& file() const { return file_; }
  const Tensors& tensors() const { return tensors_; }

  bool has(std::string_view key) const { return values_.contains(key); }
  std::vector<std::string_view> keys_under(std::string_view prefix) const;

  int integer(std::string_view key, int lowest, int highest,
              std::optional<int> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;  // finite
  bool flag(std::string_view key, bool fallback) const;
  std::string_view text(std::string_view key, std::optional<std::string_view> fallback = {}) const;

  std::vector<std::string_view> texts(std::string_view key) const;
  std::vector<double> numbers(std::string_view key, std::size_t count) const;  // none is NaN

  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;
  std::string origin(std::string_view key) const;  // file and key, for messages

 private:
  class Parser;

  struct Value {
    std::uint32_t type = 0;  // of the items, if it is an array
    bool is_array = false;
    std::size_t count = 1;
    std::size_t begin = 0;  // in header_
  };

  const Value& at(std::string_view key) const;

  std::shared_ptr<const File> file_;
  std::string header_;
  std::map<std::string, Value, std::less<>> values_;
  Tensors tensors_;
};

}  // namespace sluice
