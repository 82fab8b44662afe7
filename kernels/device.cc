#include "kernels/device.h"

#include <vector>

namespace sluice::kernels {

Buffer Device::upload(std::span<const float> values, DType type) {
  std::vector<std::byte> bytes(values.size() * size_of(type));
  encode(type, values, bytes);
  Buffer buffer = allocate(bytes.size());
  write(buffer.data(), bytes);
  return buffer;
}

void Device::upload(const InputTransform& inputs, Weight& weight) {
  weight.input_order = allocate(inputs.order.size_bytes());
  write(weight.input_order.data(), std::as_bytes(inputs.order));
  weight.input_scales = upload(inputs.scales);
  weight.input_signs = upload(inputs.signs);
}

void Device::download(const void* values, std::span<float> out, DType type) {
  std::vector<std::byte> bytes(out.size() * size_of(type));
  read(values, bytes);
  decode(type, bytes, out);
}

StepTicket Device::launch() {
  finish();
  return 0;
}

}  // namespace sluice::kernels
