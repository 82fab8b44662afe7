// Lets Python tests drive the downloader: prints the model's folder, or an error and status 1.
//   hub_probe MODEL [--revision REVISION] [--download-dir FOLDER] [--no-weights]
#include <cstdio>
#include <string_view>

#include "base/error.h"
#include "engine/checkpoint/hub/resolve.h"

int main(int argc, char** argv) {
  SLUICE_CHECK(argc >= 2);
  sluice::engine::hub::ResolveOptions options;
  for (int i = 2; i < argc; ++i) {
    const std::string_view flag = argv[i];
    if (flag == "--no-weights") options.want_weights = false;
    if (flag == "--revision" && i + 1 < argc) options.revision = argv[++i];
    if (flag == "--download-dir" && i + 1 < argc) options.download_dir = argv[++i];
  }
  try {
    fmt::print("{}\n", sluice::engine::hub::resolve_model(argv[1], options).string());
  } catch (const sluice::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
