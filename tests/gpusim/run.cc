// gpusim-run: puts the stand-in libraries first on the search path, and becomes the command.
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "tests/gpusim/options.h"

namespace {

constexpr const char* kUsage = R"(usage: gpusim-run [OPTION VALUE]... -- COMMAND [ARGUMENT]...
Runs a CUDA program on a simulated GPU. See docs/gpusim.md.

  --arch A         sm_80, sm_89, sm_90a, sm_100a or sm_120a
  --devices N      0 to 16
  --driver 0|1     whether a driver is installed
  --sms N          multiprocessors reported
  --memory SIZE    device memory, such as 512M or 2G
  --seed N         order of blocks, warps and streams
  --threads N      host threads that run blocks
  --checks 0|1     race checks and memory counts
  --report FILE    JSON report, written at exit
  --patience N     seconds that a rank waits for others while nothing runs
  --inject KIND:N  fails the Nth oom, host-oom, launch, fault, skip, wgmma, cublaslt, rank-lost or
                   rank-stall event
)";

void prepend(const std::string& variable, std::string value, char separator) {
  const char* old = std::getenv(variable.c_str());
  if (old != nullptr && *old != '\0') (value += separator) += old;
  setenv(variable.c_str(), value.c_str(), 1);
}

std::string library_folder() {
  std::array<char, PATH_MAX> buffer{};
  if (readlink("/proc/self/exe", buffer.data(), buffer.size() - 1) < 0) return "";
  const std::string self = buffer.data();
  return self.substr(0, self.rfind('/')) + "/gpusim";
}

}  // namespace

int main(int argc, char** argv) {
  sim::Options options;
  int next = 1;
  for (; next + 1 < argc && std::strcmp(argv[next], "--") != 0; next += 2) {
    const std::string_view flag = argv[next];
    const char* value = argv[next + 1];
    if (!flag.starts_with("--") || !options.set(flag.substr(2), value)) {
      std::fprintf(stderr, "gpusim-run: bad option: %s %s\n%s", argv[next], value, kUsage);
      return 2;
    }
    const std::string variable = sim::Options::variable(flag.substr(2));
    if (flag == "--inject") {
      prepend(variable, value, ',');
    } else {
      setenv(variable.c_str(), value, 1);
    }
  }
  if (next + 1 >= argc) {
    const bool asked = argc == 2 && std::strcmp(argv[1], "--help") == 0;
    std::fputs(kUsage, asked ? stdout : stderr);
    return asked ? 0 : 2;
  }

  // Without the stand-in, the command would quietly load NVIDIA's library.
  const std::string folder = library_folder();
  if (access((folder + "/libcudart.so.13").c_str(), R_OK) != 0) {
    std::fprintf(stderr, "gpusim-run: %s/libcudart.so.13 is missing\n", folder.c_str());
    return 2;
  }
  prepend("LD_LIBRARY_PATH", folder, ':');
  execvp(argv[next + 1], argv + next + 1);
  std::fprintf(stderr, "gpusim-run: cannot run %s: %s\n", argv[next + 1], std::strerror(errno));
  return 127;
}
