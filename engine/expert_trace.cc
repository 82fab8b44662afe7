#include "engine/expert_trace.h"

#include <fmt/format.h>

#include <cerrno>
#include <iterator>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/parallel/placement/files.h"

namespace sluice::engine {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

// Appends a JSON array with item(layer) for each layer.
template <class Item>
void append_layers(std::string& text, const RoutingLayout& layout, const Item& item) {
  char separator = '[';
  for (const RoutingLayout::Layer& layer : layout.layers) {
    text += std::exchange(separator, ',');
    item(layer);
  }
  text += ']';
}

}  // namespace

ExpertTrace::ExpertTrace(fs::path path, RoutingLayout layout)
    : path_(std::move(path)), layout_(std::move(layout)) {
  std::error_code ignored;
  if (fs::is_regular_file(path_, ignored) && !fs::is_empty(path_, ignored)) {
    throw Error("--expert-trace {} exists already; move it, or name another file", path_.string());
  }
  text_ = fmt::format(R"({{"format":"{}","version":{},"layers":)", kTraceFormat.name,
                      kTraceFormat.version);
  append_layers(text_, layout_, [this](const RoutingLayout::Layer& layer) {
    text_ += fmt::format(R"({{"experts":{},"active":{}}})", layer.experts, layer.active);
  });
  text_ += "}\n";
  file_.open(path_, std::ios::binary);
  if (!flush())
    throw Error("--expert-trace {} cannot be written: {}", path_.string(), last_error());
}

void ExpertTrace::add_step(std::span<const kernels::ExpertId> routing) {
  if (!file_.is_open()) return;
  const auto out = std::back_inserter(text_);
  for (; !routing.empty(); routing = routing.subspan(layout_.pitch)) {
    fmt::format_to(out, R"({{"step":{},"experts":)", steps_);
    append_layers(text_, layout_, [&](const RoutingLayout::Layer& layer) {
      fmt::format_to(out, "[{}]", fmt::join(routing.subspan(layer.offset, layer.active), ","));
    });
    text_ += "}\n";
  }
  ++steps_;
  if (flush()) return;
  log::warning("the expert trace ends here: {}: {}", path_.string(), last_error());
  file_.close();
  std::error_code ignored;
  fs::resize_file(path_, written_, ignored);
}

bool ExpertTrace::flush() {
  if (!(file_ << text_ << std::flush)) return false;
  written_ += text_.size();
  text_.clear();
  return true;
}

}  // namespace sluice::engine
