// nvcc moves rare blocks to the end of a kernel, so the order of the text does not say where
// diverged lanes meet again. Ranks do: a block ranks behind all that lead to it, and a loop's exits
// rank behind the whole loop.
#include <algorithm>
#include <map>
#include <tuple>

#include "tests/gpusim/decode/passes.h"

namespace sim {
namespace {

struct BasicBlock {
  std::size_t first = 0;
  std::size_t end = 0;
  std::vector<int> successors;
  std::vector<int> predecessors;
  int order = -1;         // in reverse postorder; -1 if unreachable
  std::vector<int> path;  // the order of each enclosing loop's header, outermost first
};

std::vector<BasicBlock> split_into_blocks(std::vector<Instruction>& code) {
  code.front().starts_block = true;
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (code[i].flow == Flow::kBranch) code[code[i].immediate].starts_block = true;
    if (code[i].flow != Flow::kNext && i + 1 < code.size()) code[i + 1].starts_block = true;
  }

  std::vector<BasicBlock> blocks;
  std::vector<int> block_of(code.size());
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (code[i].starts_block) blocks.emplace_back().first = i;
    blocks.back().end = i + 1;
    block_of[i] = static_cast<int>(blocks.size()) - 1;
  }
  for (BasicBlock& block : blocks) {
    const Instruction& last = code[block.end - 1];
    if (last.flow == Flow::kBranch) block.successors.push_back(block_of[last.immediate]);
    if (last.flow == Flow::kNext || last.guard != kNoRegister) {
      block.successors.push_back(block_of[block.end]);
    }
  }
  return blocks;
}

void visit(std::vector<BasicBlock>& blocks, int index, std::vector<int>& postorder) {
  blocks[index].order = 0;
  for (const int next : blocks[index].successors) {
    blocks[next].predecessors.push_back(index);
    if (blocks[next].order < 0) visit(blocks, next, postorder);
  }
  postorder.push_back(index);
}

// The loop of a header is whatever reaches one of its back edges without leaving through it.
void mark_loop(std::vector<BasicBlock>& blocks, const BasicBlock& header) {
  std::vector<int> work;
  for (const int index : header.predecessors) {
    if (blocks[index].order >= header.order) work.push_back(index);
  }
  while (!work.empty()) {
    BasicBlock& block = blocks[work.back()];
    work.pop_back();
    const bool marked = !block.path.empty() && block.path.back() == header.order;
    if (marked || block.order < header.order) continue;
    block.path.push_back(header.order);
    if (&block == &header) continue;
    work.insert(work.end(), block.predecessors.begin(), block.predecessors.end());
  }
}

}  // namespace

void analyze_flow(Program& program) {
  std::vector<BasicBlock> blocks = split_into_blocks(program.code);
  std::vector<int> order;
  visit(blocks, 0, order);
  std::reverse(order.begin(), order.end());
  for (std::size_t i = 0; i < order.size(); ++i) blocks[order[i]].order = static_cast<int>(i);
  for (const int index : order) mark_loop(blocks, blocks[index]);

  std::map<std::vector<int>, const BasicBlock*> ranked;
  for (const int index : order) {
    std::vector<int> key = blocks[index].path;
    key.push_back(blocks[index].order);
    ranked[key] = &blocks[index];
  }
  std::uint32_t rank = 0;
  for (const auto& [key, block] : ranked) {
    for (std::size_t i = block->first; i < block->end; ++i) {
      program.code[i].rank = rank++;
      program.origins[i].loop_depth = static_cast<int>(block->path.size());
    }
  }
}

void assign_sites(Program& program) {
  program.sites.emplace_back();
  std::map<std::tuple<int, int, int, std::string_view>, std::uint32_t> numbers;
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    const Origin& origin = program.origins[i];
    if (origin.role == Origin::Role::kHelper) continue;
    const Site site =
        origin.role == Origin::Role::kReported
            ? Site{origin.statement->source, origin.loop_depth, origin.statement->name}
            : Site{.loop_depth = origin.loop_depth};
    const auto [entry, added] = numbers.try_emplace(
        {site.source.file, site.source.line, site.loop_depth, site.opcode}, program.sites.size());
    if (added) program.sites.push_back(site);
    program.code[i].site = entry->second;
  }
}

}  // namespace sim
