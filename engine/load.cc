#include "engine/load.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/checkpoint/source.h"
#include "engine/executor.h"
#include "engine/fit.h"
#include "engine/models/families.h"
#include "engine/offload.h"
#include "engine/quantize/choice.h"
#include "engine/quick_check.h"
#include "engine/sharing.h"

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
        {"--enable-expert-parallel", options.layout.expert_parallel},
        {"--offload-experts", options.offload_experts},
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

// A checkpoint, and what the options make of it.
class ModelReader {
 public:
  ModelReader(const EngineOptions& options, kernels::Device& device)
      : options_(options),
        device_(device),
        source_(open_model_source(options.model_dir)),
        config_(read_config(source_).overridden(options.config_overrides)),
        family_(find_family(config_)) {}

  Decoder outline() const {
    const std::unique_ptr<Checkpoint> checkpoint = open();
    WeightLoader loader(*checkpoint, device_, formats(*checkpoint), Share::nothing());
    return read(*checkpoint, loader);
  }

  // Fills in all but the device.
  void load(const Share& share, LoadedModel& into) const {
    const std::unique_ptr<Checkpoint> checkpoint = open();
    WeightLoader loader(*checkpoint, device_, formats(*checkpoint), share);
    into.model = read(*checkpoint, loader);
    into.model.share = share;
    into.weight_bytes = loader.report().resident_bytes();
    log_weights(into.model, loader);
  }

 private:
  std::unique_ptr<Checkpoint> open() const {
    return options_.dummy_weights ? make_dummy_checkpoint(config_)
                                  : open_checkpoint(source_, config_);
  }

  Formats formats(const Checkpoint& checkpoint) const {
    const std::optional<Scheme> scheme = scheme_for(options_, checkpoint);
    if (options_.dummy_weights && !scheme && config_.has("quantization_config")) {
      config_.reject("quantization_config",
                     "does not apply to random weights; name their format with --quantization");
    }
    constexpr kernels::DType kF32 = kernels::DType::kF32;
    if (options_.dtype == kF32 && device_.activation_type(kF32) != kF32) {
      throw Error(
          "--dtype float32 is not supported on {}, which multiplies in 16 bits; use auto, or "
          "--device cpu",
          device_.description());
    }
    return {scheme, expert_scheme(options_, scheme),
            options_.int8_activations ? device_.profile().preferred_activations : std::nullopt,
            options_.dtype};
  }

  Decoder read(const Checkpoint& checkpoint, WeightLoader& loader) const {
    Decoder model = family_.load(config_, loader);
    checkpoint.check_nothing_left();
    model.kv_type = options_.kv_cache_type;
    apply_expert_options(options_, model);
    return model;
  }

  void log_weights(const Decoder& model, const WeightLoader& loader) const {
    const WeightReport& report = loader.report();
    const Share& share = model.share;
    const int rank = share.stage * share.layout.tensor + share.shard;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    log::info("loaded {} of {}{} {} weights on {} in {:.2f} s", format_bytes(report.packed_bytes()),
              options_.dummy_weights ? "random " : "",
              report.quantized() ? "quantized" : name_of(model.embedding.shape.type),
              family_.model_type, device_.description(), elapsed.count());
    if (share.layout.ranks() > 1) {
      log::info("rank {} holds shard {} of layers {} to {}: {} resident", rank, share.shard,
                model.stage().begin, model.stage().end - 1, format_bytes(report.resident_bytes()));
    }
    if (report.quantized() && rank == share.layout.reporting_rank()) log_quantization(loader);
  }

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const EngineOptions& options_;
  kernels::Device& device_;
  ModelSource source_;
  Config config_;
  const Family& family_;
};

// A lone rank takes all that there is, so it reads the outline only to explain a failure.
LoadedModel load_onto(const ExpertOffload& offload, const MemoryShare& memory,
                      const EngineOptions& options, int rank) {
  const std::int64_t room = memory.remaining();
  kernels::cuda::Tunable* const gpu = offload.tunable();
  if (gpu != nullptr) gpu->tune({.portable = options.portable_kernels});
  LoadedModel loaded{offload.device()};
  const ModelReader reader(options, *loaded.device);
  const bool is_whole = options.layout.ranks() == 1 && options.expert_placement.empty();
  const Share share = is_whole ? Share{} : choose_share(reader.outline(), options, rank, room);
  try {
    reader.load(share, loaded);
  } catch (const WeightsDoNotFit& error) {
    throw Error("{}; {}", error.what(), working_layouts(reader.outline(), options, room));
  }
  offload.finish_loading(memory.remaining());
  quick_check(*loaded.device, loaded.model, gpu);
  return loaded;
}

// Calls load(device). Why a GPU was passed over is logged last, so that an error stays one line.
template <class Load>
auto on_chosen_device(const EngineOptions& options, const Load& load) {
  OpenedDevice opened = open_device(options.device, options.threads, !options.enforce_eager);
  auto loaded = load(std::move(opened.device));
  if (opened.why_no_gpu) log::info("running on the CPU, because {}", *opened.why_no_gpu);
  return loaded;
}

}  // namespace

LoadedModel load_model(const EngineOptions& options) {
  SLUICE_CHECK(options.layout.ranks() == 1);
  return on_chosen_device(options, [&](auto device) {
    const ExpertOffload offload(options, std::move(device));
    return load_onto(offload, MemoryShare(*offload.device()), options, 0);
  });
}

std::unique_ptr<scheduler::Executor> load(const EngineOptions& options) {
  return on_chosen_device(options, [&](auto device) { return load(options, std::move(device)); });
}

std::unique_ptr<scheduler::Executor> load(const EngineOptions& options,
                                          std::unique_ptr<kernels::Device> device) {
  LoadedRank rank(options, 0, std::move(device), nullptr);
  scheduler::Capacity capacity = rank.capacity();
  return std::move(rank).start(std::move(capacity));
}

LoadedRank::LoadedRank(const EngineOptions& options, int rank,
                       std::shared_ptr<kernels::Device> device, kernels::Collectives* collectives)
    : collectives_(collectives), expert_trace_(options.expert_trace) {
  const ExpertOffload offload(options, std::move(device));
  const MemoryShare memory(options, *offload.device());
  loaded_ = load_onto(offload, memory, options, rank);
  capacity_ = fit_capacity(options, loaded_.model, *loaded_.device, collectives, memory);
}

std::unique_ptr<scheduler::Executor> LoadedRank::start(scheduler::Capacity capacity) && {
  const Share& share = loaded_.model.share;
  if (share.is_first_stage() && share.shard == 0) {
    log_capacity(capacity, loaded_.model, *loaded_.device);
  }
  return std::make_unique<ModelExecutor>(std::move(loaded_.device), std::move(loaded_.model),
                                         std::move(capacity), expert_trace_, collectives_);
}

scheduler::Capacity least(scheduler::Capacity a, const scheduler::Capacity& b) {
  using scheduler::Capacity;
  for (const auto limit : {&Capacity::max_model_len, &Capacity::max_sequences,
                           &Capacity::token_budget, &Capacity::num_blocks}) {
    a.*limit = std::min(a.*limit, b.*limit);
  }
  return a;
}

}  // namespace sluice::engine
