#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "engine/checkpoint/gguf/blocks.h"
#include "engine/checkpoint/gguf/gguf.h"
#include "engine/checkpoint/gguf/names.h"

namespace sluice::engine::gguf {
namespace {

using kernels::DType;
using kernels::QuantizedRow;

struct Entry {
  std::string origin;
  const TensorType* type = nullptr;
  Shape shape;
  std::uint64_t begin = 0;  // in the file
  std::uint64_t bytes = 0;
  bool taken = false;

  // Of one output: a row of a matrix, or an element of a bias.
  std::uint64_t row_bytes() const { return bytes / shape.front(); }
  // llama-quantize drops leading extents of 1.
  bool has_shape(Shape wanted) const {
    while (wanted.size() > shape.size() && wanted.front() == 1) wanted.erase(wanted.begin());
    return wanted == shape;
  }
};

Entry locate(const File& file, const std::string& name, const Gguf::Tensor& tensor) {
  std::string origin = fmt::format("{}: tensor {}", file.path().string(), name);
  const TensorType& type = find_type(tensor.type, origin);
  if (tensor.shape.back() % type.block_weights != 0) {
    throw Error("{} has rows of {}, which are not whole {} blocks of {}", origin,
                tensor.shape.back(), type.name, type.block_weights);
  }
  // Held just above the file's size, so that it cannot overflow.
  const std::uint64_t too_many = file.size() + 1;
  std::uint64_t bytes = type.bytes_of(tensor.shape.back());
  for (const std::uint64_t extent : std::span(tensor.shape).first(tensor.shape.size() - 1)) {
    bytes = bytes > too_many / extent ? too_many : bytes * extent;
  }
  if (tensor.begin + bytes > file.size()) {
    throw Error("{} ends past the file's {} bytes; if it is truncated, download it again", origin,
                file.size());
  }
  return {std::move(origin), &type, tensor.shape, tensor.begin, bytes};
}

// transformers rotates a head's rows i and i + size / 2 together. llama.cpp's Llama and Granite
// rotate neighbours, so its converter moves them to 2i and 2i + 1.
ReadBytes with_halves_apart(ReadBytes read, std::uint64_t row_bytes, std::uint64_t head_size) {
  return [=, read = std::move(read)](std::uint64_t offset, std::span<std::byte> out) {
    const std::uint64_t half = head_size / 2;
    while (!out.empty()) {
      const std::uint64_t row = offset / row_bytes;
      const std::uint64_t in_head = row % head_size;
      const std::uint64_t stored_row = row - in_head + 2 * (in_head % half) + in_head / half;
      const std::size_t count = std::min<std::uint64_t>(out.size(), row_bytes - offset % row_bytes);
      read(stored_row * row_bytes + offset % row_bytes, out.first(count));
      offset += count;
      out = out.subspan(count);
    }
  };
}

bool has_finite_scales(const QuantizedRow& row) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return std::ranges::all_of(
      std::array{row.scales, row.offsets, row.super_scales, row.super_minimums},
      [&](std::span<const float> values) { return std::ranges::all_of(values, is_finite); });
}

class GgufCheckpoint final : public Checkpoint {
 public:
  GgufCheckpoint(const Gguf& file, const Config& config)
      : file_(file.file()),
        architecture_(file.text("general.architecture")),
        narrow_(config.text("dtype") == "bfloat16" ? DType::kBF16 : DType::kF16),
        interleaved_head_size_(architecture_ == "llama" || architecture_ == "granitemoe"
                                   ? config.size("head_dim")
                                   : 0) {
    for (const auto& [name, tensor] : file.tensors()) {
      Entry entry = locate(*file_, name, tensor);
      entry.taken = name == kRopeDivisors && config.has("rope_parameters");
      entries_.emplace(name, std::move(entry));
    }
    check_no_overlap();
  }

  std::string method() const override { return "gguf"; }

  bool contains(const std::string& name) const override {
    return entries_.contains(stored_name(name, architecture_));
  }

  Tensor take(const std::string& name, const Shape& shape) override {
    const Entry& entry = take_entry(name, shape);
    if (!entry.type->plain) {
      throw Error("{} has type {}, but must be F32, F16 or BF16", entry.origin, entry.type->name);
    }
    return {entry.origin, *entry.type->plain, reader(name, entry)};
  }

