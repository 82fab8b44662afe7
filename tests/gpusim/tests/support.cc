#include "tests/gpusim/tests/support.h"

#include <cstdint>
#include <deque>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" void* __cudaRegisterFatBinary(void* wrapper);
extern "C" void __cudaRegisterFunction(void* image, const void* stub, char*, const char* symbol);
// NOLINTEND(readability-identifier-naming)

namespace sim::test {
namespace {

template <class... Fields>
std::string bytes_of(Fields... fields) {
  return (std::string(reinterpret_cast<const char*>(&fields), sizeof fields) + ...);
}

// One PTX entry, with as much of nvcc's headers as the simulator reads.
std::string fat_binary(const std::string& ptx) {
  const std::string entry = bytes_of(std::uint16_t{1}, std::uint16_t{0}, std::uint32_t{24},
                                     std::uint64_t{ptx.size()}, std::uint64_t{0}) +
                            ptx;
  return bytes_of(0xba55ed50, std::uint16_t{1}, std::uint16_t{16}, std::uint64_t{entry.size()}) +
         entry;
}

}  // namespace

Fresh::Fresh() {
  INFO("these tests run under gpusim-run");
  REQUIRE(gpusim() != nullptr);
  gpusim()->recover();
  gpusim()->reset();
  set("arch", "sm_80");
  set("driver", "1");
  set("devices", "1");
  set("memory", "1G");
  set("seed", "0");
  set("threads", "1");
  set("checks", "1");
  ok(cudaSetDevice(0));
}

void Fresh::set(const char* option, const std::string& value) {
  REQUIRE(gpusim()->configure(option, value.c_str()) != 0);
}

void ok(cudaError_t error) {
  INFO(cudaGetErrorName(error) << " " << gpusim()->fault());
  REQUIRE(error == cudaSuccess);
}

const void* ptx_kernel(const std::string& body, const std::string& target) {
  static auto& images = *new std::deque<std::string>;
  const std::string& image = images.emplace_back(fat_binary(".version 8.0\n.target " + target + R"(
.address_size 64
.entry written(.param .b64 data) {
  .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<8>, %thread; .reg .b64 %d<8>, %data;
  .shared .align 1024 .b8 tile[4096];
  ld.param.b64 %data, [data];
  mov.b32 %thread, %tid.x;
)" + body + "\n}"));
  std::string wrapper = bytes_of(0x466243b1, 1, image.data());
  __cudaRegisterFunction(__cudaRegisterFatBinary(wrapper.data()), &image, nullptr, "written");
  return &image;
}

}  // namespace sim::test
