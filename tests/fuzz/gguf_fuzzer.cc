// The input is a GGUF file. One of even length is padded with zeros, so that a seed can leave out
// the weights and mutations fall on the header.
#include "base/gguf.h"
#include "engine/checkpoint/gguf/gguf.h"
#include "server/chat/template_files.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/temp_dir.h"
#include "text/tokenizer/gguf_tokens.h"

namespace sluice::test {
namespace {

constexpr std::size_t kPadding = 512 << 10;

void read_first_rows(const Gguf& file) {
  const auto checkpoint = engine::gguf::open_checkpoint(file, engine::gguf::read_config(file));
  for (const auto& [name, tensor] : file.tensors()) {
    if (tensor.shape.size() != 2) continue;
    // Names that transformers does not use are taken as they are stored.
    const std::string module = name.substr(0, name.rfind('.'));
    const engine::StoredMatrix matrix =
        checkpoint->take_matrix(module, tensor.shape[0], tensor.shape[1]);
    std::vector<std::byte> row(matrix.shape.row_bytes());
    matrix.read(0, row);
  }
  checkpoint->check_nothing_left();
}

}  // namespace

void fuzz(std::string_view input) {
  static const TempDir folder;
  const std::filesystem::path path = folder.write("model.gguf", input);
  if (input.size() % 2 == 0) std::filesystem::resize_file(path, input.size() + kPadding);
  may_refuse([&] {
    const Gguf file(path);
    may_refuse([&] { read_first_rows(file); });
    may_refuse([&] { server::read_template_files(file, ""); });
    may_refuse([&] { text::GgufTokens(file).end_tokens(); });
    exercise(text::Tokenizer::load(file), "<s> It's 42  é\n😀<|im_end|>");
  });
}

}  // namespace sluice::test
