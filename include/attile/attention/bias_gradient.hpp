// Where the gradient of a bias is summed, so that no two threads add to one element and the order is fixed.
#pragma once

#include "attile/attention/run.hpp"
#include "attile/kernels/backward/task.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// A bias with an element for each query and key is summed in place. One whose [queries, keys] plane is only a line,
/// because an axis broadcasts or because it depends on key - query alone, is "folded": many pairs add to each element.
/// Then each part of each head's queries sums into a line of its own, and the lines are added up in order at the end.
template <class Real>
class BiasGradient {
 public:
  BiasGradient(const kernels::BackwardJob& job, const Extents& extents)
      : to_(job.d_bias),
        extents_(extents),
        group_(job.group),
        is_relative_(to_.strides[2] != 0 && to_.strides[2] == -to_.strides[3]),
        parts_(to_ && (is_relative_ || to_.shape[2] == 1 || to_.shape[3] == 1)
                   ? std::clamp<Index>(std::min(extents.queries * group_, extents.keys) / 256, 1, 16)
                   : 0),
        query_step_(is_relative_ ? -1 : Index{to_.shape[2] > 1}),
        key_step_(Index{to_.shape[3] > 1}),
        origin_(is_relative_ ? extents.queries - 1 : 0),
        line_size_(std::abs(query_step_) * (extents.queries - 1) + key_step_ * (extents.keys - 1) + 1),
        memory_(to_.empty() ? 0 : extents.sequences * extents.heads * parts_ * line_size_ * Index{sizeof(Real)}) {}

  /// If folded, the grid that every unit must be cut into, since it decides the order of these sums. Otherwise 0.
  Index fixed_parts() const { return parts_; }
  bool is_shared_by_sequences() const { return to_ && parts_ == 0 && to_.shape[0] == 1; }
  bool is_shared_by_kv_heads() const { return to_ && parts_ == 0 && to_.shape[1] == 1; }

  void start(Team& team) const {
    if (to_.empty()) return;
    std::fill_n(lines(), extents_.sequences * extents_.heads * parts_ * line_size_, Real(0));
    const auto [batch, heads, queries, keys] = to_.shape;
    team.run(batch * heads, parts_ ? 0 : 16 * double(batch * heads * queries * keys),
             [&, heads = heads](Index plane, std::byte* /*scratch*/) {
               if (parts_ == 0)
                 return zero_rows(to_, plane / heads, {plane % heads, plane % heads + 1}, {0, to_.shape[2]});
               for (Index i = 0; i < line_size_; ++i) element(plane / heads, plane % heads, i) = 0;
             });
  }

  kernels::BiasSums<Real> sums_for(Index sequence, Index kv_head, Index query_part) const {
    constexpr Index size = sizeof(Real);
    if (to_.empty()) return {};
    if (parts_ == 0)
      return {reinterpret_cast<Real*>(to_.row(sequence, 0, 0)), 0, to_.strides[1] / size, to_.strides[2] / size,
              to_.strides[3] / size};
    const Index head = kv_head * group_;
    return {line(sequence, head, query_part) + origin_, head, parts_ * line_size_, query_step_, key_step_};
  }

  void finish() const {
    if (to_.empty()) return;
    for_each_index(Shape<3>{extents_.sequences, extents_.heads, parts_}, [&](const Shape<3>& at) {
      const Real* sums = line(at[0], at[1], at[2]);
      for (Index i = 0; i < line_size_; ++i) element(at[0], at[1], i) += sums[i];
    });
  }

 private:
  Real* lines() const { return reinterpret_cast<Real*>(memory_.data()); }
  Real* line(Index sequence, Index head, Index part) const {
    return lines() + ((sequence * extents_.heads + head) * parts_ + part) * line_size_;
  }

  /// The caller's element for entry i of a line.
  Real& element(Index sequence, Index head, Index i) const {
    return *reinterpret_cast<Real*>(to_.row(sequence, head, 0) + (i - origin_) * to_.strides[key_step_ ? 3 : 2]);
  }

  const AnyView& to_;
  const Extents& extents_;
  Index group_;
  bool is_relative_;
  Index parts_;
  Index query_step_, key_step_, origin_, line_size_;  // of a line
  Scratch memory_;
};

}  // namespace attile::detail::inline ATTILE_BUILD
