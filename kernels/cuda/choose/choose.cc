#include "kernels/cuda/choose/choose.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/exact_math.h"
#include "kernels/cuda/choose/params.h"

namespace sluice::kernels::cuda {
namespace {

using choose::Rule;

int tiles_of(int vocab_size) { return ceil_div(vocab_size, choose::kTileTokens); }

std::size_t scratch_bytes(int rows, int vocab_size) {
  return static_cast<std::size_t>(rows) * choose::row_scratch_bytes(tiles_of(vocab_size));
}

template <class T>
const T* staged_or_null(Step& step, std::span<const T> values) {
  if (values.empty()) return nullptr;
  const Staged<T> staged = step.stage_ragged<T>(values.size());
  std::ranges::copy(values, staged.host.begin());
  return staged.device;
}

void prepare_sampling(Step& step, const ChoiceRule& from, int vocab_size, Rule& to) {
  SLUICE_CHECK(from.allowed.empty() || std::ssize(from.allowed) == ceil_div(vocab_size, 32));
  to.allowed = staged_or_null(step, from.allowed);
  to.adjustments = staged_or_null(step, from.adjustments);
  to.adjustment_count = static_cast<int>(from.adjustments.size());
  if (from.temperature == 0) return;

  using Limits = std::numeric_limits<float>;
  to.scale = std::clamp(choose::kLog2E / from.temperature, Limits::min(), Limits::max());
  to.min_p_gap = Limits::infinity();
  if (from.min_p > 0) {
    to.min_p_gap = std::max(static_cast<float>(-exact::log(from.min_p)) * from.temperature, 0.0F);
  }
  to.top_k = from.top_k < vocab_size ? from.top_k : 0;
  to.top_p = from.top_p;
  to.uniform = from.uniform;
}

Rule prepare(Step& step, const ChoiceRule& from, int vocab_size, Choice* out) {
  Rule to{.out = out, .keep = from.keep, .score = from.score};
  if (from.given) {
    SLUICE_CHECK(*from.given >= 0 && *from.given < vocab_size);
    to.given = *from.given;
  } else {
    prepare_sampling(step, from, vocab_size, to);
  }
  if (from.score && !from.top.empty()) {
    SLUICE_CHECK(std::ssize(from.top) <= vocab_size);
    to.top = step.result(from.top);
    to.top_count = static_cast<int>(from.top.size());
  }
  return to;
}

}  // namespace

Needs choose_needs(const Traits& /*traits*/, const Workload& workload) {
  if (workload.vocab_size > choose::kMaxVocabSize) {
    throw Error(
        "a vocabulary of {} tokens is more than the {} that CUDA sampling supports; use "
        "--device cpu",
        workload.vocab_size, choose::kMaxVocabSize);
  }
  constexpr std::size_t kAlignment = 16;
  const int rows = std::max(workload.logit_rows, 1);
  const std::size_t tokens = workload.vocab_size;
  return {.scratch_bytes = scratch_bytes(rows, workload.vocab_size),
          .staged_bytes = sizeof(int) + row_bucket(rows) * sizeof(Rule) +
                          tokens * sizeof(Adjustment) + tokens / 8 + 5 * kAlignment,
          .result_bytes = rows * sizeof(Choice) + tokens * sizeof(ScoredToken) + 2 * kAlignment};
}

void record_choose(Step& step, const Choose& op) {
  const int vocab_size = op.logits.cols;
  SLUICE_CHECK(op.logits.type == DType::kF32 && vocab_size <= choose::kMaxVocabSize);
  SLUICE_CHECK(scratch_bytes(op.logits.rows, vocab_size) <= step.scratch().size());

  const Rows rows = step.rows(op.logits.rows);
  const Staged<Rule> rules = step.stage<Rule>(rows.bucket);
  Choice* const out = step.result(op.out.first(op.logits.rows));
  for (int row = 0; row < op.logits.rows; ++row) {
    rules.host[row] = prepare(step, op.rules[row], vocab_size, out + row);
  }

  const choose::Params params{.logits = op.logits.row(0),
                              .rules = rules.device,
                              .rows = rows.count,
                              .scratch = step.scratch().data(),
                              .vocab_size = vocab_size,
                              .tiles = tiles_of(vocab_size)};
  step.launch(choose::survey_kernel(), {dim3(params.tiles, rows.bucket), choose::kSurveyThreads},
              params);
  step.launch(choose::decide_kernel(), {dim3(rows.bucket), choose::kDecideThreads}, params);
}

}  // namespace sluice::kernels::cuda
