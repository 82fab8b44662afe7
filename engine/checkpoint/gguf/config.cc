#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/saved_file.h"
#include "engine/checkpoint/gguf/blocks.h"
#include "engine/checkpoint/gguf/gguf.h"

namespace sluice::engine::gguf {
namespace {

using kernels::DType;
using nlohmann::json;

constexpr int kLargestSize = 1 << 24;

// Where they are not read below, these do not change what llama.cpp computes.
constexpr auto kIdleKeys = std::to_array<std::string_view>(
    {"attention.sliding_window", "expert_used_count", "pooling_type", "rope.scaling.finetuned",
     "rope.scaling.original_context_length", "tensor_data_layout", "use_parallel_residual"});

// The keys under "ARCHITECTURE.". One that is never asked for would change the model unseen.
class Settings {
 public:
  Settings(const Gguf& file, std::string_view architecture)
      : file_(file), prefix_(std::string(architecture) + ".") {
    for (const std::string_view name : kIdleKeys) key(name);
  }

  const Gguf& file() const { return file_; }
  bool has_tensor(std::string_view name) const { return file_.tensors().contains(name); }

  const std::string& key(std::string_view name) {
    return *known_.insert(prefix_ + std::string(name)).first;
  }
  bool has(std::string_view name) { return file_.has(key(name)); }
  int size(std::string_view name, std::optional<int> fallback = {}) {
    return file_.integer(key(name), 1, kLargestSize, fallback);
  }
  double number(std::string_view name, std::optional<double> fallback = {}) {
    return file_.number(key(name), fallback);
  }
  void require(std::string_view name, int only_value) {
    if (number(name, only_value) == only_value) return;
    file_.reject(key(name), fmt::format("is not supported; it must be {}", only_value));
  }

  void check_nothing_left() const {
    for (const std::string_view name : file_.keys_under(prefix_)) {
      if (!known_.contains(name)) file_.reject(name, "is not supported");
    }
  }

