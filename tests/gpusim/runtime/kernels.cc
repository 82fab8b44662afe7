#include "tests/gpusim/runtime/kernels.h"

#include <charconv>
#include <cstring>

#include "tests/gpusim/decode/builder.h"
#include "tests/gpusim/runtime/runtime.h"

namespace sim {
namespace {

// A fat binary is a header, then entries that each have their own. NVIDIA publishes only the
// wrapper; the rest is as nvcc 13 writes it.
struct Wrapper {
  int magic;
  int version;
  const char* data;
};

struct FatHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t bytes;
};

struct EntryHeader {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t bytes;
  std::uint32_t compressed_bytes;
};

constexpr std::uint16_t kPtxEntry = 1;

template <class Header>
Header read_header(const char* at) {
  Header header;
  std::memcpy(&header, at, sizeof header);
  return header;
}

}  // namespace

Image::Image(const void* fat_binary) {
  const char* at = static_cast<const Wrapper*>(fat_binary)->data;
  const auto whole = read_header<FatHeader>(at);
  at += whole.header_bytes;
  for (const char* end = at + whole.bytes; at < end;) {
    const auto entry = read_header<EntryHeader>(at);
    const std::string_view text(at + entry.header_bytes, entry.bytes);
    at = text.end();
    if (entry.kind != kPtxEntry || entry.compressed_bytes != 0) continue;

    constexpr std::string_view kTarget = ".target sm_";
    const std::size_t found = text.find(kTarget);
    if (found == std::string_view::npos) continue;
    int target = 0;
    const char* suffix = std::from_chars(&text[found + kTarget.size()], text.end(), target).ptr;
    versions_.push_back({text, target, *suffix == 'a' || *suffix == 'f'});
  }
}

Image::Ptx& Image::choose() {
  require(!versions_.empty(), cudaErrorNoKernelImageForDevice,
          "no readable PTX: build with code=compute_XX and --no-compress");
  const int capability = runtime().options.card.capability;
  Ptx* best = nullptr;
  for (Ptx& ptx : versions_) {
    const bool runs = ptx.specific ? ptx.target == capability : ptx.target <= capability;
    if (runs && (best == nullptr || ptx.target > best->target || ptx.specific)) best = &ptx;
  }
  if (best == nullptr) {
    throw Refusal{cudaErrorNoKernelImageForDevice, "the kernel was built for another architecture"};
  }
  return *best;
}

const Module& Image::module() {
  Ptx& ptx = choose();
  if (!ptx.module) ptx.module = parse_module(ptx.text);
  return *ptx.module;
}

int Image::target() { return choose().target; }

std::uint64_t Image::address_of(const Variable& variable, int device) {
  if (const auto known = addresses_.find({&variable, device}); known != addresses_.end()) {
    return known->second;
  }
  const int size = size_of(variable.type);
  if (variable.elements == 0 || variable.initial.size() > variable.elements) {
    unsupported("the size of {}", variable.name);
  }
  Region& region = runtime().memory.allocate(device, variable.bytes());
  addresses_[{&variable, device}] = region.start();
  region.fill(region.start(), 0, region.bytes());

  std::byte* data = region.range(region.start(), region.bytes());
  for (const Operand& element : variable.initial) {
    const auto target = module().variables.find(element.name);
    const std::uint64_t bits = target == module().variables.end()
                                   ? literal_bits(element, size)
                                   : address_of(target->second, device) + element.value;
    std::memcpy(data, &bits, size);
    data += size;
  }
  return region.start();
}

Kernel::Loaded& Kernel::load() {
  const Module& module = image->module();
  const int device = this_thread().device;
  if (const auto known = loaded.find({&module, device}); known != loaded.end())
    return known->second;

  const auto function = module.functions.find(symbol);
  require(function != module.functions.end(), cudaErrorInvalidDeviceFunction,
          "the kernel is not in the PTX");
  Program program = decode_kernel(module, function->second, [&](const Variable& variable) {
    return image->address_of(variable, device);
  });
  const int room = kDefaultSharedBytes - static_cast<int>(program.static_shared_bytes);
  return loaded[{&module, device}] = {std::move(program), {}, room};
}

Kernel& Registry::find(const void* stub) {
  const auto found = stubs.find(stub);
  require(found != stubs.end(), cudaErrorInvalidDeviceFunction, "not a kernel");
  return *found->second;
}

Registry& registry() {
  static auto* const state = new Registry;
  return *state;
}

}  // namespace sim
