// Everything between q.k and the softmax, and dropout after it, on a tile in the L1 cache. Steps are chosen at run
// time for each tile, so options don't multiply the kernel's instances.
#pragma once

#include "attile/kernels/attention/visibility.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
class ScoreSteps {
 public:
  ScoreSteps(const Job& job, const Task<Real>& task, const Loops<Real>& loops, const QueryRows<Real>& rows,
             Visibility<Real>& visibility, const Workspace<Real>& memory)
      : options_(*job.options),
        pattern_(task.sequence->pattern),
        loops_(loops),
        rows_(rows),
        visibility_(visibility),
        memory_(memory),
        scale_(static_cast<Real>(job.scale)),
        has_cap_(options_.softcap != 0 || options_.clip != 0),
        // A plain scale costs nothing: the softmax folds it into its own multiplication.
        is_plain_(job.scale > 1e-9 && job.scale < 1e9 && !has_cap_ && !options_.score_rule && !options_.bias &&
                  !has_alibi()) {
    if (has_alibi() || has_dropout()) describe_rows();
  }

  /// Whether scores are just q.k, but for hidden ones.
  bool is_plain() const { return is_plain_; }
  /// What the scores that apply() leaves are still to be multiplied by.
  Real unit() const { return is_plain_ ? scale_ : 1; }
  bool has_cap() const { return has_cap_; }
  Real softcap() const { return representable(options_.softcap); }
  Real clip() const { return representable(options_.clip); }
  bool has_dropout() const { return options_.dropout.probability > 0; }

  /// Turns q.k into scores, with -inf where hidden. Returns the keys that are hidden from any of the rows.
  ATTILE_NOINLINE KeySet apply(const Tile<Real>& tile) {
    if (!is_plain_) change(tile);
    const Index strip = tile.rows_in_lanes ? loops_.lanes() : tile.rows.size();
    const KeySet covered = detail::key_set(tile.covering(tile.keys, loops_.lanes()), 0);
    KeySet hidden_from_any = 0;
    for (Index row = tile.rows.begin; row < tile.rows.end; row += strip) {
      const KeySet hidden = covered & ~visibility_.seen_by_group_at(row).by_all;
      if (!hidden) continue;
      hidden_from_any |= hidden;
      loops_.mask({tile.scores + (row - tile.rows.begin),
                   tile.step,
                   tile.rows_in_lanes,
                   {row, row + strip},
                   tile.block,
                   tile.keys},
                  detail::span_of(hidden), visibility_.sets_from(row));
    }
    return hidden_from_any & detail::key_set(tile.keys, 0);
  }

  void drop(const Tile<Real>& tile) const {
    loops_.drop(tile, options_.dropout, memory_.dropout_keys[0] + tile.rows.begin,
                memory_.dropout_keys[1] + tile.rows.begin);
  }

 private:
  /// A limit and its inverse, both well within Real's range; 0 stays 0.
  static Real representable(double limit) {
    constexpr double largest = std::numeric_limits<Real>::max();
    return static_cast<Real>(limit == 0 ? 0 : std::clamp(limit, 1e8 / largest, largest / 1e8));
  }

  bool has_alibi() const { return !options_.alibi_slopes.empty(); }

  ATTILE_NOINLINE void describe_rows() const {
    for (Index row = 0; row < loops_.rows.padded(rows_.count); ++row) {
      if (has_alibi()) memory_.slopes[row] = -options_.alibi_slopes.data()[rows_.head[row]];
      if (!has_dropout()) continue;
      const std::uint64_t key =
          options_.dropout.row_key(pattern_.sequence(), rows_.head[row], pattern_.position(rows_.query[row]));
      memory_.dropout_keys[0][row] = static_cast<std::uint32_t>(key);
      memory_.dropout_keys[1][row] = static_cast<std::uint32_t>(key >> 32);
    }
  }

