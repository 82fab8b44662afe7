#include "kernels/cpu/chooser.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/exact_math.h"

namespace sluice::kernels::cpu {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();
constexpr float kForbidden = -std::numeric_limits<float>::infinity();

float just_above(float value) { return std::nextafter(value, -kForbidden); }

// Nothing else reaches minus infinity, so a forbidden token ranks below even a banned one.
void forbid(std::span<float> logits, std::span<const std::uint32_t> allowed) {
  for (std::size_t first = 0; first < logits.size(); first += 32) {
    const std::span<float> word =
        logits.subspan(first, std::min<std::size_t>(32, logits.size() - first));
    std::uint32_t forbidden = ~allowed[first / 32];
    if (forbidden == ~0U) {
      std::ranges::fill(word, kForbidden);
      continue;
    }
    for (; std::countr_zero(forbidden) < std::ssize(word); forbidden &= forbidden - 1) {
      word[std::countr_zero(forbidden)] = kForbidden;
    }
  }
}

}  // namespace

Chooser::Chooser(const Routines& routines, int vocab_size) : routines_(routines) {
  adjusted_.reserve(vocab_size);
  weights_.reserve(vocab_size);
  candidates_.reserve(vocab_size);
}

Choice Chooser::choose(std::span<const float> logits, const ChoiceRule& rule) {
  const Choice choice = decide(logits, rule);
  if (rule.keep != nullptr) *rule.keep = choice.chosen.token;
  return choice;
}

Choice Chooser::decide(std::span<const float> logits, const ChoiceRule& rule) {
  const int size = static_cast<int>(logits.size());
  const Peak peak = routines_.peak(logits.data(), size);
  if (!peak.all_finite) return {.finite = false};

  Choice choice;
  if (rule.given) {
    choice.chosen.token = *rule.given;
  } else {
    const bool plain = rule.adjustments.empty() && rule.allowed.empty();
    const std::span<const float> adjusted = plain ? logits : adjust(logits, rule);
    const float max = plain ? peak.max : routines_.peak(adjusted.data(), size).max;
    choice.chosen.token = rule.temperature == 0 ? routines_.find_at_least(adjusted, 0, max)
                                                : draw(adjusted, max, rule);
  }
  if (!rule.score) return choice;

  const double log_total = peak.max + exact::log(exponentiate(logits, peak.max, 1));
  const auto scored = [&](TokenId token) {
    return ScoredToken{token, static_cast<float>(logits[token] - log_total)};
  };
  choice.chosen = scored(choice.chosen.token);
  if (!rule.top.empty()) {
    SLUICE_CHECK(rule.top.size() <= logits.size());
    keep_best(logits, static_cast<int>(rule.top.size()));
    std::sort(candidates_.begin(), candidates_.end());
    std::ranges::transform(candidates_, rule.top.begin(), scored, &Candidate::token);
  }
  return choice;
}

std::span<const float> Chooser::adjust(std::span<const float> logits, const ChoiceRule& rule) {
  adjusted_.assign(logits.begin(), logits.end());
  for (const Adjustment& change : rule.adjustments) {
    float logit = logits[change.token] + change.bias;
    logit = logit > 0 ? logit / change.repetition : logit * change.repetition;
    adjusted_[change.token] = std::clamp(logit - change.penalty, -kLargest, kLargest);
  }
  if (!rule.allowed.empty()) forbid(adjusted_, rule.allowed);
  return adjusted_;
}

// Sets weights_ and returns their sum, which in a single float would lose the small ones.
double Chooser::exponentiate(std::span<const float> logits, float max, float scale) {
  constexpr int kSegment = 1024;
  const int size = static_cast<int>(logits.size());
  weights_.resize(size);
  double total = 0;
  for (int first = 0; first < size; first += kSegment) {
    total += routines_.exponentiate(&logits[first], std::min(kSegment, size - first), max, scale,
                                    &weights_[first]);
  }
  return total;
}

