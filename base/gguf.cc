// A GGUF file is "GGUF", a u32 version, u64 counts of tensors and of keys, the keys with their
// values, a record for each tensor, padding, and the tensors' bytes. A string is a u64 length and
// that many bytes; an array is a u32 type, a u64 count and the items.

#include "base/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace sluice {
namespace {

// Far above any real model's, whose header is a vocabulary of up to 16 MB.
constexpr std::uint64_t kLargestHeader = 128 << 20;
constexpr std::uint64_t kMostEntries = 1 << 16;
constexpr std::size_t kLongestName = 256;
constexpr std::uint32_t kHighestRank = 4;

constexpr std::uint32_t kBool = 7;
constexpr std::uint32_t kString = 8;
constexpr std::uint32_t kArray = 9;

template <class T>
T load(const char* bytes) {
  T value{};
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

struct ValueType {
  std::size_t size = 0;                     // 0 if it varies
  double (*number)(const char*) = nullptr;  // null if it is none
};

template <class T>
constexpr ValueType kNumber{sizeof(T),
                            [](const char* bytes) { return static_cast<double>(load<T>(bytes)); }};

// By their numbers in the file.
constexpr std::array kValueTypes{
    kNumber<std::uint8_t>, kNumber<std::int8_t>,   kNumber<std::uint16_t>,
    kNumber<std::int16_t>, kNumber<std::uint32_t>, kNumber<std::int32_t>,
    kNumber<float>,        ValueType{1},           ValueType{},
    ValueType{},           kNumber<std::uint64_t>, kNumber<std::int64_t>,
    kNumber<double>};

std::string_view string_at(const char* bytes) {
  return {bytes + sizeof(std::uint64_t), load<std::uint64_t>(bytes)};
}

bool is_printable(char byte) { return byte >= ' ' && byte <= '~'; }

std::string quoted_start(std::string_view text) {
  std::string start(text.substr(0, 60));
  std::ranges::replace_if(start, std::not_fn(is_printable), '?');
  return '"' + start + '"';
}

}  // namespace

// Walks the header once and checks every length, so that the accessors need not.
class Gguf::Parser {
 public:
  explicit Parser(Gguf& gguf) : gguf_(gguf) {}

  void parse() {
    check_signature();
    const auto tensors = read<std::uint64_t>();
    const auto keys = read<std::uint64_t>();
    if (std::max(tensors, keys) > kMostEntries) {
      fail(fmt::format("counts more than {} keys or tensors", kMostEntries));
    }
    for (std::uint64_t i = 0; i < keys; ++i) read_key();
    const unsigned alignment = gguf_.integer("general.alignment", 1, 1 << 30, 32);
    if (!std::has_single_bit(alignment))
      gguf_.reject("general.alignment", "must be a power of two");
    for (std::uint64_t i = 0; i < tensors; ++i) read_tensor(alignment);
    const auto data = round_up<std::uint64_t>(position_, alignment);
    for (auto& [name, tensor] : gguf_.tensors_) tensor.begin += data;
  }

 private:
  [[noreturn]] void fail(std::string_view reason) const {
    throw Error("{}: {} {}", gguf_.file_->path().string(), subject_, reason);
  }

  // The header's length is known only at its end, so it is read in growing pieces. The result
  // lasts until the next call.
  std::string_view take(std::uint64_t count, std::size_t size = 1) {
    const File& file = *gguf_.file_;
    if (count > (file.size() - position_) / size) {
      fail(fmt::format("ends past the file's {} bytes; if it is truncated, download it again",
                       file.size()));
    }
    const std::uint64_t end = position_ + count * size;
    if (end > kLargestHeader) fail(fmt::format("takes the header past {} bytes", kLargestHeader));
    std::string& header = gguf_.header_;
    if (const std::size_t have = header.size(); end > have) {
      header.resize(std::min(file.size(), std::bit_ceil(std::max<std::uint64_t>(end, 1 << 16))));
      file.read(have, std::as_writable_bytes(std::span(header).subspan(have)));
    }
    return std::string_view(header).substr(std::exchange(position_, end), count * size);
  }

  template <class T>
  T read() {
    return load<T>(&take(sizeof(T)).front());
  }

  std::string_view read_string() { return take(read<std::uint64_t>()); }

  void check_signature() {
    const std::string_view magic = take(std::min<std::uint64_t>(gguf_.file_->size(), 4));
    const std::string path = gguf_.file_->path().string();
    if (magic == "vers") throw Error("{}: is a Git LFS pointer; run `git lfs pull`", path);
    if (magic != "GGUF") {
      throw Error("{}: not a GGUF file; give one, or the folder that holds config.json", path);
    }
    const auto version = read<std::uint32_t>();
    if (version == 2 || version == 3) return;
    throw Error("{}: {} is not supported; little-endian versions 2 and 3 are", path,
                version >= 1 << 24 ? "big-endian GGUF" : fmt::format("GGUF version {}", version));
  }

  std::string read_name(std::string_view kind) {
    subject_ = fmt::format("the {} at byte {}", kind, position_);
    const std::string_view name = read_string();
    if (name.size() > kLongestName || !std::ranges::all_of(name, is_printable)) {
      fail(fmt::format("must be named in up to {} ASCII characters", kLongestName));
    }
    subject_ = fmt::format("{} {}", kind, name);
    return std::string(name);
  }

