#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/quantized/dispatch.h"
#include "kernels/cuda/quantized/pack.h"
#include "kernels/cuda/quantized/tile.h"
#include "kernels/quant/row.h"
#include "kernels/reference/device.h"
#include "tests/cuda/architecture.h"
#include "tests/cuda/formats.h"
#include "tests/cuda/multiprocessors.h"
#include "tests/cuda/support.h"

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::cuda;
using namespace kernels::harness;

std::vector<CodeType> every_code_type() {
  std::vector<CodeType> types{kE2M1, kE2M3, kE3M2, kE4M3};
  for (int bits = 2; bits <= 8; ++bits) types.push_back(integer_code(bits));
  return types;
}

MethodChoice method_of(const WeightShape& shape) {
  return choose_method(shape, read_traits().architecture);
}

void expect_exact(Device& device, const LinearCase& problem) {
  expect_pass(check(device, problem,
                    {.pieces = {problem.rows <= 4 ? 1 : problem.rows / 2 + 1}, .inexact = false}));
}

// Where no weight is rounded to 16 bits, the tolerance of an unquantized product holds.
void expect_close(const LinearCase& problem, const std::vector<float>& result, bool rounds_weights,
                  StepKind kind = {}) {
  INFO(problem.describe());
  const DType type = problem.shape.type;
  const std::vector<float> expected = problem.run_on_reference(*reference::make_device(type));
  LinearCase bounds = problem;
  if (!rounds_weights) bounds.shape.quantization.reset();
  CHECK(bounds.tolerance(type, kind).share_used(result, expected) <= 1);
}

// The weight that `fill` describes, transposed, as its product with the identity matrix.
template <class Fill>
std::vector<float> times_identity(Device& device, const WeightShape& shape, const Fill& fill) {
  const auto read = [&](int row, std::span<std::byte> out) {
    for (std::size_t at = 0; at < out.size(); at += shape.row_bytes()) {
      fill(row++, QuantizedRow(*shape.quantization, shape.cols, &out[at]));
    }
  };
  std::vector<float> identity(shape.cols * shape.cols);
  for (int col = 0; col < shape.cols; ++col) identity[col * shape.cols + col] = 1;
  device.reserve({.rows = shape.cols, .linear_inputs = shape.cols, .linear_outputs = shape.rows});
  const Weight weight = device.load({shape, read});
  const Tensor in(device, identity, shape.cols);
  const Tensor out = Tensor::poisoned(device, shape.cols, shape.rows);
  device.run(Linear{.in = in.matrix(), .weight = &weight, .out = out.matrix()});
  return out.values();
}

TEST_CASE("any valid format matches the reference, with the same bits in any batch") {
  const Architecture gpu(80);
  const Multiprocessors few(4);
  const auto device = make_device();
  for (std::uint32_t seed = 0; seed < 132; ++seed) {
    expect_exact(*device,
                 LinearCase::random(seed, random_quantization(seed), seed % 4 == 0 ? 8 : 1));
  }
}

// Few random formats reach the narrow instructions, so their other fields are grafted on.
TEST_CASE("each narrow instruction takes groups, offsets, outliers, rotations and transforms") {
  const Family family =
      GENERATE(filter([](const Family& each) { return each.format.activations.has_value(); },
                      from_range(families())));
  const Architecture gpu(family.architecture);
  const Multiprocessors few(4);
  const auto device = make_device();
  int reached = 0;
  for (std::uint32_t seed = 0; reached < 12; ++seed) {
    Quantization format = random_quantization(seed);
    format.activations = family.format.activations;
    if (family.method != Method::kInt8) format.code = family.format.code;
    if (!format.code.is_integer()) format.offset = Offset::kNone;
    if (is_block_scaled(family.method)) {
      format.group = family.format.group;
      format.scale = family.format.scale;
      format.row_factors = format.row_factors || family.format.row_factors;
    } else {
      format.activations->group = std::array{0, 32, 64, 128, 192}[seed % 5];
    }
    if (seed % 7 == 0) format.activations->fixed_scale = 0.01F;
    const LinearCase problem = LinearCase::random(seed, format);
    if (choose_method(problem.shape, family.architecture).method != family.method) continue;
    ++reached;
    expect_exact(*device, problem);
  }
}

