#include "cli/model.h"

#include <algorithm>
#include <future>

#include "base/error.h"
#include "base/file.h"

namespace sluice::cli {
namespace {

Setter length_or_auto(std::optional<int>& target) {
  return [&target](std::string_view value) {
    if (value != "auto" && value != "-1") target = parse_integer(value, 2, kMaxInt);
  };
}

server::TextModel load_text(const ModelOptions& options, const std::filesystem::path& model_dir,
                            const std::filesystem::path& tokenizer_dir) {
  const bool with_defaults = options.generation_config != "vllm";
  server::TextModel text = server::load_text_model({.model_dir = tokenizer_dir,
                                                    .chat_template = options.chat_template,
                                                    .model_sampling_defaults = with_defaults});
  if (tokenizer_dir != model_dir) {
    const server::GenerationConfig own = server::load_generation_config(model_dir, with_defaults);
    text.generation.defaults = own.defaults;
    std::ranges::copy(own.eos_tokens, std::back_inserter(text.generation.eos_tokens));
  }
  return text;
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
  auto& engine = options.engine;
  return {
      {"model", "MODEL", "A Hugging Face id, or a folder", text(options.model)},
      {"revision", "NAME", "A branch, tag or commit of the model", text(options.hub.revision)},
      {"download-dir", "DIR", "The hub cache (default: Hugging Face's own)",
       text(options.hub.download_dir)},
      {"tokenizer", "MODEL", "Take the tokenizer and chat template from here",
       text(options.tokenizer)},
      {"chat-template", "FILE", "A Jinja template, or its text, in place of the model's",
       text(options.chat_template)},
      {"generation-config", "auto|vllm|DIR", "Sampling defaults: the model's, none, or a folder's",
       text(options.generation_config)},
      {"load-format", "FORMAT", "auto, safetensors, or dummy for random weights",
       one_of(engine.dummy_weights, {{"auto", false}, {"safetensors", false}, {"dummy", true}})},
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

LoadedModel load_model(const ModelOptions& options) {
  if (options.model.empty()) {
    throw Error("no model was given; name a Hugging Face id or a folder right after the command");
  }
  const auto defaults = replacement_defaults(options.generation_config);
  engine::hub::ResolveOptions hub = options.hub;
  hub.want_weights = !options.engine.dummy_weights;
  engine::EngineOptions engine = options.engine;
  engine.model_dir = engine::hub::resolve_model(options.model, hub);
  const std::filesystem::path tokenizer_dir =
      options.tokenizer.empty()
          ? engine.model_dir
          : engine::hub::resolve_model(options.tokenizer,
                                       {.download_dir = hub.download_dir, .want_weights = false});

  auto text = std::async(std::launch::async,
                         [&] { return load_text(options, engine.model_dir, tokenizer_dir); });
  LoadedModel loaded{.executor = engine::load(engine), .text = text.get()};
  if (defaults) loaded.text.generation.defaults = *defaults;
  return loaded;
}

}  // namespace sluice::cli
