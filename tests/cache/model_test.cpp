// Seeded runs of append, truncate, fork and remove, against plain lists of tokens.
#include <map>
#include <set>

#include "caches.hpp"

namespace attile::test {
namespace {

/// A token is a row of one random table. A page is only a name, which sequences that share it have in common.
struct PlainSequence {
  std::vector<Index> tokens;
  std::map<Index, Index> pages;  // by position
};
using PlainCache = std::map<SequenceId, PlainSequence>;

Index distinct_pages(const PlainCache& plain) {
  std::set<Index> names;
  for (const auto& [id, sequence] : plain) {
    for (const auto& [position, name] : sequence.pages) names.insert(name);
  }
  return std::ssize(names);
}

class ModelRun {
 public:
  ModelRun(const CacheOptions& options, std::uint64_t seed)
      : cache_(options),
        random_(seed),
        table_(randn<float>({2, vocabulary, options.dim}, seed)),
        stored_(as_stored(options.storage, table_, table_.reverse(2))) {}

  void step() {
    const Index choice = below(20);
    if (plain_.empty() || (choice == 0 && plain_.size() < 6)) {
      plain_[cache_.add_sequence()] = {};
    } else if (choice < 4 && plain_.size() < 6) {
      const SequenceId id = any_sequence();
      plain_[cache_.fork(id)] = plain_[id];
    } else if (choice < 6) {
      const SequenceId id = any_sequence();
      cache_.remove(id);
      plain_.erase(id);
    } else if (choice < 10) {
      truncate(any_sequence());
    } else {
      append();
    }
    check_contents();
  }

  int appends_refused = 0, truncates_refused = 0;

 private:
  static constexpr Index vocabulary = 997;

  Index below(Index count) { return Index(random_.bits() % std::uint64_t(count)); }
  SequenceId any_sequence() { return std::next(plain_.begin(), below(std::ssize(plain_)))->first; }
  Index page_tokens() const { return cache_.options().page_tokens; }
  const Window& window() const { return cache_.options().window; }

  static Heads rows(const HeadsView& table, const std::vector<Index>& tokens) {
    Heads out({2, std::ssize(tokens), table.shape(2)}, uninitialized);
    detail::for_each_index(out.shape(),
                           [&](const Shape<3>& at) { out(at) = table(at[0], tokens.data()[at[1]], at[2]); });
    return out;
  }

  void truncate(SequenceId id) {
    PlainSequence& sequence = plain_[id];
    const Index old = std::ssize(sequence.tokens);
    const Index length = below(2) ? below(old + 1) : std::max<Index>(old - below(8), 0);
    // The next query needs its window, and the next append needs the page that it goes on in.
    bool possible = true;
    for (Index token = std::max<Index>(length - window().left(), 0); token < length; ++token) {
      possible = possible && sequence.pages.contains(token / page_tokens());
    }
    if (!possible) {
      EXPECT_THROW(cache_.truncate(id, length), std::invalid_argument);
      ++truncates_refused;
      return;
    }
    cache_.truncate(id, length);
    sequence.tokens.resize(std::size_t(length));
    std::erase_if(sequence.pages, [&](const auto& page) { return page.first * page_tokens() >= length; });
  }

  /// The plain cache after each of these sequences takes its share of the tokens.
  PlainCache appended(const std::vector<SequenceId>& ids, const std::vector<Index>& counts, const Index* next) {
    PlainCache after = plain_;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Index oldest = std::ssize(after[ids[i]].tokens) - window().left() - cache_.options().rollback_tokens;
      std::erase_if(after[ids[i]].pages, [&](const auto& page) {
        return counts[i] > 0 && page.first * page_tokens() >= window().first() &&
               (page.first + 1) * page_tokens() <= oldest;
      });
    }
    for (std::size_t i = 0; i < ids.size(); ++i) {
      PlainSequence& sequence = after[ids[i]];
      for (Index count = 0; count < counts[i]; ++count) {
        sequence.pages[std::ssize(sequence.tokens) / page_tokens()] = ++last_name_;  // a written page is its own
        sequence.tokens.push_back(*next++);
      }
    }
    return after;
  }