  void read_key() {
    std::string key = read_name("key");
    Value value{.type = read<std::uint32_t>()};
    if (value.type == kArray) {
      value = {.type = read<std::uint32_t>(), .is_array = true, .count = read<std::uint64_t>()};
    }
    if (value.type == kArray) fail("is an array of arrays, which is not supported");
    if (value.type >= kValueTypes.size()) fail(fmt::format("has the unknown type {}", value.type));
    value.begin = position_;
    if (value.type == kString) {
      for (std::size_t i = 0; i < value.count; ++i) read_string();
    } else {
      take(value.count, kValueTypes[value.type].size);
    }
    if (!gguf_.values_.emplace(std::move(key), value).second) fail("is there twice");
  }

  void read_tensor(unsigned alignment) {
    std::string name = read_name("tensor");
    const auto rank = read<std::uint32_t>();
    if (rank < 1 || rank > kHighestRank) fail(fmt::format("has {} dimensions", rank));
    Tensor tensor;
    for (std::uint32_t i = 0; i < rank; ++i) {
      const auto extent = read<std::int64_t>();
      if (extent < 1 || extent > INT32_MAX) fail(fmt::format("has a dimension of {}", extent));
      tensor.shape.insert(tensor.shape.begin(), extent);
    }
    tensor.type = read<std::uint32_t>();
    tensor.begin = read<std::uint64_t>();
    if (tensor.begin % alignment != 0 || tensor.begin > INT64_MAX) {
      fail(fmt::format("has the offset {}, which is unaligned or too large", tensor.begin));
    }
    if (!gguf_.tensors_.emplace(std::move(name), std::move(tensor)).second) fail("is there twice");
  }

  Gguf& gguf_;
  std::uint64_t position_ = 0;
  std::string subject_ = "the header";  // what is being read
};

Gguf::Gguf(const std::filesystem::path& path) : file_(std::make_shared<const File>(path)) {
  Parser(*this).parse();
}

std::vector<std::string_view> Gguf::keys_under(std::string_view prefix) const {
  std::vector<std::string_view> keys;
  for (const auto& [key, value] : values_) {
    if (key.starts_with(prefix)) keys.emplace_back(key);
  }
  return keys;
}

const Gguf::Value& Gguf::at(std::string_view key) const {
  const auto entry = values_.find(key);
  if (entry == values_.end()) reject(key, "is missing");
  return entry->second;
}

int Gguf::integer(std::string_view key, int lowest, int highest,
                  std::optional<int> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const double value = number(key);
  if (value < lowest || value > highest || value != std::floor(value)) {
    reject(key, fmt::format("must be a whole number from {} to {}", lowest, highest));
  }
  return static_cast<int>(value);
}

double Gguf::number(std::string_view key, std::optional<double> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const Value& value = at(key);
  const auto convert = kValueTypes[value.type].number;
  if (value.is_array || convert == nullptr) reject(key, "must be a number");
  const double result = convert(&header_[value.begin]);
  if (!std::isfinite(result)) reject(key, "must be finite");
  return result;
}

bool Gguf::flag(std::string_view key, bool fallback) const {
  if (!has(key)) return fallback;
  const Value& value = at(key);
  if (value.is_array || value.type != kBool) reject(key, "must be true or false");
  return header_[value.begin] != 0;
}

std::string_view Gguf::text(std::string_view key, std::optional<std::string_view> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const Value& value = at(key);
  if (value.is_array || value.type != kString) reject(key, "must be a string");
  return string_at(&header_[value.begin]);
}

std::vector<std::string_view> Gguf::texts(std::string_view key) const {
  const Value& value = at(key);
  if (!value.is_array || value.type != kString) reject(key, "must be an array of strings");
  std::vector<std::string_view> items(value.count);
  const char* next = &header_[value.begin];
  for (std::string_view& item : items) {
    item = string_at(next);
    next = item.data() + item.size();
  }
  return items;
}

std::vector<double> Gguf::numbers(std::string_view key, std::size_t count) const {
  const Value& value = at(key);
  const auto [size, convert] = kValueTypes[value.type];
  if (!value.is_array || convert == nullptr || value.count != count) {
    reject(key, fmt::format("must be an array of {} numbers", count));
  }
  std::vector<double> items(count);
  for (std::size_t i = 0; i < count; ++i) {
    items[i] = convert(&header_[value.begin + i * size]);
    if (std::isnan(items[i])) reject(key, fmt::format("has a NaN at index {}", i));
  }
  return items;
}

std::string Gguf::origin(std::string_view key) const {
  return fmt::format("{}: {}", file_->path().string(), key);
}

void Gguf::reject(std::string_view key, std::string_view reason) const {
  std::string shown;
  if (const auto entry = values_.find(key); entry != values_.end() && !entry->second.is_array) {
    const Value& value = entry->second;
    const char* bytes = &header_[value.begin];
    if (value.type == kString) shown = fmt::format(" ({})", quoted_start(string_at(bytes)));
    if (const auto convert = kValueTypes[value.type].number) {
      shown = fmt::format(" ({:.8g})", convert(bytes));
    }
  }
  throw Error("{}{} {}", origin(key), shown, reason);
}

}  // namespace sluice
