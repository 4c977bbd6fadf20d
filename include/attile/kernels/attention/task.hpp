// What the planner hands to the attention kernels. Nothing here is checked.
#pragma once

#include "attile/kernels/int8_rows.hpp"
#include "attile/kernels/softmax_state.hpp"
#include "attile/kernels/tile_shapes.hpp"
#include "attile/pattern/pattern.hpp"

namespace attile::kernels {

using detail::AnyView;
using detail::block_keys;
using detail::KeySet;
using detail::Range;

/// Where each sequence's pages are.
struct PageTable {
  View<const std::int32_t, 2> pages;      ///< [sequences, slots]
  const Range* dropped = nullptr;         ///< for each sequence, a run of pages that is gone and has no slots
  std::byte* const* addresses = nullptr;  ///< of each page, unless they are evenly spaced in a pool

  bool has_dropped(Index sequence) const { return dropped && !dropped[sequence].empty(); }
  Index page_of(Index sequence, Index page) const {
    if (dropped && page >= dropped[sequence].end) page -= dropped[sequence].size();
    return pages(sequence, page);
  }
};

struct Int8Loops;

/// Where a sequence's tokens start in an array.
struct Placement {
  Index batch = 0, token = 0;
};

/// Keys or values.
struct TokenSource {
  AnyView rows;  ///< [batch, heads, tokens, dim], or with a table [pages, heads, tokens of a page, dim]
  const PageTable* table = nullptr;
  Index page_offset = 0;                  ///< from the address of a page, if the table has those
  const Int8Loops* int8_loops = nullptr;  ///< if the rows are in 8 bits
  Int8Row int8 = {};

  Index dim() const { return rows.shape[3]; }
  /// The bytes of a row, or 0 if they are not side by side.
  Index dense_bytes() const {
    if (int8_loops) return int8.bytes();
    return rows.has_dense_rows() ? dim() * rows.element_bytes : 0;
  }

  ATTILE_NOINLINE std::byte* token(Placement at, Index head, Index key) const {
    if (!table) return rows.row(at.batch, head, at.token + key);
    const Index page = table->page_of(at.batch, key / rows.shape[2]);
    std::byte* const first = table->addresses ? table->addresses[page] + page_offset : rows.row(page, 0, 0);
    return first + head * rows.strides[1] + key % rows.shape[2] * rows.strides[2];
  }
  /// How many tokens, from this one on, are evenly spaced.
  Index tokens_from(Index key) const { return table ? rows.shape[2] - key % rows.shape[2] : block_keys; }
};

enum class Result : std::uint8_t {
  output,
  state,  ///< the weighted values in place of the output, with maxima and sums
  /// The output, with the maxima and sums that a backward pass needs. Every row is then kept in lanes: that pass
  /// must get the very same scores again, since at 1e30 a difference in the last bit is an infinite weight.
  output_for_backward,
};

/// One call.
struct Job {
  AnyView q;
  TokenSource k, v;
  AnyView out;           ///< the result, or the scores or weights
  AnyView maximum, sum;  ///< [batch, heads, queries, 1], unless the result is the output alone
  const Options* options = nullptr;
  double scale = 1;
  Index group = 1;  ///< query heads for each K/V head
  Result result = Result::output;
  /// [heads, tokens, value_dim + 2]: weighted values, maximum and sum over the keys before a sequence's first.
  AnyView prefix_states = {};
  const Index* prefix_tokens = nullptr;  ///< where each sequence's queries start in those
};

/// The queries of a sequence that read one K/V head are its rows: row = query * group + head in the group. Rows go
/// into vector lanes, a panel of vectors at a time, except for a few that would leave most of a vector empty.
class RowLayout {
 public:
  static constexpr Index max_few_rows = 14;
  /// So many go into lanes only if all must, whatever the dim.
  static constexpr Index always_few_rows = 4;

  RowLayout() = default;
  RowLayout(Index rows, Index lanes, Index panel_vectors, Index dim, bool all_in_lanes)
      : rows_(rows), lanes_(lanes), panel_vectors_(panel_vectors) {
    const Index leftover = rows & (lanes - 1);
    // The few sum each score across the lanes, which a longer dim makes up for, and which rounds less.
    // Past a vector and a half, two vectors are faster.
    const Index most_few = std::min({max_few_rows, always_few_rows + dim / 7, std::max<Index>(3 * lanes / 2, 8)});
    lane_rows_ = rows <= most_few ? 0 : rows - (leftover * 3 <= lanes ? leftover : 0);
    if (all_in_lanes) lane_rows_ = rows;
    const Index vectors = detail::ceil_div(lane_rows_, lanes);
    panels_ = detail::ceil_div(vectors, panel_vectors);
    narrow_panels_ = panels_ * panel_vectors - vectors;  // 2 + 2 vectors run faster than 3 + 1
  }

  Index rows() const { return rows_; }
  Index lane_rows() const { return lane_rows_; }
  Index panels() const { return panels_; }
  Index first_row(Index panel) const {
    return std::min(lane_rows_, (panel * panel_vectors_ - std::min(panel, narrow_panels_)) * lanes_);
  }
  /// The last panel takes the few rows with it.
  Range rows_of(Range panels) const {
    return {first_row(panels.begin), panels.end == panels_ ? rows_ : first_row(panels.end)};
  }

 private:
  Index rows_ = 0, lanes_ = 0, panel_vectors_ = 0, lane_rows_ = 0, panels_ = 0, narrow_panels_ = 0;
};

struct Sequence {
  detail::Pattern pattern;
  RowLayout layout;
  Placement queries, keys, out;
};

/// Some rows of one sequence and K/V head, over some keys.
template <class Real>
struct Task {
  const Sequence* sequence;
  Index kv_head;
  Range panels;
  Range keys;
  /// Where the state goes if these are only part of the keys, from the task's first row. Null writes the output.
  const States<Real>* partial = nullptr;
  /// The task that this thread is likely to run next, if its inputs are worth prefetching.
  const Task* next = nullptr;
  bool is_in_cache = false;  ///< likely so, and then nothing is requested ahead

  Range rows() const { return sequence->layout.rows_of(panels); }
};

}  // namespace attile::kernels
