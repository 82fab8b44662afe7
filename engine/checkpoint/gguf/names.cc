#include "engine/checkpoint/gguf/names.h"

#include <algorithm>
#include <array>

namespace sluice::engine::gguf {
namespace {

struct Renaming {
  std::string_view from;
  std::string_view to;
};

// GGUF names a module by its job, so one table serves every family.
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
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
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

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

std::string stored_name(std::string_view name) {
  std::string_view rest = name;
  std::string stored;
  if (!consume(rest, "model.")) consume(rest, "transformer.");
  if (consume(rest, "layers.") || consume(rest, "h.")) {
    const std::string_view index = rest.substr(0, rest.find('.') + 1);
    stored.append("blk.").append(index);
    rest.remove_prefix(index.size());
  }
  const std::string_view module = rest.substr(0, rest.rfind('.'));
  const auto* renaming = std::ranges::find(kModules, module, &Renaming::from);
  if (renaming == kModules.end()) return std::string(name);
  return stored.append(renaming->to).append(rest.substr(module.size()));
}

}  // namespace sluice::engine::gguf
