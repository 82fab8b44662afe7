#include "kernels/gloo/collectives.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "kernels/gloo/mesh.h"

namespace sluice::kernels::gloo {
namespace {

std::size_t elements_of(const Matrix& matrix) {
  return static_cast<std::size_t>(matrix.rows) * matrix.cols;
}

std::span<std::byte> bytes_of(const Matrix& matrix) {
  return {static_cast<std::byte*>(matrix.data), matrix.rows * matrix.row_bytes()};
}

void add(std::span<const float> values, float* to) {
  std::transform(values.begin(), values.end(), to, to, std::plus());
}

class GlooCollectives final : public Collectives {
 public:
  GlooCollectives(const Membership& membership, Rendezvous& rendezvous)
      : shard_(membership.shard),
        shards_(membership.shards),
        first_rank_(membership.stage * shards_),
        mesh_(membership, rendezvous) {}

  std::string description() const override { return "Gloo"; }

  void reserve(const Traffic& traffic) override {
    addend_.assign(addend_floats(traffic), 0);
    inbox_.resize(inbox_floats(traffic));
  }

  std::int64_t reserved_bytes(const Traffic& traffic) const override {
    return static_cast<std::int64_t>(sizeof(float) *
                                     (addend_floats(traffic) + inbox_floats(traffic)));
  }

  Matrix addend(const Matrix& residual) override {
    if (shards_ == 1) return residual;
    SLUICE_CHECK(residual.type == DType::kF32 && elements_of(residual) <= addend_.size());
    return {addend_.data(), residual.rows, residual.cols};
  }

  void all_reduce(const Matrix& residual) override {
    if (shards_ == 1) return;
    const std::span values(addend(residual).row(0), elements_of(residual));
    shards_ == 2 ? sum_with_peer(values) : sum_by_slices(values);
    add(values, residual.row(0));
    std::ranges::fill(values, 0.0F);
  }

  void all_gather(const Matrix& part, std::span<const int> widths, const Matrix& whole) override {
    SLUICE_CHECK(std::ssize(widths) == shards_ && widths[shard_] == part.cols);
    SLUICE_CHECK(std::reduce(widths.begin(), widths.end()) == whole.cols);
    SLUICE_CHECK(part.rows == whole.rows && part.type == whole.type);
    const std::span inbox = std::as_writable_bytes(std::span(inbox_));
    SLUICE_CHECK(shards_ == 1 || bytes_of(whole).size() <= inbox.size());
    const auto bytes_before = [&](int shard) {
      return std::reduce(widths.begin(), widths.begin() + shard) * size_of(part.type);
    };
    const auto part_of = [&](int shard) -> Matrix {
      if (shard == shard_) return part;
      return {inbox.data() + part.rows * bytes_before(shard), part.rows, widths[shard], part.type};
    };

    exchange([&](int) { return bytes_of(part); },
             [&](int from) { return bytes_of(part_of(from)); });
    for (int shard = 0; shard < shards_; ++shard) {
      const Matrix piece = part_of(shard);
      const std::size_t offset = bytes_before(shard);
      for (int row = 0; row < whole.rows; ++row) {
        std::ranges::copy(bytes_of(piece.slice(row, 1)),
                          bytes_of(whole.slice(row, 1)).data() + offset);
      }
    }
  }

  void send(const Matrix& matrix) override {
    mesh_.send(first_rank_ + shards_ + shard_, bytes_of(matrix));
    mesh_.wait();
  }

  void receive(const Matrix& matrix) override {
    mesh_.receive(first_rank_ - shards_ + shard_, bytes_of(matrix));
    mesh_.wait();
  }

  void abort() noexcept override { mesh_.abort(); }

 private:
  std::size_t addend_floats(const Traffic& traffic) const {
    return shards_ == 1 ? 0 : elements_of(traffic.residual);
  }

  std::size_t inbox_floats(const Traffic& traffic) const {
    if (shards_ == 1) return 0;
    std::size_t most = round_up<std::size_t>(elements_of(traffic.residual), shards_);
    for (const Matrix& part : traffic.parts) {
      most = std::max(most, ceil_div(shards_ * bytes_of(part).size(), sizeof(float)));
    }
    return most;
  }

  // Sends `out(shard)` to every other shard, and receives `in(shard)` from it, all at once.
  template <class Out, class In>
  void exchange(const Out& out, const In& in) {
    for (int turn = 1; turn < shards_; ++turn) {
      const int from = (shard_ + shards_ - turn) % shards_;
      const int to = (shard_ + turn) % shards_;
      mesh_.receive(first_rank_ + from, std::as_writable_bytes(in(from)));
      mesh_.send(first_rank_ + to, std::as_bytes(out(to)));
    }
    mesh_.wait();
  }

  // The same bytes as by slices, in one round. Two numbers have one sum in either order.
  void sum_with_peer(std::span<float> values) {
    const std::span theirs = std::span(inbox_).first(values.size());
    exchange([&](int) { return values; }, [&](int) { return theirs; });
    add(theirs, values.data());
  }

  // Each shard sums one slice of everyone's values, and hands the result round.
  void sum_by_slices(std::span<float> values) {
    const auto slice = [&](int shard) {
      const std::size_t first = values.size() * shard / shards_;
      return values.subspan(first, values.size() * (shard + 1) / shards_ - first);
    };
    const std::span own = slice(shard_);
    const auto term = [&](int shard) {
      return std::span(inbox_).subspan(shard * own.size(), own.size());
    };
    exchange(slice, term);
    std::ranges::copy(own, term(shard_).begin());
    std::ranges::copy(term(0), own.begin());
    for (int shard = 1; shard < shards_; ++shard) add(term(shard), own.data());
    exchange([&](int) { return own; }, slice);
  }

  int shard_;
  int shards_;
  int first_rank_;  // of this stage
  std::vector<float> addend_;
  std::vector<float> inbox_;
  Mesh mesh_;
};

}  // namespace

std::unique_ptr<Collectives> connect(const Membership& membership, Rendezvous& rendezvous) {
  return std::make_unique<GlooCollectives>(membership, rendezvous);
}

}  // namespace sluice::kernels::gloo
