// Ranks as threads of one test, and what every kind of Collectives must do.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "kernels/collectives.h"
#include "kernels/harness/random.h"
#include "kernels/harness/tensor.h"
#include "tests/support/catch.h"

namespace sluice::test {

using Floats = std::vector<float>;

class MemoryRendezvous final : public kernels::Rendezvous {
 public:
  void set(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    values_[key] = value;
    changed_.notify_all();
  }

  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, std::chrono::minutes(2), [&] { return values_.contains(key); })) {
      throw Error("nobody set {}", key);
    }
    return values_[key];
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

struct Rank {
  // Adds `values` to the addend of `residual`, as a layer would.
  void contribute(const kernels::Matrix& residual, const kernels::Matrix& values) const {
    std::vector<std::int32_t> rows(values.rows);
    std::iota(rows.begin(), rows.end(), 0);
    device->run(kernels::Gather{values, rows, collectives->addend(residual)});
  }

  int index = 0;
  kernels::Membership place;
  std::unique_ptr<kernels::Device> device;
  std::unique_ptr<kernels::Collectives> collectives;
};

class Ranks {
 public:
  static constexpr int kRows = 5;
  static constexpr int kCols = 1031;  // more than a block of a kernel takes, and a prime

  // `open` gives a rank its device and its collectives.
  Ranks(int shards, int stages, const std::function<void(Rank&, kernels::Rendezvous&)>& open)
      : ranks_(static_cast<std::size_t>(shards) * stages) {
    MemoryRendezvous rendezvous;
    for (int i = 0; i < size(); ++i) ranks_[i] = {i, {i % shards, shards, i / shards, stages}};
    run([&](Rank& rank) {
      open(rank, rendezvous);
      rank.device->reserve({.rows = kRows});
      rank.collectives->reserve({{nullptr, kRows, kCols}, {{nullptr, kRows, kCols}}});
    });
  }

  int size() const { return static_cast<int>(ranks_.size()); }
  Rank& operator[](int index) { return ranks_[index]; }

  // Calls `work` for all ranks at once, and returns what each threw, or "".
  std::vector<std::string> errors_of(const std::function<void(Rank&)>& work) {
    std::vector<std::string> errors(ranks_.size());
    std::vector<std::jthread> threads;
    threads.reserve(ranks_.size());
    for (Rank& rank : ranks_) {
      threads.emplace_back([&] {
        try {
          work(rank);
        } catch (const Error& error) {
          errors[rank.index] = error.what();
        }
      });
    }
    threads.clear();
    return errors;
  }

  void run(const std::function<void(Rank&)>& work) {
    REQUIRE(errors_of(work) == std::vector<std::string>(ranks_.size()));
  }

  std::vector<Floats> results_of(const std::function<Floats(Rank&)>& work) {
    std::vector<Floats> results(ranks_.size());
    run([&](Rank& rank) { results[rank.index] = work(rank); });
    return results;
  }

 private:
  std::vector<Rank> ranks_;
};

// Of unlike magnitudes, so that the order of a sum shows in its bits.
inline Floats values_of(int seed, int cols = Ranks::kCols) {
  kernels::harness::Random random(seed + 1);
  Floats values = random.values(static_cast<std::size_t>(Ranks::kRows) * cols, 1);
  for (float& value : values) value *= 1 + random.within(100);
  return values;
}

inline constexpr int kResidualSeed = 99;

// Each rank's residual after an all-reduce, done in steps of `piece` rows. A second all-reduce with
// no contribution follows in each step, and changes nothing if the addend was left as zeros.
inline std::vector<Floats> reduced(Ranks& ranks, int piece, kernels::StepKind kind) {
  using namespace kernels::harness;
  return ranks.results_of([&](Rank& rank) {
    const Tensor own(*rank.device, values_of(rank.index), Ranks::kCols);
    const Tensor residual(*rank.device, values_of(kResidualSeed), Ranks::kCols);
    in_steps(*rank.device, Ranks::kRows, piece, kind, [&](int first, int count) {
      const kernels::Matrix rows = residual.matrix().slice(first, count);
      rank.contribute(rows, own.matrix().slice(first, count));
      rank.collectives->all_reduce(rows);
      rank.collectives->all_reduce(rows);
      rank.collectives->all_reduce(rows.slice(0, 0));
    });
    return residual.values();
  });
}

