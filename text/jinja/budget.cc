#include "text/jinja/budget.h"

#include "text/jinja/error.h"

namespace sluice::text::jinja {
namespace {

struct Account {
  bool active = false;
  Limits limits;
  std::size_t steps = 0;
  int depth = 0;
  // Signed, because a value made before the Budget may be freed under it.
  std::int64_t bytes = 0;
};

constinit thread_local Account account;

}  // namespace

Budget::Budget(const Limits& limits) {
  SLUICE_CHECK(!account.active);
  account = {.active = true, .limits = limits};
}

Budget::~Budget() { account = {}; }

bool Budget::active() { return account.active; }

void spend_steps(std::size_t steps) {
  account.steps += steps;
  if (account.active && account.steps > account.limits.steps) {
    throw TemplateError("rendering takes more than {} steps", account.limits.steps);
  }
}

void require_room(std::size_t count, std::size_t size) {
  if (!account.active) return;
  const std::int64_t room = static_cast<std::int64_t>(account.limits.bytes) - account.bytes;
  std::int64_t wanted = 0;
  if (__builtin_mul_overflow(count, size, &wanted) || wanted > room) {
    throw TemplateError("rendering needs more than {} bytes", account.limits.bytes);
  }
}

Nesting::Nesting() {
  spend_steps();
  if (account.depth >= account.limits.depth) {
    throw TemplateError("calls or values nest deeper than {} levels", account.limits.depth);
  }
  ++account.depth;
}

Nesting::~Nesting() { --account.depth; }

Allocation::~Allocation() { account.bytes -= static_cast<std::int64_t>(bytes_); }

void Allocation::grow(std::size_t bytes) {
  if (!account.active) return;
  require_room(bytes);
  spend_bytes(bytes);
  bytes_ += bytes;
  account.bytes += static_cast<std::int64_t>(bytes);
}

}  // namespace sluice::text::jinja
