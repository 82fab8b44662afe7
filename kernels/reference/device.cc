#include "kernels/reference/device.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/host_device.h"
#include "kernels/quant/activations.h"
#include "kernels/quant/row.h"
#include "kernels/reference/choose.h"
#include "kernels/reference/route.h"

namespace sluice::kernels::reference {
namespace {

using Vector = std::vector<double>;

Vector widened(DType type, const void* values, int first, int count) {
  std::vector<float> floats(count);
  const std::size_t size = size_of(type);
  decode(type, {static_cast<const std::byte*>(values) + first * size, count * size}, floats);
  return {floats.begin(), floats.end()};
}

void store(DType type, const Vector& x, void* values, int first) {
  const std::vector<float> floats(x.begin(), x.end());
  const std::size_t size = size_of(type);
  encode(type, floats, {static_cast<std::byte*>(values) + first * size, x.size() * size});
}

Vector load_row(const Matrix& matrix, int row) {
  return widened(matrix.type, matrix.slice(row, 1).data, 0, matrix.cols);
}

void store_row(const Vector& x, const Matrix& matrix, int row, int first_col = 0) {
  store(matrix.type, x, matrix.slice(row, 1).data, first_col);
}

// What tensor cores would be given. Devices that compute in f32 are held to the unrounded values.
Vector as_operand(DType type, Vector x) {
  if (type == DType::kF32) return x;
  std::vector<std::uint16_t> bits(x.size());
  store(type, x, bits.data(), 0);
  return widened(type, bits.data(), 0, static_cast<int>(x.size()));
}

Vector normed(Vector x, const std::optional<Norm>& norm) {
  if (!norm) return x;
  const int count = static_cast<int>(x.size());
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
    case Activation::kSigmoid: return 1 / (1 + std::exp(-x));
    case Activation::kClampedSwiglu:
      x = std::min<double>(x, kSwigluLimit);
      return x / (1 + std::exp(-kSwigluSlope * x));
  }
  return x;
}

double gated(Activation activation, double x) {
  if (activation != Activation::kClampedSwiglu) return x;
  return std::clamp<double>(x, -kSwigluLimit, kSwigluLimit) + 1;
}

Vector hadamard(const Vector& x, unsigned coded, unsigned block) {
  Vector y = x;
  for (unsigned i = 0; i < coded; ++i) {
    y[i] = 0;
    for (unsigned j = 0; j < block; ++j) {
      const int sign = std::popcount(i & j) % 2 == 0 ? 1 : -1;
      y[i] += sign * x[i / block * block + j] / std::sqrt(block);
    }
  }
  return y;
}

// What the columns of a weight are multiplied by, given the normed inputs.
Vector operand_for(const Weight& weight, DType narrow, const Vector& inputs) {
  if (!weight.shape.quantization) return as_operand(narrow, inputs);
  const Quantization& format = *weight.shape.quantization;
  const int coded = format.coded(weight.shape.cols);
  Vector x = inputs;
  const auto multiply_by = [&](const Buffer& factors) {
    for (std::size_t i = 0; factors.size() > 0 && i < x.size(); ++i) {
      x[i] *= factors.data<float>()[i];
    }
  };
  for (std::size_t i = 0; weight.input_order.size() > 0 && i < x.size(); ++i) {
    x[i] = inputs[weight.input_order.data<std::int32_t>()[i]];
  }
  multiply_by(weight.input_scales);
  if (format.rotation > 0) x = hadamard(x, coded, format.rotation);
  multiply_by(weight.input_signs);

  Vector operand = as_operand(narrow, x);
  if (format.activations) {
    std::vector<float> token(x.begin(), x.begin() + coded);
    round_activations(*format.activations, token);
    std::ranges::copy(token, operand.begin());
  }
  return operand;
}

std::vector<float> dequantized(const WeightShape& shape, std::span<std::byte> bytes) {
  const Quantization& format = *shape.quantization;
  std::vector<float> values;
  Vector weights(shape.cols);
  for (int index = 0; index < shape.rows; ++index) {
    const QuantizedRow row(format, shape.cols, &bytes[index * shape.row_bytes()]);
    for (float& outlier : row.outliers) {
      outlier = static_cast<float>(as_operand(shape.type, {outlier})[0]);
    }
    row.dequantize(format, weights);
    values.insert(values.end(), weights.begin(), weights.end());
  }
  return values;
}

// Weights are kept as plain rows of floats.
const float* row_of(const Weight& weight, int row) {
  return Matrix{weight.data.data<float>(), weight.shape.rows, weight.shape.cols}.row(row);
}

Vector product(const Weight& weight, Activation activation, DType narrow, const Vector& inputs) {
  const Vector x = operand_for(weight, narrow, inputs);
  const float* bias = weight.bias.data<float>();
  const auto sum = [&](int row) {
    return std::inner_product(x.begin(), x.end(), row_of(weight, row),
                              bias == nullptr ? 0.0 : bias[row]);
  };
  const int outputs = weight.shape.outputs();
  Vector y(outputs);
  for (int col = 0; col < outputs; ++col) {
    y[col] = activated(activation, sum(col));
    if (weight.shape.gated) y[col] *= gated(activation, sum(outputs + col));
  }
  return y;
}

void add_scaled(Vector& sum, double scale, const Vector& x) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += scale * x[i];
}

