#include "cli/eval/logit_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/file.h"

namespace sluice::cli::eval {
namespace {

constexpr auto kMagic = std::to_array("sluice logits 1");

struct Header {
  std::array<char, kMagic.size()> magic{};
  std::uint32_t vocab_size = 0;
  std::uint32_t context = 0;
  std::uint32_t chunks = 0;
};

Header read_header(const File& file) {
  Header header;
  if (file.size() >= sizeof header) file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  return header;
}

class LogitFile final : public LogitSource {
 public:
  LogitFile(const std::filesystem::path& path, const Corpus& corpus)
      : file_(path),
        header_(read_header(file_)),
        rows_offset_(sizeof header_ + sizeof(TokenId) * header_.context * header_.chunks),
        chunk_bytes_(sizeof(float) * header_.vocab_size * corpus.scored_per_chunk()) {
    if (std::cmp_not_equal(header_.context, corpus.context)) {
      throw Error("{}: saved with --context {}, not {}", path.string(), header_.context,
                  corpus.context);
    }
    if (std::cmp_less(header_.chunks, corpus.chunks())) {
      throw Error("{}: holds {} chunks, not {}; lower --chunks", path.string(), header_.chunks,
                  corpus.chunks());
    }
    if (file_.size() != rows_offset_ + header_.chunks * chunk_bytes_) {
      throw Error("{}: cut short or damaged; make it again with --save-logits", path.string());
    }
    std::vector<TokenId> tokens(corpus.tokens.size());
    file_.read(sizeof header_, std::as_writable_bytes(std::span(tokens)));
    if (tokens != corpus.tokens) {
      throw Error("{}: saved from another text, or with another tokenizer", path.string());
    }
  }

  int vocab_size() const override { return static_cast<int>(header_.vocab_size); }
  void start(int chunk) override { offset_ = rows_offset_ + chunk * chunk_bytes_; }

  void read(std::span<float> logits) override {
    file_.read(offset_, std::as_writable_bytes(logits));
    offset_ += logits.size_bytes();
  }

 private:
  File file_;
  Header header_;
  std::uint64_t rows_offset_;
  std::uint64_t chunk_bytes_;
  std::uint64_t offset_ = 0;
};

}  // namespace

bool is_logit_file(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) && read_header(File(path)).magic == kMagic;
}

std::unique_ptr<LogitSource> open_logit_file(const std::filesystem::path& path,
                                             const Corpus& corpus) {
  return std::make_unique<LogitFile>(path, corpus);
}

LogitWriter::LogitWriter(std::filesystem::path path, const Corpus& corpus, int vocab_size)
    : path_(std::move(path)) {
  if (is_present(path_) && File(path_).size() > 0 && !is_logit_file(path_)) {
    throw Error("{}: --save-logits replaces only a file of logits", path_.string());
  }
  out_.open(path_, std::ios::binary);
  const Header header{kMagic, static_cast<std::uint32_t>(vocab_size),
                      static_cast<std::uint32_t>(corpus.context),
                      static_cast<std::uint32_t>(corpus.chunks())};
  write(std::as_bytes(std::span(&header, 1)));
  write(std::as_bytes(std::span(corpus.tokens)));
}

void LogitWriter::write(std::span<const std::byte> bytes) {
  out_.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush();
  if (!out_) throw Error("{}: {}", path_.string(), std::generic_category().message(errno));
}

}  // namespace sluice::cli::eval
