#include "scheduler/speculation/lookup.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "scheduler/speculation/drafter.h"
#include "scheduler/speculation/ngram_index.h"

namespace sluice::scheduler {
namespace {

constexpr TokenId kEndOfReply = -1;

// Earlier replies. They are kept in two generations, and the older is dropped whole.
class Archive {
 public:
  explicit Archive(const LookupOptions& options) : options_(options) {}

  void add(const Sequence& sequence) {
    if (options_.cached_requests == 0 || sequence.length() == sequence.prompt_length()) return;
    if (2 * recent_.replies >= options_.cached_requests || recent_.size >= kGenerationSize) {
      older_ = std::exchange(recent_, {});
    }
    auto& [text, index] =
        recent_.shelves
            .try_emplace(sequence.scope(), Shelf{{}, {options_.min_match, options_.max_match}})
            .first->second;
    // With the end of the prompt, by which to find the reply's first tokens.
    const std::span<const TokenId> reply =
        sequence.tokens().subspan(std::max(sequence.prompt_length() - options_.max_match, 0));
    text.insert(text.end(), reply.begin(), reply.end());
    text.push_back(kEndOfReply);
    index.extend(text);
    ++recent_.replies;
    recent_.size += reply.size() + sequence.scope().size();
  }

  void find(const Sequence& sequence, Matches& matches) const {
    for (const Generation* generation : {&recent_, &older_}) {
      const auto shelf = generation->shelves.find(sequence.scope());
      if (shelf == generation->shelves.end()) continue;
      shelf->second.index.find(shelf->second.text, sequence.tokens(), matches);
    }
  }

 private:
  // In tokens. It bounds the memory, and the pause while an index is rebuilt to grow.
  static constexpr std::size_t kGenerationSize = 1 << 18;

  struct Shelf {
    std::vector<TokenId> text;
    NgramIndex index;
  };

  struct Generation {
    // By scope: a fast reply would tell one tenant what another had been told.
    std::map<std::string, Shelf> shelves;
    int replies = 0;
    std::size_t size = 0;
  };

  LookupOptions options_;
  Generation recent_;
  Generation older_;
};

using Sequel = std::span<const TokenId>;

// A sequel that runs into the present goes on with the guesses made from it, and so repeats.
TokenId token_at(Sequel sequel, std::size_t depth) { return sequel[depth % sequel.size()]; }

TokenId most_common(std::span<const Sequel> sequels, std::size_t depth) {
  TokenId winner = kEndOfReply;
  std::ptrdiff_t most = 0;
  for (; std::ssize(sequels) > most; sequels = sequels.subspan(1)) {
    const TokenId token = token_at(sequels.front(), depth);
    const auto votes =
        std::ranges::count(sequels, token, [&](Sequel other) { return token_at(other, depth); });
    if (votes > most) {
      most = votes;
      winner = token;
    }
  }
  return winner;
}

class LookupDrafter final : public Drafter {
 public:
  explicit LookupDrafter(const LookupOptions& options) : options_(options), archive_(options) {}

  void serve(const Capacity& target) override { indexes_.resize(target.max_sequences); }

  void propose(std::span<Proposal* const> proposals, int /*budget*/) override {
    for (Proposal* proposal : proposals) {
      find_matches(*proposal->sequence);
      follow_matches(*proposal);
    }
  }

  void release(const Sequence& sequence) override {
    indexes_[sequence.slot()].reset();
    archive_.add(sequence);
  }

 private:
  void find_matches(const Sequence& sequence) {
    std::optional<NgramIndex>& index = indexes_[sequence.slot()];
    if (!index) index.emplace(options_.min_match, options_.max_match);
    index->extend(sequence.tokens());
    matches_.length = 0;
    matches_.sequels.clear();
    index->find(sequence.tokens(), sequence.tokens(), matches_);
    archive_.find(sequence, matches_);
  }

  void follow_matches(Proposal& proposal) {
    proposal.evidence = matches_.length;
    double limit = proposal.limit;
    if (options_.guesses_per_match)
      limit = std::min(limit, *options_.guesses_per_match * matches_.length);
    std::vector<Sequel>& agreeing = matches_.sequels;
    const double quorum = options_.min_share * static_cast<double>(agreeing.size());
    for (int depth = 0; depth + 1 <= limit; ++depth) {
      const TokenId token = most_common(agreeing, depth);
      std::erase_if(agreeing, [&](Sequel sequel) { return token_at(sequel, depth) != token; });
      if (token == kEndOfReply || static_cast<double>(agreeing.size()) < quorum) return;
      proposal.guesses.push_back(token);
    }
  }

  LookupOptions options_;
  std::vector<std::optional<NgramIndex>> indexes_;  // by slot
  Archive archive_;
  Matches matches_;
};

}  // namespace

std::shared_ptr<Drafter> make_lookup_drafter(const LookupOptions& options) {
  return std::make_shared<LookupDrafter>(options);
}

}  // namespace sluice::scheduler
