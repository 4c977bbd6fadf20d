// The gradients of an Embedding's three uses. They need nothing saved, and all add to the one table.
#pragma once

#include "attile/layers/backward/gradients.hpp"
#include "attile/layers/backward/linear.hpp"
#include "attile/layers/embedding.hpp"

namespace attile {
namespace detail::inline ATTILE_BUILD {

template <class Real>
void check_table(const char* function, const Embedding& layer, const Embedding& gradients, const Threading& threading) {
  check_threading(function, threading);
  if (&layer == &gradients) fail(function, {"the gradients are the layer itself; see make_gradients"});
  if (!layer.weight || gradients.weight.shape() != layer.weight.shape()) {
    fail(function, {"the gradients are ", gradients.weight.shape(), ", but the table is ", layer.weight.shape()});
  }
  ParameterShapes<Real>::check_weight(function, layer.weight);
  ParameterShapes<Real>::check_gradient(function, gradients.weight);
}

/// Adds each token's d_out, times the scale, to its id's row. A row has one thread, which takes its tokens in order.
template <class Real>
void scatter_rows(const char* function, const Embedding& layer, Embedding& gradients, const View<const Index, 2>& ids,
                  const AnyView& d_out, const Threading& threading) {
  const FloatModeScope mode(Subnormals::kept);
  check_table<Real>(function, layer, gradients, threading);
  const Index batch = ids.shape(0), tokens = ids.shape(1), width = layer.width(), step = round_up(width, 16);
  const Shape<3> given{d_out.shape[1], d_out.shape[2], d_out.shape[3]}, expected{batch, tokens, width};
  if (given != expected) fail(function, {"d_out is ", given, ", but the rows that were looked up are ", expected});
  layer.check_ids(ids, "id");

  const View<Real, 2> table = gradients.weight.view<Real>();
  const PlaneCopies<Real> copies = kernels::plane_copies<Real>(active_isa());
  const auto finish = kernels::finish_kernel<Real>(active_isa());
  Team team(threading, 2 * step * Index{sizeof(Real)});
  const double work = 48 * double(ids.size() * step);
  const Index owners = team.threads_for(work);
  team.run(owners, work, [&](Index owner, std::byte* scratch) {
    auto* const scales = reinterpret_cast<Real*>(scratch);
    std::fill_n(scales, step, static_cast<Real>(layer.scale));
    for_each_index(ids.shape(), [&](const Shape<2>& at) {
      if (ids(at) % owners != owner) return;
      const DenseRows<Real> row{&table(ids(at), 0), 0};
      const Plane token = Plane::of(d_out, 0, at[0]).block(at[1], 0, 1, width);
      finish({1, width, row, Activation::none, {copies.readable(token, {scales + step, 0}), scales}, {}, row});
    });
  });
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// For layer(ids) or layer.add_into(x, ids).
template <TokenIds Ids, Array DOut>
void embedding_backward(const Embedding& layer, const Ids& ids, const DOut& d_out, Embedding& gradients,
                        const Threading& threading = {}) {
  static_assert(rank_of<DOut> == rank_of<Ids> + 1, "attile::embedding_backward: d_out has one more axis than the ids");
  const detail::Input<Ids> input(ids);
  const detail::Input<DOut> upstream(d_out);
  detail::scatter_rows<Accumulator<ScalarOf<DOut>>>("embedding_backward", layer, gradients,
                                                    input.view().template with_rank<2>(), upstream.view(), threading);
}

/// For layer.add_positions_into(x, options). x's own gradient is d_out.
template <Array DOut>
void positions_backward(const Embedding& layer, const DOut& d_out, Embedding& gradients, const Options& options = {}) {
  const char* const function = "positions_backward";
  const detail::Input<DOut> upstream(d_out);
  const auto all = upstream.view().template with_rank<3>();
  const detail::Activations<Index> positions({1, all.shape(0), 0}, all.shape(1));
  detail::Sequences(function, all.shape(0), all.shape(1), options, {}).write_positions((*positions).data());
  detail::scatter_rows<Accumulator<ScalarOf<DOut>>>(function, layer, gradients, (*positions)[0], all,
                                                    detail::threading_of(options));
}

/// For layer.logits(x): overwrites d_x. A head with a bias of its own also gives that bias's gradient.
template <Writable DX, Array X, Array DLogits>
void logits_backward(DX&& d_x, const Embedding& layer, const X& x, const DLogits& d_logits, Embedding& gradients,
                     const Threading& threading = {}, Parameter* d_bias = nullptr) {
  static_assert(std::same_as<ScalarOf<X>, ScalarOf<DLogits>> && rank_of<X> == rank_of<DLogits>,
                "attile::logits_backward: d_logits must have x's type and rank");
  using Real = Accumulator<ScalarOf<X>>;
  const char* const function = "logits_backward";
  const detail::Input<X> input(x);
  const detail::Input<DLogits> upstream(d_logits);
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  detail::check_table<Real>(function, layer, gradients, threading);
  const auto to = detail::checked_output(function, d_x, input.view(), layer.width(), layer.width(), false);
  const auto expected = detail::with_width(input.view().shape(), layer.rows());
  if (upstream.view().shape() != expected) {
    detail::fail(function, {"d_logits is ", upstream.view().shape(), ", but the logits are ", expected});
  }
  detail::check_apart(function, to, "d_logits", upstream.view());
  Parameter none;
  Parameter& bias = d_bias ? *d_bias : none;
  Linear::projection(function, layer.weight, bias, layer.width(), layer.rows());  // checks the bias's shape
  detail::ParameterShapes<Real>::check_gradient(function, bias);
  detail::linear_backward(layer.weight, gradients.weight, bias, to, detail::Write::over,
                          upstream.view().template with_rank<3>(), input.view().template with_rank<3>(), threading);
}

}  // namespace ATTILE_BUILD
}  // namespace attile
