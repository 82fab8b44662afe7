// What the programs that run NVIDIA's code on the simulator share. Each prints a line for each
// check: its name, how many values were wrong and how many were compared.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
  std::exit(1);
}

template <class T>
T* upload(const std::vector<T>& values) {
  T* data = nullptr;
  check(cudaMalloc(&data, values.size() * sizeof(T)));
  check(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return data;
}

template <class T>
std::vector<T> download(const T* data, std::size_t size) {
  check(cudaGetLastError());
  std::vector<T> values(size);
  check(cudaMemcpy(values.data(), data, size * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

// From -limit to limit. Sums of their products are exact, in any order.
template <class T>
std::vector<T> integers(std::size_t size, int limit) {
  static std::mt19937 random;
  std::vector<T> values(size);
  for (T& value : values) value = T(static_cast<int>(random() % (2 * limit + 1)) - limit);
  return values;
}

// A x B^T, all by rows.
template <class T>
std::vector<float> exact_product(const std::vector<T>& a, const std::vector<T>& b, int depth) {
  const std::vector<float> left(a.begin(), a.end());
  const std::vector<float> right(b.begin(), b.end());
  std::vector<float> sums;
  for (std::size_t row = 0; row < a.size(); row += depth) {
    for (std::size_t col = 0; col < b.size(); col += depth) {
      float& sum = sums.emplace_back();
      for (int k = 0; k < depth; ++k) sum += left[row + k] * right[col + k];
    }
  }
  return sums;
}

template <class T, class U>
void compare(const char* name, const T* on_device, const std::vector<U>& expected) {
  const std::vector<T> got = download(on_device, expected.size());
  int wrong = 0;
  for (std::size_t i = 0; i < got.size(); ++i) wrong += static_cast<U>(got[i]) != expected[i];
  std::printf("%s\t%d\t%zu\n", name, wrong, got.size());
}
