// PTX names thousands of registers, which at 128 bytes each would not fit the host's caches. Most
// live within one basic block, and those share storage.
#include <array>

#include "tests/gpusim/decode/passes.h"

namespace sim {
namespace {

struct Life {
  int block = -1;
  std::size_t last_use = 0;
  bool brief = false;  // set unconditionally before any use, and confined to `block`
  bool held = false;
  Register offset = kNoRegister;
};

// Calls visit(register, is_result), reads first.
template <class Visit>
void for_each_register(Instruction& instruction, Visit visit) {
  if (instruction.guard != kNoRegister) visit(instruction.guard, false);
  if (instruction.members != kNoRegister) visit(instruction.members, false);
  for (std::size_t i = instruction.operands.size(); i-- > 0;) {
    visit(instruction.operands[i], i < instruction.results);
  }
}

std::vector<Life> find_lives(Program& program, std::size_t count) {
  std::vector<Life> lives(count);
  int block = 0;
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    Instruction& instruction = program.code[i];
    if (instruction.starts_block) ++block;
    for_each_register(instruction, [&](Register which, bool is_result) {
      Life& life = lives[which];
      if (life.block < 0) {
        life.block = block;
        life.brief = is_result && instruction.guard == kNoRegister;
      }
      life.brief = life.brief && life.block == block;
      life.last_use = i;
    });
  }
  return lives;
}

}  // namespace

void assign_registers(Program& program, const std::vector<bool>& wide) {
  std::vector<Life> lives = find_lives(program, wide.size());
  // Diverged paths share the file, each in its own lanes, so wide and narrow storage cannot mix.
  std::array<std::vector<Register>, 2> unused;
  const auto offset_of = [&](Register which) {
    Life& life = lives[which];
    if (life.offset != kNoRegister) return life.offset;
    std::vector<Register>& pool = unused[wide[which] ? 1 : 0];
    life.held = life.brief;
    if (life.brief && !pool.empty()) {
      life.offset = pool.back();
      pool.pop_back();
    } else {
      life.offset = program.register_bytes;
      program.register_bytes += kLanes * (wide[which] ? 8 : 4);
    }
    return life.offset;
  };

  for (Preset& preset : program.presets) preset.target = offset_of(preset.target);
  std::vector<Register> used;
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    used.clear();
    for_each_register(program.code[i], [&](Register& which, bool) {
      used.push_back(which);
      which = offset_of(which);
    });
    for (const Register which : used) {
      Life& life = lives[which];
      if (!life.held || life.last_use != i) continue;
      life.held = false;
      unused[wide[which] ? 1 : 0].push_back(life.offset);
    }
  }
}

}  // namespace sim
