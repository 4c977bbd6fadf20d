// A rank-4 view whose element type is known at run time, so that code over it is compiled once.
#pragma once

#include <cstdlib>

#include "attile/tensor/view.hpp"

namespace attile::detail {

struct AnyView {
  std::byte* data = nullptr;  // written only where the view was made from a mutable one
  ElementType type = ElementType::float32;
  Index element_bytes = 0;  // 0 for no view at all
  Shape<4> shape{};
  Shape<4> strides{};  // in bytes; 0 on an axis of size 1, which therefore broadcasts

  AnyView() = default;
  template <class T, std::size_t Rank>
  AnyView(const View<T, Rank>& view)
      : data(reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<T>*>(view.data()))), element_bytes(sizeof(T)) {
    if constexpr (Element<std::remove_const_t<T>>) type = element_type_of<std::remove_const_t<T>>;
    const View<T, 4> lifted = view.template with_rank<4>();
    shape = lifted.shape();
    for (std::size_t axis = 0; axis < 4; ++axis) {
      strides[axis] = shape[axis] > 1 && !view.empty() ? lifted.strides()[axis] * element_bytes : 0;
    }
  }

  explicit operator bool() const { return element_bytes != 0; }
  bool empty() const { return shape[0] == 0 || shape[1] == 0 || shape[2] == 0 || shape[3] == 0; }
  bool has_dense_rows() const { return strides[3] == element_bytes || shape[3] <= 1; }
  std::byte* row(Index i, Index j, Index k) const { return data + i * strides[0] + j * strides[1] + k * strides[2]; }
};

}  // namespace attile::detail
