// Embedding: a learned row for each token id or position, and the same rows as a tied output head.
#pragma once

#include "attile/layers/linear.hpp"
#include "attile/layers/sequence_layer.hpp"

namespace attile {

/// Token ids: an array of Index, [tokens] or [batch, tokens].
template <class X>
concept TokenIds = Array<X> && std::same_as<ScalarOf<X>, Index> &&(rank_of<X> == 1 || rank_of<X> == 2);

class Embedding {
 public:
  static constexpr const char* name = "Embedding";

  Parameter weight;  ///< [rows, width]
  double scale = 1;  ///< multiplies each row that is looked up; sqrt(width) in the 2017 Transformer

  Embedding() = default;
  /// Uniform, with a variance of 1 / width.
  Embedding(Index rows, Index width, const Init& init = {}) {
    detail::check_positive(name, "rows", rows);
    detail::check_positive(name, "width", width);
    weight = Parameter::matrix(rows, width, std::sqrt(3 / double(width)), init);
  }

  static void members(auto& self, auto&& visit) { visit("weight", self.weight); }

  Index rows() const { return weight.rows(); }
  Index width() const { return weight.columns(); }

  /// [(batch,) tokens, width]
  template <Element T = float, TokenIds Ids>
  ATTILE_FOR_THIS_BUILD auto operator()(const Ids& ids, const Threading& threading = {}) const {
    const detail::Input<Ids> input(ids);
    Tensor<T, rank_of<Ids> + 1> out(shape_for(input.view().shape()), uninitialized);
    look_up(out.view(), input.view(), false, "id", threading);
    return out;
  }
  template <Element T = float>
  ATTILE_FOR_THIS_BUILD Tensor<T, 2> operator()(const std::vector<Index>& ids, const Threading& threading = {}) const {
    return operator()<T>(View<const Index, 1>(ids.data(), {std::ssize(ids)}), threading);
  }

  template <Writable Out, TokenIds Ids>
  ATTILE_FOR_THIS_BUILD void forward_into(Out&& out, const Ids& ids, const Threading& threading = {}) const {
    const detail::Input<Ids> input(ids);
    look_up(view_of(out), input.view(), false, "id", threading);
  }

  /// Adds the rows to what `x` holds.
  template <Writable X, TokenIds Ids>
  ATTILE_FOR_THIS_BUILD void add_into(X&& x, const Ids& ids, const Threading& threading = {}) const {
    const detail::Input<Ids> input(ids);
    look_up(view_of(x), input.view(), true, "id", threading);
  }

  /// Adds to each token the row of its position, given the arguments that the stack is about to get: positions start
  /// after any left padding, again in each packed sequence, and go on from the cache.
  template <Writable X>
  ATTILE_FOR_THIS_BUILD void add_positions_into(X&& x, const Options& options = {}, const Context& context = {}) const {
    detail::check_width(name, "x", view_of(x).shape(), width());
    const auto to = view_of(x).template with_rank<3>();
    const detail::Activations<Index> positions({1, to.shape(0), 0}, to.shape(1));
    detail::Sequences(name, to.shape(0), to.shape(1), options, context).write_positions((*positions).data());
    look_up(to, View<const Index, 2>((*positions)[0]), true, "position", detail::threading_of(options));
  }

  /// x W^T: [(batch,) tokens, rows].
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto logits(const X& x, const Threading& threading = {}) const {
    const detail::Input<X> input(x);
    auto out = detail::make_like<X>(detail::with_width(input.view().shape(), rows()));
    logits_into(out, input.view(), threading);
    return out;
  }
  /// x W^T + bias, for a head that has a bias of its own.
  template <Writable Out, Array X>
  ATTILE_FOR_THIS_BUILD void logits_into(Out&& out, const X& x, const Threading& threading = {},
                                         const Parameter& bias = {}) const {
    const detail::Input<X> input(x);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    detail::check_threading(name, threading);
    const auto to = detail::checked_output(name, out, input.view(), width(), rows(), false);
    const detail::Projection only = Linear::projection(name, weight, bias, width(), rows());
    detail::project<Accumulator<ScalarOf<X>>>({{&only, 1}}, to, input.view(), {}, threading);
  }

  template <std::size_t Rank>
  void check_ids(const View<const Index, Rank>& ids, const char* what) const {
    detail::for_each_index(ids.shape(), [&](const Shape<Rank>& at) {
      if (ids(at) < 0 || ids(at) >= rows())
        detail::fail(name, {what, " ", ids(at), " is outside the table, which has ", rows(), " rows"});
    });
  }

 private:
  template <std::size_t Rank>
  Shape<Rank + 1> shape_for(const Shape<Rank>& ids) const {
    Shape<Rank + 1> shape{};
    std::copy(ids.begin(), ids.end(), shape.begin());
    return detail::with_width(shape, width());
  }

  template <class T, std::size_t OutRank, std::size_t Rank>
  ATTILE_FOR_THIS_BUILD void look_up(const View<T, OutRank>& out, const View<const Index, Rank>& ids, bool adds,
                                     const char* what, const Threading& threading) const {
    static_assert(Element<T> && OutRank == Rank + 1, "attile::Embedding: out must have one more axis than the ids");
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    detail::check_threading(name, threading);
    const Shape<OutRank> expected = shape_for(ids.shape());
    if (out.shape() != expected)
      detail::fail(name, {"out is ", out.shape(), ", but ids ", ids.shape(), " give ", expected});
    detail::check_distinct(name, out);
    detail::check_apart(name, out, "ids", ids);
    check_ids(ids, what);
    copy_rows<Accumulator<T>>(out, ids.template with_rank<2>(), adds, threading);
  }

  template <class Real>
  ATTILE_FOR_THIS_BUILD void copy_rows(const detail::AnyView& out, const View<const Index, 2>& ids, bool adds,
                                       const Threading& threading) const {
    const detail::PlaneCopies<Real> copies = kernels::plane_copies<Real>(active_isa());
    const auto finish = kernels::finish_kernel<Real>(active_isa());
    const detail::Plane table = weight.plane(name);
    const Index step = detail::round_up(width(), 16), tokens = ids.shape(1), run = 32;
    detail::Team team(threading, 3 * step * Index{sizeof(Real)});
    team.run(detail::ceil_div(ids.size(), run), 32 * double(ids.size() * step), [&](Index task, std::byte* scratch) {
      Real *const row = reinterpret_cast<Real*>(scratch), *const spare = row + step, *const scales = spare + step;
      for (Index i = task * run; i < std::min(ids.size(), (task + 1) * run); ++i) {
        const Index id = ids(i / tokens, i % tokens);
        const detail::Plane to = detail::Plane::of(out, 0, i / tokens).block(i % tokens, 0, 1, width());
        const double factor = weight.scales().empty() ? scale : scale * double{weight.scales()(id)};
        if (factor != 1) std::fill_n(scales, step, Real(factor));
        const detail::Affine<Real> looked_up{copies.readable(table.block(id, 0, 1, width()), {row, step}),
                                             factor != 1 ? scales : nullptr};
        const detail::DenseRows<Real> sum =
            adds ? copies.readable(to, {spare, step}) : copies.writable(to, {spare, step});
        finish({1, width(), sum, Activation::none, looked_up, {}, adds ? sum : detail::DenseRows<Real>{}});
        copies.commit(sum, to);
      }
    });
  }
};

}  // namespace attile