  StoredMatrix take_matrix(const std::string& module, int rows, int cols) override {
    const std::string name = module + ".weight";
    const Entry& entry = take_entry(name, {rows, cols});
    if (entry.type->plain) return Checkpoint::take_matrix(module, rows, cols);
    return quantized_matrix(entry, reader(name, entry), rows, cols);
  }

  std::vector<StoredMatrix> take_stack(const MatrixStack& stack) override {
    const Entry& entry = take_entry(stack.name, {stack.count, stack.stored_rows(), stack.cols});
    if (entry.type->plain) return Checkpoint::take_stack(stack);
    const ReadBytes whole = reader(stack.name, entry);
    std::vector<StoredMatrix> matrices;
    matrices.reserve(stack.count);
    for (int index = 0; index < stack.count; ++index) {
      ReadBytes read = stack.rows_of(index, whole, entry.type->bytes_of(stack.cols));
      matrices.push_back(quantized_matrix(entry, std::move(read), stack.rows, stack.cols));
    }
    return matrices;
  }

  // The converter has transposed them.
  StoredMatrix take_transposed_matrix(const std::string& module, int rows, int cols) override {
    return take_matrix(module, rows, cols);
  }

  void check_nothing_left() const override {
    for (const auto& [name, entry] : entries_) {
      if (entry.taken) continue;
      throw Error("{} is no part of the model that the file's keys describe", entry.origin);
    }
  }

 private:
  StoredMatrix quantized_matrix(const Entry& entry, ReadBytes read, int rows, int cols) const {
    const TensorType* type = entry.type;
    const kernels::WeightShape shape{
        .type = narrow_, .rows = rows, .cols = cols, .quantization = type->format};
    auto read_rows = [type, cols, origin = entry.origin, read = std::move(read),
                      in_bytes = type->bytes_of(cols),
                      out_bytes = shape.row_bytes()](int first_row, std::span<std::byte> out) {
      const std::size_t count = out.size() / out_bytes;
      std::vector<std::byte> blocks(count * in_bytes);
      read(first_row * in_bytes, blocks);
      for (std::size_t i = 0; i < count; ++i) {
        const QuantizedRow row(type->format, cols, &out[i * out_bytes]);
        type->unpack(std::span(blocks).subspan(i * in_bytes, in_bytes), row);
        if (!has_finite_scales(row)) throw Error("{} has a scale that is not finite", origin);
      }
    };
    return {entry.origin, shape, std::move(read_rows)};
  }

  const Entry& take_entry(const std::string& name, const Shape& shape) {
    const std::string stored = stored_name(name, architecture_);
    const auto found = entries_.find(stored);
    if (found == entries_.end()) {
      throw Error("{}: tensor {}, which the file's keys call for, is missing",
                  file_->path().string(), stored);
    }
    Entry& entry = found->second;
    if (!entry.has_shape(shape)) {
      throw Error("{} has shape {}, but the file's keys call for {}", entry.origin, entry.shape,
                  shape);
    }
    entry.taken = true;
    return entry;
  }

  ReadBytes reader(const std::string& name, const Entry& entry) const {
    ReadBytes read = [file = file_, begin = entry.begin](std::uint64_t offset,
                                                         std::span<std::byte> out) {
      file->read(begin + offset, out);
    };
    const auto is_in_name = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (interleaved_head_size_ == 0 || !(is_in_name(".q_proj.") || is_in_name(".k_proj."))) {
      return read;
    }
    return with_halves_apart(std::move(read), entry.row_bytes(), interleaved_head_size_);
  }

  void check_no_overlap() const {
    std::vector<const Entry*> sorted;
    sorted.reserve(entries_.size());
    for (const auto& [name, entry] : entries_) sorted.push_back(&entry);
    std::ranges::sort(sorted, {}, &Entry::begin);
    for (std::size_t i = 1; i < sorted.size(); ++i) {
      if (sorted[i]->begin < sorted[i - 1]->begin + sorted[i - 1]->bytes) {
        throw Error("{} overlaps another at byte {}", sorted[i]->origin, sorted[i]->begin);
      }
    }
  }

  std::shared_ptr<const File> file_;
  std::string architecture_;
  DType narrow_;
  int interleaved_head_size_;  // 0 if queries and keys are in transformers' order
  std::map<std::string, Entry> entries_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_checkpoint(const Gguf& file, const Config& config) {
  return std::make_unique<GgufCheckpoint>(file, config);
}

}  // namespace sluice::engine::gguf