inline Floats summed_in_order(const kernels::Membership& place) {
  Floats sum = values_of(place.stage * place.shards);
  const auto add = [&](int seed) {
    std::ranges::transform(sum, values_of(seed), sum.begin(), std::plus());
  };
  for (int shard = 1; shard < place.shards; ++shard) add(place.stage * place.shards + shard);
  add(kResidualSeed);
  return sum;
}

inline void check_exact_sums(Ranks& ranks) {
  for (const auto& [piece, decode] : {std::pair{Ranks::kRows, false}, {3, true}, {1, false}}) {
    const std::vector<Floats> sums = reduced(ranks, piece, {.exact = true, .decode = decode});
    for (int i = 0; i < ranks.size(); ++i) {
      CAPTURE(i, piece);
      CHECK((sums[i] == summed_in_order(ranks[i].place)));
    }
  }
}

inline void check_gather(Ranks& ranks, const std::vector<int>& widths, kernels::DType type) {
  using namespace kernels::harness;
  const int cols = std::reduce(widths.begin(), widths.end());
  const auto columns = [&](int first, int count) {
    Floats values(static_cast<std::size_t>(Ranks::kRows) * count);
    for (int i = 0; i < std::ssize(values); ++i) {
      values[i] = static_cast<float>((i / count * 37 + first + i % count) % 251);
    }
    return values;
  };
  const std::vector<Floats> wholes = ranks.results_of([&](Rank& rank) {
    const int shard = rank.place.shard;
    const int first = std::reduce(widths.begin(), widths.begin() + shard);
    const kernels::Buffer own = rank.device->upload(columns(first, widths[shard]), type);
    const kernels::Matrix part{own.data(), Ranks::kRows, widths[shard], type};
    const Tensor whole = Tensor::poisoned(*rank.device, Ranks::kRows, cols, type);
    in_steps(*rank.device, Ranks::kRows, 3, {.decode = true}, [&](int row, int count) {
      rank.collectives->all_gather(part.slice(row, count), widths,
                                   whole.matrix().slice(row, count));
    });
    return whole.values();
  });
  for (const Floats& whole : wholes) CHECK((whole == columns(0, cols)));
}

// Each shard's values go from the first stage to the last, in steps that differ in kind.
inline void check_relay(Ranks& ranks) {
  using namespace kernels::harness;
  const std::vector<Floats> held = ranks.results_of([&](Rank& rank) {
    const Tensor rows(*rank.device, values_of(rank.index), Ranks::kCols);
    const int stage = rank.place.stage;
    in_steps(*rank.device, Ranks::kRows, 3, {.decode = stage != 1}, [&](int first, int count) {
      const kernels::Matrix piece = rows.matrix().slice(first, count);
      if (stage > 0) rank.collectives->receive(piece);
      if (stage + 1 < rank.place.stages) rank.collectives->send(piece);
    });
    return rows.values();
  });
  for (int i = 0; i < ranks.size(); ++i) CHECK((held[i] == values_of(ranks[i].place.shard)));
}

inline void reduce_once(Rank& rank, int rows = Ranks::kRows, kernels::StepKind kind = {}) {
  const kernels::harness::Tensor residual(*rank.device, values_of(0), Ranks::kCols);
  rank.device->begin(kind);
  rank.collectives->all_reduce(residual.matrix().slice(0, rows));
  rank.device->finish();
}

// Rank 1 never comes, and has rank 0 aborted instead.
inline void check_abort(Ranks& ranks) {
  const auto errors = ranks.errors_of([&](Rank& rank) {
    if (rank.index == 0) return reduce_once(rank, 1, {.decode = true});
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    ranks[0].collectives->abort();
  });
  CHECK_THAT(errors[0], ContainsSubstring("aborted"));
  CHECK_THROWS_WITH(reduce_once(ranks[0]), ContainsSubstring("aborted"));
}

}  // namespace sluice::test
