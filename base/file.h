#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace sluice {

// An open, read-only file. Every failure is an Error that names the path and the cause.
class File {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  // Fills `out` from `offset`. Safe from several threads at once.
  void read(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

std::string read_file(const std::filesystem::path& path);

// True for a dangling link too, so that an optional file which is broken gets reported.
bool is_present(const std::filesystem::path& path);

}  // namespace sluice
