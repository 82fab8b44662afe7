#include "engine/load.h"

#include <chrono>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/checkpoint/source.h"
#include "engine/executor.h"
#include "engine/fit.h"
#include "engine/models/families.h"
#include "engine/quantize/choice.h"
#include "engine/quick_check.h"

namespace sluice::engine {
namespace {

std::optional<Scheme> scheme_for(const EngineOptions& options, const Checkpoint& checkpoint) {
  try {
    return scheme_to_apply(options.quantization, checkpoint.method());
  } catch (const Error& error) {
    throw Error("--quantization {}", error.what());
  }
}

std::optional<Scheme> expert_scheme(const EngineOptions& options,
                                    const std::optional<Scheme>& trunk) {
  if (options.expert_quantization.empty()) return trunk;
  if (options.expert_quantization == "none") return std::nullopt;
  return Scheme::parse(options.expert_quantization);
}

std::vector<Mixture*> mixtures_of(Decoder& model) {
  std::vector<Mixture*> mixtures;
  for (DecoderLayer& layer : model.layers) {
    if (layer.feed_forward.mixture) mixtures.push_back(&*layer.feed_forward.mixture);
  }
  return mixtures;
}

void apply_expert_options(const EngineOptions& options, Decoder& model) {
  const std::vector<Mixture*> mixtures = mixtures_of(model);
  const std::vector<int>& active = options.active_experts;
  for (const auto& [flag, given] :
       {std::pair{"--expert-quantization", !options.expert_quantization.empty()},
        {"--active-experts", !active.empty()},
        {"--expert-trace", !options.expert_trace.empty()}}) {
    if (given && mixtures.empty()) throw Error("{} was given, but this model has no experts", flag);
  }
  if (active.empty()) return;
  if (active.size() != 1 && active.size() != mixtures.size()) {
    throw Error(
        "--active-experts has {} numbers; give one, or one for each of the {} layers with experts",
        active.size(), mixtures.size());
  }
  for (std::size_t index = 0; index < mixtures.size(); ++index) {
    Mixture& mixture = *mixtures[index];
    const int candidates = mixture.experts() / mixture.routing.groups * mixture.routing.kept_groups;
    mixture.active = active[index % active.size()];
    if (mixture.active > candidates) {
      throw Error("--active-experts asks for {}, but a token has only {} to choose from",
                  mixture.active, candidates);
    }
  }
}

void log_quantization(const WeightLoader& loader) {
  const WeightReport& report = loader.report();
  log::info("the weights are {} packed and {} resident", format_bytes(report.packed_bytes()),
            format_bytes(report.resident_bytes()));
  for (const std::string& line : report.kernel_lines()) log::info("{}", line);
  if (loader.gave_activations()) {
    log::info("weight-only layers round their inputs for speed; --no-int8-activations stops that");
  }
}

LoadedModel load_onto(std::unique_ptr<kernels::Device> device, const EngineOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  const ModelSource source = open_model_source(options.model_dir);
  const Config config = read_config(source);
  const Family& family = find_family(config);
  const std::unique_ptr<Checkpoint> checkpoint =
      options.dummy_weights ? make_dummy_checkpoint(config) : open_checkpoint(source, config);

  const std::optional<Scheme> scheme = scheme_for(options, *checkpoint);
  if (options.dummy_weights && !scheme && config.has("quantization_config")) {
    config.reject("quantization_config",
                  "does not apply to random weights; name their format with --quantization");
  }
  WeightLoader loader(
      *checkpoint, *device,
      {scheme, expert_scheme(options, scheme),
       options.int8_activations ? device->profile().preferred_activations : std::nullopt});
  Decoder model = family.load(config, loader);
  checkpoint->check_nothing_left();
  model.kv_type = options.kv_cache_type;
  apply_expert_options(options, model);

  const WeightReport& report = loader.report();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  log::info("loaded {} of {}{} {} weights on {} in {:.2f} s", format_bytes(report.packed_bytes()),
            options.dummy_weights ? "random " : "",
            report.quantized() ? "quantized" : name_of(model.embedding.shape.type),
            family.model_type, device->description(), elapsed.count());
  if (report.quantized()) log_quantization(loader);

  quick_check(*device, model);
  return {std::move(device), std::move(model), report.resident_bytes()};
}

// Calls load(device). Why a GPU was passed over is logged last, so that an error stays one line.
template <class Load>
auto on_chosen_device(const EngineOptions& options, const Load& load) {
  auto [device, why_no_gpu] = open_device(options.device, options.threads, !options.enforce_eager);
  auto loaded = load(std::move(device));
  if (why_no_gpu) log::info("running on the CPU, because {}", *why_no_gpu);
  return loaded;
}

}  // namespace

LoadedModel load_model(const EngineOptions& options) {
  return on_chosen_device(options,
                          [&](auto device) { return load_onto(std::move(device), options); });
}

std::unique_ptr<scheduler::Executor> load(const EngineOptions& options) {
  return on_chosen_device(options, [&](auto device) { return load(options, std::move(device)); });
}

std::unique_ptr<scheduler::Executor> load(const EngineOptions& options,
                                          std::unique_ptr<kernels::Device> device) {
  const MemoryShare share(options, *device);
  LoadedModel loaded = load_onto(std::move(device), options);
  scheduler::Capacity capacity = fit_capacity(options, loaded.model, *loaded.device, share);
  return std::make_unique<ModelExecutor>(std::move(loaded.device), std::move(loaded.model),
                                         std::move(capacity), options.expert_trace);
}

}  // namespace sluice::engine
