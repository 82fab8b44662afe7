#include "tests/gpusim/runtime/report.h"

#include <unistd.h>

#include <cstdio>

#include "tests/gpusim/machine/tally.h"
#include "tests/gpusim/runtime/kernels.h"
#include "tests/gpusim/runtime/runtime.h"

namespace sim {
namespace {

std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') json += '\\';
    json += c >= 0 && c < ' ' ? ' ' : c;
  }
  return json + '"';
}

// Appends to the items of an array or object.
void append(std::string& items, const std::string& item) {
  if (!items.empty()) items += ",\n";
  items += item;
}

std::string format_counts(const GpusimCounts& c) {
  const auto& widths = c.global_bytes_by_width;
  return fmt::format(R"({{"launches": {}, "instructions": {}, "mma": {}, "global_requests": {}, )"
                     R"("global_load_bytes": {}, "global_store_bytes": {}, "global_sectors": {}, )"
                     R"("global_bytes_by_width": [{}, {}, {}, {}, {}], "unique_load_bytes": {}, )"
                     R"("unique_store_bytes": {}, "shared_requests": {}, "shared_wavefronts": {}, )"
                     R"("bank_conflicts": {}, "local_bytes": {}}})",
                     c.launches, c.instructions, c.mma, c.global_requests, c.global_load_bytes,
                     c.global_store_bytes, c.global_sectors, widths[0], widths[1], widths[2],
                     widths[3], widths[4], c.unique_load_bytes, c.unique_store_bytes,
                     c.shared_requests, c.shared_wavefronts, c.bank_conflicts, c.local_bytes);
}

GpusimCounts counts_of(const Kernel& kernel, bool loops_only) {
  GpusimCounts sum{};
  for (const auto& [key, loaded] : kernel.loaded) {
    if (!loops_only) add(sum, loaded.counts.whole);
    for (std::size_t i = 1; i < loaded.counts.sites.size(); ++i) {
      if (!loops_only || loaded.program.sites[i].loop_depth > 0) add(sum, loaded.counts.sites[i]);
    }
  }
  return sum;
}

std::string format_kernel(const Kernel& kernel) {
  std::string lines;
  for (const auto& [key, loaded] : kernel.loaded) {
    for (std::size_t i = 1; i < loaded.counts.sites.size(); ++i) {
      const Site& site = loaded.program.sites[i];
      if (site.opcode.empty() || loaded.counts.sites[i].instructions == 0) continue;
      append(lines,
             fmt::format(
                 R"({{"file": {}, "line": {}, "loop_depth": {}, "opcode": {}, "counts": {}}})",
                 json_string(file_name(*loaded.program.module, site.source)), site.source.line,
                 site.loop_depth, json_string(site.opcode), format_counts(loaded.counts.sites[i])));
    }
  }
  return fmt::format(
      R"({{"name": {}, "symbol": {}, "counts": {}, "loop_counts": {}, "lines": [{}]}})",
      json_string(kernel.name), json_string(kernel.symbol), format_counts(counts_of(kernel, false)),
      format_counts(counts_of(kernel, true)), lines);
}

}  // namespace

GpusimCounts sum_counts(std::string_view part, bool loops_only) {
  GpusimCounts sum{};
  for (const Kernel& kernel : registry().kernels) {
    if (kernel.name.find(part) != std::string::npos) add(sum, counts_of(kernel, loops_only));
  }
  return sum;
}

std::string format_report() {
  std::string calls;
  std::string faults;
  std::string never_launched;
  std::string kernels;
  for (const auto& [name, count] : runtime().calls) {
    append(calls, fmt::format("{}: {}", json_string(name), count));
  }
  for (const std::string& fault : runtime().faults) append(faults, json_string(fault));
  for (const Kernel& kernel : registry().kernels) {
    if (kernel.launched) {
      append(kernels, format_kernel(kernel));
    } else {
      append(never_launched, json_string(kernel.name));
    }
  }
  return fmt::format(R"({{"version": 1, "arch": {},
"calls": {{{}}},
"faults": [{}],
"never_launched": [{}],
"kernels": [{}]}}
)",
                     json_string(runtime().options.card.arch), calls, faults, never_launched,
                     kernels);
}

void write_report() {
  const std::lock_guard lock(runtime().mutex);
  std::string path = runtime().options.report;
  if (path.empty()) return;
  if (const std::size_t at = path.find("%p"); at != std::string::npos) {
    path.replace(at, 2, std::to_string(getpid()));
  }
  std::FILE* file = std::fopen(path.c_str(), "w");
  const bool written = file != nullptr && std::fputs(format_report().c_str(), file) >= 0;
  if (file == nullptr || std::fclose(file) != 0 || !written) {
    fmt::print(stderr, "gpusim: cannot write {}\n", path);
  }
}

}  // namespace sim
