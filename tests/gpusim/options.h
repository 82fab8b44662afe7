// What gpusim-run tells the simulator. docs/gpusim.md describes each option.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

struct Card {
  std::string_view arch;
  int capability;  // 80 for sm_80
  int multiprocessors;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
  int shared_kib;  // per multiprocessor; a block may opt in to all but one
  int l2_mib;
  int memory_gib;
};

inline constexpr std::array<Card, 5> kCards{{
    {"sm_80", 80, 108, 2048, 32, 164, 40, 80},
    {"sm_89", 89, 128, 1536, 24, 100, 72, 24},
    {"sm_90a", 90, 132, 2048, 32, 228, 50, 80},
    {"sm_100a", 100, 148, 2048, 32, 228, 126, 180},
    {"sm_120a", 120, 170, 1536, 24, 100, 96, 32},
}};

struct Injection {
  std::string kind;
  std::uint64_t countdown = 0;
  std::string file;  // if set, it decides and the countdown does not
};

struct Options {
  static constexpr std::array<std::string_view, 11> kNames{"arch",   "devices", "driver",  "sms",
                                                           "memory", "seed",    "threads", "checks",
                                                           "report", "inject",  "patience"};

  // The environment variable that carries an option.
  static std::string variable(std::string_view name);

  // False if the name or the value is wrong. "inject" adds a list, separated by commas.
  bool set(std::string_view name, std::string_view value);
  // Counts an event, and says whether it is to fail.
  bool injects(std::string_view kind);

  int multiprocessors() const { return sms != 0 ? sms : card.multiprocessors; }
  std::uint64_t memory_bytes() const {
    return memory != 0 ? memory : static_cast<std::uint64_t>(card.memory_gib) << 30;
  }

  Card card = kCards[0];
  int devices = 1;
  bool driver = true;
  int sms = 0;
  std::uint64_t memory = 0;
  std::uint64_t seed = 0;
  int threads = 0;
  bool checks = true;
  int patience = 60;  // seconds
  std::string report;
  std::vector<Injection> injections;
};

inline constexpr int kMaxDevices = 16;

}  // namespace sim
