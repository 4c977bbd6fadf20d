// Mask and Bias: [batch, heads, queries, keys] arrays in Options. Axes of size 1 broadcast.
// Each borrows a view or a named array, and keeps a temporary Tensor alive.
#pragma once

#include <memory>

#include "attile/tensor/any_view.hpp"
#include "attile/tensor/arrays.hpp"

namespace attile {
namespace detail {

class DenseOption {
 public:
  explicit operator bool() const { return static_cast<bool>(view_); }
  const Shape<4>& shape() const { return view_.shape; }
  const AnyView& any_view() const { return view_; }
  /// Borrows an array of the same element type, such as a part of another option's, unchecked.
  void borrow(const AnyView& view) { *this = DenseOption(view); }

 protected:
  DenseOption() = default;
  explicit DenseOption(const AnyView& view) : view_(view) {}
  template <class T, std::size_t Rank>
  explicit DenseOption(Tensor<T, Rank>&& tensor) : view_(tensor.view()) {
    owner_ = std::make_shared<Tensor<T, Rank>>(std::move(tensor));
  }

  template <class T>
  const T& element(Index batch, Index head, Index query, Index key) const {
    return *reinterpret_cast<const T*>(view_.row(batch, head, query) + key * view_.strides[3]);
  }

 private:
  AnyView view_;
  std::shared_ptr<const void> owner_;
};

}  // namespace detail

/// True where a query may attend. Lower ranks are ambiguous, so go through keep_where, hide_where or key_padding.
class Mask : public detail::DenseOption {
 public:
  Mask() = default;
  template <Viewable X>
  requires std::same_as < ScalarOf<X>,
  bool > &&(rank_of<X> == 4) Mask(X&& mask)  // NOLINT(bugprone-forwarding-reference-overload): a Mask is not Viewable
      : DenseOption(view_of(mask)) {}
  Mask(Tensor<bool, 4>&& mask) : DenseOption(std::move(mask)) {}

  bool operator()(Index batch, Index head, Index query, Index key) const {
    return element<bool>(batch, head, query, key);
  }
};

/// Added to the scores; -inf hides. A matrix is [queries, keys].
class Bias : public detail::DenseOption {
 public:
  Bias() = default;
  template <Viewable X>
  requires Element<ScalarOf<X>> &&(rank_of<X> == 4 || rank_of<X> == 2)
      Bias(X&& bias)  // NOLINT(bugprone-forwarding-reference-overload): a Bias is not Viewable
      : DenseOption(view_of(bias)) {}
  template <Element T, std::size_t Rank>
  requires(Rank == 4 || Rank == 2) Bias(Tensor<T, Rank>&& bias) : DenseOption(std::move(bias)) {}
  /// An Eigen expression or temporary is copied.
  template <detail::EigenDense X>
  requires(!Viewable<X> && Element<ScalarOf<X>>)
      Bias(X&& bias)  // NOLINT(bugprone-forwarding-reference-overload): as above
      : DenseOption(Tensor<ScalarOf<X>, 2>(bias)) {}

  double operator()(Index batch, Index head, Index query, Index key) const {
    switch (any_view().type) {
      case ElementType::float32: return element<float>(batch, head, query, key);
      case ElementType::float64: return element<double>(batch, head, query, key);
      case ElementType::bfloat16: return element_cast<double>(element<bf16>(batch, head, query, key));
      default: return element_cast<double>(element<f16>(batch, head, query, key));
    }
  }
};

}  // namespace attile
