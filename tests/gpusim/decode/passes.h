// What is done to a Program once all its instructions are there, in this order.
#pragma once

#include <vector>

#include "tests/gpusim/machine/program.h"

namespace sim {

// Sets Instruction::starts_block, Instruction::rank and Origin::loop_depth.
void analyze_flow(Program& program);
// Turns register numbers into offsets. `wide` is indexed by number.
void assign_registers(Program& program, const std::vector<bool>& wide);
void assign_sites(Program& program);

}  // namespace sim
