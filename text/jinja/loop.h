#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "text/jinja/value.h"

namespace sluice::text::jinja {

// The `loop` variable of a for block.
class Loop final : public Object, public std::enable_shared_from_this<Loop> {
 public:
  // Renders the loop again over other items. Empty unless the loop is recursive.
  using Recursion = std::function<Value(const Value& iterable)>;

  Loop(std::vector<Value> items, std::size_t depth, Recursion recursion);

  bool done() const { return index_ >= items_.as_list().size(); }
  const Value& item() const { return items_.as_list().items()[index_]; }
  void advance() { ++index_; }

  std::string_view type_name() const override { return "loop"; }
  Value attribute(const Value& name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);

  Value items_;
  std::size_t index_ = 0;
  std::size_t depth_;
  Recursion recursion_;
  // The last arguments of changed(). In a dict, where the CycleBreaker can reach them.
  Value memory_;
};

}  // namespace sluice::text::jinja
