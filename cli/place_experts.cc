#include "cli/place_experts.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "engine/parallel/placement/files.h"
#include "engine/parallel/placement/solve.h"
#include "kernels/ops.h"

namespace sluice::cli {
namespace {

using engine::Placement;

void write_output(const std::string& path, const std::string& text) {
  const bool written = path.empty()
                           ? std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0
                           : (std::ofstream(path, std::ios::binary) << text << std::flush).good();
  if (written) return;
  throw Error("{} cannot be written: {}", path.empty() ? "the placement" : "--output " + path,
              std::generic_category().message(errno));
}

void compare(const engine::ExpertTraffic& traffic, const std::vector<Placement::Owners>& placed,
             int ranks) {
  std::vector<Placement::Owners> plain;
  plain.reserve(placed.size());
  for (const engine::LayerTraffic& layer : traffic.layers) {
    plain.push_back(Placement::round_robin(layer.experts(), ranks));
  }
  const engine::PlacementScore before = score_placement(traffic, plain, ranks);
  const engine::PlacementScore after = score_placement(traffic, placed, ranks);
  fmt::print(stderr, "{:<32}{:>12}{:>9}\n",
             fmt::format("{} tokens, {} ranks", traffic.tokens, ranks), "round-robin", "placed");
  fmt::print(stderr, "{:<32}{:>12.3f}{:>9.3f}\n", "busiest rank over the mean", before.imbalance,
             after.imbalance);
  fmt::print(stderr, "{:<32}{:>11.1f}%{:>8.1f}%\n", "transitions within a rank",
             100 * before.affinity, 100 * after.affinity);
}

}  // namespace

Flags flags_for(PlaceExpertsOptions& options) {
  return {
      {"trace", "TRACE", "A file that 'sluice serve --expert-trace' wrote", text(options.trace)},
      {"tensor-parallel-size", "N", "The ranks that share each layer's experts (also -tp)",
       integer(options.ranks, 1, kernels::kMaxExperts)},
      {"output", "FILE", "Where to write the placement (default: standard output)",
       text(options.output)},
      {"tolerance", "SHARE",
       "How far a rank's load may pass the mean to keep experts together (default: 0.02)",
       real(options.tolerance, 0, 1)},
      {"affinity", "", "Keep experts that follow each other on one rank (default: on)",
       toggle(options.affinity)},
      {"time-limit", "SECONDS", "Settle for the best found by then (default: 300)",
       seconds(options.time_limit, 0)},
  };
}

int run(const PlaceExpertsOptions& options) {
  if (options.trace.empty()) throw Error("no trace was given; see 'sluice place-experts --help'");
  if (options.ranks == 0) throw Error("give the number of ranks with --tensor-parallel-size");
  std::error_code absent;
  if (std::filesystem::equivalent(options.trace, options.output, absent)) {
    throw Error("--output would replace the trace");
  }
  const engine::ExpertTraffic traffic = engine::read_trace(options.trace);
  const std::vector<Placement::Owners> layers = place_experts(
      traffic, {options.ranks, options.tolerance, options.affinity, options.time_limit});
  write_output(options.output, Placement(options.ranks, layers).to_json());
  compare(traffic, layers, options.ranks);
  return EXIT_SUCCESS;
}

}  // namespace sluice::cli