 private:
  const Gguf& file_;
  std::string prefix_;
  std::set<std::string, std::less<>> known_;
};

std::vector<float> read_rope_divisors(const Gguf& file, int head_size) {
  const Gguf::Tensor& tensor = file.tensors().find(kRopeDivisors)->second;
  const std::string origin = file.origin(fmt::format("tensor {}", kRopeDivisors));
  const std::int64_t count = head_size / 2;
  if (find_type(tensor.type, origin).plain != DType::kF32 || tensor.shape != Shape{count} ||
      tensor.begin + count * sizeof(float) > file.file()->size()) {
    throw Error("{} must be {} F32 values; if the file is truncated, download it again", origin,
                count);
  }
  std::vector<float> divisors(count);
  file.file()->read(tensor.begin, std::as_writable_bytes(std::span(divisors)));
  if (!std::ranges::all_of(divisors, [](float value) { return value >= 1 && value <= 1e30F; })) {
    throw Error("{} has a divisor that is below 1 or not finite", origin);
  }
  return divisors;
}

void read_yarn(Settings& settings, json& rope) {
  rope["original_max_position_embeddings"] =
      settings.size("rope.scaling.original_context_length", settings.size("context_length"));
  rope["truncate"] = settings.file().flag(settings.key("rope.scaling.yarn_truncate"), true);
  for (const auto& [from, to] : {std::pair{"rope.scaling.yarn_attn_factor", "attention_factor"},
                                 std::pair{"rope.scaling.yarn_beta_fast", "beta_fast"},
                                 std::pair{"rope.scaling.yarn_beta_slow", "beta_slow"}}) {
    if (settings.has(from)) rope[to] = settings.number(from);
  }
  settings.require("rope.scaling.yarn_ext_factor", 1);
}

json read_rope(Settings& settings, int head_size) {
  const Gguf& file = settings.file();
  settings.require("rope.dimension_count", head_size);
  settings.require("rope.scaling.attn_factor", 1);
  json rope{{"rope_theta", settings.number("rope.freq_base", 10000)}};
  if (settings.has_tensor(kRopeDivisors)) {
    rope["frequency_divisors"] = read_rope_divisors(file, head_size);
  }

  // As in llama.cpp, a factor with no type is linear, and a factor of 0 is none.
  const std::string_view type = file.text(settings.key("rope.scaling.type"), "linear");
  const double factor =
      settings.number("rope.scaling.factor", settings.number("rope.scale_linear", 0));
  if (type != "none" && type != "linear" && type != "yarn") {
    file.reject(settings.key("rope.scaling.type"), "is not supported; none, linear and yarn are");
  }
  if (type == "none" || factor == 0) return rope;
  rope["rope_type"] = type;
  rope["factor"] = factor;
  if (type == "yarn") read_yarn(settings, rope);
  return rope;
}

// What all but GPT-2 have in common.
json read_decoder(Settings& settings) {
  const int hidden = settings.size("embedding_length");
  const int heads = settings.size("attention.head_count");
  const int head_size = settings.size("attention.key_length", hidden / heads);
  settings.require("attention.value_length", head_size);
  return {{"hidden_size", hidden},
          {"intermediate_size", settings.size("feed_forward_length")},
          {"num_hidden_layers", settings.size("block_count")},
          {"num_attention_heads", heads},
          {"num_key_value_heads", settings.size("attention.head_count_kv", heads)},
          {"head_dim", head_size},
          {"max_position_embeddings", settings.size("context_length")},
          {"rms_norm_eps", settings.number("attention.layer_norm_rms_epsilon")},
          {"attention_bias", settings.has_tensor("blk.0.attn_q.bias")},
          {"mlp_bias", settings.has_tensor("blk.0.ffn_up.bias")},
          {"rope_parameters", read_rope(settings, head_size)}};
}

json read_dense(Settings& settings) {
  settings.require("expert_count", 0);
  return read_decoder(settings);
}

json read_mixture(Settings& settings, const char* count_key) {
  json config = read_decoder(settings);
  const int experts = settings.size("expert_count");
  config[count_key] = experts;
  config["num_experts_per_tok"] =
      settings.file().integer(settings.key("expert_used_count"), 1, experts);
  return config;
}

// Mistral and Mixtral are converted to llamas, and lose their sliding windows.
json read_llama(Settings& settings) {
  if (settings.number("expert_count", 0) == 0) return read_decoder(settings);
  json config = read_mixture(settings, "num_local_experts");
  config["model_type"] = "mixtral";
  return config;
}

// The converter drops norm_topk_prob, here and in OLMoE. Like llama.cpp, take it to be that of the
// architecture's published models.
json read_qwen_moe(Settings& settings, const char* model_type, bool normalize) {
  json config = read_mixture(settings, "num_experts");
  config["model_type"] = model_type;
  config["norm_topk_prob"] = normalize;
  config["moe_intermediate_size"] =
      settings.size("expert_feed_forward_length",
                    settings.size("feed_forward_length") / settings.size("expert_used_count"));
  return config;
}

json read_qwen2_moe(Settings& settings) {
  json config = read_qwen_moe(settings, "qwen2_moe", /*normalize=*/false);
  config["qkv_bias"] = settings.has_tensor("blk.0.attn_q.bias");
  config["shared_expert_intermediate_size"] =
      settings.size("expert_shared_feed_forward_length", settings.size("feed_forward_length"));
  return config;
}

json read_qwen3_moe(Settings& settings) {
  return read_qwen_moe(settings, "qwen3_moe", /*normalize=*/true);
}

json read_olmoe(Settings& settings) {
  json config = read_mixture(settings, "num_experts");
  config["norm_topk_prob"] = false;
  if (const double clip = settings.number("attention.clamp_kqv", 0); clip != 0) {
    config["clip_qkv"] = clip;
  }
  return config;
}

json read_granite_moe(Settings& settings) {
  json config = read_mixture(settings, "num_local_experts");
  // As in llama.cpp, a scale of 0 is the usual one.
  const auto scale = [&](std::string_view name, double usual) {
    const double stated = settings.number(name, 0);
    return stated == 0 ? usual : stated;
  };
  config["attention_multiplier"] =
      scale("attention.scale", 1 / std::sqrt(config["head_dim"].get<double>()));
  config["embedding_multiplier"] = scale("embedding_scale", 1);
  config["residual_multiplier"] = scale("residual_scale", 1);
  config["logits_scaling"] = scale("logit_scale", 1);
  return config;
}

// Which layers slide is not stored: it is the even ones, as by default in config.json.
json read_gpt_oss(Settings& settings) {
  json config = read_mixture(settings, "num_local_experts");
  config["model_type"] = "gpt_oss";
  config["intermediate_size"] = settings.size("expert_feed_forward_length");
  config["sliding_window"] = settings.size("attention.sliding_window");
  json& rope = config["rope_parameters"];
  if (!rope.contains("rope_type")) rope["rope_type"] = "default";  // config.json's would be YaRN
  // Older converters left this out, though the models were published with it.
  if (rope.contains("truncate") && !settings.has("rope.scaling.yarn_truncate")) {
    rope["truncate"] = false;
  }
  return config;
}

json read_gpt2(Settings& settings) {
  settings.require("attention.head_count_kv", settings.size("attention.head_count"));
  return {{"n_embd", settings.size("embedding_length")},
          {"n_inner", settings.size("feed_forward_length")},
          {"n_layer", settings.size("block_count")},
          {"n_head", settings.size("attention.head_count")},
          {"n_positions", settings.size("context_length")},
          {"layer_norm_epsilon", settings.number("attention.layer_norm_epsilon")}};
}

struct Architecture {
  std::string_view name;  // also the model_type, unless `read` gives another
  json (*read)(Settings&);
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"gpt-oss", read_gpt_oss},
    {"gpt2", read_gpt2},
    {"granitemoe", read_granite_moe},
    {"llama", read_llama},
    {"olmoe", read_olmoe},
    {"qwen2", read_dense},
    {"qwen2moe", read_qwen2_moe},
    {"qwen3", read_dense},
    {"qwen3moe", read_qwen3_moe},
});

