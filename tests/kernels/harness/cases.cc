#include "tests/kernels/harness/cases.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace sluice::test {
namespace {

using kernels::Buffer;
using kernels::Device;
using kernels::kBlockTokens;
using kernels::Matrix;

constexpr double kRounding = 0x1p-24;
constexpr float kPoison = std::numeric_limits<float>::quiet_NaN();

std::vector<float> download(Device& device, const Buffer& buffer) {
  std::vector<float> values(buffer.size() / sizeof(float));
  device.download(buffer.data<float>(), values);
  return values;
}

// Blocks in random order, as a long-running pool hands them out.
std::vector<std::vector<std::int32_t>> deal_blocks(const std::vector<int>& lengths, Random& random,
                                                   int& total) {
  std::vector<std::int32_t> ids;
  for (const int length : lengths) ids.resize(ids.size() + ceil_div(length, kBlockTokens));
  total = static_cast<int>(ids.size());
  std::iota(ids.begin(), ids.end(), 0);
  for (int i = total - 1; i > 0; --i) std::swap(ids[i], ids[random.between(0, i)]);
  std::vector<std::vector<std::int32_t>> tables;
  for (const int length : lengths) {
    tables.emplace_back(ids.end() - ceil_div(length, kBlockTokens), ids.end());
    ids.resize(ids.size() - tables.back().size());
  }
  return tables;
}

}  // namespace

int Random::one_of(std::initializer_list<int> values) {
  return values.begin()[between(0, static_cast<int>(values.size()) - 1)];
}

std::vector<float> Random::values(std::size_t count, float bound) {
  std::vector<float> values(count);
  for (float& value : values) value = within(bound);
  return values;
}

LinearCase LinearCase::random(std::uint32_t seed) {
  Random random(seed);
  LinearCase problem{.seed = seed,
                     .rows = random.between(1, random.one_of({2, 13, 13, 40, 150})),
                     .shape = {.type = static_cast<kernels::DType>(seed % 3),
                               .rows = random.one_of({1, 15, 16, 17, 32, 33, 75}),
                               .cols = random.one_of({1, 7, 16, 50, 512, 513, 1100}),
                               .gated = random.chance()},
                     .bias = random.chance(),
                     .norm = random.chance(),
                     .centered = random.chance(),
                     .accumulate = random.chance(),
                     .activation = static_cast<kernels::Activation>(random.between(0, 2))};
  if (problem.shape.gated) problem.shape.rows *= 2;
  return problem;
}

std::string LinearCase::describe() const {
  return fmt::format("seed {}: {} rows by {} {}x{}{}", seed, rows, name_of(shape.type), shape.rows,
                     shape.cols, shape.gated ? " gated" : "");
}

// Weights are scaled so that partial sums stay near 1. Each of the K additions then errs by about
// one rounding, and the errors add up as a random walk. The factor covers its tail and the gate.
double LinearCase::tolerance() const { return 16 * kRounding * std::sqrt(shape.cols + 4.0); }

kernels::Weight LinearCase::load_weight(Device& device) const {
  Random random(seed + 1);
  std::vector<std::byte> bytes(shape.bytes());
  const float bound = 1 / std::sqrt(static_cast<float>(shape.cols));
  encode(shape.type, random.values(bytes.size() / size_of(shape.type), bound), bytes);
  const auto read = [&](int first_row, std::span<std::byte> out) {
    std::ranges::copy(std::span(bytes).subspan(first_row * shape.row_bytes(), out.size()),
                      out.begin());
  };
  return device.load({shape, read, random.values(bias ? shape.rows : 0, 1)});
}

std::vector<float> LinearCase::run(Device& device, int rows_at_once) const {
  Random random(seed + 2);
  const kernels::Weight weight = load_weight(device);
  const Buffer in = device.upload(random.values(rows * shape.cols, 1));
  const Buffer scale = device.upload(random.values(shape.cols, 1));
  const Buffer shift = device.upload(random.values(centered ? shape.cols : 0, 1));
  const Buffer out = device.upload(random.values(rows * shape.outputs(), accumulate ? 1 : kPoison));
  device.reserve({.rows = rows_at_once, .linear_inputs = shape.cols});

  kernels::Linear op{.weight = &weight, .activation = activation, .accumulate = accumulate};
  if (norm) op.norm = {scale.data<float>(), shift.data<float>(), 1e-2F, centered};
  for (int first = 0; first < rows; first += rows_at_once) {
    const int count = std::min(rows_at_once, rows - first);
    op.in = Matrix{in.data<float>(), rows, shape.cols}.slice(first, count);
    op.out = Matrix{out.data<float>(), rows, shape.outputs()}.slice(first, count);
    device.run(op);
  }
  return download(device, out);
}

AttentionCase AttentionCase::random(std::uint32_t seed) {
  Random random(seed);
  AttentionCase problem{.seed = seed,
                        .window = random.one_of({0, 0, 0, 1, 20, 260}),
                        .norm = random.chance(),
                        .rope = random.chance()};
  // Long sequences, which span several segments, get small heads to keep the reference quick.
  const bool is_long = seed % 3 == 0;
  const int kv = random.between(1, 2);
  const int group = is_long ? random.between(1, 3) : random.one_of({1, 3, 4, 7, 13});
  const int size = is_long ? random.one_of({2, 18}) : random.one_of({16, 24, 64, 80, 256});
  problem.heads = {kv * group, kv, size};
  problem.lengths = {is_long ? random.between(250, 560) : random.between(1, 50)};
  while (random.chance()) problem.lengths.push_back(random.one_of({1, 15, 16, 17, 33}));
  return problem;
}