// Normed and clipped.
Vector head_of(const Attention& op, int row, int head, const std::optional<Norm>& norm = {}) {
  const Heads& heads = op.heads;
  const bool is_query = head < heads.query;
  const bool spans = norm && op.norms_span_heads;
  const int first = !spans ? head : is_query ? 0 : heads.query;
  const int count = !spans ? 1 : is_query ? heads.query : heads.kv;
  const Vector all = normed(
      widened(op.qkv.type, op.qkv.slice(row, 1).data, first * heads.size, count * heads.size),
      norm);
  const auto start = all.begin() + (head - first) * heads.size;
  Vector x(start, start + heads.size);
  for (double& element : x) {
    if (op.clip > 0) element = std::clamp<double>(element, -op.clip, op.clip);
  }
  return x;
}

Vector rotated_head(const Attention& op, int row, int head, const std::optional<Norm>& norm) {
  const int half = op.heads.size / 2;
  Vector x = head_of(op, row, head, norm);
  for (int i = 0; op.rotations && i < half; ++i) {
    const double cos = op.rotations->row(row)[i];
    const double sin = op.rotations->row(row)[half + i];
    const double first = x[i];
    x[i] = first * cos - x[half + i] * sin;
    x[half + i] = x[half + i] * cos + first * sin;
  }
  return x;
}

// Where one head's key or value is cached. `head` counts those of the keys, and then the values'.
class Slot {
 public:
  Slot(const Attention& op, const SequenceRows& sequence, int position, int head)
      : is_e4m3_(op.cache.type == KvType::kFp8),
        narrow_(op.qkv.type == DType::kF32 ? DType::kF16 : op.qkv.type),
        scale_(op.cache.scales == nullptr ? 1 : op.cache.scales[head]),
        size_(op.heads.size),
        // A block is [token][head][element].
        data_(op.cache.data + sequence.blocks[position / kBlockTokens] * op.cache.stride +
              (position % kBlockTokens * 2 * op.heads.kv + head) * size_ * size_of(op.cache.type)) {
  }

  void write(Vector x) const {
    if (is_e4m3_) {
      for (int i = 0; i < size_; ++i) {
        const float scaled = static_cast<float>(x[i]) / scale_;
        data_[i] = std::isnan(scaled) ? std::byte{0x7f} : std::byte{kE4M3.nearest(scaled)};
      }
      return;
    }
    if (narrow_ == DType::kF16) {
      for (double& element : x) element = std::clamp<double>(element, -kLargestF16, kLargestF16);
    }
    store(narrow_, x, data_, 0);
  }

  Vector read() const {
    if (!is_e4m3_) return widened(narrow_, data_, 0, size_);
    Vector x(size_, scale_);
    for (int i = 0; i < size_; ++i) x[i] *= kE4M3.value(std::to_integer<std::uint8_t>(data_[i]));
    return x;
  }

 private:
  bool is_e4m3_;
  DType narrow_;
  float scale_;
  int size_;
  std::byte* data_;
};

void append(const Attention& op, const SequenceRows& sequence, int token, int head) {
  const int row = sequence.first_row + token;
  const int position = sequence.position + token;
  const int values = op.heads.kv + head;
  Slot(op, sequence, position, head)
      .write(rotated_head(op, row, op.heads.query + head, op.key_norm));
  Slot(op, sequence, position, values).write(head_of(op, row, op.heads.query + values));
}