std::uint64_t Chooser::mass(std::span<const float> logits, TokenId begin, TokenId end,
                            Candidate last) const {
  std::uint64_t total = 0;
  const auto add_up_to = [&](TokenId stop, float bar) {
    for (int count = 0; begin < stop; begin += count) {
      count = std::min(kMassSegment, stop - begin);
      total += routines_.mass(&weights_[begin], &logits[begin], count, bar);
    }
  };
  add_up_to(std::min(last.token + 1, end), last.logit);
  add_up_to(end, just_above(last.logit));  // these lose a tie
  return total;
}

TokenId Chooser::draw(std::span<const float> logits, float max, const ChoiceRule& rule) {
  exponentiate(logits, max, std::min(1 / rule.temperature, kLargest));
  if (rule.min_p > 0) {
    for (float& weight : weights_) weight = weight < rule.min_p ? 0 : weight;
  }
  const Candidate last = last_kept(logits, rule);
  const auto size = static_cast<TokenId>(logits.size());
  const std::uint64_t total = mass(logits, 0, size, last);
  std::uint64_t cut =
      std::min(static_cast<std::uint64_t>(rule.uniform * static_cast<double>(total)), total - 1);
  // Passes whole runs of tokens that end before the cut, and then shorter ones.
  TokenId token = 0;
  for (const int run : {kMassSegment, 32, 1}) {
    for (std::uint64_t next = 0;
         (next = mass(logits, token, std::min(token + run, size), last)) <= cut; token += run) {
      cut -= next;
    }
  }
  return token;
}

// The worst token that top_k and top_p let through.
Chooser::Candidate Chooser::last_kept(std::span<const float> logits, const ChoiceRule& rule) {
  const auto size = static_cast<TokenId>(logits.size());
  const bool has_top_k = rule.top_k > 0 && rule.top_k < size;
  if (has_top_k) keep_best(logits, rule.top_k);
  if (rule.top_p >= 1) return has_top_k ? candidates_.back() : Candidate{};

  std::uint64_t total = 0;
  if (has_top_k) {
    for (const Candidate& candidate : candidates_) total += mass(candidate.token);
  } else {
    total = mass(logits, 0, size, {});
  }
  const auto share = static_cast<std::uint64_t>(std::ceil(static_cast<double>(total) * rule.top_p));
  const std::uint64_t needed = std::clamp<std::uint64_t>(share, 1, total);
  if (!has_top_k) {
    // Tokens this light fit outside the nucleus all together, which leaves few to select from.
    const std::uint64_t negligible = (total - needed) / size;
    const float bar = static_cast<float>(negligible + 1) * 0x1p-38F;
    candidates_.clear();
    for (TokenId token = 0; (token = routines_.find_at_least(weights_, token, bar)) < size;
         ++token) {
      if (mass(token) > negligible) candidates_.push_back({logits[token], token});
    }
  }
  return last_in_nucleus(needed);
}

// The candidate at which the mass, taken best first, reaches `needed`: a weighted quickselect.
Chooser::Candidate Chooser::last_in_nucleus(std::uint64_t needed) {
  auto begin = candidates_.begin();
  auto end = candidates_.end();
  while (end - begin > 1) {
    const auto middle = begin + (end - begin) / 2;
    std::nth_element(begin, middle, end);
    std::uint64_t better_half = 0;
    for (auto it = begin; it != middle; ++it) better_half += mass(it->token);
    if (better_half >= needed) {
      end = middle;
    } else {
      needed -= better_half;
      begin = middle;
    }
  }
  return *begin;
}

// Leaves the best `count` tokens, or all that are allowed, in candidates_, with the worst last.
void Chooser::keep_best(std::span<const float> logits, int count) {
  const auto prune = [&] {
    const auto kept = std::min<std::ptrdiff_t>(count, std::ssize(candidates_));
    std::nth_element(candidates_.begin(), candidates_.begin() + (kept - 1), candidates_.end());
    candidates_.resize(kept);
    return candidates_.back().logit;
  };
  candidates_.clear();
  float bar = -kLargest;
  for (TokenId token = 0;
       (token = routines_.find_at_least(logits, token, bar)) < std::ssize(logits); ++token) {
    candidates_.push_back({logits[token], token});
    if (std::ssize(candidates_) == 2 * count + 64) bar = just_above(prune());
  }
  prune();
}

}  // namespace sluice::kernels::cpu