std::string AttentionCase::describe() const {
  return fmt::format("seed {}: {}/{} heads of {}, lengths {}, window {}", seed, heads.query,
                     heads.kv, heads.size, lengths, window);
}

// The output is a weighted mean of values within 1, so it errs by about as much as a score does. A
// key that went through a norm or rope may, rarely, round to the other f16: one step of 2^-10.
double AttentionCase::tolerance() const {
  return norm || rope ? 0x1p-10 : 8 * kRounding * std::sqrt(heads.size + 256.0);
}

std::vector<float> AttentionCase::run(Device& device, int chunk) const {
  Random random(seed + 1);
  const int total = std::reduce(lengths.begin(), lengths.end());
  std::vector<float> all_qkv = random.values(total * heads.qkv_width(), 1);
  std::vector<float> all_out(total * heads.query_width());
  const Buffer scales = device.upload(random.values(2 * heads.size, 2));
  const Buffer frequencies = device.upload(random.values(heads.size / 2, 1));
  int blocks = 0;
  const auto tables = deal_blocks(lengths, random, blocks);
  // Read as f16, every half of this is a NaN.
  const Buffer cache = device.upload(std::vector(
      blocks * device.kv_block_bytes(heads) / sizeof(float), std::bit_cast<float>(0x7fff7fff)));
  device.reserve({.rows = total});

  for (int position = 0; position < std::ranges::max(lengths); position += chunk) {
    std::vector<kernels::SequenceRows> sequences;
    std::vector<std::int32_t> positions;
    std::vector<int> origins;  // of each row, among all rows
    std::vector<float> qkv;
    for (int index = 0, start = 0; index < std::ssize(lengths); start += lengths[index++]) {
      const int count = std::min(chunk, lengths[index] - position);
      if (count <= 0) continue;
      sequences.push_back({static_cast<int>(positions.size()), count, position, tables[index]});
      for (int at = position; at < position + count; ++at) {
        positions.push_back(at);
        origins.push_back(start + at);
        std::copy_n(&all_qkv[(start + at) * heads.qkv_width()], heads.qkv_width(),
                    std::back_inserter(qkv));
      }
    }
    const int rows = static_cast<int>(positions.size());
    const Buffer in = device.upload(qkv);
    const Buffer turns = device.upload(std::vector(rows * heads.size, kPoison));
    const Buffer out = device.upload(std::vector(rows * heads.query_width(), kPoison));
    kernels::Attention op{.qkv = {in.data<float>(), rows, heads.qkv_width()},
                          .heads = heads,
                          .sequences = sequences,
                          .cache = {cache.data(), device.kv_block_bytes(heads)},
                          .window = window,
                          .scale = 3 / std::sqrt(static_cast<float>(heads.size)),
                          .out = {out.data<float>(), rows, heads.query_width()}};
    if (norm) {
      op.query_norm = {.scale = scales.data<float>(), .epsilon = 1};
      op.key_norm = {.scale = scales.data<float>() + heads.size, .epsilon = 1};
    }
    if (rope) {
      op.rotations = {turns.data<float>(), rows, heads.size};
      device.run(kernels::Rotations{positions, frequencies.data<float>(), 1.1F, *op.rotations});
    }
    device.run(op);
    for (int row = 0; row < rows; ++row) {
      device.download(op.out.row(row),
                      std::span(all_out).subspan(origins[row] * op.out.cols, op.out.cols));
    }
  }
  return all_out;
}

ChoiceCase ChoiceCase::random(std::uint32_t seed) {
  Random random(seed);
  const int size = random.one_of({1, 2, 17, 300, 3001});
  ChoiceCase problem{.logits = random.values(size, static_cast<float>(random.between(1, 12)))};
  if (random.chance()) {
    for (float& logit : problem.logits) logit = std::floor(logit);  // full of ties
  }
  for (TokenId token = 1; token < size && random.between(0, 7) > 0; token *= 2) {
    const bool banned = random.between(0, 3) == 0;
    problem.adjustments.push_back(
        {token, banned ? -std::numeric_limits<float>::infinity() : random.within(8),
         1 + random.within(0.5F), random.within(2)});
  }
  problem.rule = {.temperature = random.between(0, 4) == 0 ? 0 : 1 + random.within(0.9F),
                  .min_p = random.chance() ? 0 : 0.2F + random.within(0.2F),
                  .top_k = random.one_of({0, 0, 0, 1, 5, 200, 5000}),
                  .top_p = random.chance() ? 1 : 0.5F + random.within(0.5F),
                  .uniform = 0.5 + random.within(0.5F),
                  .score = true};
  problem.alternatives = std::min(size, random.one_of({0, 1, 20}));
  return problem;
}

ChoiceCase::Result ChoiceCase::run(Device& device) const {
  const int size = static_cast<int>(logits.size());
  Result result{.top = std::vector<kernels::ScoredToken>(alternatives)};
  kernels::ChoiceRule complete = rule;
  complete.adjustments = adjustments;
  complete.top = result.top;
  const Buffer row = device.upload(logits);
  kernels::Choice choice;
  device.reserve({.vocab_size = size});
  device.run(kernels::Choose{{row.data<float>(), 1, size}, {&complete, 1}, {&choice, 1}});
  result.chosen = choice.finite ? choice.chosen : kernels::ScoredToken{-1};
  return result;
}

}  // namespace sluice::test
