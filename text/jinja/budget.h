// What one render may use. The account is kept per thread, so that every string and container
// pays for itself and no builtin can forget to. Outside a Budget nothing is limited.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace sluice::text::jinja {

struct Limits {
  // A step is one node evaluated, one element visited or 16 bytes copied or scanned.
  std::size_t steps = 100'000'000;
  // Of nested blocks, expressions, macro calls and values, all counted together.
  int depth = 512;
  // Held at one time by the output and all intermediate values.
  std::size_t bytes = std::size_t{256} << 20;
};

// Enforces `limits` on this thread while it lives. Budgets do not nest.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static bool active();
};

void spend_steps(std::size_t steps = 1);
inline void spend_bytes(std::size_t bytes) { spend_steps(1 + (bytes / 16)); }

// Throws unless `count` more objects of `size` bytes would fit.
void require_room(std::size_t count, std::size_t size = 1);

// One level of recursion, and one step.
class Nesting {
 public:
  Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting();
};

// The bytes that its owner holds.
class Allocation {
 public:
  Allocation() = default;
  Allocation(const Allocation& other) { grow(other.bytes_); }
  Allocation(Allocation&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Allocation& operator=(Allocation other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Allocation();

  void grow(std::size_t bytes);

 private:
  std::size_t bytes_ = 0;
};

}  // namespace sluice::text::jinja
