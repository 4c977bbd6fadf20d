// RetNet's retention: out[i] = scale * the sum over j <= i of decay^(i - j) (q[i] . k[j]) v[j].
// Shapes are as in recurrence.hpp. The paper's rotation of q and k is rope(), which comes first.
#pragma once

#include "attile/kernels/elements.hpp"
#include "attile/variants/linear/run.hpp"

namespace attile {

/// The paper's decays: 1 - 2^(-5 - head).
inline std::vector<double> retention_decays(Index heads) {
  std::vector<double> decays(static_cast<std::size_t>(detail::checked_size("retention_decays", Shape<1>{heads})));
  double leak = 0x1p-4;
  for (double& decay : decays) decay = 1 - (leak /= 2);
  return decays;
}

namespace detail::inline ATTILE_BUILD {

template <class Out, class Q, class K, class V>
auto retain(const char* function, Out&& out, const Q& q, const K& k, const V& v, const std::vector<double>& decays,
            const RecurrenceOptions& options) {
  const Scratch memory(std::ssize(decays) * Index{sizeof(double)});
  const View<double, 1> logs(reinterpret_cast<double*>(memory.data()), {std::ssize(decays)});
  return recur({function}, std::forward<Out>(out), q, k, v, [&](RecurrenceCall& call) {
    call.set(options);
    call.job.decay_factors = call.for_each_head("decays", logs);
    for (Index head = 0; const double decay : decays) {
      if (is_nan(decay) || decay < 0 || decay > 1) call.refuse({"decays[", head, "] is ", decay, ", outside 0 to 1"});
      logs(head++) = decay > 0 ? std::log(decay) : minus_infinity<double>();
    }
  });
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// `decays` has one from 0 to 1 for each head of v.
template <Array Q, Array K, Array V>
auto retention(const Q& q, const K& k, const V& v, const std::vector<double>& decays,
               const RecurrenceOptions& options = {}) {
  return detail::retain("retention", detail::NewOutput{}, q, k, v, decays, options);
}
template <Viewable Out, Array Q, Array K, Array V>
void retention_into(Out&& out, const Q& q, const K& k, const V& v, const std::vector<double>& decays,
                    const RecurrenceOptions& options = {}) {
  detail::retain("retention_into", out, q, k, v, decays, options);
}

}  // namespace ATTILE_BUILD
}  // namespace attile
