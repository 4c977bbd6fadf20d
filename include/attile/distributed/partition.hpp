// Partition: which tokens of a sequence each rank holds. It needs no MPI.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "attile/pattern/check.hpp"
#include "attile/tensor/copy.hpp"

namespace attile::distributed {

/// The positions from `begin` up to `end`, which lie in their rank's slice from index `first` on.
struct Run {
  Index begin = 0, end = 0, first = 0;

  Index size() const { return end - begin; }
};

/// A rank's slice is its runs end to end, in the order of their positions. It may be empty.
class Partition {
 public:
  /// No tokens yet.
  explicit Partition(int ranks) {
    if (ranks < 1) detail::fail("Partition", {"ranks is ", ranks, ", but must be at least 1"});
    runs_.resize(static_cast<std::size_t>(ranks));
  }

  /// Rank 0 holds the first counts[0] tokens, rank 1 the next counts[1], and so on.
  static Partition contiguous(const std::vector<Index>& counts) {
    Partition made(static_cast<int>(counts.size()));
    for (int rank = 0; rank < made.ranks(); ++rank) made.add("Partition::contiguous", rank, counts.data()[rank]);
    return made;
  }
  /// The same, with counts as even as they can be.
  static Partition contiguous(Index tokens, int ranks) { return dealt("Partition::contiguous", tokens, ranks, ranks); }

  /// One run each, of even work under a causal window: the first tokens see fewer keys, so their ranks hold more.
  static Partition for_window(Index tokens, int ranks, const Window& window) {
    const char* const function = "Partition::for_window";
    Partition made(ranks);
    made.check_room(function, tokens);
    const auto reach = double(std::min(window.left() + 1, tokens));
    const double triangle = reach * reach / 2, all_pairs = double(tokens) * reach - triangle;
    for (int rank = 0; rank < ranks; ++rank) {
      const double pairs = all_pairs * (rank + 1) / ranks;
      const double end = pairs <= triangle ? std::sqrt(2 * pairs) : (pairs + triangle) / reach;
      made.add(function, rank, std::llround(end) - made.tokens_);
    }
    return made;
  }

  /// Of 2 x ranks even chunks, rank r holds the r-th from each end. A causal mask then gives all the same work.
  static Partition zigzag(Index tokens, int ranks) {
    return dealt("Partition::zigzag", tokens, ranks, 2 * Index{ranks});
  }

  /// The next `count` tokens of the sequence go to the end of this rank's slice.
  void append(int rank, Index count) {
    add("Partition::append", rank, count);
    std::vector<Run>& own = runs_.data()[rank];
    if (count == 0 || own.size() < 2 || own[own.size() - 2].end != own.back().begin) return;
    own.pop_back();
    own.back().end = tokens_;
  }

  int ranks() const { return static_cast<int>(runs_.size()); }
  /// Of the whole sequence.
  Index tokens() const { return tokens_; }
  /// None of them is empty.
  const std::vector<Run>& runs(int rank) const { return runs_of("Partition::runs", rank); }
  /// How many tokens a rank holds.
  Index count(int rank) const {
    const std::vector<Run>& own = runs_of("Partition::count", rank);
    return own.empty() ? 0 : own.back().first + own.back().size();
  }
  /// The position of each token of a rank's slice, as RopeOptions::positions takes them.
  std::vector<Index> positions(int rank) const {
    std::vector<Index> all(static_cast<std::size_t>(count(rank)));
    for (const Run& run : runs(rank)) std::iota(all.data() + run.first, all.data() + run.first + run.size(), run.begin);
    return all;
  }

  /// A copy of a rank's slice of a whole [..., tokens, dim].
  template <Array X>
  Tensor<ScalarOf<X>, rank_of<X>> take(const X& whole, int rank) const {
    constexpr std::size_t axis = rank_of<X> - 2;
    const detail::Input<X> input(whole);
    Tensor<ScalarOf<X>, rank_of<X>> slice(slice_shape("Partition::take", input.view().shape(), rank), uninitialized);
    for (const Run& run : runs(rank)) {
      copy(slice.slice(axis, run.first, run.first + run.size()), input.view().slice(axis, run.begin, run.end));
    }
    return slice;
  }

  /// The way back: writes a rank's slice to its places in `whole`.
  template <Writable Whole, Array X>
  void put(Whole&& whole, const X& slice, int rank) const {
    constexpr std::size_t axis = rank_of<X> - 2;
    const detail::Input<X> input(slice);
    const auto to = view_of(whole);
    const auto expected = slice_shape("Partition::put", to.shape(), rank);
    if (input.view().shape() != expected) {
      detail::fail("Partition::put", {"slice is ", input.view().shape(), ", but rank ", rank, " holds ", expected});
    }
    detail::check_apart("Partition::put", to, "slice", input.view());
    for (const Run& run : runs(rank)) {
      copy(to.slice(axis, run.begin, run.end), input.view().slice(axis, run.first, run.first + run.size()));
    }
  }

 private:
  /// Deals even chunks to ranks 0, 1, ... and then back down.
  static Partition dealt(const char* function, Index tokens, int ranks, Index chunks) {
    Partition made(ranks);
    made.check_room(function, tokens);
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const auto rank = static_cast<int>(chunk < ranks ? chunk : chunks - 1 - chunk);
      made.add(function, rank, tokens * (chunk + 1) / chunks - made.tokens_);
    }
    return made;
  }

  void check_room(const char* function, Index more) const {
    const Index room = detail::max_tokens - tokens_;
    if (more < 0 || more > room) detail::fail(function, {"a count of tokens is ", more, ", but must be 0 to ", room});
  }

  void add(const char* function, int rank, Index more) {
    runs_of(function, rank);
    check_room(function, more);
    if (more > 0) runs_.data()[rank].push_back({tokens_, tokens_ + more, count(rank)});
    tokens_ += more;
  }

  const std::vector<Run>& runs_of(const char* function, int rank) const {
    if (rank < 0 || rank >= ranks()) detail::fail(function, {"rank is ", rank, ", but there are ", ranks(), " ranks"});
    return runs_.data()[rank];
  }

  template <std::size_t Rank>
  Shape<Rank> slice_shape(const char* function, Shape<Rank> whole, int rank) const {
    static_assert(Rank >= 2, "attile::distributed::Partition: an array must be [..., tokens, dim]");
    if (whole[Rank - 2] != tokens_) {
      detail::fail(function, {"whole is ", whole, ", but the partition has ", tokens_, " tokens"});
    }
    whole[Rank - 2] = count(rank);
    return whole;
  }

  std::vector<std::vector<Run>> runs_;
  Index tokens_ = 0;
};

}  // namespace attile::distributed
