#include <algorithm>
#include <random>

#include "engine/checkpoint/checkpoint.h"

namespace sluice::engine {
namespace {

using kernels::DType;

// Tensors are cut from an endless repetition of this many values. As it is prime, rows differ.
constexpr std::size_t kPeriod = 262'139;
constexpr float kAmplitude = 0.035F;  // a standard deviation of 0.02, as transformers initializes

DType dtype_of(const Config& config) {
  const std::string name = config.text("dtype", config.text("torch_dtype", "bfloat16"));
  if (name == "float32") return DType::kF32;
  return name == "float16" ? DType::kF16 : DType::kBF16;
}

class Dummy final : public Checkpoint {
 public:
  explicit Dummy(DType type) : type_(type), noise_(kPeriod * size_of(type)), one_(size_of(type)) {
    std::vector<float> values(kPeriod);
    for (float& value : values) value = (static_cast<float>(random_()) * 0x1p-31F - 1) * kAmplitude;
    encode(type, values, noise_);
    encode(type, std::vector{1.0F}, one_);
  }

  bool contains(const std::string& /*name*/) const override { return false; }

  Tensor take(const std::string& name, const Shape& shape) override {
    const bool is_norm_scale = shape.size() == 1 && name.ends_with(".weight");
    const std::span<const std::byte> pattern = is_norm_scale ? one_ : noise_;
    const std::size_t phase = random_() % kPeriod * size_of(type_);
    return {name, type_, [pattern, phase](std::uint64_t offset, std::span<std::byte> out) {
              for (std::size_t at = (phase + offset) % pattern.size(); !out.empty(); at = 0) {
                const std::size_t count = std::min(out.size(), pattern.size() - at);
                std::ranges::copy(pattern.subspan(at, count), out.begin());
                out = out.subspan(count);
              }
            }};
  }

  void check_nothing_left() const override {}

 private:
  DType type_;
  std::mt19937 random_;
  std::vector<std::byte> noise_;
  std::vector<std::byte> one_;
};

}  // namespace

std::unique_ptr<Checkpoint> make_dummy_checkpoint(const Config& config) {
  return std::make_unique<Dummy>(dtype_of(config));
}

}  // namespace sluice::engine
