// The kernels and variables that a program registers at start-up. PTX is parsed on first use.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/gpusim/machine/launch.h"

namespace sim {

// What nvcc embedded for one source file.
class Image {
 public:
  explicit Image(const void* fat_binary);

  // Of the newest PTX that the simulated card can run. Refuses if there is none.
  const Module& module();
  int target();
  // Allocates and initializes the variable on first use.
  std::uint64_t address_of(const Variable& variable, int device);

 private:
  struct Ptx {
    std::string_view text;
    int target;     // 80 for sm_80
    bool specific;  // as for sm_90a, which runs on no other architecture
    std::optional<Module> module;
  };

  Ptx& choose();

  std::vector<Ptx> versions_;
  std::map<std::pair<const Variable*, int>, std::uint64_t> addresses_;
};

struct Kernel {
  // One for each module and device that the kernel was used with.
  struct Loaded {
    Program program;
    KernelCounts counts;
    int max_dynamic_shared_bytes;
  };

  // For the current device. Throws Fault if the PTX is unsupported.
  Loaded& load();

  Image* image;
  std::string symbol;
  std::string name;
  bool launched = false;
  std::map<std::pair<const Module*, int>, Loaded> loaded;
};

struct Registry {
  struct NamedVariable {
    Image* image;
    std::string name;
  };

  // Refuses what is not a kernel's host stub.
  Kernel& find(const void* stub);

  std::deque<Image> images;
  std::deque<Kernel> kernels;
  std::map<const void*, Kernel*> stubs;
  std::map<const void*, NamedVariable> variables;
};

Registry& registry();

inline constexpr int kDefaultSharedBytes = 48 << 10;

}  // namespace sim
