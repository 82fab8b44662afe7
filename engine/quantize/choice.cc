#include "engine/quantize/choice.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace sluice::engine {
namespace {

struct MethodName {
  std::string_view name;
  std::string_view method;
};

// Some of vLLM's names also choose a kernel, which here is the device's business. "fp8" is missing
// because it is a format's name too.
constexpr auto kMethodNames = std::to_array<MethodName>({
    {"awq", "awq"},
    {"awq_marlin", "awq"},
    {"compressed-tensors", "compressed-tensors"},
    {"gguf", "gguf"},
    {"gptq", "gptq"},
    {"gptq_marlin", "gptq"},
    {"modelopt", "modelopt"},
    {"modelopt_fp4", "modelopt"},
    {"quark", "quark"},
});

const MethodName* find_method(std::string_view name) {
  const auto* found = std::ranges::find(kMethodNames, name, &MethodName::name);
  return found == kMethodNames.end() ? nullptr : found;
}

}  // namespace

void check_quantization(std::string_view choice) {
  if (find_method(choice) == nullptr) Scheme::parse(choice);
}

std::optional<Scheme> scheme_to_apply(std::string_view choice, std::string_view method) {
  if (choice.empty() || choice == method) return std::nullopt;
  const MethodName* named = find_method(choice);
  if (named == nullptr) return Scheme::parse(choice);
  if (named->method == method) return std::nullopt;
  if (method.empty()) {
    throw Error(
        "{} names a kind of checkpoint, but this one is not quantized; to round it, name a format "
        "such as w4a16",
        choice);
  }
  throw Error("is {}, but the checkpoint is {}; leave the flag out", choice, method);
}

}  // namespace sluice::engine
