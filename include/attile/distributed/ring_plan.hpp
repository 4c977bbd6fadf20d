// How the ranks' keys and values are cut into blocks, and how far round the ring each block goes. Every rank works
// out the same answers, so no message needs a header.
#pragma once

#include "attile/distributed/part_options.hpp"

namespace attile::detail::ranks {

class RingPlan {
 public:
  /// `token_bytes` is a key and a value of one head. A block holds about `block_bytes` for each of `threads`: more
  /// threads get more heads and not more tokens, so that they change no sum.
  RingPlan(const distributed::Partition& partition, Index kv_heads, Index token_bytes, Index block_bytes, Index threads)
      : partition_(partition) {
    Index longest = 0;
    for (int rank = 0; rank < partition.ranks(); ++rank) longest = std::max(longest, partition.count(rank));
    const Index tokens_that_fit = block_bytes / std::max<Index>(token_bytes, 1);
    blocks_ = std::max<Index>(ceil_div(longest, std::clamp(tokens_that_fit, block_keys, max_tokens)), 1);
    for (int rank = 0; rank < partition.ranks(); ++rank) most_tokens_ = std::max(most_tokens_, tokens(rank, 0));
    const Index heads_that_fit = std::clamp<Index>(tokens_that_fit / std::max<Index>(most_tokens_, 1), 1, kv_heads);
    heads_ = ceil_div(kv_heads, ceil_div(kv_heads, heads_that_fit * threads));
  }

  /// Into how many blocks each head of a slice is cut.
  Index blocks() const { return blocks_; }
  /// The most K/V heads in a block, and the most keys over all of those.
  Index heads() const { return heads_; }
  Index most_rows() const { return heads_ * most_tokens_; }

  /// A block has a piece of every run of its rank, so a zigzag's work is even at each step, and not just in total.
  /// Calls visit(piece, index in the slice), where piece.first is its index in the block.
  template <class Visit>
  void for_each_piece(int rank, Index block, const Visit& visit) const {
    Index first = 0;
    for (const distributed::Run& run : partition_.runs(rank)) {
      const Index length = round_up(ceil_div(run.size(), blocks_), block_keys);
      const Range piece = Range{block * length, (block + 1) * length}.within({0, run.size()});
      if (piece.empty()) continue;
      visit(distributed::Run{run.begin + piece.begin, run.begin + piece.end, first}, run.first + piece.begin);
      first += piece.size();
    }
  }

  Index tokens(int rank, Index block) const {
    Index count = 0;
    for_each_piece(rank, block, [&](const distributed::Run& piece, Index /*index*/) { count += piece.size(); });
    return count;
  }

  /// How many ranks on from its own is the last that may see any of a block.
  int hops(const Pattern& pattern, int rank, Index block) const {
    for (int hop = partition_.ranks() - 1; hop > 0; --hop) {
      bool is_seen = false;
      for (const distributed::Run& queries : partition_.runs((rank + hop) % partition_.ranks())) {
        for_each_piece(rank, block, [&](const distributed::Run& keys, Index /*index*/) {
          is_seen = is_seen || reaches(pattern, {queries.begin, queries.end}, {keys.begin, keys.end});
        });
      }
      if (is_seen) return hop;
    }
    return 0;
  }

 private:
  const distributed::Partition& partition_;
  Index blocks_ = 1, heads_ = 1, most_tokens_ = 0;
};

}  // namespace attile::detail::ranks
