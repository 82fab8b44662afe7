#include "engine/load.h"

#include <chrono>

#include "base/log.h"
#include "base/machine.h"
#include "engine/executor.h"
#include "engine/fit.h"
#include "engine/models/families.h"
#include "engine/quick_check.h"

namespace sluice::engine {

std::unique_ptr<scheduler::Executor> load(const EngineOptions& options) {
  auto [device, why_no_gpu] = open_device(options.device, options.threads, !options.enforce_eager);
  std::unique_ptr<scheduler::Executor> executor = load(options, std::move(device));
  if (why_no_gpu) log::info("running on the CPU, because {}", *why_no_gpu);
  return executor;
}

std::unique_ptr<scheduler::Executor> load(const EngineOptions& options,
                                          std::unique_ptr<kernels::Device> device) {
  const auto start = std::chrono::steady_clock::now();
  const Config config = Config::read(options.model_dir / "config.json");
  const Family& family = find_family(config);
  const std::unique_ptr<Checkpoint> checkpoint =
      options.dummy_weights ? make_dummy_checkpoint(config) : open_safetensors(options.model_dir);

  const MemoryShare share(options, *device);
  WeightLoader loader(*checkpoint, *device);
  Decoder model = family.load(config, loader);
  checkpoint->check_nothing_left();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  log::info("loaded {} of {}{} {} weights on {} in {:.2f} s", format_bytes(loader.bytes_loaded()),
            options.dummy_weights ? "random " : "", name_of(model.embedding.shape.type),
            family.model_type, device->description(), elapsed.count());

  quick_check(*device, model);
  scheduler::Capacity capacity = fit_capacity(options, model, *device, share);
  return std::make_unique<ModelExecutor>(std::move(device), std::move(model), std::move(capacity));
}

}  // namespace sluice::engine
