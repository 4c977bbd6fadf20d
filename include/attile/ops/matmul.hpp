// Matrix products, in batches.
#pragma once

#include "attile/ops/product_plan.hpp"
#include "attile/tensor/arrays.hpp"
#include "attile/tensor/overlap.hpp"

namespace attile::detail::inline ATTILE_BUILD {

template <class A, class B>
auto product_shape(const char* function, const A& a, const B& b) {
  using T = typename A::Scalar;
  using U = typename B::Scalar;
  constexpr std::size_t rank = std::max(A::rank, B::rank);
  static_assert(A::rank >= 2 && B::rank >= 2 && rank <= 4, "attile::matmul: a and b must have rank 2, 3 or 4");
  static_assert(Element<T> && Element<U> && std::is_same_v<Accumulator<T>, Accumulator<U>>,
                "attile::matmul: a and b must both hold double, or each hold float, bf16 or f16");
  Shape<rank> shape = a.template with_rank<rank>().shape();
  const Shape<rank> other = b.template with_rank<rank>().shape();
  if (shape[rank - 1] != other[rank - 2]) {
    fail(function, {"a is ", a.shape(), " and b is ", b.shape(), ", but a's columns must be as many as b's rows"});
  }
  shape[rank - 1] = other[rank - 1];
  for (std::size_t axis = 0; axis + 2 < rank; ++axis) {
    if (shape[axis] == 1) shape[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != shape[axis]) {
      fail(function, {"a is ", a.shape(), " and b is ", b.shape(), ", but their batch axes must be equal or 1"});
    }
  }
  return shape;
}

}  // namespace attile::detail::inline ATTILE_BUILD

namespace attile::inline ATTILE_BUILD {

/// [..., m, k] times [..., k, n] into [..., m, n]. Batch axes broadcast as in NumPy. `out` may be float over half
/// types.
template <Writable Out, Array A, Array B>
void matmul_into(Out&& out, const A& a, const B& b, const Threading& threading = {}) {
  using Real = Accumulator<ScalarOf<A>>;
  static_assert(rank_of<Out> == std::max(rank_of<A>, rank_of<B>),
                "attile::matmul_into: out must have the product's rank");
  static_assert(Element<ScalarOf<Out>> && std::is_same_v<Accumulator<ScalarOf<Out>>, Real>,
                "attile::matmul_into: out must hold double if, and only if, a and b do");
  const char* const function = "matmul_into";
  const detail::Input<A> left(a);
  const detail::Input<B> right(b);
  const auto to = view_of(out);
  const auto shape = detail::product_shape(function, left.view(), right.view());
  if (to.shape() != shape) detail::fail(function, {"out is ", to.shape(), ", but the product is ", shape});
  detail::check_threading(function, threading);
  detail::check_distinct(function, to);
  detail::check_apart(function, to, "a", left.view());
  detail::check_apart(function, to, "b", right.view());
  detail::ProductPlan<Real>(to, left.view(), right.view()).run(threading);
}

/// The product in a's element type: a Tensor, or an Eigen matrix for an Eigen a and no batch.
template <Array A, Array B>
auto matmul(const A& a, const B& b, const Threading& threading = {}) {
  const detail::Input<A> left(a);
  const detail::Input<B> right(b);
  detail::check_threading("matmul", threading);
  auto out = detail::make_like<A>(detail::product_shape("matmul", left.view(), right.view()));
  detail::ProductPlan<Accumulator<ScalarOf<A>>>(view_of(out), left.view(), right.view()).run(threading);
  return out;
}

}  // namespace attile::inline ATTILE_BUILD
