// Whole models, and the message for each fault, are tested in tests/e2e/test_gguf.py.

#include "base/gguf.h"

#include <algorithm>
#include <array>
#include <random>

#include "engine/checkpoint/gguf/blocks.h"
#include "engine/checkpoint/source.h"
#include "tests/support/catch.h"
#include "tests/support/temp_dir.h"
#include "text/tokenizer/gguf_tokens.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::test {
namespace {

const std::filesystem::path kFixtures = "tests/fixtures/gguf";

template <class T>
std::vector<T> read_tensor(const Gguf& file, const std::string& name, std::size_t count) {
  std::vector<T> values(count);
  file.file()->read(file.tensors().at(name).begin, std::as_writable_bytes(std::span(values)));
  return values;
}

TEST_CASE("a translated row stands for the weights that gguf dequantizes it to") {
  const std::string name =
      GENERATE("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "MXFP4");
  INFO(name);
  const Gguf file(kFixtures / "blocks.gguf");
  const auto& type = engine::gguf::find_type(file.tensors().at(name).type, name);
  CHECK(type.name == name);
  const int cols = static_cast<int>(file.tensors().at(name).shape.at(0));
  const auto blocks =
      read_tensor<std::byte>(file, name, cols / type.block_weights * type.block_bytes);
  CHECK_NOTHROW(type.format.validate(cols));

  std::vector<std::byte> storage(kernels::QuantizedRow::bytes(type.format, cols));
  const kernels::QuantizedRow row(type.format, cols, storage.data());
  type.unpack(blocks, row);
  std::vector<double> weights(cols);
  row.dequantize(type.format, weights);
  // gguf's products are exact in f32, so it too rounds only once.
  CHECK(std::vector<float>(weights.begin(), weights.end()) ==
        read_tensor<float>(file, name + ".values", cols));
}

TEST_CASE("every type of value reads as gguf wrote it") {
  const Gguf file(kFixtures / "blocks.gguf");
  for (const char* type : {"uint8", "uint16", "uint32", "uint64"}) CHECK(file.number(type) == 200);
  for (const char* type : {"int8", "int16", "int32", "int64"}) CHECK(file.number(type) == -100);
  for (const char* type : {"float32", "float64"}) CHECK(file.number(type) == 0.375);
  CHECK(file.flag("bool", false));
  CHECK(file.text("string") == "größe");
  CHECK(file.texts("strings") == std::vector<std::string_view>{"a", "bc"});
  CHECK(file.numbers("numbers", 3) == std::vector<double>{1, -2, 3});

  CHECK(file.integer("absent", 0, 9, 7) == 7);
  CHECK_THROWS_WITH(file.number("absent"), ContainsSubstring("blocks.gguf: absent is missing"));
  CHECK_THROWS_WITH(file.integer("float32", 0, 9), ContainsSubstring("(0.375) must be a whole"));
  CHECK_THROWS_WITH(file.number("string"), ContainsSubstring("(\"gr????e\") must be a number"));
  CHECK_THROWS_WITH(file.numbers("numbers", 4), ContainsSubstring("array of 4 numbers"));
}

// Any failure but an Error fails the test, as does a sanitizer's report.
bool is_accepted(const TempDir& folder, std::string_view bytes) {
  try {
    const ModelSource source = open_model_source(folder.write("model.gguf", bytes));
    engine::open_checkpoint(source, engine::read_config(source));
    const Gguf& file = std::get<Gguf>(source);
    const text::Tokenizer tokenizer = text::Tokenizer::load(file);
    tokenizer.decode(tokenizer.encode("The gate <s> opens: 水门 🌊<|im_end|>"));
    tokenizer.decode(text::GgufTokens(file).end_tokens());
    return true;
  } catch (const Error&) {
    return false;
  }
}

TEST_CASE("a damaged file is read or refused, whatever its bytes") {
  const std::filesystem::path path =
      kFixtures / GENERATE("llama3.gguf", "mistral.gguf", "wide_experts.gguf");
  const std::string whole = read_file(path);
  std::size_t header = whole.size();
  for (const Gguf file(path); const auto& [name, tensor] : file.tensors()) {
    header = std::min<std::size_t>(header, tensor.begin);
  }
  const TempDir folder;
  REQUIRE(is_accepted(folder, whole));

  for (std::size_t size = 0; size < whole.size() - 32; size += size < 64 ? 1 : size / 16) {
    INFO(size);
    CHECK_FALSE(is_accepted(folder, std::string_view(whole).substr(0, size)));
  }

  // The vocabulary fills the middle of the header. Most of its structure is at the ends.
  constexpr int kTrials = 300;
  constexpr std::size_t kEnd = 1500;
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::array places{random() % kEnd, header - 1 - random() % kEnd, random() % header};
    const std::array bytes{0, 1, 0x7f, 0x80, 0xff, static_cast<int>(random() % 256)};
    std::string damaged = whole;
    std::fill_n(&damaged[places[trial % 3]], trial % 4 == 0 ? 8 : 1, bytes[random() % 6]);
    accepted += is_accepted(folder, damaged) ? 1 : 0;
  }
  CHECK(accepted > 0);
  CHECK(accepted < kTrials);
}

}  // namespace
}  // namespace sluice::test
