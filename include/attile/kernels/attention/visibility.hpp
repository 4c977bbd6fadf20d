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

  /// Whether anything but the pattern can hide a key.
  bool has_arrays() const { return has_arrays_; }

  /// Looks at up to a panel of rows, and the block that starts at key `block`. Returns the keys that any of them
  /// sees. Rows in lanes are grouped by vector, and the few are one group.
  ATTILE_NOINLINE KeySet find(Range rows, bool in_lanes, Index block) {
    panel_ = rows;
    block_ = block;
    group_shift_ = std::countr_zero(static_cast<unsigned>(in_lanes ? loops_.lanes() : max_lanes));
    groups_with_sets_ = 0;
    by_some_ = 0;
    for (Index group = 0; !rows_of(group).empty(); ++group) {
      const Range queries = rows_.queries_of(rows_of(group));
      groups_[group] = {pattern_.seen_by_some(queries, block), pattern_.seen_by_all(queries, block)};
      by_some_ |= groups_[group].by_some;
    }
    if (by_some_ && has_arrays_) apply_arrays();
    return by_some_;
  }

  Seen seen_by_group_at(Index row) const { return groups_[(row - panel_.begin) >> group_shift_]; }

  /// The set of each row, from this one to the end of its group. They are worked out only when asked for.
  ATTILE_NOINLINE KeySet* sets_from(Index row) {
    const Index group = (row - panel_.begin) >> group_shift_;
    if ((groups_with_sets_ >> group & 1U) == 0) {
      groups_with_sets_ |= 1U << group;
      const Range rows = rows_of(group);
      KeySet* const sets = sets_ + (rows.begin - panel_.begin);
      if (groups_[group].by_some == groups_[group].by_all) {
        std::fill_n(sets, rows.size(), groups_[group].by_all);
      } else {
        pattern_.seen_by_each(rows_.query + rows.begin, rows.size(), block_, sets);
      }
    }
    return sets_ + (row - panel_.begin);
  }

  /// Hides the keys, of `entries.columns` from `first_key`, whose entry is -inf, in the group that starts at `row`.
  void hide_minus_infinity(Index row, const RowList& entries, Index first_key) {
    if (loops_.contents_of(entries.starts, entries.count, entries.columns) != Contents::maybe_minus_infinity) return;
    KeySet allowed[max_lanes];
    const KeySet covered = detail::key_set({first_key, first_key + entries.columns}, 0);
    std::fill_n(allowed, entries.count, covered);
    loops_.keep_above_minus_infinity(entries, first_key, allowed);
    for (Index i = 0; i < entries.count; ++i) {
      if (allowed[i] == covered) continue;
      sets_from(row)[i] &= allowed[i] | ~covered;
      groups_[(row - panel_.begin) >> group_shift_].by_all &= allowed[i] | ~covered;
    }
  }

  /// Whether the bias holds anything but 0 and -inf here, and where rows of it are, in Real, from the block's first
  /// key.
  bool bias_adds() const { return bias_adds_; }
  std::byte* const* bias_from(Index row) const { return starts_ + (row - panel_.begin); }

 private:
  Range rows_of(Index group) const {
    return panel_.within({panel_.begin + (group << group_shift_), panel_.begin + ((group + 1) << group_shift_)});
  }

  KeySet* all_sets() {
    for (Index group = 0; !rows_of(group).empty(); ++group) sets_from(rows_of(group).begin);
    return sets_;
  }

  ATTILE_NOINLINE void apply_arrays() {
    const BlockMask& blocks = options_.block_mask;
    const Index sequence = pattern_.sequence();
    const Index key_block = block_ / block_keys;
    if (blocks &&
        blocks.next_key_block(sequence, rows_.heads_of(panel_), rows_.queries_of(panel_), key_block) != key_block) {
      by_some_ = 0;
      return;
    }
    if (blocks) all_sets();
    const KeySet* band = nullptr;
    for (Index row = panel_.begin; blocks && row < panel_.end; ++row) {
      const Index in_band = rows_.query[row] % BlockMask::band_queries;
      if (!band || in_band == 0 || (blocks.shape()[1] > 1 && rows_.heads.size() > 1)) {
        band = blocks.band_sets(sequence, rows_.head[row], rows_.query[row], key_block);
      }
      sets_[row - panel_.begin] &= band[in_band];
    }
    if (options_.mask) apply_mask();
    if (options_.bias) apply_bias();
    if (groups_with_sets_ == 0) return;
    by_some_ = 0;
    for (Index group = 0; !rows_of(group).empty(); ++group) {
      Seen seen;
      const Range rows = rows_of(group);
      for (Index row = rows.begin - panel_.begin; row < rows.end - panel_.begin; ++row) {
        seen.by_some |= sets_[row];
        seen.by_all &= sets_[row];
      }
      groups_[group] = seen;
      by_some_ |= seen.by_some;
    }
  }

  /// The panel's entries of a mask or bias, from the block's first key to the last that the pattern shows.
  ATTILE_NOINLINE RowList entries(const AnyView& array) {
    rows_.locate(panel_, array, array.row(pattern_.sequence(), 0, 0) + block_ * array.strides[3], starts_);
    return {starts_, panel_.size(), detail::span_of(by_some_).end, array.strides[3], array.type};
  }

  void apply_mask() {
    const RowList mask = entries(options_.mask.any_view());
    all_sets();
    if (mask.step == 1) return loops_.keep_true(mask, sets_);
    for (Index row = 0; row < mask.count; ++row) {
      KeySet allowed = 0;
      for (Index key = mask.columns; key-- > 0;)
        allowed = allowed << 1 | KeySet{mask.starts[row][key * mask.step] != std::byte{0}};
      sets_[row] &= allowed;
    }
  }

  void apply_bias() {
    const RowList bias = entries(options_.bias.any_view());
    if (bias.type != element_type_of<Real> || !bias.is_dense()) {
      loops_.rows.read(bias, memory_.bias, tile_keys);
      loops_.rows.point(starts_, reinterpret_cast<std::byte*>(memory_.bias), tile_keys * Index{sizeof(Real)},
                        bias.count);
    }
    const Contents contents = loops_.contents_of(bias.starts, bias.count, bias.columns);
    bias_adds_ = contents == Contents::maybe_minus_infinity ? loops_.keep_above_minus_infinity(bias, 0, all_sets())
                                                            : contents == Contents::numbers;
  }

  const Options& options_;
  const detail::Pattern& pattern_;
  const Loops<Real>& loops_;
  const QueryRows<Real>& rows_;
  const Workspace<Real>& memory_;
  bool has_arrays_;

  Range panel_;
  Index block_ = 0;
  int group_shift_ = 0;
  unsigned groups_with_sets_ = 0;
  bool bias_adds_ = false;
  KeySet by_some_ = 0;
  Seen groups_[max_panel_vectors];
  KeySet sets_[max_panel_rows];
  std::byte* starts_[max_panel_rows + max_lanes];  // in the mask, and then in the bias
};

}  // namespace attile::kernels::inline ATTILE_BUILD
