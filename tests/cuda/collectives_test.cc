#include <dlfcn.h>

#include <cmath>

#include "kernels/cuda/collectives/communicator.h"
#include "kernels/cuda/collectives/kernels.h"
#include "kernels/cuda/collectives/nccl_abi.h"
#include "tests/cuda/support.h"
#include "tests/support/ranks.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::harness;

#ifdef NCCL_MAJOR
// NVIDIA's name for one of our types.
template <class T>
struct Theirs : std::type_identity<T> {};
template <class T>
struct Theirs<T*> : std::type_identity<typename Theirs<T>::type*> {};
template <class Result, class... Args>
struct Theirs<Result(Args...)>
    : std::type_identity<typename Theirs<Result>::type(typename Theirs<Args>::type...)> {};
template <>
struct Theirs<nccl::Result> : std::type_identity<ncclResult_t> {};
template <>
struct Theirs<nccl::Type> : std::type_identity<ncclDataType_t> {};
template <>
struct Theirs<nccl::Reduction> : std::type_identity<ncclRedOp_t> {};
template <>
struct Theirs<nccl::Comm> : std::type_identity<ncclComm> {};
template <>
struct Theirs<nccl::UniqueId> : std::type_identity<ncclUniqueId> {};

template <class Ours>
constexpr bool equals(Ours ours, typename Theirs<Ours>::type theirs) {
  return sizeof ours == sizeof theirs && static_cast<int>(ours) == static_cast<int>(theirs);
}

#define SAME(name) std::is_same_v<Theirs<decltype(nccl::name)>::type, decltype(::name)>
static_assert(SAME(ncclGetVersion) && SAME(ncclGetErrorString) && SAME(ncclGetLastError));
static_assert(SAME(ncclGetUniqueId) && SAME(ncclCommInitRank) && SAME(ncclCommGetAsyncError));
static_assert(SAME(ncclCommAbort) && SAME(ncclAllReduce) && SAME(ncclAllGather));
static_assert(SAME(ncclSend) && SAME(ncclRecv) && SAME(ncclGroupStart));
static_assert(SAME(ncclGroupEnd));
static_assert(sizeof(nccl::UniqueId) == sizeof(ncclUniqueId));
static_assert(equals(nccl::Type::kUint8, ncclUint8) && equals(nccl::Type::kFloat32, ncclFloat32));
static_assert(equals(nccl::Reduction::kSum, ncclSum) &&
              equals(nccl::Result::kSuccess, ncclSuccess));
#endif

bool skipped_without(int gpus) {
  if (gpusim() != nullptr) gpusim()->configure("devices", std::to_string(gpus).c_str());
  if (dlopen("libnccl.so.2", RTLD_LAZY) == nullptr) {
    WARN("skipped: this test needs NCCL");
    return true;
  }
  if (cuda::visible_gpus() >= gpus) return false;
  WARN("skipped: this test needs " << gpus << " GPUs");
  return true;
}

void open_gpu(Rank& rank, Rendezvous& rendezvous) {
  rank.device = cuda::make_device({.gpu = rank.index});
  rank.collectives = cuda::connect(*rank.device, rank.place, rendezvous);
}

// Declare it before the ranks, whose devices are to be left faulted.
struct Faulty {
  ~Faulty() {
    gpusim()->recover();
    gpusim()->configure("patience", "60");
  }
};

struct Call {
  const cuda::Communicator* group;
  cuda::Transfer transfer;
};

void enqueue(const Call& call, cudaStream_t stream) { call.group->enqueue(call.transfer, stream); }

