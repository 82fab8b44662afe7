// Lets a test that runs under gpusim-run read the simulator's counts. Needs nothing linked but
// libdl, so the same test binary also runs on hardware, where gpusim() is null. See docs/gpusim.md.
#pragma once

#include <dlfcn.h>
#include <stdint.h>

// Requests are per warp. A sector is 32 aligned bytes; a wavefront is one pass over the 32 banks.
struct GpusimCounts {
  uint64_t launches;
  uint64_t instructions;
  uint64_t mma;
  uint64_t global_requests;
  uint64_t global_load_bytes;
  uint64_t global_store_bytes;
  uint64_t global_sectors;
  uint64_t global_bytes_by_width[5];  // by the bytes that each lane asked for: 1, 2, 4, 8, 16
  uint64_t unique_load_bytes;         // distinct sectors in a launch x 32, summed over launches
  uint64_t unique_store_bytes;
  uint64_t shared_requests;
  uint64_t shared_wavefronts;
  uint64_t bank_conflicts;  // wavefronts beyond the fewest that the access width allows
  uint64_t local_bytes;
};

struct GpusimApi {
  // Sums over the kernels whose demangled name contains `kernel`. Work is lazy: synchronize first.
  struct GpusimCounts (*counts)(const char* kernel);
  // The same, over only the instructions that are inside a loop.
  struct GpusimCounts (*loop_counts)(const char* kernel);
  // Calls of one function, such as "cudaMemcpyAsync", or an event, such as "copies_to_device".
  uint64_t (*calls)(const char* name);
  // The JSON report. Valid until the calling thread asks again, as is `fault`.
  const char* (*report)();
  // Zeroes counts and calls. Which kernels were ever launched is remembered.
  void (*reset)();
  // The latest fault's message, or "".
  const char* (*fault)();
  // Clears the fault and the sticky error and drops queued work, which hardware cannot do.
  void (*recover)();
  // Sets an option as gpusim-run would: configure("seed", "3"), configure("inject", "oom:1").
  // Returns 0 if the name or value is wrong.
  int (*configure)(const char* name, const char* value);
};

static inline const struct GpusimApi* gpusim() {
  return (const struct GpusimApi*)dlsym(RTLD_DEFAULT, "gpusim_api");
}
