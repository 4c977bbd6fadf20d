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
  explicit ManyQueries(Context<Real>& context) : context_(context), loops_(context.loops), panels_(context) {}

  void read_queries(const RowList& q) { panels_.read(q, &Panel<Real>::queries); }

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
  void clear(Panel<Real>& panel) const {
    std::fill_n(panel.value_side, panels_.width * context_.values.dim(), Real(0));
    panel.has_sums = true;
  }

  ATTILE_NOINLINE void attend_tile(Panel<Real>& panel, Range rows, Range keys, bool is_bare) {
    const States<Real> states = states_.from_row(rows.begin);
    alignas(64) Real largest[max_panel_rows];  // which in a bare tile the product finds on its way
    if (is_bare) std::memcpy(largest, states.maximum, sizeof largest);
    const Tile<Real> tile = panels_.scores(panel, rows, keys, is_bare ? largest : nullptr);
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
    panels_.weigh(context_.values, tile, sums, overwrites ? nullptr : keep);
    if (context_.values.unclean()) context_.restore_values(tile, loops_.paired, sums, 1, panels_.width);
  }

  Context<Real>& context_;
  const Loops<Real>& loops_;
  Panels<Real> panels_;
  States<Real> states_{};
};

}  // namespace attile::kernels::inline ATTILE_BUILD
