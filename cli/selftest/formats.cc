#include "cli/selftest/formats.h"

#include "engine/quantize/schemes.h"

namespace sluice::cli::selftest {

std::vector<Format> formats_to_test(std::string_view choice, int cols,
                                    const kernels::Profile& profile) {
  std::vector<Format> formats;
  const auto add = [&](std::string_view name) {
    const auto named = engine::Scheme::parse(name).layer_format(cols, false, profile);
    Format& format = formats.emplace_back(Format{std::string(name), named, named});
    if (engine::can_take_integer_inputs(named)) {
      format.as_served.activations = profile.preferred_activations;
    }
  };
  if (choice.empty()) {
    for (const engine::NamedFormat& known : engine::named_formats()) add(known.name);
  } else if (choice != "none") {
    add(choice);
  }
  return formats;
}

}  // namespace sluice::cli::selftest
