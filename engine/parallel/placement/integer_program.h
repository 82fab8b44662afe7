#pragma once

#include <optional>
#include <span>
#include <vector>

namespace sluice::engine {

// A mixed-integer linear program, solved by CBC. The library is loaded on first use, because it
// brings a BLAS whose threads and start-up time a server has no use for.
class IntegerProgram {
 public:
  struct Entry {
    int constraint;
    double coefficient;
  };

  struct Variable {
    double lower = 0;
    double upper = 1;
    bool integer = true;
    double cost = 0;
    double start = 0;  // in a solution that is known already
  };

  // Bounds the sum of its entries. Constraints and variables are each numbered from 0.
  int add_constraint(double lower, double upper);
  void add_variable(const Variable& variable, std::span<const Entry> entries);

  // The cheapest solution found in a fixed number of nodes, which is the same every time unless
  // `seconds` run out first. Throws Error if CBC is not installed.
  std::optional<std::vector<double>> minimize(double seconds) const;

 private:
  std::vector<Variable> variables_;
  std::vector<double> lowers_;
  std::vector<double> uppers_;
  // The matrix, by variable.
  std::vector<int> starts_{0};
  std::vector<int> constraints_;
  std::vector<double> coefficients_;
};

}  // namespace sluice::engine
