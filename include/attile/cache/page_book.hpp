// Which pages hold each sequence's tokens. It knows nothing of what is in them.
#pragma once

#include <cstring>
#include <span>

#include "attile/cache/page_layout.hpp"
#include "attile/cache/page_pool.hpp"
#include "attile/pattern/check.hpp"

namespace attile::detail {

struct CachedSequence {
  SequenceId id{};
  Index length = 0;
  Range dropped = {};            ///< the run of pages that slid out of the window
  std::vector<Page> pages = {};  ///< in order, without those

  Page page(Index number) const { return pages.data()[number >= dropped.end ? number - dropped.size() : number]; }
};

/// Each change either happens whole or throws and changes nothing.
class PageBook {
 public:
  explicit PageBook(const CacheOptions& given)
      : options(checked(given)), layout(options), pool(layout.bytes, options.memory_limit) {}

  const CachedSequence* find(SequenceId id) const {
    const auto found =
        std::partition_point(sequences.begin(), sequences.end(), [id](const CachedSequence& s) { return s.id < id; });
    return found != sequences.end() && found->id == id ? &*found : nullptr;
  }
  const CachedSequence& at(const char* function, SequenceId id) const {
    const CachedSequence* found = find(id);
    if (!found) fail(function, {"the cache has no sequence ", static_cast<Index>(id)});
    return *found;
  }

  /// The pages at the start of a sequence that never slide out.
  Index kept_pages() const { return ceil_div(options.window.first(), options.page_tokens); }

  /// Adds a sequence that shares the pages of `like`.
  SequenceId add(CachedSequence like) {
    like.id = next_id;
    sequences.push_back(std::move(like));
    for (const Page page : sequences.back().pages) ++pool.references(page);
    return std::exchange(next_id, SequenceId{static_cast<Index>(next_id) + 1});
  }

  void remove(const char* function, SequenceId id) {
    CachedSequence& sequence = edit(function, id);
    release_from(sequence, 0);
    sequences.erase(sequences.begin() + (&sequence - sequences.data()));
  }

  void truncate(const char* function, SequenceId id, Index length) {
    CachedSequence& sequence = edit(function, id);
    if (length < 0 || length > sequence.length) {
      fail(function,
           {"length is ", length, ", but sequence ", static_cast<Index>(id), " has ", sequence.length, " tokens"});
    }
    const Range gone{sequence.dropped.begin * options.page_tokens, sequence.dropped.end * options.page_tokens};
    if (length <= gone.begin) {
      sequence.dropped = {};
    } else if (!gone.empty() && length - options.window.left() < gone.end) {
      fail(function, {"a query after ", length, " tokens would need some of tokens ", gone.begin, " to ", gone.end - 1,
                      ", which have slid out of the cache; CacheOptions::rollback_tokens keeps more"});
    }
    release_from(sequence, ceil_div(length, options.page_tokens) - sequence.dropped.size());
    sequence.length = length;
  }

  /// Lengthens each sequence, with pages of its own under the new tokens. Counts are not negative.
  void extend(const char* function, std::span<const SequenceId> ids, std::span<const Index> counts) {
    prepare(function, ids, counts);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      CachedSequence& sequence = edit(function, ids[i]);
      const Range leaving = sliding_out(sequence, counts[i]);
      if (leaving.empty()) continue;
      const auto first = sequence.pages.begin() + kept_pages();
      std::for_each(first, first + leaving.size(), [this](Page page) { pool.release(page); });
      sequence.pages.erase(first, first + leaving.size());
      sequence.dropped = {kept_pages(), leaving.end};
    }
    for (std::size_t i = 0; i < ids.size(); ++i) {
      CachedSequence& sequence = edit(function, ids[i]);
      if (must_copy_last_page(sequence, counts[i])) {
        const Page shared = std::exchange(sequence.pages.back(), pool.take());
        std::memcpy(pool.address(sequence.pages.back()), pool.address(shared), static_cast<std::size_t>(layout.bytes));
        pool.release(shared);
      }
      for (Index added = new_pages(sequence, counts[i]); added > 0; --added) sequence.pages.push_back(pool.take());
      sequence.length += counts[i];
    }
  }

  CacheOptions options;
  PageLayout layout;
  PagePool pool;
  std::vector<CachedSequence> sequences;  ///< by id
  SequenceId next_id{};

 private:
  CachedSequence& edit(const char* function, SequenceId id) { return const_cast<CachedSequence&>(at(function, id)); }

  void release_from(CachedSequence& sequence, Index slot) {
    for (; Index(sequence.pages.size()) > slot; sequence.pages.pop_back()) pool.release(sequence.pages.back());
  }

  /// The pages that neither the first new token's window nor a rollback can reach.
  Range sliding_out(const CachedSequence& sequence, Index count) const {
    if (count == 0) return {};
    const Index oldest = sequence.length - options.window.left() - options.rollback_tokens;
    return {std::max(kept_pages(), sequence.dropped.end), std::max<Index>(oldest, 0) / options.page_tokens};
  }
  Index new_pages(const CachedSequence& sequence, Index count) const {
    return ceil_div(sequence.length + count, options.page_tokens) - ceil_div(sequence.length, options.page_tokens);
  }
  bool must_copy_last_page(const CachedSequence& sequence, Index count) {
    return count > 0 && sequence.length % options.page_tokens != 0 && pool.references(sequence.pages.back()) > 1;
  }

  /// Does all of extend that can fail. To count the pages needed, it plays through the releases and undoes them.
  void prepare(const char* function, std::span<const SequenceId> ids, std::span<const Index> counts) {
    const Scratch memory(Index(ids.size() * sizeof(SequenceId)));
    auto* const sorted = reinterpret_cast<SequenceId*>(memory.data());
    auto* const end = std::partial_sort_copy(ids.begin(), ids.end(), sorted, sorted + ids.size());
    if (const auto* twice = std::adjacent_find(sorted, end); twice != end) {
      fail(function, {"sequence ", static_cast<Index>(*twice), " is named twice"});
    }
    Index releases = 0;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const CachedSequence& sequence = at(function, ids[i]);
      if (counts[i] > max_tokens - sequence.length)
        fail(function, {"a sequence would pass the limit of ", max_tokens, " tokens"});
      releases += std::max<Index>(sliding_out(sequence, counts[i]).size(), 0) + 1;
    }
    released_.clear();
    make_room(released_, releases);
    const auto release = [this](Page page) {
      released_.push_back(page);
      return --pool.references(page) == 0;
    };
    Index needed = 0;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const CachedSequence& sequence = at(function, ids[i]);
      const Range leaving = sliding_out(sequence, counts[i]);
      for (Index number = leaving.begin; number < leaving.end; ++number)
        needed -= release(sequence.page(number)) ? 1 : 0;
    }
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const CachedSequence& sequence = at(function, ids[i]);
      needed += new_pages(sequence, counts[i]);
      if (must_copy_last_page(sequence, counts[i])) needed += release(sequence.pages.back()) ? 0 : 1;
    }
    for (const Page page : released_) ++pool.references(page);
    pool.check_limit(function, needed);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      CachedSequence& sequence = edit(function, ids[i]);
      make_room(sequence.pages, Index(sequence.pages.size()) + new_pages(sequence, counts[i]));
    }
    pool.reserve(needed);  // last, since the pool's growth shows
  }

  std::vector<Page> released_;
};

}  // namespace attile::detail
