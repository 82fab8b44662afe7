// The engine's one entry point: a model in, an executor out.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/devices.h"
#include "engine/models/decoder.h"
#include "kernels/device.h"
#include "scheduler/executor.h"

namespace sluice::engine {

// Whatever is left empty is fitted to the model and the machine.
struct EngineOptions {
  std::filesystem::path model_dir;  // or a GGUF file
  bool dummy_weights = false;       // random weights from config.json alone
  DeviceChoice device = DeviceChoice::kCpu;
  std::optional<int> threads;
  std::optional<int> max_model_len;
  std::optional<int> max_num_seqs;
  std::optional<int> max_num_batched_tokens;
  std::optional<std::int64_t> kv_cache_memory_bytes;
  kernels::KvType kv_cache_type = kernels::KvType::kNarrow;
  std::optional<double> gpu_memory_utilization;  // of all its memory, for weights, steps and cache
  bool enforce_eager = false;                    // use no CUDA graphs
  bool exact = false;                            // for all requests, not only those that ask
  std::string quantization;         // a scheme to round the weights to, or the checkpoint's method
  bool int8_activations = true;     // for weight-only formats, on a device that prefers them
  std::string expert_quantization;  // a scheme, or "none"; if empty, experts follow `quantization`
  std::vector<int> active_experts;  // one for all layers with experts, or one for each
  std::filesystem::path expert_trace;
};

struct LoadedModel {
  std::unique_ptr<kernels::Device> device;
  Decoder model;
  std::int64_t weight_bytes = 0;  // resident
};

// Only the weights, for a caller that runs them itself. Throws as load() does.
LoadedModel load_model(const EngineOptions& options);

// Loads the model and logs the memory plan. Throws Error, naming the file or flag at fault.
std::unique_ptr<scheduler::Executor> load(const EngineOptions& options);

// The same on a given device, whatever the options say about devices and threads.
std::unique_ptr<scheduler::Executor> load(const EngineOptions& options,
                                          std::unique_ptr<kernels::Device> device);

}  // namespace sluice::engine
