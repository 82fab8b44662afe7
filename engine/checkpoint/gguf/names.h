#pragma once

#include <string>
#include <string_view>

namespace sluice::engine::gguf {

// GGUF's name for one of transformers' tensors: "blk.3.attn_q.weight" for
// "model.layers.3.self_attn.q_proj.weight". If it has none, the name is left as it is.
std::string stored_name(std::string_view name, std::string_view architecture);

}  // namespace sluice::engine::gguf
