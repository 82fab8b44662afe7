// A request for vectors, as any protocol hands it over.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "server/generation.h"
#include "server/request.h"

namespace sluice::server {

class Pipeline;

inline constexpr std::size_t kMaxEmbeddingInputs = 2048;

// Which end of an input is cut off. The tokens that the tokenizer adds always stay.
enum class TruncationSide : std::uint8_t { kRight, kLeft };

struct EmbeddingRequest : RequestContext {
  std::vector<Prompt> inputs;
  std::optional<bool> add_special_tokens;
  std::optional<std::int64_t> truncate_prompt_tokens;  // -1 keeps as many as fit
  TruncationSide truncation_side = TruncationSide::kRight;
  std::optional<std::int64_t> dimensions;  // keeps so many leading values, before normalizing
  std::optional<bool> normalize;           // to a length of 1
};

// As Pipeline::start(). Each input is a choice with no tokens, and its last delta has the vector.
std::unique_ptr<Generation> start_embedding(Pipeline& pipeline, const EmbeddingRequest& request,
                                            WakeCallback wake = {});

// One of its checks, for a caller that has yet to copy the inputs.
void check_input_count(std::size_t count);

bool generates_text(const Pipeline& pipeline);
int embedding_size(const Pipeline& pipeline);  // 0 if it serves no vectors

// Throws RequestError unless generates_text().
void check_generates_text(const Pipeline& pipeline);

// Throws Error if the flags ask for what the weights cannot give.
void check_runner(const Pipeline& pipeline);

}  // namespace sluice::server
