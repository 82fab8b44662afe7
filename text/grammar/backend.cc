// XGrammar parses with one automaton for each rule, and is handed ours as they are. That skips its
// readers and optimizers, whose cost cannot be bounded, but depends on the pinned version's
// insides.
#include "text/grammar/backend.h"

#include <compiled_grammar_impl.h>
#include <grammar_builder.h>
#include <grammar_functor.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <random>

#include "text/grammar/budget.h"
#include "text/grammar/byte_automaton.h"

namespace sluice::text::grammar {

struct Grammar {
  xgrammar::CompiledGrammar compiled;
  std::size_t automaton_bytes = 0;
};

struct Backend::Tables {
  xgrammar::TokenizerInfo vocabulary;
  std::shared_ptr<xgrammar::RuleLevelCache> shared_masks;
  std::uint64_t hash_key = 0;  // secret, so that no client can craft a rule to pass for another's
};

namespace {

// A matcher's savings, and what each token adds to them, for each token of the vocabulary. The
// first mask of a state costs up to about 10.
constexpr std::int64_t kMostSavedWork = 300;
constexpr std::int64_t kWorkPerToken = 20;
constexpr int kSmallestVocabulary = 20'000;

bool is_call(const Edge& edge) { return edge.first >= kFirstCall; }

bool is_leaf(const Dfa& body) {
  return std::ranges::none_of(body.states, [](const Dfa::State& state) {
    return !state.edges.empty() && is_call(state.edges.back());
  });
}

std::uint64_t hash(const Dfa& body, std::uint64_t key) {
  std::uint64_t sum = key;
  const auto mix = [&](std::uint64_t value) {
    const __uint128_t product = __uint128_t{sum ^ value} * (key | 1U);
    sum = static_cast<std::uint64_t>(product ^ (product >> 64U)) + key;
  };
  for (const Dfa::State& state : body.states) {
    mix(2 * state.edges.size() + (state.final ? 1 : 0));
    for (const Edge& edge : state.edges)
      mix(std::uint64_t(edge.target) << 16U | edge.first << 8U | edge.last);
  }
  return sum;
}

// Three numbers for each repeat. Every rule that has one needs the whole table.
std::vector<std::int32_t> repeat_table(const Rules& rules) {
  std::vector<std::int32_t> table;
  for (const auto& [rule, count] : rules.repeats) {
    table.insert(table.end(), {rule, count.min, count.bounded() ? count.max : INT32_MAX});
  }
  return table;
}

xgrammar::CompactFSMWithStartEndWithSize to_fsm(const Dfa& body, bool counted,
                                                const std::vector<std::int32_t>& repeats) {
  using Type = xgrammar::FSMEdge::EdgeType;
  xgrammar::FSM fsm(body.size());
  std::vector<std::int32_t> ends;
  int edge_count = 0;
  const bool ends_with_call = counted && !is_leaf(body);
  for (int state = 0; state < body.size(); ++state) {
    spend(4 + std::ssize(body.states[state].edges));
    edge_count += static_cast<int>(body.states[state].edges.size());
    for (const auto [first, last, target] : body.states[state].edges) {
      if (first < kFirstCall) {
        fsm.AddEdge(state, target, first, last);
      } else if (first < kFirstRepeat) {
        fsm.AddRuleEdge(state, target, first - kFirstCall);
      } else {  // it must be its state's only edge
        const int counting = fsm.AddState();
        fsm.AddEpsilonEdge(state, counting);
        fsm.GetEdges(counting).emplace_back(Type::kRepeatRef, 3 * (first - kFirstRepeat), target);
      }
    }
    if (!body.states[state].final) continue;
    ends.push_back(state);
    // A call into an end without edges would return straight to the repeat, which loses its count.
    if (ends_with_call) fsm.AddEpsilonEdge(state, state);
  }
  const int state_count = fsm.NumStates();
  if (state_count > body.size()) {
    spend(std::ssize(repeats));
    fsm.SetEdgeAuxData(repeats);
  }
  return xgrammar::CompactFSMWithStartEndWithSize(
      xgrammar::CompactFSMWithStartEnd(fsm.ToCompact(), 0, std::move(ends)), edge_count,
      state_count);
}

}  // namespace

Backend::Backend(const Tokenizer& tokenizer, std::size_t shared_mask_bytes) {
  std::vector<std::string> spellings;  // XGrammar never allows an empty one
  for (TokenId id = 0; id < tokenizer.vocab_size(); ++id) {
    const std::string_view bytes = tokenizer.bytes(id);
    if (tokenizer.is_special(id)) {
      special_tokens_.emplace(tokenizer.piece(id), id);
      spellings.push_back(token_bytes(id));
    } else {
      spellings.emplace_back(bytes.find(kTokenByte) == bytes.npos ? bytes : "");
    }
  }
  std::random_device random;
  tables_ =
      std::make_unique<Tables>(Tables{xgrammar::TokenizerInfo(spellings, xgrammar::VocabType::RAW,
                                                              std::nullopt, std::vector<TokenId>()),
                                      std::make_shared<xgrammar::RuleLevelCache>(shared_mask_bytes),
                                      std::uniform_int_distribution<std::uint64_t>()(random)});
}

Backend::~Backend() = default;

std::shared_ptr<const Grammar> Backend::load(const Rules& rules) const {
  const auto count = static_cast<int>(rules.bodies.size());
  std::vector<bool> counted(count);
  for (const Repeat& repeat : rules.repeats) counted[repeat.rule] = true;

  // Only the type of a rule's expression is ever read: a character class is counted more quickly.
  xgrammar::GrammarBuilder builder;
  const int character = builder.AddCharacterClass({});
  const int other = builder.AddEmptyStr();
  for (int rule = 0; rule < count; ++rule) {
    builder.AddRule(std::to_string(rule),
                    counted[rule] && is_leaf(rules.bodies[rule]) ? character : other);
  }
  xgrammar::Grammar grammar = builder.Get(rules.root);
  const std::vector<std::int32_t> repeats = repeat_table(rules);
  grammar->complete_fsm =
      xgrammar::FSM(std::vector<std::vector<xgrammar::FSMEdge>>(), repeats).ToCompact();
  grammar->allow_empty_rule_ids = rules.nullable;
  grammar->per_rule_fsm_hashes.resize(count);
  grammar->per_rule_fsm_hash_is_partial.resize(count);
  grammar->per_rule_fsm_new_state_ids.resize(count);
  grammar->optimized = true;

  std::size_t bytes = 0;
  for (int rule = 0; rule < count; ++rule) {
    const Dfa body = over_bytes(rules.bodies[rule]);
    grammar->per_rule_fsms.emplace_back(to_fsm(body, counted[rule], repeats));
    bytes += sizeof(xgrammar::GrammarBuilder::Rule) + MemorySize(*grammar->per_rule_fsms.back());
    if (rule == rules.root || !is_leaf(body)) continue;
    grammar->per_rule_fsm_hashes[rule] = hash(body, tables_->hash_key);
    for (int state = 0; state < body.size(); ++state) {
      grammar->per_rule_fsm_new_state_ids[rule].emplace_back(state, state);
    }
  }

  auto compiled = std::make_shared<xgrammar::CompiledGrammar::Impl>();
  compiled->grammar = std::move(grammar);
  compiled->tokenizer_info = tables_->vocabulary;
  compiled->rule_level_cache = tables_->shared_masks;
  compiled->enable_dynamic_compilation = true;
  auto loaded =
      std::make_shared<Grammar>(Grammar{xgrammar::CompiledGrammar(std::move(compiled)), bytes});
  const xgrammar::GrammarMatcher trial(loaded->compiled);  // so that its cost is within the budget
  return loaded;
}

std::size_t bytes_held(const Grammar& grammar) {
  const std::lock_guard lock(grammar.compiled->adaptive_token_mask_cache_mutex);
  std::size_t bytes = grammar.automaton_bytes;
  for (const auto& entry : grammar.compiled->adaptive_token_mask_cache) {
    bytes += sizeof(entry) + MemorySize(entry.second);
  }
  return bytes;
}

struct Matcher::State {
  explicit State(std::shared_ptr<const Grammar> compiled)
      : grammar(std::move(compiled)),
        vocabulary(grammar->compiled->tokenizer_info),
        matcher(grammar->compiled),
        words(xgrammar::GetBitmaskSize(vocabulary.GetVocabSize())),
        scale(std::max(vocabulary.GetVocabSize(), kSmallestVocabulary)),
        savings(kMostSavedWork * scale) {}

