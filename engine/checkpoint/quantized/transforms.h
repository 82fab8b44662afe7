// The transforms of compressed-tensors. Those on weights were folded in before saving. Those on a
// module's inputs run with the model, and can if they are a fast Hadamard transform between signs.
#pragma once

#include "engine/checkpoint/quantized/packed_matrix.h"
#include "engine/checkpoint/quantized/targets.h"

namespace sluice::engine::quantized {

class Transforms {
 public:
  // Throws Error, naming the key, at any other transform that would have to run.
  explicit Transforms(const Config& transform_config);

  bool rotates(const std::string& module) const;
  void apply(const Module& module, PackedMatrix& matrix);

 private:
  struct Rotation {
    std::string tensor;  // under a module
    int size = 0;        // 0 is all of its inputs
    bool inverse = false;
    Targets targets;
    Targets ignored;

    bool meets(const std::string& module) const {
      return targets.contains(module) && !ignored.contains(module);
    }
  };

  // matrix[i][j] = rows[i] * sylvester[i][j] * cols[j]
  struct Signs {
    std::vector<float> rows;
    std::vector<float> cols;
  };

  static Signs factorize(const RawTensor& matrix);
  const Signs& take_signs(const Module& module, const std::string& tensor, int size);

  std::vector<Rotation> rotations_;
  std::map<std::string, Signs> verified_;  // by the tensor's full name
};

}  // namespace sluice::engine::quantized