TEST_CASE("the named formats run on every GPU") {
  const Architecture gpu(GENERATE(80, 89, 90, 100, 120));
  const auto device = make_device();
  std::uint32_t seed = 0;
  for (const Family& family : families()) {
    if (!family.format.activations) continue;
    expect_exact(*device, {.seed = ++seed,
                           .rows = 3,
                           .shape = {family.type, 40, 200, false, family.format},
                           .norm = true});
  }
}

TEST_CASE("every quantized kernel, split or not, gives the bits of every other", "[sanitize]") {
  const Family family = GENERATE(from_range(families()));
  const Architecture gpu(family.architecture);
  LinearCase problem{.rows = kPanelTiles.back().rows - 3,
                     .shape = {family.type, 44, 17 * kSliceCols - 8, true, family.format},
                     .bias = true,
                     .activation = Activation::kSilu,
                     .narrow_in = true};
  problem.shape.quantization->outliers = 24;
  const MethodChoice choice = method_of(problem.shape);
  if (gpusim() != nullptr) REQUIRE(choice.method == family.method);
  REQUIRE(quantized_segments_of(problem.shape) == 2);

  std::vector<float> first;
  for (const auto& [piece, multiprocessors] : {std::pair{128, 1}, {64, 2}, {32, 1}, {8, 1}}) {
    const Multiprocessors so_many(multiprocessors);
    INFO(plan_quantized({problem.shape, piece, multiprocessors}, choice).describe());
    const std::vector<float> result = problem.run(*make_device(), piece);
    if (first.empty()) first = result;
    CHECK(same_bits(first, result));
  }
  // A real GPU's FP8 tensor cores drop bits.
  expect_close(
      problem, first,
      choice.method == Method::kDecoded || (gpusim() == nullptr && family.format.code == kE4M3));
}

TEST_CASE("every code of every type decodes to its value, whatever the size of its scale") {
  const DType type = GENERATE(DType::kBF16, DType::kF16);
  const auto device = make_device();
  for (const CodeType code : every_code_type()) {
    const Offset offset = code.is_integer() ? Offset::kZeroPoint : Offset::kNone;
    const WeightShape shape{type, 32, 8, false, Quantization{code, 0, ScaleType::kF32, offset}};
    const auto code_at = [&](int row, int col) -> std::uint8_t {
      const int index = (row * shape.cols + col) % (1 << code.bits);
      return std::isnan(code.value(index)) ? 0 : index;
    };
    const auto scale_at = [](int row) {
      return std::ldexp(row % 2 == 0 ? 1.0F : -1.0F, 5 * row - 80);
    };
    const auto zero_at = [&](int row) {
      return code.is_integer() ? std::array{code.lowest(), code.largest(), 0.0F}[row % 3] : 0;
    };
    const std::vector<float> result =
        times_identity(*device, shape, [&](int row, const QuantizedRow& out) {
          out.scales[0] = scale_at(row);
          std::ranges::fill(out.offsets, zero_at(row));
          for (int col = 0; col < shape.cols; ++col) out.codes[col] = code_at(row, col);
        });
    std::vector<float> expected;
    for (int index = 0; index < shape.rows * shape.cols; ++index) {
      const int row = index % shape.rows;
      expected.push_back(scale_at(row) *
                         (code.value(code_at(row, index / shape.rows)) - zero_at(row)));
    }
    INFO(code.name());
    CHECK(result == expected);
  }
}

TEST_CASE("block-scaled mma honours a negative scale") {
  const Architecture gpu(120);
  Quantization format = kNvfp4;
  format.activations->fixed_scale = 1.0F / 6;
  const WeightShape shape{DType::kBF16, 1, 32, false, format};
  const std::vector<float> result =
      times_identity(*make_device(), shape, [](int, const QuantizedRow& out) {
        out.factor[0] = 1;
        out.scales[0] = -2;
        out.scales[1] = 2;
        std::ranges::fill(out.codes, kE2M1.nearest(3));
      });
  CHECK(std::abs(result.front() + 6) < 1e-5);
  CHECK(std::abs(result.back() - 6) < 1e-5);
}

TEST_CASE("rotations may span a row, and rows may be too wide for shared memory", "[sanitize]") {
  const auto device = make_device();
  for (const auto& [cols, rotation] : {std::pair{1024, 1024}, {26112, 512}}) {
    Quantization format = kW8A8;
    format.rotation = rotation;
    expect_exact(*device, {.rows = 2,
                           .shape = {DType::kF16, 3, cols, false, format},
                           .norm = true,
                           .transforms = true});
  }
  CHECK_THROWS_WITH(device->load({{DType::kF16, 8, kMaxQuantizedCols + 64, false, kW8A8}}),
                    ContainsSubstring("8x65600 is more than"));
}