  /// The scale rides on the first step that there is.
  void change(const Tile<Real>& tile) {
    Real scale = scale_;
    const bool has_carrier = options_.score_rule || visibility_.bias_adds() || has_alibi();
    if (has_cap_ || !has_carrier) {
      loops_.scale_and_cap(tile, std::exchange(scale, Real(1)), softcap(), clip());
    }
    if (options_.score_rule) apply_rule(tile, std::exchange(scale, Real(1)));
    if (visibility_.bias_adds()) add_bias(tile, std::exchange(scale, Real(1)));
    if (has_alibi()) {
      loops_.add_distances(tile, scale, memory_.slopes + tile.rows.begin, rows_.query + tile.rows.begin,
                           pattern_.position(0));
    }
  }

  /// The rule runs along consecutive queries or consecutive keys, where its other arguments are constants.
  ATTILE_NOINLINE void apply_rule(Tile<Real> tile, Real scale) {
    tile.keys.begin = std::max(tile.keys.begin, pattern_.keys().begin - tile.block);  // a pair may start in the padding
    const Index keys = tile.keys.size();
    const Index together = tile.rows_in_lanes ? loops_.lanes() : tile.rows.size();
    const auto apply = [&](Real* scores, bool along_queries, Index row, Index lines, Index length, Index step) {
      options_.score_rule.apply(loops_.isa, scores,
                                {along_queries, int(pattern_.sequence()), rows_.head + row, rows_.query + row,
                                 int(tile.block + tile.keys.begin), int(lines), int(length), int(step), scale});
    };
    Real* const first_key = tile.scores + tile.keys.begin * (tile.rows_in_lanes ? tile.step : 1);
    const bool in_place = tile.rows_in_lanes && rows_.heads.size() == 1 && tile.rows.end <= rows_.count;
    std::byte* starts[tile_keys];
    if (in_place) {
      apply(first_key, true, tile.rows.begin, keys, tile.rows.size(), tile.step);
      loops_.rows.point(starts, reinterpret_cast<std::byte*>(first_key), tile.step * Index{sizeof(Real)}, keys);
      if (loops_.contents_of(starts, keys, tile.rows.size()) != Contents::maybe_minus_infinity) return;
    }
    for (Index row = tile.rows.begin; row < tile.rows.end; row += together) {
      Real* const strip = first_key + (row - tile.rows.begin);
      Real* const scores = tile.rows_in_lanes ? memory_.rule_scores : strip;
      if (tile.rows_in_lanes) loops_.rows.lanes_to_rows(strip, tile.step, together, keys, scores, tile_keys, nullptr);
      if (!in_place) apply(scores, false, row, together, keys, tile_keys);

      loops_.rows.point(starts, reinterpret_cast<std::byte*>(scores), tile_keys * Index{sizeof(Real)}, together);
      visibility_.hide_minus_infinity(row, {starts, together, keys, sizeof(Real), element_type_of<Real>},
                                      tile.keys.begin);
      if (tile.rows_in_lanes && !in_place) loops_.rows.rows_to_lanes(starts, keys, strip, tile.step, nullptr);
    }
  }

  ATTILE_NOINLINE void add_bias(const Tile<Real>& tile, Real scale) const {
    const auto [begin, end] = tile.keys;
    const Index lanes = loops_.lanes();
    std::byte* const* bias = visibility_.bias_from(tile.rows.begin);
    for (Index row = 0; row < tile.rows.size(); row += tile.rows_in_lanes ? lanes : 1) {
      if (tile.rows_in_lanes) {
        // From the block's first key, whatever the tile's: scores before that are scratch.
        loops_.rows.rows_to_lanes(bias + row, end, tile.scores + row, tile.step, &scale);
      } else {
        detail::scale_and_add(tile.scores + row * tile.step + begin, scale,
                              reinterpret_cast<const Real*>(bias[row]) + begin, Real(1), end - begin);
      }
    }
  }

  const Options& options_;
  const detail::Pattern& pattern_;
  const Loops<Real>& loops_;
  const QueryRows<Real>& rows_;
  Visibility<Real>& visibility_;
  const Workspace<Real>& memory_;
  Real scale_;
  bool has_cap_, is_plain_;
};

}  // namespace attile::kernels::inline ATTILE_BUILD
