#include "kernels/reference/device.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/host_device.h"
#include "kernels/reference/choose.h"

namespace sluice::kernels::reference {
namespace {

using Vector = std::vector<double>;

Vector normed(const float* values, int count, const std::optional<Norm>& norm) {
  Vector x(values, values + count);
  if (!norm) return x;
  const double mean = norm->centered ? std::accumulate(x.begin(), x.end(), 0.0) / count : 0;
  double variance = 0;
  for (const double value : x) variance += (value - mean) * (value - mean) / count;
  for (int i = 0; i < count; ++i) {
    x[i] = (x[i] - mean) / std::sqrt(variance + norm->epsilon) * norm->scale[i];
    if (norm->bias != nullptr) x[i] += norm->bias[i];
  }
  return x;
}

double activated(Activation activation, double x) {
  switch (activation) {
    case Activation::kNone: break;
    case Activation::kSilu: return x / (1 + std::exp(-x));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  return x;
}

// Weights are kept as plain rows of floats.
const float* row_of(const Weight& weight, int row) {
  return Matrix{weight.data.data<float>(), weight.shape.rows, weight.shape.cols}.row(row);
}

Vector rotated_head(const Attention& op, int row, int head, const std::optional<Norm>& norm) {
  const int half = op.heads.size / 2;
  Vector x = normed(op.qkv.row(row) + head * op.heads.size, op.heads.size, norm);
  for (int i = 0; op.rotations && i < half; ++i) {
    const double cos = op.rotations->row(row)[i];
    const double sin = op.rotations->row(row)[half + i];
    const double first = x[i];
    x[i] = first * cos - x[half + i] * sin;
    x[half + i] = x[half + i] * cos + first * sin;
  }
  return x;
}

// A block is [token][head][key, then value].
std::uint16_t* cached(const Attention& op, const SequenceRows& sequence, int position, int head) {
  std::byte* block = op.cache.data + sequence.blocks[position / kBlockTokens] * op.cache.stride;
  return reinterpret_cast<std::uint16_t*>(block) +
         (position % kBlockTokens * op.heads.kv + head) * 2 * op.heads.size;
}

void append(const Attention& op, const SequenceRows& sequence, int token, int head) {
  const auto narrowed = [](double x) {
    return float_to_f16(std::clamp(static_cast<float>(x), -kLargestF16, kLargestF16));
  };
  const int row = sequence.first_row + token;
  const int size = op.heads.size;
  const Vector key = rotated_head(op, row, op.heads.query + head, op.key_norm);
  const float* value = op.qkv.row(row) + (op.heads.query + op.heads.kv + head) * size;
  std::uint16_t* slot = cached(op, sequence, sequence.position + token, head);
  std::ranges::transform(key, slot, narrowed);
  std::transform(value, value + size, slot + size, narrowed);
}

void attend(const Attention& op, const SequenceRows& sequence, int token, int head) {
  const int row = sequence.first_row + token;
  const int size = op.heads.size;
  const int end = sequence.position + token + 1;
  const int begin = op.window > 0 ? std::max(0, end - op.window) : 0;
  const Vector query = rotated_head(op, row, head, op.query_norm);

  Vector scores(end - begin);
  for (int position = begin; position < end; ++position) {
    const std::uint16_t* key = cached(op, sequence, position, head / op.heads.group());
    for (int i = 0; i < size; ++i) {
      scores[position - begin] += query[i] * f16_to_float(key[i]) * op.scale;
    }
  }
  const double max = std::ranges::max(scores);
  double total = 0;
  Vector sum(size);
  for (int position = begin; position < end; ++position) {
    const std::uint16_t* value = cached(op, sequence, position, head / op.heads.group()) + size;
    const double weight = std::exp(scores[position - begin] - max);
    total += weight;
    for (int i = 0; i < size; ++i) sum[i] += weight * f16_to_float(value[i]);
  }
  for (int i = 0; i < size; ++i)
    op.out.row(row)[head * size + i] = static_cast<float>(sum[i] / total);
}

class ReferenceDevice final : public HostDevice {
 public:
  std::string description() const override { return "reference"; }
  double multiply_adds_per_second() const override { return 1e9; }

  std::size_t kv_block_bytes(const Heads& heads) const override {
    return sizeof(std::uint16_t) * kBlockTokens * heads.kv * 2 * heads.size;
  }

  Weight load(const WeightSource& source) override {
    std::vector<std::byte> bytes(source.shape.bytes());
    std::vector<float> values(bytes.size() / size_of(source.shape.type));
    source.read(0, bytes);
    decode(source.shape.type, bytes, values);
    return {source.shape, upload(values), upload(source.bias)};
  }

  void reserve(const Workload& /*workload*/) override {}

  void run(const Embed& op) override {
    for (int row = 0; row < op.out.rows; ++row) {
      for (int col = 0; col < op.out.cols; ++col) {
        float& out = op.out.row(row)[col];
        out = (op.accumulate ? out : 0) + row_of(*op.table, op.ids[row])[col];
      }
    }
  }

  void run(const Gather& op) override {
    for (int row = 0; row < op.out.rows; ++row) {
      for (int col = 0; col < op.out.cols; ++col)
        op.out.row(row)[col] = op.in.row(op.rows[row])[col];
    }
  }

  void run(const Linear& op) override {
    const float* bias = op.weight->bias.data<float>();
    for (int row = 0; row < op.in.rows; ++row) {
      const Vector x = normed(op.in.row(row), op.in.cols, op.norm);
      const auto product = [&](int output) {
        return std::inner_product(x.begin(), x.end(), row_of(*op.weight, output),
                                  bias == nullptr ? 0.0 : bias[output]);
      };
      for (int col = 0; col < op.out.cols; ++col) {
        double y = activated(op.activation, product(col));
        if (op.weight->shape.gated) y *= product(op.out.cols + col);
        if (op.accumulate) y += op.out.row(row)[col];
        op.out.row(row)[col] = static_cast<float>(y);
      }
    }
  }

  void run(const Rotations& op) override {
    const int half = op.out.cols / 2;
    for (int row = 0; row < op.out.rows; ++row) {
      for (int i = 0; i < half; ++i) {
        const double angle = static_cast<float>(op.positions[row]) * op.frequencies[i];
        op.out.row(row)[i] = static_cast<float>(op.scale * std::cos(angle));
        op.out.row(row)[half + i] = static_cast<float>(op.scale * std::sin(angle));
      }
    }
  }

  void run(const Attention& op) override {
    for (const SequenceRows& sequence : op.sequences) {
      for (int token = 0; token < sequence.rows; ++token) {
        for (int head = 0; head < op.heads.kv; ++head) append(op, sequence, token, head);
        for (int head = 0; head < op.heads.query; ++head) attend(op, sequence, token, head);
      }
    }
  }

  void run(const Choose& op) override {
    for (int row = 0; row < op.logits.rows; ++row) {
      op.out[row] = choose({op.logits.row(row), op.logits.row(row + 1)}, op.rules[row]);
    }
  }
};

}  // namespace

std::unique_ptr<Device> make_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace sluice::kernels::reference