  // An ambiguous grammar can cost more with every token. One that uses up its savings is left
  // half-way through a step, and from then on allows nothing.
  template <class Step>
  bool metered(const Step& step) {
    if (exhausted) return false;
    try {
      const Budget budget(savings);
      const bool result = step();
      savings -= budget.spent();
      return result;
    } catch (const OverBudget&) {
      exhausted = true;
      return false;
    }
  }

  bool advance(std::string_view bytes) {
    savings = std::min(savings + kWorkPerToken * scale, kMostSavedWork * scale);
    return metered([&] { return matcher.AcceptString(std::string(bytes)); });
  }

  std::shared_ptr<const Grammar> grammar;
  const xgrammar::TokenizerInfo& vocabulary;
  xgrammar::GrammarMatcher matcher;
  std::vector<std::uint32_t> words;
  std::int64_t scale;
  std::int64_t savings;
  bool exhausted = false;
};

Matcher::Matcher(std::shared_ptr<const Grammar> grammar)
    : state_(std::make_unique<State>(std::move(grammar))) {}
Matcher::Matcher(Matcher&&) noexcept = default;
Matcher& Matcher::operator=(Matcher&&) noexcept = default;
Matcher::~Matcher() = default;

void Matcher::fill_mask(std::span<std::uint32_t> mask) {
  std::vector<std::uint32_t>& words = state_->words;
  std::int64_t shape = std::ssize(words);
  DLTensor tensor{.data = words.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &shape};
  const bool filled = state_->metered([&] {
    state_->matcher.FillNextTokenBitmask(&tensor);
    return true;
  });
  std::ranges::fill(mask, 0);
  if (!filled) return;
  if (const int used = state_->vocabulary.GetVocabSize() % 32; used != 0)
    words.back() &= (1U << used) - 1;
  std::copy_n(words.begin(), std::min(words.size(), mask.size()), mask.begin());
}

bool Matcher::accept(TokenId token) {
  const std::vector<std::string>& spellings = state_->vocabulary.GetDecodedVocab();
  if (token < 0 || token >= std::ssize(spellings) || spellings[token].empty()) return false;
  return state_->advance(spellings[token]);
}

bool Matcher::accept(std::string_view text) {
  return text.find(kTokenByte) == text.npos && state_->advance(text);
}

void Matcher::roll_back(int count) {
  if (!state_->exhausted) state_->matcher.Rollback(count);
}

bool Matcher::complete() const { return !state_->exhausted && state_->matcher.IsCompleted(); }

}  // namespace sluice::text::grammar
