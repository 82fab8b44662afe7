// What an operator may choose about scheduling. None of it changes an answer.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

namespace sluice::scheduler {

class Drafter;

// In which order one tenant's requests start. Tenants take turns under all of them.
enum class Order : std::uint8_t {
  kArrival,   // Request::priority is not read
  kPriority,  // then arrival
  kShortest,  // priority, then estimated work, with ageing
};

struct Speculation {
  std::shared_ptr<Drafter> drafter;  // none turns it off; it serves one scheduler
  int max_guesses = 0;               // for one stream in one step; at most kMostGuesses
  bool adaptive = true;              // if not, guesses are verified whether or not they pay
};

struct Policy {
  Order order = Order::kPriority;
  // How long a step should take while any stream waits for it.
  std::optional<std::chrono::milliseconds> inter_token_target;
  bool overlaps_steps = true;  // where the executor can; a pipeline always does
  Speculation speculation;
};

}  // namespace sluice::scheduler
