// The corners of single instructions. Results are worked out from the PTX manual's definitions.
#include <cstdint>

#include "tests/gpusim/tests/support.h"

namespace sim::test {
namespace {

struct Case {
  const char* statements;  // leave their result in %r0
  std::uint32_t result;    // of lane 5
};

// clang-format off
constexpr auto kCases = std::to_array<Case>({
    {"mul.hi.s32 %r0, -2, 3;", 0xffffffff},
    {"mul.hi.u32 %r0, -2, 3;", 2},
    {"mul.wide.s16 %r0, 0xffff, 3;", 0xfffffffd},
    {"mul.wide.u16 %r0, 0xffff, 3;", 0x2fffd},
    {"mul.hi.u64 %d0, -1, 5;  cvt.u32.u64 %r0, %d0;", 4},
    {"add.cc.u32 %r1, -1, 1;  addc.u32 %r0, 5, 0;", 6},
    {"sub.cc.u32 %r1, 0, 1;  subc.u32 %r0, 5, 0;", 4},
    {"mad.lo.cc.u32 %r1, -1, 2, 2;  madc.hi.u32 %r0, -1, 2, 10;", 12},
    {"div.s32 %r0, -7, 2;", 0xfffffffd},
    {"rem.s32 %r0, -7, 2;", 0xffffffff},
    {"div.s32 %r0, 0x80000000, -1;", 0x80000000},
    {"min.s16 %h0, 0x8000, 1;  cvt.u32.u16 %r0, %h0;", 0x8000},
    {"shl.b32 %r0, 1, 32;", 0},
    {"shr.s32 %r0, -8, 40;", 0xffffffff},
    {"add.u16 %h0, 0xffff, 3;  shr.u16 %h0, %h0, 1;  cvt.u32.u16 %r0, %h0;", 1},
    {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
    {"shf.r.clamp.b32 %r0, 1, 2, 33;", 2},
    {"bfe.s32 %r0, 0x00000a00, 8, 4;", 0xfffffffa},
    {"bfe.u32 %r0, 0xf0000000, 30, 8;", 3},
    {"bfi.b32 %r0, 0xff, 0, 28, 8;", 0xf0000000},
    {"bfind.s32 %r0, -2;", 0},
    {"bfind.shiftamt.u32 %r0, 0x100;", 23},
    {"bmsk.clamp.b32 %r0, 28, 40;", 0xf0000000},
    {"bmsk.wrap.b32 %r0, 33, 34;", 6},
    {"brev.b32 %r0, 6;", 0x60000000},
    {"prmt.b32 %r0, 0x83020100, 0x07060504, 0xb740;", 0xff070400},
    {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a;", 0x6a},
    {"mov.b32 {%h0, %h1}, 0x12345678;  mov.b32 %r0, {%h1, %h0};", 0x56781234},
    {"setp.lo.u32 %p0, -1, 1;  selp.b32 %r0, 7, 8, %p0;", 8},
    {"setp.ltu.f32 %p0, 0f7fc00000, 1.0;  selp.b32 %r0, 7, 8, %p0;", 7},
    {"setp.ne.f32 %p0, 0f7fc00000, 1.0;  selp.b32 %r0, 7, 8, %p0;", 8},
    {"add.f32 %r0, 0f7f800000, 0fff800000;", 0x7fffffff},
    {"add.rp.f32 %r0, 1.0, 0f00000001;", 0x3f800001},
    {"add.rm.f32 %r1, 1.0, 1.0;  add.f32 %r0, 1.0, 0f33c00000;", 0x3f800001},
    {"mul.ftz.f32 %r0, 0f80800000, 0.5;", 0x80000000},
    {"fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002;", 0x28800000},
    {"add.sat.f32 %r0, 0.75, 0.75;", 0x3f800000},
    {"max.f32 %r0, 0f7fc00000, -1.0;", 0xbf800000},
    {"min.f32 %r0, 0.0, 0f80000000;", 0x80000000},
    {"ex2.approx.ftz.f32 %r0, 0fff800000;", 0},
    {"ex2.approx.f32 %r0, 3.0;", 0x41000000},
    {"cvt.rni.s32.f32 %r0, 2.5;", 2},
    {"cvt.rzi.s32.f32 %r0, 0f7fc00000;", 0},
    {"cvt.rzi.u32.f32 %r0, -3.0;", 0},
    {"cvt.rmi.s32.f32 %r0, 0f7f800000;", 0x7fffffff},
    {"cvt.rz.f32.u32 %r0, 0xffffffff;", 0x4f7fffff},
    {"cvt.sat.u8.s32 %r0, 300;", 255},
    {"cvt.s32.s8 %r0, 0x180;", 0xffffff80},
    {"cvt.rn.f16x2.f32 %r0, 65520.0, 0f33000001;", 0x7c000001},
    {"cvt.rn.bf16x2.f32 %r0, 0f3f808000, 0f3f818000;", 0x3f803f82},
    {"cvt.rz.f16.f32 %h0, 70000.0;  cvt.u32.u16 %r0, %h0;", 0x7bff},
    {"cvt.f32.f16 %r0, 0x8001;", 0xb3800000},
    {"fma.rn.f16x2 %r0, 0x40003c00, 0x42004200, 0x3c00bc00;", 0x47004000},
    // Ties that only the addend's last bit breaks, and a subnormal factor.
    {"fma.rn.f16x2 %r0, 0x3e003e00, 0x3c013c01, 0x00018001;", 0x3e023e01},
    {"fma.rn.bf16x2 %r0, 0x00403fc0, 0x7e803f81, 0x8000b380;", 0x3f003fc1},
    {"cvt.rn.f16x2.e4m3x2 %r0, 0xfe01;", 0xdf001800},
    {"cvt.rn.f16x2.e4m3x2 %r0, 0x7f80;", 0x7fff8000},
    {"st.shared.b8 [tile], 0x80;  ld.shared.s8 %r0, [tile];", 0xffffff80},
    {"cvta.shared.u64 %d0, tile;  st.b32 [%d0+8], 9;  ld.shared.b32 %r0, [tile+8];", 9},
    {"atom.global.inc.u32 %r0, [%data+128], 3;", 1},
    {"shfl.sync.bfly.b32 %r0, %thread, 3, 31, -1;", 6},
    {"shfl.sync.up.b32 %r0, %thread, 2, 0x1c00, -1;", 5},
    {"shfl.sync.down.b32 %r0, %thread, 2, 0x1c1f, -1;", 7},
    {"shfl.sync.idx.b32 %r0, %thread, 2, 0x1c1f, -1;", 6},
    {"setp.lt.u32 %p0, %thread, 3;  vote.sync.ballot.b32 %r0, !%p0, -1;", 0xfffffff8},
    {"and.b32 %r1, %thread, 7;  match.any.sync.b32 %r0, %r1, -1;", 0x20202020},
    {"redux.sync.add.u32 %r0, %thread, -1;", 496},
    {"setp.lt.u32 %p0, %thread, 3;  bar.red.popc.u32 %r0, 0, %p0;", 3},
    {"mov.b32 %r0, %lanemask_le;", 0x3f},
    // Lanes that leave a loop at different times meet again behind it.
    {"mov.b32 %r1, 0;  again: add.u32 %r1, %r1, 1;  setp.lt.u32 %p0, %r1, %thread;"
     "@%p0 bra again;  activemask.b32 %r0;", 0xffffffff},
});
// clang-format on

TEST_CASE_METHOD(Fresh, "instructions keep to the manual in their corners") {
  set("checks", "0");
  for (const Case& each : kCases) {
    INFO(each.statements);
    const Buffer<std::uint32_t> results(33);
    const void* const kernel =
        ptx_kernel(std::string(each.statements) +
                   "mad.wide.u32 %d7, %thread, 4, %data;  st.global.b32 [%d7], %r0;");
    ok(launch(kernel, {.block = 32}, results.data()));
    CHECK(results.read()[5] == each.result);
  }
}

}  // namespace
}  // namespace sim::test
