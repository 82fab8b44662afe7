#include "scheduler/step_trace.h"

#include <fmt/format.h>

#include <cerrno>
#include <iterator>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace sluice::scheduler {
namespace {

constexpr int kLoopTrack = 1;
constexpr int kExecutorTrack = 2;
constexpr std::size_t kBufferBytes = 1 << 16;

std::string last_error() { return std::generic_category().message(errno); }

std::string naming(std::string_view what, int track, std::string_view name) {
  return fmt::format(R"({{"ph":"M","pid":1,"tid":{},"name":"{}_name","args":{{"name":"{}"}}}})",
                     track, what, name);
}

}  // namespace

StepShape StepShape::of(const Plan& plan) {
  StepShape shape{.sequences = static_cast<int>(plan.chunks.size()),
                  .admissions = static_cast<int>(plan.admissions.size())};
  for (const Chunk& chunk : plan.chunks) {
    shape.tokens += static_cast<int>(chunk.tokens.size());
    shape.guesses += chunk.drafts;
  }
  return shape;
}

StepTrace::StepTrace(std::filesystem::path path) : path_(std::move(path)), file_(path_) {
  file_ << "[\n"
        << naming("process", kLoopTrack, "sluice") << ",\n"
        << naming("thread", kLoopTrack, "step loop") << ",\n"
        << naming("thread", kExecutorTrack, "executor") << std::flush;
  if (!file_) throw Error("--trace-steps {} cannot be written: {}", path_.string(), last_error());
}

StepTrace::~StepTrace() { file_ << text_ << "\n]\n"; }

void StepTrace::add_phase(std::string_view name, Clock::time_point begin, Clock::time_point end) {
  add_slice(kLoopTrack, name, begin, end, "");
}

void StepTrace::add_step(const StepShape& shape, Clock::time_point begin, Clock::time_point end,
                         const Stats& stats) {
  const char* name = shape.guesses > 0 ? "verify" : "decode";
  if (shape.tokens > shape.sequences + shape.guesses) name = "prefill";
  add_slice(kExecutorTrack, name, begin, end,
            fmt::format(R"("sequences":{},"tokens":{},"guesses":{},"admissions":{})",
                        shape.sequences, shape.tokens, shape.guesses, shape.admissions));
  fmt::format_to(std::back_inserter(text_),
                 ",\n"
                 R"({{"ph":"C","pid":1,"name":"load","ts":{:.3f},)"
                 R"("args":{{"running":{},"waiting":{},"used_blocks":{}}}}})",
                 microseconds(end), stats.running, stats.waiting, stats.used_blocks);
  if (text_.size() >= kBufferBytes) flush();
}

void StepTrace::flush() {
  if (file_ && !(file_ << text_ << std::flush)) {
    log::warning("the trace of steps ends here: {}: {}", path_.string(), last_error());
  }
  text_.clear();
}

double StepTrace::microseconds(Clock::time_point time) const {
  return std::chrono::duration<double, std::micro>(time - start_).count();
}

void StepTrace::add_slice(int track, std::string_view name, Clock::time_point begin,
                          Clock::time_point end, std::string_view arguments) {
  fmt::format_to(
      std::back_inserter(text_),
      ",\n"
      R"({{"ph":"X","pid":1,"tid":{},"name":"{}","ts":{:.3f},"dur":{:.3f},"args":{{{}}}}})",
      track, name, microseconds(begin), microseconds(end) - microseconds(begin), arguments);
}

}  // namespace sluice::scheduler
