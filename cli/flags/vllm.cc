#include "cli/flags/vllm.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace sluice::cli {
namespace {

struct MissingFeature {
  std::string_view reason;
  std::string_view flags;  // each between spaces
};

constexpr auto kMissingFeatures = std::to_array<MissingFeature>({
    {"there is no authentication or TLS; put a proxy in front",
     " api-key ssl-keyfile ssl-certfile ssl-ca-certs "},
    {"only experts can be kept in host memory, by --offload-experts",
     " cpu-offload-gb swap-space "},
    {"size the cache with --kv-cache-memory-bytes", " num-gpu-blocks-override "},
    {"tool calls and structured output are not implemented",
     " tool-call-parser enable-auto-tool-choice structured-outputs-config "},
    {"reasoning is not split from the answer", " reasoning-parser "},
    {"speculative decoding is not implemented", " speculative-config "},
    {"LoRA adapters cannot be loaded", " enable-lora lora-modules max-loras max-lora-rank "},
    {"the KV cache is not shared with other servers", " kv-transfer-config kv-events-config "},
    {"only text models are served", " limit-mm-per-prompt mm-processor-kwargs "},
    {"the engine chooses this itself", " block-size async-scheduling compilation-config "},
    {"set it in each request", " seed default-chat-template-kwargs override-generation-config "},
    {"edit the model's config.json", " hf-overrides rope-scaling "},
    {"set HF_TOKEN in the environment", " hf-token "},
});

Flag fixed(std::string name, const std::vector<std::string_view>& values, std::string_view reason) {
  return {std::move(name), "VALUE", "", [values, reason](std::string_view value) {
            if (std::ranges::find(values, value) != values.end()) return;
            throw Error("{} is not supported: {}; use {}", value, reason, values.front());
          }};
}

Flag ignored_switch(std::string name) { return {std::move(name), "", "", parse_bool}; }

}  // namespace

Flags fixed_vllm_flags() {
  return {
      fixed("data-parallel-size", {"1"}, "each replica is a server of its own"),
      fixed("distributed-executor-backend", {"mp"}, "hosts are joined by --nnodes"),
      fixed("dtype", {"auto"}, "the type of the weights follows the checkpoint"),
      fixed("tokenizer-mode", {"auto", "hf"}, "only tokenizer.json is read"),
      // Requests that set no priority are served in order of arrival.
      fixed("scheduling-policy", {"priority", "fcfs"}, "there is one policy"),
      {"enable-chunked-prefill", "", "",
       [](std::string_view value) {
         if (!parse_bool(value)) throw Error("is not supported: prefill is always chunked");
       }},
      ignored_switch("trust-remote-code"),    // a model's own code is never run
      ignored_switch("language-model-only"),  // nothing else is loaded
  };
}

std::optional<std::string_view> missing_vllm_feature(std::string_view name) {
  if (name.starts_with("no-")) name.remove_prefix(3);
  // A dotted name sets one key of a JSON flag.
  const std::string word = fmt::format(" {} ", name.substr(0, name.find('.')));
  for (const MissingFeature& feature : kMissingFeatures) {
    if (feature.flags.find(word) != std::string_view::npos) return feature.reason;
  }
  return std::nullopt;
}

std::string_view expand_short_flag(std::string_view flag) {
  if (flag == "-tp") return "--tensor-parallel-size";
  if (flag == "-pp") return "--pipeline-parallel-size";
  if (flag == "-dp") return "--data-parallel-size";
  if (flag == "-q") return "--quantization";
  return flag;
}

}  // namespace sluice::cli
