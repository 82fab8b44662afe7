// A message has room for its rows' bucket, in any kind of step. So its size suits a graph, and does
// not depend on where one rank had to split a step. Callers' matrices have no such room, so NCCL
// sees only the two buffers here.
#include "kernels/cuda/collectives/collectives.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "kernels/cuda/collectives/communicator.h"
#include "kernels/cuda/collectives/kernels.h"
#include "kernels/cuda/runtime/handles.h"
#include "kernels/cuda/runtime/memory.h"

namespace sluice::kernels::cuda {
namespace {

using Kind = Transfer::Kind;

constexpr std::size_t kAlignment = 16;  // below which NCCL's kernels slow down

struct Call {
  const Communicator* group;
  Transfer transfer;
};

void enqueue(const Call& call, cudaStream_t stream) { call.group->enqueue(call.transfer, stream); }

std::size_t message_bytes(const Matrix& matrix) {
  return round_up(row_bucket(matrix.rows) * matrix.row_bytes(), kAlignment);
}

std::byte* start_of(const Matrix& matrix) { return static_cast<std::byte*>(matrix.data); }

// `from`, whose rows are `pitch` bytes apart, goes to the columns of `to` from `first` on.
void record_copy(Step& step, const Matrix& from, std::size_t pitch, const Matrix& to, int first) {
  const Rows rows = step.rows(from.rows);
  launch_copy(step, rows.bucket,
              {rows.count, start_of(from), pitch, start_of(to) + first * size_of(to.type),
               to.row_bytes(), from.row_bytes()});
}

void record_copy(Step& step, const Matrix& from, const Matrix& to) {
  record_copy(step, from, from.row_bytes(), to, 0);
}

Buffer allocate_zeros(std::size_t bytes) {
  Buffer buffer = allocate_on_device(bytes);
  if (bytes > 0) check(cudaMemset(buffer.data(), 0, bytes), "clear memory");
  check(cudaDeviceSynchronize(), "clear memory");
  return buffer;
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(Recorder& device, const Membership& place, Rendezvous& rendezvous)
      : device_(device), shard_(place.shard), shards_(place.shards), version_(nccl_version()) {
    device_.select();
    if (shards_ > 1) {
      stage_.emplace(fmt::format("stage{}", place.stage), shard_, shards_, rendezvous, alarm_);
    }
    if (place.stages > 1) {
      pipeline_.emplace(fmt::format("shard{}", shard_), place.stage, place.stages, rendezvous,
                        alarm_);
    }
    warm_up(place);
    device_.attach(*alarm_);
  }

  ~NcclCollectives() override { device_.detach(); }

  std::string description() const override { return version_; }

  void reserve(const Traffic& traffic) override {
    device_.select();
    addend_ = allocate_zeros(addend_bytes(traffic));
    wire_ = allocate_on_device(wire_bytes(traffic));
  }

  std::int64_t reserved_bytes(const Traffic& traffic) const override {
    return static_cast<std::int64_t>(addend_bytes(traffic) + wire_bytes(traffic));
  }

  Matrix addend(const Matrix& residual) override {
    if (shards_ == 1) return residual;
    SLUICE_CHECK(residual.type == DType::kF32 && shards_ * slice_bytes(residual) <= addend_.size());
    return {addend_.data(), residual.rows, residual.cols};
  }

  void all_reduce(const Matrix& residual) override {
    if (shards_ == 1 || residual.rows == 0) return;
    const Matrix sum = addend(residual);
    device_.record([&](Step& step) {
      // Two numbers have one sum in either order.
      if (shards_ > 2 && step.kind().exact) {
        record_sum_in_order(step, sum);
      } else {
        step.call<enqueue>(Call{&*stage_, {Kind::kAllReduce, addend_.data(), message_bytes(sum)}});
      }
      const Rows rows = step.rows(sum.rows);
      launch_settle(step, rows.bucket, {rows.count, residual.row(0), sum.row(0), sum.cols});
    });
  }

  void all_gather(const Matrix& part, std::span<const int> widths, const Matrix& whole) override {
    SLUICE_CHECK(std::ssize(widths) == shards_ && widths[shard_] == part.cols);
    SLUICE_CHECK(std::reduce(widths.begin(), widths.end()) == whole.cols);
    SLUICE_CHECK(part.rows == whole.rows && part.type == whole.type);
    if (part.rows == 0) return;
    if (shards_ == 1) return device_.record([&](Step& step) { record_copy(step, part, whole); });

    const Matrix widest{nullptr, part.rows, std::ranges::max(widths), part.type};
    device_.record([&](Step& step) {
      record_copy(step, part, on_wire(widest, shard_));
      step.call<enqueue>(Call{&*stage_, {Kind::kAllGather, wire_.data(), message_bytes(widest)}});
      for (int shard = 0, first = 0; shard < shards_; first += widths[shard++]) {
        Matrix piece = on_wire(widest, shard);
        piece.cols = widths[shard];
        record_copy(step, piece, widest.row_bytes(), whole, first);
      }
    });
  }

  // NCCL wants both ends of a captured transfer to replay the graphs of one capture. The shards of
  // a stage do, since their steps are alike, but two stages do not.
  void send(const Matrix& matrix) override {
    if (matrix.rows == 0 || matrix.cols == 0) return;
    device_.record([&](Step& step) {
      record_copy(step, matrix, on_wire(matrix));
      step.call_uncaptured<enqueue>(pass(Kind::kSend, matrix));
    });
  }

  void receive(const Matrix& matrix) override {
    if (matrix.rows == 0 || matrix.cols == 0) return;
    device_.record([&](Step& step) {
      step.call_uncaptured<enqueue>(pass(Kind::kReceive, matrix));
      record_copy(step, on_wire(matrix), matrix);
    });
  }

  void abort() noexcept override { alarm_->raise("the exchange between ranks was aborted"); }

 private:
  std::size_t slice_bytes(const Matrix& residual) const {
    return round_up(ceil_div<std::size_t>(message_bytes(residual), shards_), kAlignment);
  }

  std::size_t addend_bytes(const Traffic& traffic) const {
    return shards_ == 1 ? 0 : shards_ * slice_bytes(traffic.residual);
  }

  std::size_t wire_bytes(const Traffic& traffic) const {
    std::size_t most = shards_ * slice_bytes(traffic.residual);
    for (const Matrix& part : traffic.parts) most = std::max(most, shards_ * message_bytes(part));
    return most;
  }

  // One of a row of messages of this shape.
  Matrix on_wire(Matrix shape, int index = 0) const {
    SLUICE_CHECK((index + 1) * message_bytes(shape) <= wire_.size());
    shape.data = wire_.data() + index * message_bytes(shape);
    return shape;
  }

  Call pass(Kind kind, const Matrix& matrix) const {
    SLUICE_CHECK(pipeline_.has_value());
    return {&*pipeline_, {kind, wire_.data(), message_bytes(matrix)}};
  }

  // Each shard sums one slice of everyone's addends, and hands the result round.
  void record_sum_in_order(Step& step, const Matrix& sum) const {
    const std::size_t bytes = slice_bytes(sum);
    const std::size_t floats = bytes / sizeof(float);
    step.call<enqueue>(Call{&*stage_, {Kind::kAllToAll, addend_.data(), bytes, wire_.data()}});
    launch_sum(step, {wire_.data<float>(), sum.row(0) + shard_ * floats, floats, shards_});
    step.call<enqueue>(Call{&*stage_, {Kind::kAllGather, addend_.data(), bytes}});
  }

  // NCCL connects ranks, and takes memory, at the first transfer of each kind and class of size.
  // That should come before the cache takes what is free, and before any capture.
  void warm_up(const Membership& place) const {
    constexpr std::size_t kSmall = 1 << 10;
    constexpr std::size_t kLarge = 1 << 20;
    const Buffer buffer = allocate_zeros(2 * kLarge);
    const Stream stream = make_stream();
    const auto run = [&](const Communicator& group, Kind kind, std::size_t bytes) {
      group.enqueue({kind, buffer.data(), bytes, buffer.data() + kLarge}, stream.get());
    };
    for (const std::size_t bytes : {kSmall, kLarge}) {
      const std::size_t piece = round_up<std::size_t>(bytes / 2 / shards_, kAlignment);
      if (shards_ > 1) run(*stage_, Kind::kAllReduce, bytes);
      if (shards_ > 1) run(*stage_, Kind::kAllGather, piece);
      if (shards_ > 2) run(*stage_, Kind::kAllToAll, piece);
      if (place.stage > 0) run(*pipeline_, Kind::kReceive, bytes);
      if (place.stage + 1 < place.stages) run(*pipeline_, Kind::kSend, bytes);
    }
    check(cudaStreamSynchronize(stream.get()), "reach the other ranks");
    alarm_->check();
  }

  Recorder& device_;
  int shard_;
  int shards_;
  std::string version_;
  Buffer addend_;  // zeros between operations, past the rows too
  Buffer wire_;
  std::shared_ptr<Alarm> alarm_ = std::make_shared<Alarm>();
  std::optional<Communicator> stage_;     // the shards of this stage
  std::optional<Communicator> pipeline_;  // this shard of each stage
};

}  // namespace

std::unique_ptr<Collectives> make_collectives(Recorder& device, const Membership& membership,
                                              Rendezvous& rendezvous) {
  return std::make_unique<NcclCollectives>(device, membership, rendezvous);
}

}  // namespace sluice::kernels::cuda
