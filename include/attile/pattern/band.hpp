// A band of 64 queries of a BlockMask in the making. Filling one takes time for what it shows, and none for the rest.
#pragma once

#include <utility>
#include <vector>

#include "attile/pattern/key_set.hpp"

namespace attile::detail {

class Band {
 public:
  static constexpr Index height = 64;
  /// For each query of the band, the keys of one block that it sees.
  using Sets = std::array<KeySet, height>;

  explicit Band(Index keys) : keys_(keys), slots_(static_cast<std::size_t>(ceil_div(keys, block_keys)), no_slot) {}

  Range queries() const { return queries_; }

  /// Lets these queries see these keys, as far as they lie within the band and the keys.
  void show(Range queries, Range keys) {
    keys = keys.within({0, keys_});
    for (Index first = keys.begin & -block_keys; first < keys.end && !keys.empty(); first += block_keys)
      show(queries, first / block_keys, key_set(keys, first));
  }

  void show(Range queries, Index key_block, KeySet keys) {
    queries = queries.within(queries_);
    if (queries.empty() || keys == 0) return;
    Index& slot = slots_.data()[key_block];
    if (slot == no_slot) {
      slot = Index(cells_.size());
      cells_.emplace_back();
      blocks_.push_back(key_block);
    }
    KeySet* const sets = cells_.data()[slot].data();
    for (Index query = queries.begin; query < queries.end; ++query) sets[query - queries_.begin] |= keys;
  }

  /// Calls paint(), which shows keys to these queries, and then take(key_block, sets) for each block shown, in order.
  template <class Paint, class Take>
  void fill(Range queries, const Paint& paint, const Take& take) {
    queries_ = queries;
    paint();
    std::sort(blocks_.begin(), blocks_.end());
    for (const Index block : blocks_) take(block, cells_.data()[std::exchange(slots_.data()[block], no_slot)]);
    blocks_.clear();
    cells_.clear();
  }

 private:
  static constexpr Index no_slot = -1;

  Range queries_;
  Index keys_;
  std::vector<Index> slots_;  // for each block of keys, its place in cells_
  std::vector<Index> blocks_;
  std::vector<Sets> cells_;
};

}  // namespace attile::detail
