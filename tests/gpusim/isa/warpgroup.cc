// wgmma, for f16, bf16 and E4M3. Each warp computes its own 16 rows.
//
// Results appear in the wait that covers them. PTX may move an accumulator between registers
// meanwhile, since ptxas removes such moves. So until then a register holds a ticket: a NaN that
// names its result, which a move keeps and arithmetic does not.
#include <algorithm>
#include <cstring>
#include <ranges>

#include "tests/gpusim/isa/matrix.h"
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

// Where an operand lies in shared memory, as tiles of 8 lines of 16 bytes.
class Descriptor {
 public:
  Descriptor(U64 fields, bool transposed)
      : start_(bytes_at(fields, 0)),
        leading_(bytes_at(fields, 16)),
        stride_(bytes_at(fields, 32)),
        swizzle_bits_(static_cast<int>(-(fields >> 62) % 4)),
        transposed_(transposed) {
    if ((fields >> 49 & 7) != 0) unsupported("a matrix descriptor with a base offset");
  }

  // A `group` is 8 of m or n, and a `half` is half of k. Transposed, lines run along m or n.
  U32 address(U32 group, U32 half, U32 line) const {
    return swizzled(start_ + tile_offset(group, half) + line * (kChunkBytes << swizzle_bits_),
                    swizzle_bits_);
  }

  bool is_transposed() const { return transposed_; }

 private:
  static U32 bytes_at(U64 fields, int shift) { return (fields >> shift & 0x3fff) << 4; }

  U32 tile_offset(U32 group, U32 half) const {
    if (swizzle_bits_ == 0) return group * stride_ + half * leading_;
    if (!transposed_) return group * stride_ + half * kChunkBytes;
    const U32 abreast = 1 << swizzle_bits_;
    return group % abreast * kChunkBytes + group / abreast * leading_ + half * stride_;
  }

  U32 start_;
  U32 leading_;
  U32 stride_;
  int swizzle_bits_;
  bool transposed_;
};

// Reads `kGroups` x 8 rows of 32 bytes, in the order of an mma's tiles.
template <int kGroups>
std::array<Tile, 2 * kGroups> read_tiles(Warp& warp, const Descriptor& operand, U32 first_group,
                                         PendingProduct& product) {
  constexpr int kChunks = 16 * kGroups;
  Lanes<U64> addresses{};
  for (U32 i = 0; i < kChunks; ++i) {
    addresses[i] = operand.address(first_group + i / 8 % kGroups, i / (8 * kGroups), i % 8);
  }
  const Access rows(warp, 0, Space::kShared, addresses, kAllLanes >> (kLanes - kChunks),
                    Use::kWarpRead);
  rows.check_asynchronous_read();
  std::array<Tile, 2 * kGroups> tiles;
  for (int i = 0; i < kChunks; ++i) {
    std::memcpy(&tiles[i / 8][i % 8 * 8], rows[i], kChunkBytes);
    product.chunks.push_back(addresses[i]);
  }
  if (operand.is_transposed()) std::ranges::transform(tiles, tiles.begin(), transposed);
  return tiles;
}

// Only accumulators that are still in flight need none. Any others have been the threads' own.
void require_fence(const Warp& warp, Register first_accumulator) {
  const auto holds_it = [&](const PendingProduct& product) {
    return result_named(product, warp.at<U32>(first_accumulator)) != nullptr;
  };
  if (warp.in_flight.products_fenced || std::ranges::any_of(warp.in_flight.products, holds_it)) {
    return;
  }
  fail(FaultKind::kOther, 0, "register race: a product with no wgmma.fence before it");
}

// Operands: D, then D again, whether to add it, B's descriptor, and A's descriptor or 4 registers.
// `mode` says whether B is transposed.
template <Sums kMultiply(const Tile* const*, const Tile* const*)>
void start_product(Warp& warp, const Instruction& instruction) {
  require_whole_warp(warp);
  const U32 count = instruction.results;
  const Register* const d = instruction.operands.data();
  const Register* const rest = d + 2 * count;
  require_fence(warp, d[0]);
  std::deque<PendingProduct>& products = warp.in_flight.products;
  const U32 last = products.empty() ? 0 : products.back().first_ticket;
  PendingProduct product{warp.in_flight.product_groups, warp.block->clocks.tick(),
                         kFirstTicket + (last + 128) % kTickets};

  std::array<Tile, 4> a;
  if (instruction.operands.size() == 2 * count + 3) {
    a = read_tiles<2>(warp, {warp.at<U64>(rest[2])[0], false}, warp.index % 4 * 2, product);
  } else {
    for (int i = 0; i < 4; ++i) a[i] = tile_in(warp, rest[2 + i]);
  }
  const Descriptor of_b(warp.at<U64>(rest[1])[0], instruction.mode != 0);
  const bool adds = warp.true_lanes(rest[0]) != 0;
  for (U32 group = 0; group < count / 4; ++group) {
    const std::array<Tile, 2> b = read_tiles<1>(warp, of_b, group, product);
    const std::array<const Tile*, 6> tiles{&a[0], &a[1], &a[2], &a[3], &b[0], &b[1]};
    Sums sums = kMultiply(&tiles[0], &tiles[4]);
    for (int i = 0; adds && i < 4; ++i) add_to(sums[i], accumulator(warp, d[4 * group + i]));
    product.results.insert(product.results.end(), sums.begin(), sums.end());
  }
  if (warp.block->launch().skews_wgmma) {
    for (float& sum : std::views::join(product.results)) sum *= 1 - 0x1p-23F;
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
    warp.in_flight.products_fenced = false;
    products.pop_front();
  }
}

Instruction& decode_product(Decoder& d) {
  Decoder::Registers results;
  for (const Operand& element : d.elements(0)) results.push_back(d.result(element, 4));
  constexpr std::array<std::string_view, 3> kNames{"f16", "bf16", "e4m3"};
  constexpr std::array<Handler, 3> kHandlers{start_product<multiply_tiles<false, 2>>,
                                             start_product<multiply_tiles<true, 2>>,
                                             start_product<multiply_e4m3_tiles>};
  const int type = d.require_any({kNames[0], kNames[1], kNames[2]});
  const bool has_pairs = kNames[type] != "e4m3";  // only those may be transposed
  d.require(kNames[type]);
  d.require(fmt::format("m64n{}k{}", 2 * results.size(), has_pairs ? 16 : 32));
  d.require("f32");

  const std::vector<Operand> a = d.elements(1);
  const std::size_t operands = !has_pairs ? 6 : a.size() == 4 ? 7 : 8;
  d.expect_operands(operands);
  if (d.integer(4) != 1 || d.integer(5) != 1) unsupported("a negated operand");
  if (operands == 8 && d.integer(6) != 0) unsupported("a transposed A");
  Decoder::Registers sources = results;
  sources.push_back(d.source(3, 4));
  sources.push_back(d.source(2, 8));
  for (const Operand& element : a) sources.push_back(d.source(element, a.size() == 4 ? 4 : 8));
  const U32 transposes_b = has_pairs ? d.integer(operands - 1) : 0;
  Instruction& product = d.emit_reported(kHandlers[type], results, sources);
  product.mode = transposes_b;
  return product;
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
    const Handler fence = [](Warp& warp, const Instruction&) {
      warp.in_flight.products_fenced = true;
    };
    d.emit(fence, {}, {}).members = everyone;
  }
  return true;
}

}  // namespace sim
