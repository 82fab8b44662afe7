#include "engine/models/families.h"

#include <algorithm>
#include <cstdint>

namespace sluice::engine {
namespace {

enum class ArchitectureKind : std::uint8_t { kWithHead, kBare, kOther };

ArchitectureKind architecture_kind(std::string_view name) {
  using enum ArchitectureKind;
  if (name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel")) return kWithHead;
  // Qwen2ForRewardModel and GPT2DoubleHeadsModel have heads of other kinds.
  const bool has_task = name.find("For") != std::string_view::npos || name.ends_with("HeadsModel");
  return name.ends_with("Model") && !has_task ? kBare : kOther;
}

}  // namespace

bool is_bare_model(const Config& config) {
  return config.has("architectures") &&
         std::ranges::count(config.texts("architectures"), ArchitectureKind::kBare,
                            architecture_kind) > 0;
}

const Family& find_family(const Config& config) {
  const auto* family = std::ranges::find(kFamilies, config.text("model_type"), &Family::model_type);
  if (family == kFamilies.end()) {
    std::string reason = "is not supported; these are:";
    for (const Family& known : kFamilies) reason.append(" ").append(known.model_type);
    config.reject("model_type", reason);
  }
  if (config.has("architectures")) {
    for (const std::string& name : config.texts("architectures")) {
      if (architecture_kind(name) != ArchitectureKind::kOther) continue;
      config.reject("architectures",
                    "names " + name + ", which does not generate text or give embeddings");
    }
  }
  if (!config.flag("is_causal", true)) {
    config.reject("is_causal", "is not supported: a token attends only to those before it");
  }
  return *family;
}

}  // namespace sluice::engine
