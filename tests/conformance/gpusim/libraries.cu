// CUB against the standard library, NVIDIA's mathematics against the host's, and NVIDIA's
// conversions against their own host versions.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <numeric>

#include "tests/conformance/gpusim/support.cuh"

constexpr int kThreads = 128;
constexpr int kEach = 4;

__global__ void sort_and_scan(int* values) {
  using Sort = cub::BlockRadixSort<int, kThreads, kEach>;
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Sort::TempStorage for_sort;
  __shared__ Scan::TempStorage for_scan;
  auto& own = reinterpret_cast<int(*)[kEach]>(values)[threadIdx.x];
  Sort(for_sort).Sort(own);
  Scan(for_scan).InclusiveSum(own, own);
}

void check_cub() {
  std::vector<int> values = integers<int>(kThreads * kEach, 100000);
  int* on_device = upload(values);
  sort_and_scan<<<1, kThreads>>>(on_device);
  std::sort(values.begin(), values.end());
  std::partial_sum(values.begin(), values.end(), values.begin());
  compare("CUB sort and scan", on_device, values);
}

constexpr int kFunctions = 8;

template <class T>
__host__ __device__ T evaluate(int function, T x) {
  switch (function) {
    case 0: return std::exp(x / 16);
    case 1: return std::log(std::fabs(x) + 1);
    case 2: return std::sin(x * 1024);  // takes the slow path of the range reduction
    case 3: return std::cos(x);
    case 4: return std::tanh(x / 256);
    case 5: return std::erf(x / 256);
    case 6: return std::pow(std::fabs(x), T{1.75});
    default: return std::fmod(x, T{7});
  }
}

template <class T>
__global__ void count_inaccurate(const T* inputs, const double* exact, T tolerance, int* wrong) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  wrong[i] = !(fabs(evaluate(i % kFunctions, inputs[i]) - exact[i]) <= tolerance * fabs(exact[i]));
}

// The programming guide allows none of these more than 4 units in the last place.
template <class T>
void check_mathematics(const char* name) {
  const auto inputs = integers<T>(32 * kThreads, 1000);
  std::vector<double> exact;
  for (const T x : inputs) exact.push_back(evaluate<double>(exact.size() % kFunctions, x));
  int* wrong = upload(std::vector<int>(inputs.size(), 1));
  count_inaccurate<<<32, kThreads>>>(upload(inputs), upload(exact),
                                     4 * std::numeric_limits<T>::epsilon(), wrong);
  compare(name, wrong, std::vector<int>(inputs.size()));
}

constexpr int kConversions = 8;

__host__ __device__ unsigned convert(int conversion, float x) {
  switch (conversion) {
    case 0: return __half_raw(__float2half_rn(x)).x;
    case 1: return __half_raw(__float2half_rz(x)).x;
    case 2: return __half_raw(__float2half_rd(x)).x;
    case 3: return __half_raw(__float2half_ru(x)).x;
    case 4: return __nv_bfloat16_raw(__float2bfloat16_rn(x)).x;
    case 5: return __nv_bfloat16_raw(__float2bfloat16_rz(x)).x;
    case 6: return __half2int_rz(__float2half_rn(x));
    default: return __nv_bfloat16_raw(__float2bfloat16_rn(__half2float(__float2half_rn(x)))).x;
  }
}

__global__ void convert_all(const float* inputs, unsigned* results) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  results[i] = convert(i % kConversions, inputs[i]);
}

// Significands of up to 13 bits make many ties, in every binade of f16 and beyond both ends.
void check_conversions() {
  std::vector<float> inputs = integers<float>(512 * kThreads, 8191);
  std::vector<unsigned> expected;
  for (float& x : inputs) {
    x = std::ldexp(x, static_cast<int>(expected.size() / kConversions % 50) - 42);
    expected.push_back(convert(expected.size() % kConversions, x));
  }
  unsigned* results = upload(std::vector<unsigned>(inputs.size()));
  convert_all<<<512, kThreads>>>(upload(inputs), results);
  compare("conversions", results, expected);
}

int main() {
  check_cub();
  check_mathematics<float>("f32 mathematics");
  check_mathematics<double>("f64 mathematics");
  check_conversions();
}
