#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace sim {

// Chooses among the orders that CUDA leaves open. Seed 0 keeps ascending order, 1 reverses it, and
// other seeds shuffle, differently at each call.
class Order {
 public:
  explicit Order(std::uint64_t seed = 0, std::uint64_t salt = 0)
      : seed_(seed), state_(seed * 0x9e3779b97f4a7c15 + salt) {}

  template <class Items>
  void arrange(Items& items) {
    const std::size_t size = items.size();
    if (seed_ == 1) {
      for (std::size_t i = 0; i < size / 2; ++i) std::swap(items[i], items[size - 1 - i]);
    } else if (seed_ != 0) {
      for (std::size_t i = size; i > 1; --i) std::swap(items[i - 1], items[next() % i]);
    }
  }

 private:
  std::uint64_t next() {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return state_ >> 33;
  }

  std::uint64_t seed_;
  std::uint64_t state_;
};

}  // namespace sim