TEST_CASE("One GPU: NCCL runs between kernels, in graphs too, until it is aborted") {
  if (skipped_without(1)) return;
  using Kind = cuda::Transfer::Kind;
  const auto device = cuda::make_device();
  MemoryRendezvous rendezvous;
  const auto alarm = std::make_shared<cuda::Alarm>();
  const cuda::Communicator group("alone", 0, 1, rendezvous, alarm);
  cuda::Step step(cuda::read_traits(), {}, true);
  CHECK_THAT(cuda::nccl_version(), ContainsSubstring("NCCL 2."));

  constexpr int kTerms = 3;
  constexpr std::size_t kSize = std::size_t{Ranks::kRows} * Ranks::kCols;
  const Tensor terms = Tensor::poisoned(*device, kTerms * Ranks::kRows, Ranks::kCols);
  const Tensor inbox = Tensor::poisoned(*device, kTerms * Ranks::kRows, Ranks::kCols);
  const Tensor sum = Tensor::poisoned(*device, Ranks::kRows, Ranks::kCols);
  const Tensor residual = Tensor::poisoned(*device, Ranks::kRows, Ranks::kCols);
  const auto write = [&](const Matrix& to, const Floats& values) {
    device->write(to.data, std::as_bytes(std::span(values)));
  };
  const auto transfer = [&](Kind kind, const Tensor& data) {
    const Matrix& matrix = data.matrix();
    step.call<enqueue>(Call{&group,
                            {kind, matrix.row<std::byte>(0), matrix.rows * matrix.row_bytes(),
                             inbox.matrix().row<std::byte>(0)}});
  };

  // Launched, captured and replayed, each time with other values.
  for (const int turn : {0, 1, 2}) {
    for (int i = 0; i < kTerms; ++i) {
      write(terms.matrix().slice(i * Ranks::kRows, Ranks::kRows), values_of(turn * kTerms + i));
    }
    write(residual.matrix(), values_of(kResidualSeed));
    step.begin({.decode = turn > 0});
    transfer(Kind::kAllToAll, terms);
    cuda::launch_sum(step, {inbox.matrix().row(0), sum.matrix().row(0), kSize, kTerms});
    transfer(Kind::kAllGather, sum);
    transfer(Kind::kAllReduce, sum);
    const cuda::Rows rows = step.rows(Ranks::kRows);
    cuda::launch_settle(step, rows.bucket,
                        {rows.count, residual.matrix().row(0), sum.matrix().row(0), Ranks::kCols});
    step.finish();
    CHECK((residual.values() == summed_in_order({.shards = kTerms, .stage = turn})));
    CHECK((sum.values() == Floats(kSize)));
  }

  // By then the abort is waiting for the graph to go, which must not hold up the next call.
  alarm->raise("enough");
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  transfer(Kind::kAllReduce, sum);
  CHECK_THROWS_WITH(step.finish(), "enough");
}

TEST_CASE("One GPU: a lone shard gathers its own part, and fails after an abort", "[sanitize]") {
  if (skipped_without(1)) return;
  Ranks ranks(1, 1, open_gpu);
  check_gather(ranks, {Ranks::kCols}, DType::kF32);
  check_gather(ranks, {Ranks::kCols}, DType::kBF16);
  ranks[0].collectives->abort();
  CHECK_THROWS_WITH(ranks[0].device->finish(), ContainsSubstring("aborted"));
}

TEST_CASE("One GPU: another that is not there is refused") {
  CHECK_THROWS_WITH(cuda::make_device({.gpu = cuda::visible_gpus()}),
                    ContainsSubstring("is needed, counting from 0"));
}

TEST_CASE("An exact step sums shards in order, whatever the batch") {
  const auto [shards, stages] = GENERATE(std::pair{2, 1}, std::pair{3, 1}, std::pair{4, 2});
  if (skipped_without(shards * stages)) return;
  Ranks ranks(shards, stages, open_gpu);
  check_exact_sums(ranks);
}

TEST_CASE("Other steps leave the order to NCCL") {
  if (skipped_without(4)) return;
  Ranks ranks(4, 1, open_gpu);
  const std::vector<Floats> sums = reduced(ranks, Ranks::kRows, {.exact = false, .decode = true});
  for (const Floats& sum : sums) CHECK((sum == sums[0]));
  // Two orders round four times each, and no partial sum reaches 512.
  constexpr float kBound = 8 * 0x1p-16F;
  CHECK(std::ranges::equal(sums[0], summed_in_order(ranks[0].place),
                           [](float a, float b) { return std::abs(a - b) <= kBound; }));
  if (gpusim() != nullptr) CHECK((reduced(ranks, 1, {.exact = false})[0] != sums[0]));
}

