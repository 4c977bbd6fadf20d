// Where the gradient of a bias is summed, so that no two threads add to one element and the order is fixed.
#pragma once

#include "attile/attention/run.hpp"
#include "attile/kernels/backward/task.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// A bias with an element for each query and key is summed in place. One whose [queries, keys] plane is only a line,
/// because an axis broadcasts or because it depends on key - query alone, is "folded": many pairs add to each element.
/// Then each part of each head's queries sums into a line of its own, and the lines are added up in order at the end.
/// A sequence's lines are sized by its own lengths, so one long sequence among many short ones costs nothing extra.
template <class Real>
class BiasGradient {
 public:
  BiasGradient(const kernels::BackwardJob& job, const Extents& extents, const SequencePlan* plans)
      : to_(job.d_bias),
        extents_(extents),
        plans_(plans),
        is_folded_(!to_.empty() && (job.has_relative_d_bias() || to_.shape[2] == 1 || to_.shape[3] == 1)),
        query_step_(job.has_relative_d_bias() ? -1 : Index{to_.shape[2] > 1}),
        key_step_(Index{to_.shape[3] > 1}),
        start_memory_((extents.sequences + 1) * Index{sizeof(Index)}),
        starts_(reinterpret_cast<Index*>(start_memory_.data())),
        sum_memory_(place_lines() * Index{sizeof(Real)}),
        sums_(reinterpret_cast<Real*>(sum_memory_.data())) {}

  /// If folded, the grid that the sequence's units must be cut into, since it decides the order of these sums.
  /// Otherwise 0.
  Index fixed_parts(Index sequence) const {
    const SequencePlan& plan = plans_[sequence];
    return is_folded_ ? std::clamp<Index>(std::min(plan.layout.rows(), plan.pattern.keys().end) / 256, 1, 16) : 0;
  }
  bool is_shared_by_sequences() const { return is_dense() && to_.shape[0] == 1; }
  bool is_shared_by_kv_heads() const { return is_dense() && to_.shape[1] == 1; }

  void start(Team& team) const {
    if (to_.empty()) return;
    std::fill_n(sums_, starts_[extents_.sequences], Real(0));
    const Index planes = to_.shape[0] * to_.shape[1];
    const Line whole = line_for(to_.shape[2], to_.shape[3]);
    const double bytes = double(planes) * double(is_folded_ ? whole.size : to_.shape[2] * to_.shape[3]) * sizeof(Real);
    team.run(planes, 4 * bytes, [&](Index plane, std::byte* /*scratch*/) {
      const Index batch = plane / to_.shape[1];
      const Index head = plane % to_.shape[1];
      if (!is_folded_) return zero_rows(to_, batch, {head, head + 1}, {0, to_.shape[2]});
      for (Index i = 0; i < whole.size; ++i) element(batch, head, i - whole.origin) = 0;
    });
  }

  kernels::BiasSums<Real> sums_for(Index sequence, Index query_part) const {
    constexpr Index size = sizeof(Real);
    if (to_.empty()) return {};
    if (!is_folded_) {
      return {reinterpret_cast<Real*>(to_.row(sequence, 0, 0)), to_.strides[1] / size, to_.strides[2] / size,
              to_.strides[3] / size};
    }
    const Line line = line_of(sequence);
    return {sums_ + starts_[sequence] + query_part * line.size + line.origin, fixed_parts(sequence) * line.size,
            query_step_, key_step_};
  }

  void finish() const {
    const Real* sums = sums_;
    for (Index sequence = 0; is_folded_ && sequence < extents_.sequences; ++sequence) {
      const Line line = line_of(sequence);
      for_each_index(Shape<3>{extents_.heads, fixed_parts(sequence), line.size},
                     [&](const Shape<3>& at) { element(sequence, at[0], at[2] - line.origin) += *sums++; });
    }
  }

 private:
  struct Line {
    Index size = 0;
    Index origin = 0;  ///< the entry of query 0 and key 0
  };

  bool is_dense() const { return !to_.empty() && !is_folded_; }

  Line line_for(Index queries, Index keys) const {
    if (queries == 0 || keys == 0) return {};
    return {std::abs(query_step_) * (queries - 1) + key_step_ * (keys - 1) + 1, query_step_ < 0 ? queries - 1 : 0};
  }
  Line line_of(Index sequence) const {
    return line_for(plans_[sequence].pattern.queries(), plans_[sequence].pattern.keys().end);
  }

  /// Each sequence has [heads][parts] lines. Returns their total size.
  Index place_lines() const {
    starts_[0] = 0;
    for (Index i = 0; i < extents_.sequences; ++i)
      starts_[i + 1] = starts_[i] + extents_.heads * fixed_parts(i) * line_of(i).size;
    return starts_[extents_.sequences];
  }

  /// The caller's element that lies `offset` entries along a line from its origin.
  Real& element(Index sequence, Index head, Index offset) const {
    return *reinterpret_cast<Real*>(to_.row(sequence, head, 0) + offset * to_.strides[key_step_ ? 3 : 2]);
  }

  const AnyView& to_;
  const Extents& extents_;
  const SequencePlan* plans_;
  bool is_folded_;
  Index query_step_, key_step_;  // along a line
  Scratch start_memory_;
  Index* starts_;  // of each sequence's lines
  Scratch sum_memory_;
  Real* sums_;
};

}  // namespace attile::detail::inline ATTILE_BUILD
