// wgmma, for f16 and bf16 operands that are K-major. Each warp computes its own 16 rows.
//
// Results appear in the wait that covers them. PTX may move an accumulator between registers
// meanwhile, since ptxas removes such moves. So until then a register holds a ticket: a NaN that
// names its result, which a move keeps and arithmetic does not.
#include <algorithm>
#include <cstring>

#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/tiles.h"
#include "tests/gpusim/isa/types.h"
#include "tests/gpusim/machine/block.h"
#include "tests/gpusim/machine/tensor_map.h"

namespace sim {
namespace {

constexpr U32 kFirstTicket = 0x7fa00000;
constexpr U32 kTickets = 1 << 20;

// The result whose ticket is in the register, or null.
const Lanes<float>* result_named(const PendingProduct& product, const Lanes<U32>& bits) {
  const U32 index = bits[0] - product.first_ticket;
  if (index >= product.results.size() || std::ranges::count(bits, bits[0]) != kLanes)
    return nullptr;
  return &product.results[index];
}

const Lanes<float>& accumulator(const Warp& warp, Register which) {
  for (const PendingProduct& product : warp.in_flight.products) {
    if (const Lanes<float>* result = result_named(product, warp.at<U32>(which))) return *result;
  }
  return warp.at<float>(which);
}

// Reads `kGroups` x 8 rows of 16 columns, in the order of an mma's tiles.
template <int kGroups>
std::array<Tile, 2 * kGroups> read_tiles(Warp& warp, Register descriptor, U32 first_group,
                                         PendingProduct& product) {
  const U64 fields = warp.at<U64>(descriptor)[0];
  if ((fields >> 49 & 7) != 0) unsupported("a matrix descriptor with a base offset");
  const auto bytes_at = [&](int shift) -> U32 { return (fields >> shift & 0x3fff) << 4; };
  const int swizzle_bits = static_cast<int>(-(fields >> 62) % 4);
  const U32 column_stride = swizzle_bits == 0 ? bytes_at(16) : kChunkBytes;

  constexpr int kChunks = 16 * kGroups;
  Lanes<U64> addresses{};
  for (U32 i = 0; i < kChunks; ++i) {
    const U32 group = first_group + i / 8 % kGroups;
    addresses[i] =
        swizzled(bytes_at(0) + group * bytes_at(32) + i % 8 * (kChunkBytes << swizzle_bits) +
                     i / (8 * kGroups) * column_stride,
                 swizzle_bits);
  }
  const Access rows(warp, 0, Space::kShared, addresses, kAllLanes >> (kLanes - kChunks),
                    Use::kWarpRead);
  rows.check_races();
  std::array<Tile, 2 * kGroups> tiles;
  for (int i = 0; i < kChunks; ++i) {
    std::memcpy(&tiles[i / 8][i % 8 * 8], rows[i], kChunkBytes);
    product.chunks.push_back(addresses[i]);
  }
  return tiles;
}

// Operands: D, then D again, whether to add it, B's descriptor, and A's descriptor or 4 registers.
template <bool kBrain>
void start_product(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  const U32 count = instruction.results;
  const Register* const d = instruction.operands.data();
  const Register* const rest = d + 2 * count;
  std::deque<PendingProduct>& products = warp.in_flight.products;
  const U32 last = products.empty() ? 0 : products.back().first_ticket;
  PendingProduct product{warp.in_flight.product_groups, warp.block->clocks.tick(),
                         kFirstTicket + (last + 128) % kTickets};

  std::array<Tile, 4> a;
  if (instruction.operands.size() == 2 * count + 3) {
    a = read_tiles<2>(warp, rest[2], warp.index % 4 * 2, product);
  } else {
    for (int i = 0; i < 4; ++i) a[i] = tile_in(warp, rest[2 + i]);
  }
  const bool adds = warp.true_lanes(rest[0]) != 0;
  for (U32 group = 0; group < count / 4; ++group) {
    const std::array<Tile, 2> b = read_tiles<1>(warp, rest[1], group, product);
    const std::array<const Tile*, 6> tiles{&a[0], &a[1], &a[2], &a[3], &b[0], &b[1]};
    Sums sums = multiply_tiles<kBrain, 2>(&tiles[0], &tiles[4]);
    for (int i = 0; adds && i < 4; ++i) add_to(sums[i], accumulator(warp, d[4 * group + i]));
    product.results.insert(product.results.end(), sums.begin(), sums.end());
  }
  for (U32 i = 0; i < count; ++i) warp.at<U32>(d[i]).fill(product.first_ticket + i);
  products.push_back(std::move(product));
  ++warp.block->tally.sites[instruction.site].mma;
}

void finish(Warp& warp, const PendingProduct& product) {
  Block& block = *warp.block;
  for (Register each = 0; each < block.program().register_bytes; each += sizeof(Lanes<U32>)) {
    if (const Lanes<float>* result = result_named(product, warp.at<U32>(each))) {
      warp.at<float>(each) = *result;
    }
  }
  if (!block.launch().checks) return;
  for (const U32 chunk : product.chunks) {
    block.shared_races.end_read(warp, 0, chunk, product.start_time);
  }
}

// `mode` groups may stay pending.
void wait_for_groups(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  std::deque<PendingProduct>& products = warp.in_flight.products;
  while (!products.empty() &&
         warp.in_flight.product_groups - products.front().group > instruction.mode) {
    finish(warp, products.front());
    products.pop_front();
  }
}

Instruction& decode_product(Decoder& d) {
  Decoder::Registers results;
  for (const Operand& element : d.elements(0)) results.push_back(d.result(element, 4));
  d.require(fmt::format("m64n{}k16", 2 * results.size()));
  d.require("f32");
  const Type type = d.take_type();
  require_type(type, {Type::kF16, Type::kBF16});
  require_type(d.take_type(), {type});

  const std::vector<Operand> a = d.elements(1);
  d.expect_operands(a.size() == 4 ? 7 : 8);
  for (std::size_t i = 4; i < d.operand_count(); ++i) {
    if (d.integer(i) != (i < 6 ? 1 : 0)) unsupported("a negated or transposed operand");
  }
  Decoder::Registers sources = results;
  sources.push_back(d.source(3, 4));
  sources.push_back(d.source(2, 8));
  for (const Operand& element : a) sources.push_back(d.source(element, a.size() == 4 ? 4 : 8));
  return d.emit_reported(type == Type::kBF16 ? start_product<true> : start_product<false>, results,
                         sources);
}

}  // namespace

bool decode_warpgroup(Decoder& d) {
  if (d.opcode() != "wgmma") return false;
  d.require("sync");
  d.require("aligned");
  const Register everyone = d.constant(kAllLanes);
  if (d.take("mma_async")) {
    decode_product(d).members = everyone;
  } else if (d.take("commit_group")) {
    const Handler commit = [](Warp& warp, const Instruction&) { ++warp.in_flight.product_groups; };
    d.emit(commit, {}, {}).members = everyone;
  } else if (d.take("wait_group")) {
    const U64 pending = d.integer(0);
    Instruction& wait = d.emit(wait_for_groups, {}, {});
    wait.mode = pending;
    wait.members = everyone;
  } else {
    d.require("fence");
    d.emit_nothing();
  }
  return true;
}

}  // namespace sim