TEST_CASE("Embed reads back exactly what a quantized table stands for", "[sanitize]") {
  const Architecture gpu(120);
  const auto device = make_device();
  const auto expect_lookup = [&](std::uint32_t seed, const Quantization& format) {
    LookupCase problem = LookupCase::random(seed, std::max(1, format.rotation));
    problem.rows = std::min(problem.rows, 3);
    problem.shape.cols += format.outliers;
    problem.shape.quantization = format;
    INFO(format.describe());
    expect_pass(check(*device, problem, {.pieces = {1}, .inexact = false}));
  };
  std::uint32_t seed = 0;
  for (; seed < 44; ++seed) expect_lookup(seed, random_quantization(seed));
  for (const Family& family : families()) expect_lookup(++seed, family.format);
}

TEST_CASE("cuBLASLt multiplies FP8 in large inexact steps, from the one copy", "[sanitize]") {
  const Architecture gpu(90);
  if (!method_of({DType::kBF16, 8, 8, false, kFp8}).suits_library) {
    WARN("skipped: this GPU has no FP8");
    return;
  }
  const StepKind kind{.exact = false, .decode = GENERATE(false, true)};
  const auto device = make_device();
  for (std::uint32_t seed = 0; seed < 6; ++seed) {
    Quantization format = kFp8;
    format.row_factors = seed % 2 == 0;
    LinearCase problem = LinearCase::random(seed, format);
    problem.rows = kMaxRowsWithoutLibrary + 3;
    problem.shape.type = device->activation_type(problem.shape.type);
    if (gpusim() != nullptr) gpusim()->reset();
    expect_close(problem, problem.run(*device, kWhole, kind), /*rounds_weights=*/true, kind);
    if (gpusim() == nullptr) continue;
    CHECK(gpusim()->calls("cublasLtMatmul") > 0);
    CHECK(gpusim()->counts("quantized_gemm").launches == 0);
  }
}

TEST_CASE("on sm_100, cuBLASLt multiplies NVFP4 and MXFP8 in repacked bands", "[sanitize]") {
  const Architecture gpu(100);
  if (!repacks(read_traits().architecture)) {
    WARN("skipped: this GPU repacks nothing");
    return;
  }
  const Quantization format = GENERATE(as<Quantization>{}, kNvfp4, microscaled(kE4M3));
  const auto expect_bands = [&](const LinearCase& problem, bool decode, unsigned bands) {
    const StepKind kind{.exact = false, .decode = decode};
    if (gpusim() != nullptr) gpusim()->reset();
    expect_close(problem, problem.run(*make_device(), kWhole, kind), /*rounds_weights=*/true, kind);
    if (gpusim() == nullptr) return;
    CHECK(gpusim()->calls("cublasLtMatmul") == bands);
    CHECK(gpusim()->counts("quantized_gemm").launches == 0);
  };
  // Sums in f32 leave no room for one band. No tile of scales is full, in either direction.
  expect_bands({.rows = kMinRepackedRows + 3,
                .shape = {DType::kF16, 394, 150, true, format},
                .bias = true,
                .accumulate = true,
                .activation = Activation::kSilu,
                .transforms = true},
               /*decode=*/false, 2);
  // The bucket has more rows than the step, and the weight has one group.
  expect_bands({.rows = kMinRepackedRows - 3,
                .shape = {DType::kBF16, 33, 7, false, format},
                .narrow_in = true,
                .narrow_out = true},
               /*decode=*/true, 1);
  // A line takes more than one block to repack.
  expect_bands({.rows = kMinRepackedRows,
                .shape = {DType::kBF16, 8, 9 * kSliceCols, false, format},
                .norm = true,
                .repeats = true},
               /*decode=*/false, 1);
}

