// A strided matrix in the caller's memory, whose element type is known at run time.
#pragma once

#include "attile/tensor/any_view.hpp"

namespace attile::detail {

struct Plane {
  std::byte* data;
  Index rows, columns;
  Index row_step, step;  // bytes to the next row, and to the next column
  Index element_bytes;   // 1 for int8, which `type` cannot name
  ElementType type;

  /// The last two axes of a view.
  static Plane of(const AnyView& view, Index i, Index j) {
    return {view.row(i, j, 0), view.shape[2],      view.shape[3], view.strides[2],
            view.strides[3],   view.element_bytes, view.type};
  }

  /// Dense rows, `spacing` elements apart.
  template <class T>
  static Plane dense(T* data, Index rows, Index columns, Index spacing) {
    constexpr Index bytes = sizeof(T);
    return {reinterpret_cast<std::byte*>(data), rows, columns, spacing * bytes, bytes, bytes, element_type_of<T>};
  }

  std::byte* row(Index index) const { return data + index * row_step; }
  bool has_dense_rows() const { return step == element_bytes || columns <= 1; }
  template <class T>
  bool holds() const {
    return element_bytes == sizeof(T) && type == element_type_of<T>;
  }

  Plane transposed() const { return {data, columns, rows, step, row_step, element_bytes, type}; }
  /// At most `height` x `width` elements, from (top, left).
  Plane block(Index top, Index left, Index height, Index width) const {
    Plane part = *this;
    part.data = row(top) + left * step;
    part.rows = std::min(height, rows - top);
    part.columns = std::min(width, columns - left);
    return part;
  }
};

/// Dense rows, `step` apart.
template <class Real>
struct DenseRows {
  Real* data = nullptr;
  Index step = 0;
};

inline AnyView swap_axes(AnyView view, std::size_t first, std::size_t second) {
  std::swap(view.shape[first], view.shape[second]);
  std::swap(view.strides[first], view.strides[second]);
  return view;
}

/// For Team::run: the work of reading a view and writing as much again.
inline double work_of_pass(const AnyView& view) {
  return 4 * static_cast<double>(view.shape[0] * view.shape[1] * view.shape[2] * view.shape[3] * view.element_bytes);
}

}  // namespace attile::detail
