// One way to take any array as an argument: a View, a Tensor, or an Eigen matrix, expression or tensor.
#pragma once

#include "attile/tensor/tensor.hpp"

namespace attile {

template <class T, std::size_t Rank>
View<T, Rank> view_of(const View<T, Rank>& view) {
  return view;
}
template <class T, std::size_t Rank>
View<T, Rank> view_of(Tensor<T, Rank>& tensor) {
  return tensor.view();
}
template <class T, std::size_t Rank>
View<const T, Rank> view_of(const Tensor<T, Rank>& tensor) {
  return tensor.view();
}
template <class T, std::size_t Rank>
void view_of(const Tensor<T, Rank>&& temporary) = delete;

template <class X>
requires(detail::EigenStored<X> || detail::EigenTensor<X>) &&
    (std::is_lvalue_reference_v<X> || !detail::EigenOwner<X>)auto view_of(X&& eigen) {
  const auto layout = detail::layout_of(eigen);
  return View<std::remove_pointer_t<decltype(eigen.data())>, layout.shape.size()>(eigen.data(), layout.shape,
                                                                                  layout.strides);
}

/// An array whose memory outlives the expression that names it: not a temporary Tensor or matrix.
template <class X>
concept Viewable = requires(X&& x) {
  view_of(std::forward<X>(x));
};

/// A Viewable whose elements are not const.
template <class X>
concept Writable = Viewable<X> && !std::is_const_v<std::remove_pointer_t<decltype(view_of(std::declval<X>()).data())>>;

/// Anything that a function can read during a call, temporaries and Eigen expressions too.
template <class X>
concept Array = Viewable<const X&> || detail::EigenDense<X>;

namespace detail {

/// Read-only access to an Array for as long as this object lives. Only an Eigen expression is copied.
template <Array X>
class Input {
  static decltype(auto) stored(const X& x) {
    if constexpr (Viewable<const X&>) {
      return (x);
    } else {
      return typename X::PlainObject(x);
    }
  }
  using Stored = decltype(stored(std::declval<const X&>()));
  using AsGiven = decltype(view_of(std::declval<const Stored&>()));

 public:
  using Scalar = typename AsGiven::Scalar;
  static constexpr std::size_t rank = AsGiven::rank;

  explicit Input(const X& x) : stored_(stored(x)) {}
  View<const Scalar, rank> view() const& { return view_of(stored_); }
  void view() const&& = delete;

 private:
  Stored stored_;
};

}  // namespace detail

template <class X>
using ScalarOf = typename detail::Input<std::remove_cvref_t<X>>::Scalar;
template <class X>
inline constexpr std::size_t rank_of = detail::Input<std::remove_cvref_t<X>>::rank;

namespace detail {

/// An unwritten result of the same family as the argument X: an Eigen matrix of its storage order, or a Tensor.
template <class X, class T = ScalarOf<X>, std::size_t Rank>
auto make_like(const Shape<Rank>& shape) {
  if constexpr (EigenDense<X> && Rank == 2) {
    constexpr int order = X::IsRowMajor && !X::IsVectorAtCompileTime ? Eigen::RowMajor : Eigen::ColMajor;
    return Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, order>(shape[0], shape[1]);
  } else {
    return Tensor<T, Rank>(shape, uninitialized);
  }
}

}  // namespace detail
}  // namespace attile