TEST_CASE("Parts of any width are gathered") {
  if (skipped_without(3)) return;
  Ranks ranks(3, 1, open_gpu);
  check_gather(ranks, {Ranks::kCols, 7, 300}, DType::kF32);
  check_gather(ranks, {5, 0, 2}, DType::kF16);
}

TEST_CASE("Rows pass from stage to stage") {
  const auto [shards, stages] = GENERATE(std::pair{1, 2}, std::pair{2, 3});
  if (skipped_without(shards * stages)) return;
  Ranks ranks(shards, stages, open_gpu);
  check_relay(ranks);
}

TEST_CASE("Decode steps of one bucket replay their collectives from one graph") {
  if (skipped_on_hardware() || skipped_without(2)) return;
  Ranks ranks(2, 1, open_gpu);
  gpusim()->reset();
  ranks.run([](Rank& rank) {
    const Tensor residual(*rank.device, values_of(0), Ranks::kCols);
    for (const int rows : {3, 4, 3}) {
      rank.device->begin({.decode = true});
      rank.collectives->all_reduce(residual.matrix().slice(0, rows));
      rank.device->finish();
    }
  });
  CHECK(gpusim()->calls("ncclAllReduce") == 2);
  CHECK(gpusim()->calls("cudaGraphLaunch") == 6);
}

TEST_CASE("An abort ends a wait, and all later operations") {
  if (skipped_without(2)) return;
  Ranks ranks(2, 1, open_gpu);
  check_abort(ranks);
}

TEST_CASE("A rank that stalls holds all up until they are aborted") {
  if (skipped_on_hardware() || skipped_without(2)) return;
  Ranks ranks(2, 1, open_gpu);
  gpusim()->configure("inject", "rank-stall:1");
  gpusim()->reset();
  const std::jthread watchdog([&] {
    while (gpusim()->calls("cudaGraphLaunch") < 2) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    for (const int rank : {0, 1}) ranks[rank].collectives->abort();
  });
  const auto errors = ranks.errors_of([](Rank& rank) { reduce_once(rank, 1, {.decode = true}); });
  for (const std::string& error : errors) CHECK_THAT(error, ContainsSubstring("aborted"));
}

TEST_CASE("When a rank is lost, the others fail by themselves") {
  if (skipped_on_hardware() || skipped_without(3)) return;
  const Faulty faulty;
  Ranks ranks(3, 1, open_gpu);
  gpusim()->configure("inject", "rank-lost:2");
  const auto errors = ranks.errors_of([](Rank& rank) { reduce_once(rank, 1, {.decode = true}); });
  CHECK(std::ranges::count_if(errors, [](const std::string& error) {
          return error.starts_with("NCCL failed to reach another rank");
        }) >= 2);
  CHECK(std::ranges::count(errors, "") == 0);
}

TEST_CASE("The simulator reports what would hang or corrupt") {
  if (skipped_on_hardware() || skipped_without(4)) return;
  const Faulty faulty;
  Ranks ranks(2, 2, open_gpu);
  const auto expect = [&](const std::string& fault, const std::function<void(Rank&)>& work) {
    CHECK_THAT(ranks.errors_of(work)[0], ContainsSubstring("the GPU failed"));
    CHECK_THAT(gpusim()->fault(), ContainsSubstring(fault));
  };

  SECTION("sizes differ") {
    expect("mismatched", [](Rank& rank) { reduce_once(rank, 1 + rank.place.shard); });
  }
  SECTION("only one side is in a graph") {
    expect("from capture 1", [](Rank& rank) { reduce_once(rank, 1, {.decode = rank.index == 0}); });
  }
  SECTION("four ranks wait in a circle, across communicators") {
    expect("misordered", [](Rank& rank) {
      const Tensor rows(*rank.device, values_of(0), Ranks::kCols);
      if (rank.index == 1) rank.collectives->send(rows.matrix());
      if (rank.index == 2) rank.collectives->receive(rows.matrix());
      rank.collectives->all_reduce(rows.matrix());
      rank.device->finish();
    });
  }
  SECTION("a rank never comes") {
    gpusim()->configure("patience", "1");
    expect("abandoned", [](Rank& rank) {
      if (rank.index == 0) reduce_once(rank);
    });
  }
}

}  // namespace
}  // namespace sluice::test
