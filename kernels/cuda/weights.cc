#include "kernels/cuda/weights.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/linear/layout.h"
#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/quantized/quantized.h"
#include "kernels/cuda/runtime/memory.h"

namespace sluice::kernels::cuda {
namespace {

// The parts of a slot are aligned as allocations of their own would be.
std::size_t padded(std::size_t bytes) { return round_up<std::size_t>(bytes, 256); }

// The parts whose sizes may differ between experts come last, so the others lie at equal strides.
Weight place(const WeightSource& source, int architecture,
             FunctionRef<Buffer(std::size_t bytes)> allocate) {
  const WeightShape& shape = source.shape;
  const auto part = [&](std::size_t bytes) { return bytes == 0 ? Buffer{} : allocate(bytes); };
  return {
      .shape = shape,
      .data = part(shape.quantization ? quantized_bytes(shape, architecture) : dense_bytes(shape)),
      .bias = part(source.bias.empty() ? 0 : sizeof(float) * WeightLayout{shape}.features()),
      .input_order = part(source.inputs.order.size_bytes()),
      .input_scales = part(source.inputs.scales.size_bytes()),
      .input_signs = part(source.inputs.signs.size_bytes())};
}

void send(const WeightSource& source, int architecture, const Weight& to, Uploader& uploader) {
  if (source.shape.quantization) {
    send_quantized(source, architecture, to.data.data(), uploader);
  } else {
    send_dense(source, to.data.data(), uploader);
  }
  const std::vector<float> bias = pack_bias(source);
  uploader.send(to.bias.data(), std::as_bytes(std::span(bias)));
  uploader.send(to.input_order.data(), std::as_bytes(source.inputs.order));
  uploader.send(to.input_scales.data(), std::as_bytes(source.inputs.scales));
  uploader.send(to.input_signs.data(), std::as_bytes(source.inputs.signs));
}

Buffer load_directory(std::span<const Weight> experts, Uploader& uploader) {
  std::vector<InputRules> rules(experts.size());
  std::ranges::transform(experts, rules.begin(), input_rules_of);
  const auto bytes = std::as_bytes(std::span(rules));
  Buffer directory = allocate_on_device(bytes.size());
  uploader.send(directory.data(), bytes);
  return directory;
}

}  // namespace

Weight load_weight(const WeightSource& source, int architecture, Uploader& uploader) {
  Weight weight =
      place(source, architecture, [](std::size_t bytes) { return allocate_on_device(bytes); });
  send(source, architecture, weight, uploader);
  return weight;
}

std::size_t slot_bytes(const WeightSource& expert, int architecture) {
  std::size_t total = 0;
  place(expert, architecture, [&](std::size_t bytes) {
    total += padded(bytes);
    return Buffer{};
  });
  return total;
}

ExpertWeights load_experts(std::span<const WeightSource> experts, int architecture,
                           Uploader& uploader) {
  SLUICE_CHECK(!experts.empty() && std::ssize(experts) <= kMaxExperts);
  std::size_t slot = 0;
  for (const WeightSource& expert : experts) {
    SLUICE_CHECK(are_alike(expert.shape, experts.front().shape));
    SLUICE_CHECK(expert.bias.empty() == experts.front().bias.empty());
    slot = std::max(slot, slot_bytes(expert, architecture));
  }

  ExpertWeights all{.share_inputs = share_inputs(experts),
                    .storage = allocate_on_device(experts.size() * slot)};
  for (const WeightSource& expert : experts) {
    std::size_t used = all.each.size() * slot;
    all.each.push_back(place(expert, architecture, [&](std::size_t bytes) {
      return all.storage.borrow(std::exchange(used, used + padded(bytes)), bytes);
    }));
    send(expert, architecture, all.each.back(), uploader);
  }
  if (!all.share_inputs) all.directory = load_directory(all.each, uploader);
  return all;
}

}  // namespace sluice::kernels::cuda
