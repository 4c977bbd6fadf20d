// Attention with the queries in the vector lanes.
//
// Q is transposed once, a panel of a few vectors at a time. For each block of keys and each panel:
//
//   S[key][row] = K[key][:] . Q[:][row]         the micro-kernel, broadcasting K where it lies
//   P[key][row] = exp(S - maximum[row])         down the columns, so with no sum across lanes
//   O[dim][row] = O * keep + V[:][dim] . P      the micro-kernel, broadcasting V
//
// S and P are one tile that never leaves L1, and K and V are read from memory once for all of a task's panels.
#pragma once

#include "attile/kernels/attention/panels.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
class ManyQueries {
 public:
  explicit ManyQueries(Context<Real>& context)
      : context_(context),
        loops_(context.loops),
        integers_(context.task.sequence->layout.lane_rows() >= min_integer_rows ? loops_.integers : nullptr),
        panels_(context) {}

  void read_queries(const RowList& q) {
    panels_.read(q, &Panel<Real>::queries);
    if constexpr (std::is_same_v<Real, float>) {
      if (!integers_) return;
      for (Panel<Real>& panel : panels_) integers_->round_queries(panel.queries, q.columns, panel.rows.size());
    }
  }

  /// Maxima and sums are kept in `states`, and the weighted values apart, until write_sums().
  void start(const States<Real>& states) {
    states_ = states;
    for (Panel<Real>& panel : panels_) panel.has_sums = false;
  }

  ATTILE_NOINLINE void attend_block() {
    panels_.for_each_tile(
        [this](Panel<Real>& panel, Range rows, Range keys, bool is_bare) { attend_tile(panel, rows, keys, is_bare); });
  }

  /// to[row * step + dim] = the weighted values, times factors[row] if given, for whole vectors of rows.
  ATTILE_NOINLINE void write_sums(Range rows, Real* to, Index step, const Real* factors = nullptr) {
    for (Panel<Real>& panel : panels_) {
      const Range part = rows.within(panel.rows);
      if (part.empty()) continue;
      if (!panel.has_sums) clear(panel);
      loops_.rows.lanes_to_rows(panel.value_side + (part.begin - panel.rows.begin), panels_.width, part.size(),
                                context_.values.dim(), to + part.begin * step, step,
                                factors ? factors + part.begin : nullptr);
    }
  }

 private:
  /// With fewer, rounding the keys and values costs what integers save.
  static constexpr Index min_integer_rows = 96;

  void clear(Panel<Real>& panel) const {
    std::fill_n(panel.value_side, panels_.width * context_.values.dim(), Real(0));
    panel.has_sums = true;
  }

  Tile<Real> scores(const Panel<Real>& panel, Range rows, Range keys, Real* largest) const {
    if constexpr (std::is_same_v<Real, float>) {
      if (integers_) {
        const Tile<Real> tile = panels_.tile_of(rows, keys);
        integers_->scores(context_.keys.rounded(integers_->round_keys), panel.queries + (rows.begin - panel.rows.begin),
                          tile, largest, panels_.prefetcher());
        return tile;
      }
    }
    return panels_.scores(panel, rows, keys, largest);
  }

  void weigh(const Tile<Real>& tile, Real* sums, const Real* keep) const {
    if constexpr (std::is_same_v<Real, float>) {
      if (integers_)
        return integers_->weigh(context_.values.rounded(integers_->round_values), tile, sums, keep,
                                panels_.prefetcher());
    }
    panels_.weigh(context_.values, tile, sums, keep);
  }

  ATTILE_NOINLINE void attend_tile(Panel<Real>& panel, Range rows, Range keys, bool is_bare) {
    const States<Real> states = states_.from_row(rows.begin);
    alignas(64) Real largest[max_panel_rows];  // which in a bare tile the product finds on its way
    if (is_bare) std::memcpy(largest, states.maximum, sizeof largest);
    const Tile<Real> tile = scores(panel, rows, keys, is_bare ? largest : nullptr);
    if (!is_bare) context_.values.clean(context_.apply_steps(tile));

    alignas(64) Real keep[max_panel_rows];
    const bool drops = context_.steps.has_dropout();
    const bool is_rough = loops_.paired && !drops && context_.job.result != Result::state;
    loops_.softmax_columns(tile, context_.steps.unit(), is_bare ? largest : nullptr, states, keep, is_rough);
    if (drops) context_.steps.drop(tile);
    if (loops_.paired && !is_rough) loops_.pair_up(tile);

    const bool overwrites = !panel.has_sums && rows.size() == panel.rows.size();
    if (!panel.has_sums && !overwrites) clear(panel);
    panel.has_sums = true;
    Real* const sums = panel.value_side + (rows.begin - panel.rows.begin);
    weigh(tile, sums, overwrites ? nullptr : keep);
    if (context_.values.unclean()) context_.restore_values(tile, loops_.paired, sums, 1, panels_.width);
  }

  Context<Real>& context_;
  const Loops<Real>& loops_;
  const IntegerLoops* integers_;
  Panels<Real> panels_;
  States<Real> states_{};
};

}  // namespace attile::kernels::inline ATTILE_BUILD
