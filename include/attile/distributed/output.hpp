// Where a call's result goes. Both ways run call(q's view, make_out), and make_out(value_dim) gives the output. It is
// made that late so that a rank with no memory for it can still tell the others.
#pragma once

#include "attile/attention/arguments.hpp"

namespace attile::detail::ranks {

template <Array Q, class Call>
auto returning_like(const Q& q, const Call& call) {
  const Input<Q> queries(q);
  decltype(make_like<Q>(queries.view().shape())) out;
  call(queries.view(), [&](Index value_dim) -> AnyView {
    out = make_like<Q>(with_columns(queries.view().shape(), value_dim));
    return view_of(out);
  });
  return out;
}

template <class Out, Array Q, class Call>
void writing_to(Out& out, const Q& q, const Call& call) {
  const View<ScalarOf<Q>, rank_of<Q>> result = view_of(out);  // writable, and of q's type and rank
  const Input<Q> queries(q);
  call(queries.view(), [&](Index /*value_dim*/) -> AnyView { return result; });
}

}  // namespace attile::detail::ranks
