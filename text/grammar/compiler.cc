#include "text/grammar/compiler.h"

#include <condition_variable>
#include <exception>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "text/grammar/backend.h"
#include "text/grammar/budget.h"

namespace sluice::text::grammar {
namespace {

constexpr std::int64_t kCompileBudget = 8'000'000;
constexpr std::size_t kMaxCompilations = 2;
constexpr std::size_t kMaxEntries = 256;

void append_key(const Description& description, std::string& key) {
  const auto& [kind, source, markers, parts, min, max] = description;
  const auto append = [&](const std::string& text) {
    key += fmt::format("{}:{}", text.size(), text);
  };
  key += fmt::format("({},{},{},{},", static_cast<int>(kind), source.strict, min, max);
  append(source.text);
  append(source.field);
  for (const std::string& text : markers) append(text);
  for (const Description& part : parts) append_key(part, key);
  key += ')';
}

// Whom to blame for a fault of the whole.
std::string first_field(const Description& description) {
  std::string field = description.source.field;
  for (const Description& part : description.parts) {
    if (field.empty()) field = first_field(part);
  }
  return field;
}

}  // namespace

struct Compiler::State {
  using Compiled = std::shared_ptr<const Grammar>;
  struct Entry {
    std::string key;
    Compiled grammar;
  };

  const Backend& backend() {
    std::call_once(indexed, [&] { lazy_backend.emplace(tokenizer, options.cache_bytes / 2); });
    return *lazy_backend;
  }

  Compiled build(const Description& description) {
    const Backend& target = backend();
    try {
      const Budget budget(kCompileBudget);
      const Rules rules = lower(description, target.special_tokens(), options.any_whitespace);
      if (rules.bodies[rules.root].empty()) throw Error("no output can satisfy it");
      return target.load(rules);
    } catch (const RequestError&) {
      throw;
    } catch (const Error& error) {
      const std::string field = first_field(description);
      throw RequestError(Fault::kInvalid, field, "{}: {}", field.empty() ? "the format" : field,
                         error.what());
    }
  }

  // Masks are added to a grammar as it is used, so every entry is weighed anew.
  void remember(std::string key, Compiled grammar) {
    recent.push_front({std::move(key), std::move(grammar)});
    index.emplace(recent.front().key, recent.begin());
    std::size_t bytes = 0;
    std::size_t count = 0;
    for (auto entry = recent.begin(); entry != recent.end();) {
      const std::size_t own = entry->key.size() + bytes_held(*entry->grammar);
      if (bytes + own <= options.cache_bytes / 2 && count < kMaxEntries) {
        bytes += own;
        ++count;
        ++entry;
      } else {
        index.erase(entry->key);
        entry = recent.erase(entry);
      }
    }
  }

  Tokenizer tokenizer;
  CompilerOptions options;
  std::once_flag indexed;
  std::optional<Backend> lazy_backend;

  std::mutex mutex;
  std::condition_variable changed;
  std::list<Entry> recent;  // the most recently used first
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index;
  std::set<std::string_view> under_way;
};

Compiler::Compiler(Tokenizer tokenizer, CompilerOptions options)
    : state_(new State{std::move(tokenizer), options}) {}

Compiler::~Compiler() = default;

void Compiler::warm_up() {
  // The masks inside strings are the slow ones, and every grammar shares them.
  for (const char* schema : {"{}", R"({"minLength": 1})", R"({"maxLength": 100})"}) {
    Matcher matcher(compile(json({schema})));
    for (const std::string_view next : {"\"", "a"}) {
      matcher.accept(next);
      matcher.fill_mask({});
    }
  }
}

std::shared_ptr<const Grammar> Compiler::compile(const Description& description) {
  State& state = *state_;
  std::string key;
  append_key(description, key);

  std::unique_lock lock(state.mutex);
  state.changed.wait(lock, [&] {
    return state.index.contains(key) ||
           (!state.under_way.contains(key) && state.under_way.size() < kMaxCompilations);
  });
  if (const auto hit = state.index.find(key); hit != state.index.end()) {
    state.recent.splice(state.recent.begin(), state.recent, hit->second);
    return hit->second->grammar;
  }
  state.under_way.insert(key);
  lock.unlock();

  State::Compiled grammar;
  std::exception_ptr failure;
  try {
    grammar = state.build(description);
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  state.under_way.erase(key);
  state.changed.notify_all();
  if (failure) std::rethrow_exception(failure);
  state.remember(std::move(key), grammar);
  return grammar;
}

}  // namespace sluice::text::grammar
