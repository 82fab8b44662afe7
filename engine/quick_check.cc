#include "engine/quick_check.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "base/error.h"
#include "base/log.h"
#include "kernels/harness/check.h"

namespace sluice::engine {
namespace {

using kernels::Device;
using kernels::WeightShape;
namespace harness = kernels::harness;

// From a decode step to a prefill chunk: between them they reach every tile.
constexpr std::array kRowCounts{1, 19, 50, 140};

void require(std::string_view kernel, const Device& device, const harness::Verdict& verdict) {
  if (verdict.failure.empty()) return;
  throw Error("the {} kernel gives wrong results on {} ({}); 'sluice selftest' checks them all",
              kernel, device.description(), verdict.failure);
}

// A GPU chooses its kernel by the weight's shape, and is fast enough to be given the real one, up
// to a width at which even its largest tile fills it.
WeightShape affordable(WeightShape shape, const Device& device) {
  constexpr int kMostRows = 1 << 15;
  constexpr double kSeconds = 1e-3;
  shape.rows = std::min(shape.rows, kMostRows);
  const double multiply_adds = static_cast<double>(shape.rows) * shape.cols * kRowCounts.back();
  if (multiply_adds > kSeconds * device.multiply_adds_per_second()) {
    shape.rows = std::min(shape.rows, 70);
    shape.cols = std::min(shape.cols, 600);
  }
  return shape;
}

harness::LinearCase product_like(const kernels::Weight& weight, const NormWeights* norm,
                                 const Device& device) {
  // In a layer, what has no norm before it is added to the residual.
  return {.shape = affordable(weight.shape, device),
          .bias = weight.bias.size() > 0,
          .norm = norm != nullptr,
          .centered = norm != nullptr && norm->centered,
          .accumulate = norm == nullptr,
          .narrow_in = true,
          .narrow_out = true,
          .repeats = true};
}

void check_products(Device& device, const Decoder& model) {
  const auto& [attention, feed_forward] = model.layers.front();
  harness::LinearCase up = product_like(feed_forward.up, &feed_forward.norm, device);
  up.activation = feed_forward.activation;
  // A small model's layers reach the large tiles only in large steps. Its head does in these.
  harness::LinearCase head = product_like(model.head(), &model.final_norm, device);
  head.narrow_out = false;
  for (harness::LinearCase problem : {product_like(attention.qkv, &attention.norm, device),
                                      product_like(attention.output, nullptr, device), up,
                                      product_like(feed_forward.down, nullptr, device), head}) {
    for (const int rows : kRowCounts) {
      problem.rows = rows;
      require("linear", device,
              check(device, problem, {.pieces = {}, .inexact = rows == kRowCounts.back()}));
    }
  }
}

void check_attention(Device& device, const Decoder& model) {
  const SelfAttention& layer = model.layers.back().attention;
  harness::AttentionCase problem{.type = layer.qkv.shape.type,
                                 .heads = {model.heads.group(), 1, model.heads.size},
                                 .window = layer.window,
                                 .norm = layer.key_norm.view().has_value(),
                                 .rope = layer.rope.has_value()};
  problem.lengths = {19, 1};
  require("attention", device, check(device, problem, {.pieces = {}, .inexact = false}));
  // A decode step whose context spans more than one segment.
  problem.lengths = {531};
  problem.cached = {530};
  require("attention", device, check(device, problem, {.pieces = {}, .inexact = false}));
}

void check_the_rest(Device& device, const Decoder& model) {
  const harness::LookupCase lookup{.rows = 3,
                                   .shape = {model.embedding.shape.type, 5, model.hidden_size()}};
  require("lookup", device, check(device, lookup, {.pieces = {}, .inexact = false}));

  std::vector<harness::ChoiceCase> rows(2, harness::ChoiceCase::random(0, 300));
  rows[0].rule = {.score = true};
  rows[1].rule = {.temperature = 1, .min_p = 0.01F, .top_k = 50, .top_p = 0.9F, .uniform = 0.6};
  rows[0].alternatives = 5;
  rows[1].alternatives = 0;
  require("choose", device, check_choices(device, rows));
}

}  // namespace

void quick_check(Device& device, const Decoder& model) {
  const auto start = std::chrono::steady_clock::now();
  check_products(device, model);
  check_attention(device, model);
  check_the_rest(device, model);
  const std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - start;
  log::debug("the kernels agree with the reference; checked in {:.0f} ms", spent.count());
}

}  // namespace sluice::engine
