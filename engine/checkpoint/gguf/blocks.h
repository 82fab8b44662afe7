// ggml's tensor types. A row is a run of blocks, each with its own scales and codes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernels/dtype.h"
#include "kernels/quant/format.h"
#include "kernels/quant/row.h"

namespace sluice::engine::gguf {

struct TensorType {
  std::uint32_t id = 0;
  std::string_view name;
  int block_weights = 1;
  int block_bytes = 0;

  // Either plain values,
  std::optional<kernels::DType> plain;
  // or a format, and the translation of a row into it. Nothing is rounded on the way.
  kernels::Quantization format;
  void (*unpack)(std::span<const std::byte> blocks, const kernels::QuantizedRow& out) = nullptr;

  std::uint64_t bytes_of(std::uint64_t weights) const {
    return weights / block_weights * block_bytes;
  }
};

// Throws an Error that begins with `origin` if the type is not supported.
const TensorType& find_type(std::uint32_t id, const std::string& origin);

}  // namespace sluice::engine::gguf
