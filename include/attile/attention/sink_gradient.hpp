// The gradient of the sinks. The kernel leaves one term for each query, and they are added here in a fixed order.
#pragma once

#include "attile/kernels/backward/task.hpp"
#include "attile/runtime/scratch.hpp"

namespace attile::detail::inline ATTILE_BUILD {

template <class Real>
class SinkGradient {
 public:
  explicit SinkGradient(const kernels::BackwardJob& job)
      : to_(job.d_sinks),
        batch_(job.q.shape[0]),
        heads_(to_ ? job.q.shape[1] : 0),
        queries_(job.q.shape[2]),
        memory_(batch_ * heads_ * queries_ * Index{sizeof(Real)}) {
    std::fill_n(terms(), batch_ * heads_ * queries_, Real(0));
  }

  /// [batch, heads, queries], or null if the gradient is not wanted.
  Real* terms() const { return to_ ? reinterpret_cast<Real*>(memory_.data()) : nullptr; }

  void finish() const {
    for (Index head = 0; head < heads_; ++head) {
      double total = 0;
      for (Index batch = 0; batch < batch_; ++batch) {
        for (Index query = 0; query < queries_; ++query) total += terms()[(batch * heads_ + head) * queries_ + query];
      }
      *reinterpret_cast<Real*>(to_.data + head * to_.strides[3]) = static_cast<Real>(total);
    }
  }

 private:
  const AnyView& to_;
  Index batch_, heads_, queries_;
  Scratch memory_;
};

}  // namespace attile::detail::inline ATTILE_BUILD