void attend(const Attention& op, const SequenceRows& sequence, int token, int head) {
  const int row = sequence.first_row + token;
  const int size = op.heads.size;
  const int end = sequence.position + token + 1;
  const int begin = op.window > 0 ? std::max(0, end - op.window) : 0;
  const Vector query = as_operand(op.qkv.type, rotated_head(op, row, head, op.query_norm));
  const int kv_head = head / op.heads.group();

  Vector scores(end - begin);
  for (int position = begin; position < end; ++position) {
    const Vector key = Slot(op, sequence, position, kv_head).read();
    for (int i = 0; i < size; ++i) {
      scores[position - begin] += query[i] * key[i] * op.scale;
    }
  }
  const double max = std::ranges::max(scores);
  double total = op.sinks == nullptr ? 0 : std::exp(op.sinks[head] - max);
  Vector sum(size);
  for (int position = begin; position < end; ++position) {
    const Vector value = Slot(op, sequence, position, op.heads.kv + kv_head).read();
    const double weight = std::exp(scores[position - begin] - max);
    total += weight;
    for (int i = 0; i < size; ++i) sum[i] += weight * value[i];
  }
  for (double& x : sum) x /= total;
  store_row(sum, op.out, row, head * size);
}

class ReferenceDevice final : public HostDevice {
 public:
  explicit ReferenceDevice(DType narrow) : narrow_(narrow) {}

  DType activation_type(DType /*weights*/) const override { return narrow_; }
  std::string description() const override { return "reference"; }
  double multiply_adds_per_second() const override { return 1e9; }

  KernelChoice kernel_for(const WeightShape& /*shape*/) const override {
    return {"f64 sums", "it is the reference"};
  }

  std::size_t kv_block_bytes(const Heads& heads, KvType type) const override {
    return std::size_t{kBlockTokens} * size_of(type) * heads.kv * 2 * heads.size;
  }

  Weight load(const WeightSource& stored) override {
    const WeightSource source = narrow_ == DType::kF32 ? stored : converted(stored, narrow_);
    std::vector<std::byte> bytes(source.shape.bytes());
    source.read(0, bytes);
    std::vector<float> values;
    if (source.shape.quantization) {
      values = dequantized(source.shape, bytes);
    } else {
      values.resize(bytes.size() / size_of(source.shape.type));
      decode(source.shape.type, bytes, values);
    }
    Weight weight{source.shape, upload(values), upload(source.bias)};
    upload(source.inputs, weight);
    return weight;
  }

  ExpertWeights load_experts(std::span<const WeightSource> sources) override {
    ExpertWeights experts{.share_inputs = share_inputs(sources)};
    for (const WeightSource& source : sources) experts.each.push_back(load(source));
    return experts;
  }

  void reserve(const Workload& /*workload*/) override {}

  void run(const Embed& op) override {
    for (int row = 0; row < op.out.rows; ++row) {
      const int id = op.ids[row] < 0 ? op.chosen[~op.ids[row]] : op.ids[row];
      for (int col = 0; col < op.out.cols; ++col) {
        float& out = op.out.row(row)[col];
        out = (op.accumulate ? out : 0) + op.scale * row_of(*op.table, id)[col];
      }
    }
  }

  void run(const Gather& op) override {
    for (int row = 0; row < op.out.rows; ++row) {
      store_row(load_row(op.in, op.rows[row]), op.out, row);
    }
  }

  void run(const Linear& op) override {
    const int outputs = op.weight->shape.outputs();
    for (int row = 0; row < op.in.rows; ++row) {
      Vector out = op.accumulate ? widened(DType::kF32, op.out.row(row), op.first_output, outputs)
                                 : Vector(outputs);
      add_scaled(
          out, op.scale * (op.row_scales == nullptr ? 1.0 : op.row_scales[row]),
          product(*op.weight, op.activation, narrow_, normed(load_row(op.in, row), op.norm)));
      store_row(out, op.out, row, op.first_output);
    }
  }

  void run(const Route& op) override {
    for (int row = 0; row < op.logits.rows; ++row) route(op, row);
  }

  void run(const Experts& op) override {
    for (int row = 0; row < op.in.rows; ++row) {
      const Vector x = normed(load_row(op.in, row), op.norm);
      const Assignments own = op.assignments.from(row);
      Vector out = load_row(op.out, row);
      for (int slot = 0; slot < own.active; ++slot) {
        const ExpertId expert = op.slot_of(own.experts[slot]);
        if (expert == kAbsentExpert) continue;
        const Vector middle =
            as_operand(narrow_, product(op.up->each.at(expert), op.activation, narrow_, x));
        add_scaled(out, own.weights[slot],
                   product(op.down->each.at(expert), Activation::kNone, narrow_, middle));
      }
      store_row(out, op.out, row);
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

 private:
  DType narrow_;
};

}  // namespace

std::unique_ptr<Device> make_device(DType narrow) {
  return std::make_unique<ReferenceDevice>(narrow);
}

}  // namespace sluice::kernels::reference
