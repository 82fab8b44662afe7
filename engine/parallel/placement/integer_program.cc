#include "engine/parallel/placement/integer_program.h"

#include <coin/Cbc_C_Interface.h>
#include <dlfcn.h>

#include <algorithm>
#include <memory>
#include <string>

#include "base/error.h"

namespace sluice::engine {
namespace {

void* open_cbc() {
  for (const char* name : {"libCbcSolver.so.3", "libCbcSolver.so.3.1", "libCbcSolver.so"}) {
    if (void* library = ::dlopen(name, RTLD_NOW)) return library;
  }
  throw Error("the CBC solver is needed; install coinor-libcbc-dev ({})", ::dlerror());
}

void* find_in_cbc(const char* name) {
  static void* const kLibrary = open_cbc();
  void* function = ::dlsym(kLibrary, name);
  if (function == nullptr) throw Error("the installed CBC lacks {}; 2.10 is needed", name);
  return function;
}

#define CBC(name) reinterpret_cast<decltype(&Cbc_##name)>(find_in_cbc("Cbc_" #name))

}  // namespace

int IntegerProgram::add_constraint(double lower, double upper) {
  lowers_.push_back(lower);
  uppers_.push_back(upper);
  return static_cast<int>(lowers_.size()) - 1;
}

void IntegerProgram::add_variable(const Variable& variable, std::span<const Entry> entries) {
  variables_.push_back(variable);
  for (const auto& [constraint, coefficient] : entries) {
    if (coefficient == 0) continue;
    constraints_.push_back(constraint);
    coefficients_.push_back(coefficient);
  }
  starts_.push_back(static_cast<int>(constraints_.size()));
}

std::optional<std::vector<double>> IntegerProgram::minimize(double seconds) const {
  const auto all = [this](double Variable::* field) {
    std::vector<double> values(variables_.size());
    std::ranges::transform(variables_, values.begin(), field);
    return values;
  };
  const std::unique_ptr<Cbc_Model, decltype(&Cbc_deleteModel)> owner(CBC(newModel)(),
                                                                     CBC(deleteModel));
  Cbc_Model* model = owner.get();
  const int count = static_cast<int>(variables_.size());
  CBC(loadProblem)(model, count, static_cast<int>(lowers_.size()), starts_.data(),
                   constraints_.data(), coefficients_.data(), all(&Variable::lower).data(),
                   all(&Variable::upper).data(), all(&Variable::cost).data(), lowers_.data(),
                   uppers_.data());
  std::vector<int> integers;
  std::vector<double> start;
  for (int index = 0; index < count; ++index) {
    if (!variables_[index].integer) continue;
    CBC(setInteger)(model, index);
    integers.push_back(index);
    start.push_back(variables_[index].start);
  }
  CBC(setMIPStartI)(model, static_cast<int>(integers.size()), integers.data(), start.data());

  CBC(setLogLevel)(model, 0);
  const std::string limit = std::to_string(seconds);
  // Cuts and preprocessing cost these small, symmetric programs more than they save.
  for (const auto& [name, value] : {std::pair{"maxNodes", "500"},
                                    {"ratioGap", "0.001"},
                                    {"cuts", "off"},
                                    {"preprocess", "off"},
                                    {"timeMode", "elapsed"},
                                    {"seconds", limit.c_str()}}) {
    CBC(setParameter)(model, name, value);
  }
  CBC(solve)(model);
  const double* best = CBC(bestSolution)(model);
  if (best == nullptr) return std::nullopt;
  return std::vector(best, best + count);
}

}  // namespace sluice::engine
