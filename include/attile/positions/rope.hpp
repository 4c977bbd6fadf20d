// Rotary position embedding: pairs of dims turn with the position, so that q . k depends on the distance alone.
#pragma once

#include "attile/positions/rope_options.hpp"
#include "attile/positions/token_runs.hpp"

namespace attile::detail::inline ATTILE_BUILD {

inline Index checked_pairs(const char* function, const Shape<4>& x, Index rotary_dim) {
  const Index dims = rotary_dim == 0 ? x[3] : rotary_dim;
  if (dims < 0 || dims > x[3] || dims % 2 != 0) {
    fail(function, {"rotary_dim is ", dims, ", but must be even and at most the last axis of x ", x});
  }
  return dims / 2;
}

inline void check_tables(const char* function, const Rotation& job, const RopeOptions& options,
                         const TokenPositions& positions) {
  const Shape<4>& x = job.x.shape;
  const Shape<3> cos{job.cos.shape[1], job.cos.shape[2], job.cos.shape[3]};
  const Shape<3> sin{job.sin.shape[1], job.sin.shape[2], job.sin.shape[3]};
  if (!job.cos || !job.sin) fail(function, {"give both cos and sin, or neither"});
  if (cos != sin || options.cos.by_position() != options.sin.by_position()) {
    fail(function, {"cos is ", cos, " and sin is ", sin, ", but they must have one rank and shape"});
  }
  if (cos[2] != job.pairs) {
    fail(function, {"cos and sin have ", cos[2], " columns, but need one for each of ", job.pairs, " pairs in x ", x});
  }
  if (options.scaling.kind != RopeScaling::Kind::none || options.base != RopeOptions{}.base) {
    fail(function, {"give cos and sin, or base and scaling, not both"});
  }
  if (options.cos.by_position()) {
    positions.check_within("cos and sin", cos[1]);
  } else if (options.positions || !options.offsets.empty()) {
    fail(function, {"cos and sin ", cos, " have a row for each token, so they take no positions or offsets"});
  } else if ((cos[0] != 1 && cos[0] != x[0]) || cos[1] != x[2]) {
    fail(function, {"cos and sin are ", cos, ", but need a row for each token of x ", x});
  }
  check_apart(function, job.out, "cos", job.cos);
  check_apart(function, job.out, "sin", job.sin);
}

inline void rotate(const char* function, kernels::RunKernel<Rotation> kernel, const AnyView& out, const AnyView& x,
                   const RopeOptions& options) {
  const FloatModeScope mode(Subnormals::kept);
  const Threading threading{options.threads, options.executor};
  check_threading(function, threading);
  const Index pairs = checked_pairs(function, x.shape, options.rotary_dim);
  const TokenPositions positions(function, options.offsets, options.positions, x.shape[0], x.shape[2]);
  check_apart(function, out, "positions", options.positions.any_view());
  Rotation job{x, out, pairs, options.interleaved, options.inverse, options.cos.any_view(), options.sin.any_view()};
  if (job.cos || job.sin) check_tables(function, job, options, positions);
  const Frequencies frequencies(function, 2 * pairs, options.base, options.scaling, positions.length());
  if (x.empty()) return;

  const Index slots = job.cos ? 0 : round_up(pairs, cache_line / 4);
  const Scratch scratch(slots * Index{sizeof(double)});
  if (!job.cos) {
    auto* turns = reinterpret_cast<double*>(scratch.data());
    frequencies.write(turns, pairs);
    for (Index pair = 0; pair < slots; ++pair) turns[pair] = pair < pairs ? turns[pair] / full_turn : 0;
    job.turns = turns;
    job.amplitude = frequencies.amplitude();
  }
  const double work_of_angles = 64 * static_cast<double>(x.shape[0] * x.shape[2]) * static_cast<double>(slots);
  for_each_run(kernel, job, positions, work_of_pass(x) + work_of_angles, threading);
}

template <class Out, class X>
void rope(const char* function, Out& out, const X& x, const RopeOptions& options) {
  static_assert(X::rank >= 2, "attile::rope: x must be [(batch, heads,) tokens, dim]");
  check_like_input(function, view_of(out), x);
  rotate(function, kernels::rotation_kernel<typename X::Scalar>(active_isa()), view_of(out), x, options);
}

}  // namespace attile::detail::inline ATTILE_BUILD

namespace attile::inline ATTILE_BUILD {

/// x is [tokens, dim], [heads, tokens, dim] or [batch, heads, tokens, dim]. `out` may be x itself.
template <Writable Out, Array X>
void rope_into(Out&& out, const X& x, const RopeOptions& options = {}) {
  const detail::Input<X> input(x);
  detail::rope("rope_into", out, input.view(), options);
}

template <Writable X>
void rope_in_place(X&& x, const RopeOptions& options = {}) {
  detail::rope("rope_in_place", x, View<const ScalarOf<X>, rank_of<X>>(view_of(x)), options);
}

/// A Tensor, or an Eigen matrix for an Eigen x.
template <Array X>
auto rope(const X& x, const RopeOptions& options = {}) {
  const detail::Input<X> input(x);
  auto out = detail::make_like<X>(input.view().shape());
  detail::rope("rope", out, input.view(), options);
  return out;
}

}  // namespace attile::inline ATTILE_BUILD
