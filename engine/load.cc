#include "engine/load.h"

#include <chrono>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/executor.h"
#include "engine/fit.h"
#include "engine/models/families.h"
#include "kernels/cpu/device.h"

namespace sluice::engine {
namespace {

std::unique_ptr<kernels::Device> open_device(const EngineOptions& options) {
  if (options.device == DeviceChoice::kCuda) {
    throw Error("--device cuda: this build has no CUDA back end; use --device cpu");
  }
  return kernels::cpu::make_device(options.threads ? *options.threads : usable_cores());
}

}  // namespace

std::unique_ptr<scheduler::Executor> load(const EngineOptions& options) {
  return load(options, open_device(options));
}

std::unique_ptr<scheduler::Executor> load(const EngineOptions& options,
                                          std::unique_ptr<kernels::Device> device) {
  const auto start = std::chrono::steady_clock::now();
  const Config config = Config::read(options.model_dir / "config.json");
  const Family& family = find_family(config);
  const std::unique_ptr<Checkpoint> checkpoint =
      options.dummy_weights ? make_dummy_checkpoint(config) : open_safetensors(options.model_dir);

  WeightLoader loader(*checkpoint, *device);
  Decoder model = family.load(config, loader);
  checkpoint->check_nothing_left();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  log::info("loaded {} of {}{} {} weights on {} in {:.2f} s", format_bytes(loader.bytes_loaded()),
            options.dummy_weights ? "random " : "", name_of(model.embedding.shape.type),
            family.model_type, device->description(), elapsed.count());

  scheduler::Capacity capacity = fit_capacity(options, model, *device);
  return std::make_unique<ModelExecutor>(std::move(device), std::move(model), std::move(capacity));
}

}  // namespace sluice::engine