const Architecture& find_architecture(const Gguf& file) {
  constexpr std::string_view kKey = "general.architecture";
  const auto* found = std::ranges::find(kArchitectures, file.text(kKey), &Architecture::name);
  if (found != kArchitectures.end()) return *found;
  std::string reason = "is not supported; these are:";
  for (const Architecture& known : kArchitectures) reason.append(" ").append(known.name);
  file.reject(kKey, reason);
}

void check_is_whole_model(const Gguf& file) {
  check_download_finished(file.file()->path());
  if (file.number("split.count", 1) > 1) {
    file.reject("split.count",
                "makes this one part of a split model, which is not supported; "
                "join them with `llama-gguf-split --merge`");
  }
  if (file.text("general.type", "model") != "model") file.reject("general.type", "must be model");
  // Such weights have the usual names and shapes, but need their inputs rotated.
  for (const std::string_view key : file.keys_under("prism.hadamard.")) {
    file.reject(key, "is not supported");
  }
}

int read_vocab_size(Settings& settings) {
  constexpr std::string_view kTokens = "tokenizer.ggml.tokens";
  if (settings.has("vocab_size") || !settings.file().has(kTokens))
    return settings.size("vocab_size");
  return static_cast<int>(settings.file().texts(kTokens).size());
}

// Quantized blocks have f16 scales, and keep no trace of the type that they were made from.
const char* narrow_type(const Gguf& file) {
  for (const auto& [name, tensor] : file.tensors()) {
    if (find_type(tensor.type, file.origin("tensor " + name)).plain == DType::kBF16) {
      return "bfloat16";
    }
  }
  return "float16";
}

}  // namespace

Config read_config(const Gguf& file) {
  check_is_whole_model(file);
  const Architecture& architecture = find_architecture(file);
  Settings settings(file, architecture.name);
  json config = architecture.read(settings);
  config.emplace("model_type", architecture.name);
  config["vocab_size"] = read_vocab_size(settings);
  config["tie_word_embeddings"] = !settings.has_tensor("output.weight");
  config["dtype"] = narrow_type(file);
  if (const std::string& key = settings.key("attention.causal"); !file.flag(key, true)) {
    file.reject(key, "is false, so the model does not generate text");
  }
  settings.check_nothing_left();
  return {std::make_shared<json>(std::move(config)),
          file.file()->path().string() + ", in config.json's terms: "};
}

}  // namespace sluice::engine::gguf