TEST_CASE("a block-scaled product that cuBLASLt must not or cannot take stays with our kernel") {
  if (skipped_on_hardware()) return;
  const Architecture gpu(100);
  const auto device = make_device();
  LinearCase problem{.rows = kMinRepackedRows, .shape = {DType::kBF16, 8, 32, false, kNvfp4}};
  StepKind kind{.exact = false};
  int architecture_for_library = 100;
  SECTION("an exact step") { kind.exact = true; }
  SECTION("too few rows") { --problem.rows; }
  SECTION("MXFP4") { problem.shape.quantization = microscaled(kE2M1); }
  SECTION("outliers") { problem.shape.quantization->outliers = 16; }
  SECTION("a refusal") { architecture_for_library = 90; }
  const Architecture as_the_library_sees_it(architecture_for_library);
  gpusim()->reset();
  expect_close(problem, problem.run(*device, kWhole, kind), /*rounds_weights=*/true, kind);
  CHECK(gpusim()->calls("cublasLtMatmulAlgoGetHeuristic") ==
        (architecture_for_library == 90 ? 1 : 0));
  CHECK(gpusim()->calls("cublasLtMatmul") == 0);
  CHECK(gpusim()->counts("quantized_gemm").launches == 1);
}

TEST_CASE("the method is a printable function of the format and the GPU") {
  const auto method = [](const Quantization& format, int architecture) {
    const KernelChoice choice =
        describe_method({DType::kBF16, 4096, 4096, false, format}, architecture);
    return choice.kernel + ", because " + choice.reason;
  };
  CHECK(method(kW4A16, 90) ==
        "16-bit mma with in-register decode, because the inputs have 16 bits");
  CHECK(method(kW8A8, 80) == "s8 mma, because weights and inputs are integers");
  CHECK(method(kW4A4, 89) == "s4 mma, because weights and inputs are 4-bit integers");
  CHECK(method(kW4A4, 90) == "s8 mma, because this GPU only emulates s4");
  CHECK(method(kFp8, 86) == "16-bit mma with in-register decode, because this GPU has no FP8 mma");
  CHECK(method(kFp8, 89) ==
        "FP8 mma (cuBLASLt in large inexact steps), because weights and inputs are e4m3");
  CHECK(method(kNvfp4, 120) == "block-scaled NVFP4 mma, because this GPU has it natively");
  CHECK(method(kNvfp4, 100) ==
        "16-bit mma with in-register decode (cuBLASLt's NVFP4 in inexact steps of 512 rows or "
        "more), because only sm_120a has block-scaled mma");
  CHECK_THAT(method(microscaled(kE4M3), 103), ContainsSubstring("cuBLASLt's MXFP8"));
  CHECK_THAT(method(microscaled(kE2M1), 100), !ContainsSubstring("cuBLASLt"));
  CHECK_THAT(method(kNvfp4, 121), ContainsSubstring("only sm_120a"));
}

TEST_CASE("data-centre GPUs prefer a scale per row") {
  if (skipped_on_hardware()) return;
  for (const int architecture : {80, 89, 90, 100, 120}) {
    const Architecture gpu(architecture);
    CHECK(make_device()->profile().prefers_row_scales ==
          (architecture != 89 && architecture != 120));
  }
}

TEST_CASE("the plans and summation trees of a model's quantized weights are fixed") {
  const auto plan = [](const Quantization& format, int outputs, int cols, int rows) {
    const WeightShape shape{DType::kBF16, outputs, cols, false, format};
    return plan_quantized({shape, rows, kH100Multiprocessors, true}, choose_method(shape, 90))
        .describe();
  };
  CHECK(plan(kW4A16, 6144, 4096, 1) == "240 blocks of 128x8, 5 segments split");
  CHECK(plan(kW4A16, 28672, 4096, 32) == "224 blocks of 128x32, 1 segment");
  CHECK(plan(kW4A16, 4096, 14336, 32) == "256 blocks of 128x32, 8 segments split");
  CHECK(plan(kW4A16, 4096, 14336, 2048) == "512 blocks of 128x128, 8 segments in turn");
  CHECK(plan(kW8A8, 4096, 4096, 2048) == "512 blocks of 128x128, 8 segments in turn");
  CHECK(plan({.code = kInt4, .group = 128, .activations = {{kInt8, 0}}}, 4096, 4096, 2048) ==
        "1024 blocks of 128x64, 8 segments in turn");
  CHECK(plan(kFp8, 4096, 4096, 2048) == "cuBLASLt");
}

