// The loops that look at whole rows of masked scores, for inspect/.
#pragma once

#include "attile/kernels/dispatch.hpp"
#include "attile/kernels/softmax.hpp"

namespace attile::detail {

/// Of one query's scores. If any is NaN or +inf, the rest of this is unset.
struct RowMeasures {
  Index visible = 0, non_finite = 0;
  double lowest = 0, highest = 0;
  double sum = 0;       ///< of exp(score - highest), so the largest weight is its inverse
  double entropy = 0;   ///< of the weights, in nats
  double distance = 0;  ///< the mean of |position - key| under the weights
};

template <class Real>
struct ScoreRowLoops {
  /// Leaves exp(score - highest) in place of each score. `position` is counted from the first of them.
  RowMeasures (*measure)(Real* scores, Index count, double position);
  /// The standard deviation of the terms whose scores are not -inf.
  double (*spread)(const Real* scores, const Real* terms, Index count);
  /// Adds to each score that is not -inf.
  void (*add_to_visible)(Real* scores, const Real* terms, Index count);
  bool (*all_finite)(const Real*, Index count);
};

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
detail::ScoreRowLoops<Real> score_row_loops(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#define ATTILE_KERNEL_SOURCE "attile/kernels/score_rows.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
detail::ScoreRowLoops<Real> score_row_loops(Isa isa) {
  return {ATTILE_FOR_ISA(isa, measure_scores<Real>), ATTILE_FOR_ISA(isa, spread_of_visible<Real>),
          ATTILE_FOR_ISA(isa, add_to_visible<Real>), ATTILE_FOR_ISA(isa, all_finite<Real>)};
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
