// Undoes what llama.cpp's converter does to a model, so that a family is written only once.
#pragma once

#include <memory>
#include <string_view>

#include "base/gguf.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/config.h"

namespace sluice::engine::gguf {

// What is left of Llama 3's rope scaling. It is stored as a tensor, but read into the config.
inline constexpr std::string_view kRopeDivisors = "rope_freqs.weight";

// The config.json that the file's keys stand for.
Config read_config(const Gguf& file);

// The file's tensors, under transformers' names and in its order of rows.
std::unique_ptr<Checkpoint> open_checkpoint(const Gguf& file, const Config& config);

}  // namespace sluice::engine::gguf
