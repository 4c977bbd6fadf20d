// Which Eigen types hold memory that a View can look at, and how it is laid out.
#pragma once

#include "attile/tensor/shape.hpp"

namespace attile::detail {

template <class Derived>
void takes_dense(const Eigen::DenseBase<Derived>&);
template <class Derived>
void takes_plain(const Eigen::PlainObjectBase<Derived>&);

/// Any Eigen matrix or array, expressions too.
template <class X>
concept EigenDense = requires(const X& x) {
  takes_dense(x);
};

/// One with elements in memory: a matrix, Map, Block or transpose.
template <class X>
concept EigenStored = EigenDense<X> &&((std::remove_cvref_t<X>::Flags & Eigen::DirectAccessBit) != 0);

/// Eigen::Tensor or TensorMap, known by its members so that its slow header is not needed here.
template <class X>
concept EigenTensor = requires(const X& x) {
  std::remove_cvref_t<X>::NumIndices;
  x.dimension(0);
  x.data();
};

/// An Eigen object that frees its elements when it dies. Of the tensors, only maps are made from a pointer.
template <class X>
concept EigenOwner = requires(const X& x) {
  takes_plain(x);
}
|| (EigenTensor<X> && !requires(std::remove_cvref_t<X> & x) { std::remove_cvref_t<X>(x.data(), x.dimensions()); });

template <std::size_t Rank>
struct Layout {
  Shape<Rank> shape, strides;
};

template <EigenStored X>
Layout<2> layout_of(const X& matrix) {
  return {{matrix.rows(), matrix.cols()}, {matrix.rowStride(), matrix.colStride()}};
}

/// Tensor::dimension takes an unsigned axis and TensorMap::dimension a signed one.
template <class X, class Size, class Owner, class Axis>
Index dimension_of(const X& tensor, Size (Owner::*dimension)(Axis) const, std::size_t axis) {
  return (tensor.*dimension)(static_cast<Axis>(axis));
}

template <EigenTensor X>
auto layout_of(const X& tensor) {
  constexpr auto rank = static_cast<std::size_t>(X::NumIndices);
  Layout<rank> layout{};
  Index stride = 1;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = int{X::Layout} == int{Eigen::ColMajor} ? i : rank - 1 - i;
    layout.shape[axis] = dimension_of(tensor, &X::dimension, axis);
    layout.strides[axis] = stride;
    stride *= layout.shape[axis];
  }
  return layout;
}

/// An Eigen object of this rank whose memory outlives the expression that names it.
template <class X, class T, std::size_t Rank>
concept EigenViewableAs = requires(X& x) {
  { layout_of(x) } -> std::same_as<Layout<Rank>>;
  { x.data() } -> std::convertible_to<T*>;
}
&&(std::is_lvalue_reference_v<X> || !EigenOwner<X>);

template <class T, int Rows, int Columns, int Order>
using EigenMatrixOf =
    std::conditional_t<std::is_const_v<T>, const Eigen::Matrix<std::remove_const_t<T>, Rows, Columns, Order>,
                       Eigen::Matrix<T, Rows, Columns, Order>>;

template <class T>
using MatrixMap = Eigen::Map<EigenMatrixOf<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, Eigen::Unaligned,
                             Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

template <class T>
using ArrayMap =
    Eigen::Map<std::conditional_t<std::is_const_v<T>, const Eigen::ArrayX<std::remove_const_t<T>>, Eigen::ArrayX<T>>>;

}  // namespace attile::detail