TEST_CASE("a resident weight is within 5% of its packed size") {
  const auto excess = [](const WeightShape& shape, std::size_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(shape.packed_bytes());
  };
  double worst = 0;
  for (std::uint32_t seed = 0; seed < 2000; ++seed) {
    WeightShape shape{DType::kBF16, 4096, 4096, false, random_quantization(seed)};
    int& outliers = shape.quantization->outliers;
    outliers = round_up(outliers, kOutlierStep);
    shape.cols += outliers;
    worst = std::max(worst, excess(shape, panel_layout(shape, method_of(shape)).bytes()));
  }
  CHECK(worst <= 1.05);

  const auto device = make_device();
  for (const Family& family : families()) {
    const WeightShape shape{family.type, 192, 576, false, family.format};
    INFO(family.format.describe());
    CHECK(excess(shape, load_random_weight(*device, shape, false, 0, 1).data.size()) <= 1.01);
  }
}

// Distinct sectors are what would cross the memory bus.
GpusimCounts counts_of_decode(const WeightShape& shape, int rows) {
  const LinearCase problem{.rows = rows, .shape = shape, .narrow_in = true, .repeats = true};
  const Multiprocessors h100(kH100Multiprocessors);
  gpusim()->reset();
  expect_close(problem, problem.run(*make_device(), kWhole, {.decode = true}), true);
  return gpusim()->counts("");
}

TEST_CASE("up to 32 rows, a weight-only product reads at most 1.1 times its packed bytes") {
  if (skipped_on_hardware()) return;
  const int rows = GENERATE(1, 32);
  std::vector<Quantization> formats{kQ4K, kFp6, weight_only(kNvfp4), {kE4M3, 0}, {kInt8, 32}};
  for (const int bits : {2, 3, 4, 6}) {
    formats.push_back({integer_code(bits), 128, ScaleType::kF16, Offset::kZeroPoint});
  }
  for (std::size_t index = 0; index < formats.size(); ++index) {
    const WeightShape shape{index % 2 == 0 ? DType::kBF16 : DType::kF16, 4096, 256, false,
                            formats[index]};
    const GpusimCounts all = counts_of_decode(shape, rows);
    const double read = static_cast<double>(all.unique_load_bytes) / shape.packed_bytes();
    const GpusimCounts loops = gpusim()->loop_counts("");
    // Once for each tile, a thread loads its exponents, and the row count at both ends.
    const GemmPlan plan = plan_quantized({shape, rows, kH100Multiprocessors}, method_of(shape));
    const std::size_t once = 3 * sizeof(int) * plan.blocks() * kPanelTiles[plan.tile].threads();
    const double wide =
        static_cast<double>(loops.global_bytes_by_width[4]) /
        static_cast<double>(loops.global_load_bytes + loops.global_store_bytes - once);
    const std::string format = formats[index].describe();
    CAPTURE(format, rows, read, wide, all.bank_conflicts);
    CHECK(all.launches == 1);
    CHECK(read >= 1);
    CHECK(read <= 1.1);
    CHECK(wide >= 0.99);
    CHECK(wide <= 1);
    CHECK(all.bank_conflicts == 0);
    CHECK(all.local_bytes == 0);
  }
}

TEST_CASE("what a model's products read", "[.]") {
  if (skipped_on_hardware()) return;
  for (const auto& [outputs, cols] : {std::pair{4096, 4096}, {4096, 14336}, {28672, 4096}}) {
    for (const int rows : {1, 8, 32}) {
      const WeightShape shape{DType::kBF16, outputs, cols, false, kW4A16};
      const GemmPlan plan = plan_quantized({shape, rows, kH100Multiprocessors}, method_of(shape));
      const auto read = static_cast<double>(counts_of_decode(shape, rows).unique_load_bytes);
      const auto packed = static_cast<double>(shape.packed_bytes());
      const double from_memory = (read - static_cast<double>(plan.partial_bytes)) / packed;
      fmt::print("{}x{}, {} rows: {:.3f}, or {:.3f} with partial sums\n", outputs, cols, rows,
                 from_memory, read / packed);
      CHECK(from_memory <= 1.1);
    }
  }
}

// They are written and read within one launch, and so stay in L2.
TEST_CASE("a split product reads nothing more than its partial sums") {
  if (skipped_on_hardware()) return;
  const WeightShape shape{DType::kBF16, 2048, 1024, false, kW4A16};
  const GemmPlan plan = plan_quantized({shape, 32, kH100Multiprocessors}, method_of(shape));
  REQUIRE(plan.split);
  const GpusimCounts all = counts_of_decode(shape, 32);
  CHECK(all.unique_load_bytes >= shape.packed_bytes() + plan.partial_bytes);
  CHECK(all.unique_load_bytes - plan.partial_bytes <= 1.1 * shape.packed_bytes());
}

}  // namespace
}  // namespace sluice::test
