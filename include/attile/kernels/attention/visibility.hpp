// Which keys of a block each row of a panel sees: the pattern, the block mask, the mask and the bias's -inf, as one
// word a row. Hidden blocks are skipped on it, edges are clipped to it, and scores are masked by it.
#pragma once

#include "attile/kernels/attention/query_rows.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

/// The keys that some rows see, and those that they all do.
struct Seen {
  KeySet by_some = 0, by_all = ~KeySet{0};
};

template <class Real>
class Visibility {
 public:
  Visibility(const Job& job, const Task<Real>& task, const Loops<Real>& loops, const QueryRows<Real>& rows,
             const Workspace<Real>& memory)
      : options_(*job.options),
        pattern_(task.sequence->pattern),
        loops_(loops),
        rows_(rows),
        memory_(memory),
        has_arrays_(options_.mask || options_.bias || options_.block_mask) {}

  /// Looks at up to a panel of rows, and the block that starts at key `block`. False if they see none of it.
  ATTILE_NOINLINE bool find(Range rows, Index block) {
    const Range queries = rows_.queries_of(rows);
    panel_ = rows;
    by_some_ = pattern_.seen_by_some(queries, block);
    if (!by_some_) return false;
    is_uniform_ = by_some_ == pattern_.seen_by_all(queries, block);
    has_sets_ = !is_uniform_;
    if (has_sets_) pattern_.seen_by_each(rows_.query + rows.begin, rows.size(), block, sets_);
    return !has_arrays_ || apply_arrays(queries, block);
  }

  /// Whether every row sees the same keys, as they do in most blocks.
  bool is_uniform() const { return is_uniform_; }

  Seen seen_by(Range rows) const { return is_uniform_ ? Seen{by_some_, by_some_} : combine(rows); }

  /// Each row's set, from this one on.
  ATTILE_NOINLINE KeySet* sets_from(Index row) {
    if (!std::exchange(has_sets_, true)) std::fill_n(sets_, panel_.size(), by_some_);
    return sets_ + (row - panel_.begin);
  }

  /// Hides the keys, of `entries.columns` from `first_key`, whose entry is -inf in the rows from `row` on.
  void hide_minus_infinity(Index row, const RowList& entries, Index first_key) {
    KeySet allowed[max_lanes];
    const KeySet covered = detail::key_set({first_key, first_key + entries.columns}, 0);
    std::fill_n(allowed, entries.count, covered);
    loops_.keep_above_minus_infinity(entries, first_key, allowed);
    for (Index i = 0; i < entries.count; ++i) {
      if (allowed[i] == covered) continue;
      sets_from(row)[i] &= allowed[i] | ~covered;
      is_uniform_ = false;
    }
  }

  /// Whether the bias holds anything but 0 and -inf here, and where a row's is, in Real, from the block's first key.
  bool bias_adds() const { return bias_adds_; }
  const Real* bias_of(Index row) const { return reinterpret_cast<const Real*>(starts_[row - panel_.begin]); }

 private:
  ATTILE_NOINLINE Seen combine(Range rows) const {
    Seen seen;
    for (Index row = rows.begin - panel_.begin; row < rows.end - panel_.begin; ++row) {
      seen.by_some |= sets_[row];
      seen.by_all &= sets_[row];
    }
    return seen;
  }

  ATTILE_NOINLINE bool apply_arrays(Range queries, Index block) {
    if (const BlockMask& blocks = options_.block_mask) {
      const Index key_block = block / block_keys;
      if (blocks.bounds(pattern_.sequence(), rows_.heads, queries, {key_block, key_block + 1}).empty()) return false;
      KeySet* set = sets_from(panel_.begin);
      for (Index row = panel_.begin; row < panel_.end; ++row) {
        *set++ &= blocks.visible(pattern_.sequence(), rows_.head[row], rows_.query[row], key_block);
      }
    }
    if (options_.mask) apply_mask(block);
    if (options_.bias) apply_bias(block);
    const Seen seen = combine(panel_);
    by_some_ = seen.by_some;
    is_uniform_ = seen.by_some == seen.by_all;
    return by_some_ != 0;
  }

  /// The panel's entries of a mask or bias, from the block's first key to the last that the pattern shows.
  ATTILE_NOINLINE RowList entries(const AnyView& array, Index block) {
    rows_.locate(panel_, array, array.row(pattern_.sequence(), 0, 0) + block * array.strides[3], starts_);
    return {starts_, panel_.size(), detail::span_of(by_some_).end, array.strides[3], array.type};
  }

  void apply_mask(Index block) {
    const RowList mask = entries(options_.mask.any_view(), block);
    KeySet* const sets = sets_from(panel_.begin);
    if (mask.step == 1) return loops_.keep_true(mask, sets);
    for (Index row = 0; row < mask.count; ++row) {
      KeySet allowed = 0;
      for (Index key = mask.columns; key-- > 0;)
        allowed = allowed << 1 | KeySet{mask.starts[row][key * mask.step] != std::byte{0}};
      sets[row] &= allowed;
    }
  }

  void apply_bias(Index block) {
    const RowList bias = entries(options_.bias.any_view(), block);
    if (bias.type != element_type_of<Real> || !bias.is_dense()) {
      loops_.rows.read(bias, memory_.bias, tile_keys);
      loops_.point(starts_, reinterpret_cast<std::byte*>(memory_.bias), tile_keys * Index{sizeof(Real)}, bias.count);
    }
    bias_adds_ = loops_.keep_above_minus_infinity(bias, 0, sets_from(panel_.begin));
  }

  const Options& options_;
  const detail::Pattern& pattern_;
  const Loops<Real>& loops_;
  const QueryRows<Real>& rows_;
  const Workspace<Real>& memory_;
  bool has_arrays_;

  Range panel_;
  bool is_uniform_ = true, has_sets_ = false, bias_adds_ = false;
  KeySet by_some_ = 0;
  KeySet sets_[max_panel_rows];
  std::byte* starts_[max_panel_rows + max_lanes];  // in the mask, and then in the bias
};

}  // namespace attile::kernels::inline ATTILE_BUILD
