// Views of a tensor's bytes, which read nothing until they are read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace sluice::engine {

// Fills `out` from a byte offset into a tensor. Safe from several threads at once.
using ReadBytes = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

ReadBytes starting_at(ReadBytes read, std::uint64_t start);

// The even rows, or with a `parity` of 1 the odd ones. Only whole rows can be read.
ReadBytes alternate_rows(ReadBytes read, std::size_t row_bytes, int parity);

// The transpose of a matrix of 2- or 4-byte elements. That takes a copy in memory, which is made at
// the first read and freed once as many bytes have been read as it holds.
ReadBytes transposed(ReadBytes read, std::size_t rows, std::size_t cols, std::size_t element_bytes);

}  // namespace sluice::engine
