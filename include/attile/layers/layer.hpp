// What every layer shares: its two public calls with their checks, and memory for what lies between its steps.
#pragma once

#include "attile/layers/visit.hpp"
#include "attile/runtime/parallel.hpp"
#include "attile/tensor/overlap.hpp"

namespace attile::detail {

/// [batch, tokens, width], as a layer's step reads it. T is deduced from the step's output alone.
template <class T>
using Tokens = View<const std::type_identity_t<T>, 3>;

/// Unwritten [batch, tokens, width] in this thread's scratch.
template <class T>
class Activations {
 public:
  Activations(const Shape<3>& like, Index width)
      : memory_(checked_size("layer", Shape<3>{like[0], like[1], width}) * Index{sizeof(T)}),
        view_(reinterpret_cast<T*>(memory_.data()), {like[0], like[1], width}) {}

  const View<T, 3>& operator*() const { return view_; }

 private:
  Scratch memory_;
  View<T, 3> view_;
};

inline void check_positive(const char* function, const char* name, Index value) {
  if (value < 1) fail(function, {name, " is ", value, ", but must be at least 1"});
}

template <std::size_t Rank>
void check_width(const char* function, const char* name, const Shape<Rank>& shape, Index width) {
  static_assert(Rank == 2 || Rank == 3, "attile: a layer takes [tokens, width] or [batch, tokens, width]");
  if (shape.back() != width) fail(function, {name, " is ", shape, ", but the layer takes a width of ", width});
}

template <std::size_t Rank>
Shape<Rank> with_width(Shape<Rank> shape, Index width) {
  shape.back() = width;
  return shape;
}

/// Checks x and an `out` of the given width, and gives out as [batch, tokens, width].
template <class T, std::size_t Rank, class Out>
View<T, 3> checked_output(const char* function, Out& out, const View<const T, Rank>& x, Index inputs, Index outputs,
                          bool may_be_x) {
  static_assert(Element<T>, "attile: a layer takes float, double, bf16 or f16");
  static_assert(std::is_same_v<ScalarOf<Out>, T> && rank_of<Out> == Rank, "attile: out must have x's type and rank");
  const View<T, Rank> to = view_of(out);
  check_width(function, "x", x.shape(), inputs);
  const Shape<Rank> expected = with_width(x.shape(), outputs);
  if (to.shape() != expected) fail(function, {"out is ", to.shape(), ", but x ", x.shape(), " gives ", expected});
  check_distinct(function, to);
  if (!may_be_x || !same_elements(to, x)) check_apart(function, to, may_be_x ? "x without being x itself" : "x", x);
  return to.template with_rank<3>();
}

/// The calls of a layer that treats each token alone. Derived has `name`, `works_in_place`, inputs(), outputs() and
/// run<T>(out, x, threading), which is the layer without these checks.
template <class Derived>
class TokenLayer {
 public:
  /// x is [(batch,) tokens, inputs]. Returns a Tensor, or an Eigen matrix for an Eigen x.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, const Threading& threading = {}) const {
    const Input<X> input(x);
    check_width(Derived::name, "x", input.view().shape(), self().inputs());
    auto out = make_like<X>(with_width(input.view().shape(), self().outputs()));
    forward_into(out, input.view(), threading);
    return out;
  }

  /// Once warm, it allocates nothing.
  template <Writable Out, Array X>
  ATTILE_FOR_THIS_BUILD void forward_into(Out&& out, const X& x, const Threading& threading = {}) const {
    const Input<X> input(x);
    const FloatModeScope mode(Subnormals::kept);
    check_threading(Derived::name, threading);
    self().run(
        checked_output(Derived::name, out, input.view(), self().inputs(), self().outputs(), Derived::works_in_place),
        input.view().template with_rank<3>(), threading);
  }

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace attile::detail