  void append() {
    std::vector<SequenceId> ids;
    std::vector<Index> counts, tokens;
    for (const auto& [id, sequence] : plain_) {
      if (below(3) == 0) continue;
      ids.insert(below(2) ? ids.begin() : ids.end(), id);
      counts.push_back(below(6) == 0 ? below(90) : below(4));
      for (Index i = 0; i < counts.back(); ++i) tokens.push_back(below(vocabulary));
    }
    const PlainCache after = appended(ids, counts, tokens.data());
    const auto call = [&] {
      cache_.append(ids, rows(table_, tokens), rows(table_.reverse(2), tokens), {.lengths = counts, .packed = true});
    };
    const Index limit = cache_.options().memory_limit;
    if (limit > 0 && distinct_pages(after) * cache_.page_bytes() > limit) {
      EXPECT_THROW(call(), CacheFull);
      ++appends_refused;
      return;
    }
    call();
    plain_ = after;
    if (!ids.empty()) check_attention(ids, counts, std::ssize(tokens));
  }

  void check_attention(const std::vector<SequenceId>& ids, const std::vector<Index>& counts, Index total) {
    const Heads q = randn<float>({2, total, table_.shape(2)}, random_.bits());
    const Heads out = attention(q, cache_, ids, {.causal = true, .query_lengths = counts, .packed = true});
    for (Index i = 0, first = 0; i < std::ssize(ids); first += counts.data()[i++]) {
      const std::vector<Index>& tokens = plain_[ids.data()[i]].tokens;
      const Index end = first + counts.data()[i];
      const Heads recomputed = attention(q.slice(1, first, end), rows(stored_.first, tokens),
                                         rows(stored_.second, tokens), {.causal = true, .window = window()});
      EXPECT_TRUE(is_close(out.slice(1, first, end), recomputed, output_tolerance<>));
    }
  }

  void check_contents() {
    std::vector<SequenceId> ids;
    for (const auto& [id, sequence] : plain_) {
      ids.push_back(id);
      Heads keys = rows(stored_.first, sequence.tokens), values = rows(stored_.second, sequence.tokens);
      for (Index token = 0; token < keys.shape(1); ++token) {
        if (sequence.pages.contains(token / page_tokens())) continue;
        keys.select(1, token).fill(0);
        values.select(1, token).fill(0);
      }
      EXPECT_TRUE(same_bits(cache_.keys(id), keys));
      EXPECT_TRUE(same_bits(cache_.values(id), values));
    }
    EXPECT_EQ(cache_.sequences(), ids);
    EXPECT_EQ(cache_.bytes_in_use(), distinct_pages(plain_) * cache_.page_bytes());
    const Index limit = cache_.options().memory_limit;
    EXPECT_TRUE(limit == 0 || cache_.bytes_allocated() <= limit);
  }

  KVCache cache_;
  PlainCache plain_;
  detail::Random random_;
  const Heads table_;
  const std::pair<Heads, Heads> stored_;
  Index last_name_ = 0;
};

TEST(Model, RandomCallsAgreeWithPlainListsOfTokens) {
  std::uint64_t seed = 0;
  int appends_refused = 0, truncates_refused = 0;
  const std::array<std::pair<Window, Index>, 5> windows_and_rollbacks{{{Window{}, 0},
                                                                       {Window::last(2), 0},
                                                                       {Window::last(30), 0},
                                                                       {Window::last(17).keeping_first(4), 0},
                                                                       {Window::last(8).keeping_first(20), 11}}};
  for (const Index page_tokens : {1, 3, 16, 64}) {
    for (const auto& [window, rollback] : windows_and_rollbacks) {
      for (const bool limited : {false, true}) {
        CacheOptions options{.kv_heads = 2,
                             .dim = 5,
                             .storage = storages[++seed / 2 % storages.size()],
                             .window = window,
                             .rollback_tokens = rollback,
                             .page_tokens = page_tokens};
        if (limited) options.memory_limit = (100 / page_tokens + 3) * KVCache(options).page_bytes() + 1;
        for_each_backend([&] {
          ModelRun run(options, seed * 3 + std::uint64_t(active_isa()));
          for (int step = 0; step < 150 && !HasFailure(); ++step) {
            SCOPED_TRACE("seed " + std::to_string(seed) + ", step " + std::to_string(step));
            run.step();
          }
          appends_refused += run.appends_refused;
          truncates_refused += run.truncates_refused;
        });
      }
    }
  }
  EXPECT_GT(appends_refused, 50);
  EXPECT_GT(truncates_refused, 50);
}

}  // namespace
}  // namespace attile::test
