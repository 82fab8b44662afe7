// The input is a model.safetensors or, if it begins with a brace, an index of shards.
#include <algorithm>
#include <array>

#include "engine/checkpoint/safetensors.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/temp_dir.h"

namespace sluice::test {
namespace {

constexpr auto kDtypes =
    std::to_array<std::string_view>({"BF16", "F16", "F32", "F8_E4M3", "I32", "I64", "U8"});

// A model asks for the shapes that follow from its config, which bounds them.
bool could_be_asked_for(const engine::Shape& shape) {
  return shape.size() <= 3 &&
         std::ranges::all_of(shape, [](auto extent) { return extent >= 1 && extent <= 1 << 16; });
}

void read_everything(const std::filesystem::path& folder) {
  engine::Safetensors file(folder);
  for (const auto& [name, entry] : file.entries()) {
    file.drop_if_zero(name);
    if (!could_be_asked_for(entry.shape)) continue;
    may_refuse([&] { file.take(name, entry.shape); });
    const engine::RawTensor tensor = file.take_raw(name, kDtypes, entry.shape);
    SLUICE_CHECK(tensor.bytes() <= entry.file->size());
    std::vector<std::byte> bytes(tensor.bytes());
    tensor.read(0, bytes);
  }
  file.check_nothing_left();
}

}  // namespace

void fuzz(std::string_view input) {
  static const TempDir single;
  static const TempDir sharded;
  const bool is_index = input.starts_with("{\"");
  const TempDir& folder = is_index ? sharded : single;
  folder.write(is_index ? "model.safetensors.index.json" : "model.safetensors", input);
  may_refuse([&] { read_everything(folder.path()); });
}

}  // namespace sluice::test
