#include "engine/models/families.h"

#include <algorithm>

namespace sluice::engine {

const Family& find_family(const Config& config) {
  const auto* family = std::ranges::find(kFamilies, config.text("model_type"), &Family::model_type);
  if (family == kFamilies.end()) {
    std::string reason = "is not supported; these are:";
    for (const Family& known : kFamilies) reason.append(" ").append(known.model_type);
    config.reject("model_type", reason);
  }
  if (config.has("architectures")) {
    for (const std::string& name : config.texts("architectures")) {
      if (name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel")) continue;
      config.reject("architectures", "names " + name + ", which does not generate text");
    }
  }
  return *family;
}

}  // namespace sluice::engine
