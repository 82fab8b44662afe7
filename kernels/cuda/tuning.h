// How a GPU's choice of kernels can be overruled. This header needs no CUDA toolkit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace sluice::kernels::cuda {

// One way to cut a product into blocks.
struct Cut {
  static constexpr int kWgmma = -1;

  int tile = 0;        // in kTiles, or for a quantized weight, kPanelTiles; or else kWgmma
  bool split = false;  // each segment has a block of its own

  bool operator==(const Cut&) const = default;
};

struct Tuning {
  bool portable = false;    // no wgmma or TMA, and no kernel starts before the last has ended
  int multiprocessors = 0;  // products are planned for so many, rather than for those there are
  // For every product that has a kernel of that tile. It is for timing: on sm_90, FP8 has other
  // bits by wgmma than in the other tiles.
  std::optional<Cut> cut;
};

struct Candidate {
  Cut cut;
  std::string name;
  bool planned = false;  // it is what an exact step would take
};

// A CUDA device is also this.
class Tunable {
 public:
  // Null for any other device.
  static Tunable* of(Device& device) { return dynamic_cast<Tunable*>(&device); }

  // Call it between steps: it drops whatever is recorded. Weights need not be loaded again.
  virtual void tune(const Tuning& tuning) = 0;
  // Whether `portable` would change anything.
  virtual bool is_specialized() const = 0;
  // Every cut of a product whose rows go to `experts` weights of that shape, or to one.
  virtual std::vector<Candidate> candidates(const WeightShape& shape, int rows,
                                            int experts) const = 0;

 protected:
  ~Tunable() = default;
};

}  // namespace sluice::kernels::cuda
