#include "engine/checkpoint/gguf/names.h"

#include <algorithm>
#include <array>
#include <span>

namespace sluice::engine::gguf {
namespace {

struct Renaming {
  std::string_view from;
  std::string_view to;
  std::string_view only_in;  // an architecture, or empty for all
};

// GGUF names a module by its job, so one table serves every family. The first match counts.
constexpr auto kModules = std::to_array<Renaming>({
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "post_attention_norm", "gpt-oss"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    // Mixtures of experts
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.router", "ffn_gate_inp"},
    {"mlp.router.layer", "ffn_gate_inp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    // GPT-2
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"ln_f", "output_norm"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
});

// Those that are not a module's weight or bias in transformers.
constexpr auto kTensors = std::to_array<Renaming>({
    {"self_attn.sinks", "attn_sinks.weight"},
    {"mlp.experts.gate_proj", "ffn_gate_exps.weight"},
    {"mlp.experts.up_proj", "ffn_up_exps.weight"},
    {"mlp.experts.down_proj", "ffn_down_exps.weight"},
    {"mlp.experts.gate_proj_bias", "ffn_gate_exps.bias"},
    {"mlp.experts.up_proj_bias", "ffn_up_exps.bias"},
    {"mlp.experts.down_proj_bias", "ffn_down_exps.bias"},
});

const Renaming* find_renaming(std::span<const Renaming> table, std::string_view from,
                              std::string_view architecture) {
  const auto found = std::ranges::find_if(table, [&](const Renaming& each) {
    return each.from == from && (each.only_in.empty() || each.only_in == architecture);
  });
  return found == table.end() ? nullptr : &*found;
}

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

std::string stored_name(std::string_view name, std::string_view architecture) {
  std::string_view rest = name;
  std::string stored;
  if (!consume(rest, "model.")) consume(rest, "transformer.");
  if (consume(rest, "layers.") || consume(rest, "h.")) {
    const std::string_view index = rest.substr(0, rest.find('.') + 1);
    stored.append("blk.").append(index);
    rest.remove_prefix(index.size());
  }
  std::string own = consume(rest, "block_sparse_moe.") ? "mlp." : "";
  own.append(rest);
  if (const Renaming* tensor = find_renaming(kTensors, own, architecture)) {
    return stored.append(tensor->to);
  }
  const std::string module = own.substr(0, own.rfind('.'));
  const Renaming* renaming = find_renaming(kModules, module, architecture);
  if (renaming == nullptr) return std::string(name);
  return stored.append(renaming->to).append(own, module.size());
}

}  // namespace sluice::engine::gguf
