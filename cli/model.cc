#include "cli/model.h"

#include <algorithm>
#include <future>

#include "base/error.h"
#include "base/file.h"
#include "engine/parallel/cluster.h"
#include "engine/quantize/choice.h"

namespace sluice::cli {
namespace {

Setter length_or_auto(std::optional<int>& target) {
  return [&target](std::string_view value) {
    if (value != "auto" && value != "-1") target = parse_integer(value, 2, kMaxInt);
  };
}

// Takes a list from the config file, or numbers with commas between them.
Setter integers(std::vector<int>& target, int min, int max) {
  return [&target, min, max](std::string_view list) {
    for (std::size_t start = 0, end = 0; start <= list.size(); start = end + 1) {
      end = std::min(list.find(',', start), list.size());
      target.push_back(
          static_cast<int>(parse_integer(trim(list.substr(start, end - start)), min, max)));
    }
  };
}

// --generation-config FOLDER replaces the sampling defaults; the end tokens stay the model's.
std::optional<server::SamplingDefaults> replacement_defaults(const std::string& choice) {
  if (choice == "auto" || choice == "vllm") return std::nullopt;
  if (!is_present(std::filesystem::path(choice) / "generation_config.json")) {
    throw Error(
        "--generation-config must be auto, vllm or a folder with a generation_config.json, not "
        "'{}'",
        choice);
  }
  return server::load_generation_config(choice, true).defaults;
}

}  // namespace

Flags model_flags(ModelOptions& options) {
  using engine::DeviceChoice;
  using kernels::KvType;
  auto& engine = options.engine;
  return {
      {"model", "MODEL", "A Hugging Face id, a folder, a GGUF file, or ID:Q4_K_M",
       text(options.model)},
      {"revision", "NAME", "A branch, tag or commit of the model", text(options.hub.revision)},
      {"download-dir", "DIR", "The hub cache (default: Hugging Face's own)",
       text(options.hub.download_dir)},
      {"tokenizer", "MODEL", "Take the tokenizer and chat template from here",
       text(options.tokenizer)},
      {"chat-template", "FILE", "A Jinja template, or its text, in place of the model's",
       text(options.chat_template)},
      {"generation-config", "auto|vllm|DIR", "Sampling defaults: the model's, none, or a folder's",
       text(options.generation_config)},
      {"load-format", "FORMAT", "auto, safetensors, gguf, or dummy for random weights",
       one_of(engine.dummy_weights,
              {{"auto", false}, {"safetensors", false}, {"gguf", false}, {"dummy", true}})},
      {"quantization", "NAME", "Round the weights to w4a16, fp6, nvfp4... (default: as stored)",
       [&engine](std::string_view value) {
         engine::check_quantization(value);
         engine.quantization = value;
       }},
      {"expert-quantization", "NAME", "The experts' own format, or none (default: --quantization)",
       [&engine](std::string_view value) {
         if (value != "none") engine::Scheme::parse(value);
         engine.expert_quantization = value;
       }},
      {"active-experts", "N[,N...]",
       "Experts per token, for all layers or each (default: the model's)",
       integers(engine.active_experts, 1, kernels::kMaxActiveExperts), true},
      {"offload-experts", "", "Keep experts in host memory, and the hot ones on the GPU",
       toggle(engine.offload_experts)},
      {"expert-cache-bytes", "SIZE", "GPU memory for offloaded experts (default: fitted)",
       integer(engine.expert_cache_bytes, 1, kMaxInt64)},
      {"int8-activations", "", "On a CPU, multiply quantized weights by int8 inputs (default: on)",
       toggle(engine.int8_activations)},
      {"device", "auto|cpu|cuda", "Where the model runs",
       one_of(engine.device, {{"auto", DeviceChoice::kAuto},
                              {"cpu", DeviceChoice::kCpu},
                              {"cuda", DeviceChoice::kCuda}})},
      {"threads", "N", "CPU threads for the model (default: fitted)",
       integer(engine.threads, 1, 1024)},
      {"max-model-len", "N", "Tokens in a prompt and its output (default: auto)",
       length_or_auto(engine.max_model_len)},
      {"max-num-batched-tokens", "N", "Tokens in one step (default: fitted)",
       integer(engine.max_num_batched_tokens, 1, 1 << 20)},
      {"kv-cache-memory-bytes", "SIZE", "The KV cache's size, such as 4G (default: fitted)",
       integer(engine.kv_cache_memory_bytes, 1, kMaxInt64)},
      {"kv-cache-dtype", "auto|fp8", "Keys and values in 16 bits, or in E4M3 for twice the tokens",
       one_of(engine.kv_cache_type,
              {{"auto", KvType::kNarrow}, {"fp8", KvType::kFp8}, {"fp8_e4m3", KvType::kFp8}})},
      {"gpu-memory-utilization", "X", "The share of a GPU's memory to use (default: 0.92)",
       real(engine.gpu_memory_utilization, 0, 1)},
      {"enforce-eager", "", "Launch kernels one by one, never as CUDA graphs",
       toggle(engine.enforce_eager)},
      {"exact", "", "On a GPU, make every request exact, not only those with a seed",
       toggle(engine.exact)},
  };
}

Flag log_level_flag(log::Level& level) {
  return {"log-level", "LEVEL", "debug, info, warning or error",
          one_of(level, {{"debug", log::Level::kDebug},
                         {"info", log::Level::kInfo},
                         {"warning", log::Level::kWarning},
                         {"error", log::Level::kError}})};
}

ModelPaths resolve_paths(const ModelOptions& options) {
  if (options.model.empty()) {
    throw Error("no model was given; name a Hugging Face id or a folder right after the command");
  }
  engine::hub::ResolveOptions hub = options.hub;
  hub.want_weights = !options.engine.dummy_weights;
  ModelPaths paths{engine::hub::resolve_model(options.model, hub)};
  if (!options.tokenizer.empty()) {
    paths.tokenizer = engine::hub::resolve_model(
        options.tokenizer, {.download_dir = hub.download_dir, .want_weights = false});
  }
  return paths;
}

LoadedModel load_model(const ModelOptions& options,
                       const engine::parallel::ClusterOptions& cluster) {
  const auto defaults = replacement_defaults(options.generation_config);
  const ModelPaths paths = resolve_paths(options);
  engine::EngineOptions engine = options.engine;
  engine.model_dir = paths.model;
  const server::TextModelOptions text_options{
      .model_dir = paths.model,
      .tokenizer = paths.tokenizer,
      .chat_template = options.chat_template,
      .model_sampling_defaults = options.generation_config != "vllm"};

  auto text = std::async(std::launch::async, server::load_text_model, text_options);
  LoadedModel loaded{.executor = engine::parallel::lead(engine, cluster), .text = text.get()};
  if (defaults) loaded.text.generation.defaults = *defaults;
  return loaded;
}

}  // namespace sluice::cli
