#include "engine/models/rope.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "base/exact_math.h"

namespace sluice::engine {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLongestContext = 1 << 24;  // positions must be exact as floats

// Every scaling slows some frequencies by `factor`. They differ in which.
struct Scaling {
  double factor = 1;
  // From 0, fully slowed, to 1, left as it is.
  std::function<double(int pair, double frequency)> kept = [](int, double) { return 0.0; };
  double magnitude = 1;
  double context_length = 0;
};

Scaling llama3(const Config& rope, int trained_length) {
  const double low = rope.number("low_freq_factor");
  const double high = rope.number("high_freq_factor");
  if (high <= low) rope.reject("high_freq_factor", "must be above low_freq_factor");
  return {rope.number("factor"), [=](int, double frequency) {
            return (trained_length * frequency / kTurn - low) / (high - low);
          }};
}

Scaling yarn(const Config& rope, double theta, int head_size, int trained_length, int length) {
  const double factor = rope.number("factor", static_cast<double>(length) / trained_length);
  const auto pair_that_turns = [&](double times) {
    return head_size * exact::log(trained_length / (times * kTurn)) / (2 * exact::log(theta));
  };
  double low = pair_that_turns(rope.number("beta_fast", 32));
  double high = pair_that_turns(rope.number("beta_slow", 1));
  if (rope.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, head_size - 1.0);
  const double span = high == low ? 0.001 : high - low;

  const auto gain = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * exact::log(factor) + 1;
  };
  const double magnitude = rope.has("mscale") && rope.has("mscale_all_dim")
                               ? gain(rope.number("mscale")) / gain(rope.number("mscale_all_dim"))
                               : gain(1);
  return {factor, [=](int pair, double) { return 1 - (pair - low) / span; },
          rope.number("attention_factor", magnitude), trained_length * factor};
}

Config rope_object(const Config& config, std::string_view layer_type) {
  const Config rope =
      config.object(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const bool by_layer = rope.has("full_attention") || rope.has("sliding_attention");
  if (by_layer && !rope.has(layer_type)) rope.reject(layer_type, "is missing");
  return by_layer ? rope.object(layer_type) : rope;
}

// Configs from before `rope_theta` existed mean `fallback`. One with `rope_parameters` is newer.
double read_theta(const Config& config, const Config& rope, double fallback) {
  for (const Config& holder : {rope, config, config.object("rope_parameters")}) {
    if (!holder.has("rope_theta")) continue;
    if (holder.number("rope_theta") <= 1) holder.reject("rope_theta", "must be above 1");
    return holder.number("rope_theta");
  }
  if (config.has("rope_parameters")) rope.reject("rope_theta", "is missing");
  return fallback;
}

}  // namespace

RopeSettings read_rope(const Config& config, std::string_view layer_type, int head_size,
                       double default_theta) {
  const Config rope = rope_object(config, layer_type);
  for (const Config& holder : {rope, config}) {
    if (holder.number("partial_rotary_factor", 1) != 1) {
      holder.reject("partial_rotary_factor", "is not supported");
    }
  }
  const double theta = read_theta(config, rope, default_theta);
  const int length = config.size("max_position_embeddings");
  const int trained_length = config.size("original_max_position_embeddings",
                                         rope.size("original_max_position_embeddings", length));

  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  Scaling scaling;
  if (type == "llama3") {
    scaling = llama3(rope, trained_length);
  } else if (type == "yarn") {
    scaling = yarn(rope, theta, head_size, trained_length, length);
  } else if (type == "linear") {
    scaling.factor = rope.number("factor");
  } else if (type != "default") {
    rope.reject(type_key, "is not supported; default, linear, llama3 and yarn are");
  }
  if (scaling.factor < 1) rope.reject("factor", "must be at least 1");

  RopeSettings settings{.scale = static_cast<float>(scaling.magnitude),
                        .context_length = static_cast<int>(
                            std::clamp<double>(scaling.context_length, length, kLongestContext))};
  // Ours, for GGUF, which keeps the outcome of Llama 3's scaling and not its parameters.
  const std::vector<double> divisors = rope.has("frequency_divisors")
                                           ? rope.numbers("frequency_divisors", head_size / 2)
                                           : std::vector(head_size / 2, 1.0);
  for (int pair = 0; pair < head_size / 2; ++pair) {
    const double frequency = exact::pow(theta, -2.0 * pair / head_size);
    const double kept = std::clamp(scaling.kept(pair, frequency), 0.0, 1.0);
    settings.frequencies.push_back(
        static_cast<float>(frequency * (kept + (1 - kept) / scaling.factor) / divisors[pair]));
  }
  return settings;
}

}  // namespace sluice::engine
