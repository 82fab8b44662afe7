// What a device must do: come close to the reference, and give the same bits however the work is
// cut. Faults of the device are not caught here, and arrive as Error.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/harness/cases.h"

namespace sluice::kernels::harness {

struct Verdict {
  double error = 0;     // the largest, as a share of the tolerance
  bool exact = true;    // every way of cutting the work gave the same bits
  std::string failure;  // what went wrong first, and in which case; empty if nothing did

  // Keeps the worst of both.
  void add(const Verdict& other);
};

// The runs that follow the first, which is exact and takes everything at once.
struct Trials {
  // Each must give the first run's bits. A piece of 1 is run as decode steps.
  std::vector<int> pieces = {1, 5};
  // Also try the kernels that promise less, if the device has any, against the reference.
  bool inexact = true;
};

bool same_bits(std::span<const float> a, std::span<const float> b);

// For every case but ChoiceCase.
template <class Case>
Verdict check(Device& device, const Case& problem, const Trials& trials = {});

// Runs the rows as one operation, and then each alone.
Verdict check_choices(Device& device, std::span<const ChoiceCase> rows);

}  // namespace sluice::kernels::harness
