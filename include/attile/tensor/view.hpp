// View: a pointer, a shape and strides over memory that someone else owns.
#pragma once

#include <utility>

#include "attile/tensor/eigen.hpp"
#include "attile/tensor/shape.hpp"
#include "attile/tensor/strided_copy.hpp"

namespace attile {

template <class T, std::size_t Rank>
class Tensor;

/// Like std::span, a View is cheap to copy and its constness is T's. Strides count elements and have any sign.
template <class T, std::size_t Rank>
class View {
 public:
  using Scalar = std::remove_const_t<T>;
  static constexpr std::size_t rank = Rank;

  View() = default;
  View(T* data, const Shape<Rank>& shape) : View(data, shape, shape) { strides_ = detail::contiguous_strides(shape); }
  View(T* data, const Shape<Rank>& shape, const Shape<Rank>& strides) : data_(data), shape_(shape), strides_(strides) {
    if (detail::checked_size("View", shape) > 0 && !data) detail::fail("View", {"shape ", shape, " has null data"});
  }
  template <std::same_as<Scalar> Mutable>
  requires std::is_const_v<T> View(const View<Mutable, Rank>& other)
      : data_(other.data()), shape_(other.shape()), strides_(other.strides()) {}
  template <detail::EigenViewableAs<T, Rank> X>
  View(X&& eigen)  // NOLINT(bugprone-forwarding-reference-overload): the concept excludes views
      : View(eigen.data(), detail::layout_of(eigen).shape, detail::layout_of(eigen).strides) {}

  T* data() const { return data_; }
  const Shape<Rank>& shape() const { return shape_; }
  const Shape<Rank>& strides() const { return strides_; }
  Index shape(std::size_t axis) const { return shape_[checked_axis("View::shape", axis)]; }
  Index stride(std::size_t axis) const { return strides_[checked_axis("View::stride", axis)]; }
  Index size() const {
    Index product = 1;
    for (const Index size : shape_) product *= size;
    return product;
  }
  bool empty() const { return size() == 0; }
  bool is_contiguous() const {
    const Shape<Rank> dense = detail::contiguous_strides(shape_);
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      if (shape_[axis] > 1 && strides_[axis] != dense[axis]) return empty();
    }
    return true;
  }

  /// One element, unchecked.
  T& operator()(const Shape<Rank>& index) const {
    Index offset = 0;
    for (std::size_t axis = 0; axis < Rank; ++axis) offset += index[axis] * strides_[axis];
    return data_[offset];
  }
  template <std::integral... Indices>
  requires(sizeof...(Indices) == Rank) T& operator()(Indices... index) const {
    return (*this)(Shape<Rank>{static_cast<Index>(index)...});
  }

  /// One element, checked.
  template <std::integral... Indices>
  requires(sizeof...(Indices) == Rank) T& at(Indices... indices) const {
    const Shape<Rank> index{static_cast<Index>(indices)...};
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      if (index[axis] < 0 || index[axis] >= shape_[axis]) {
        detail::fail("View::at", {"index ", index, " is outside shape ", shape_});
      }
    }
    return (*this)(index);
  }

  /// Fixes one axis at `index`, and drops it.
  auto select(std::size_t axis, Index index) const requires(Rank > 0) {
    if (index < 0 || index >= shape_[checked_axis("View::select", axis)]) {
      detail::fail("View::select", {"index ", index, " is outside axis ", axis, " of shape ", shape_});
    }
    Shape<Rank - 1> shape{}, strides{};
    for (std::size_t kept = 0; kept + 1 < Rank; ++kept) {
      shape[kept] = shape_[kept + (kept >= axis)];
      strides[kept] = strides_[kept + (kept >= axis)];
    }
    return View<T, Rank - 1>(empty() ? data_ : data_ + index * strides_[axis], shape, strides);
  }

  /// select(0, index), or the element itself in a view of rank 1.
  decltype(auto) operator[](Index index) const {
    if constexpr (Rank == 1) {
      return at(index);
    } else {
      return select(0, index);
    }
  }

  /// Indices begin, begin + step, ... below end, along one axis.
  View slice(std::size_t axis, Index begin, Index end, Index step = 1) const {
    if (begin < 0 || begin > end || end > shape_[checked_axis("View::slice", axis)] || step < 1) {
      detail::fail("View::slice",
                   {begin, " to ", end, " by ", step, " does not fit axis ", axis, " of shape ", shape_});
    }
    View part = *this;
    part.shape_[axis] = begin == end ? 0 : (end - begin - 1) / step + 1;
    if (part.shape_[axis] > 1) part.strides_[axis] *= step;
    if (!part.empty()) part.data_ += begin * strides_[axis];
    return part;
  }

  View reverse(std::size_t axis) const {
    View reversed = *this;
    reversed.strides_[checked_axis("View::reverse", axis)] *= -1;
    if (!empty()) reversed.data_ += (shape_[axis] - 1) * strides_[axis];
    return reversed;
  }

  /// Axis i of the result is axis order[i] of this view.
  View permute(const Shape<Rank>& order) const {
    View permuted = *this;
    std::array<bool, Rank> used{};
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      const auto from = static_cast<std::size_t>(order[axis]);
      if (from >= Rank || std::exchange(used[from], true)) {
        detail::fail("View::permute", {"order ", order, " must name each axis of shape ", shape_, " once"});
      }
      permuted.shape_[axis] = shape_[from];
      permuted.strides_[axis] = strides_[from];
    }
    return permuted;
  }

  /// Swaps the last two axes.
  View transpose() const requires(Rank >= 2) {
    View swapped = *this;
    std::swap(swapped.shape_[Rank - 2], swapped.shape_[Rank - 1]);
    std::swap(swapped.strides_[Rank - 2], swapped.strides_[Rank - 1]);
    return swapped;
  }

  /// The same elements in another shape. It never copies: strides that do not allow it are an error.
  template <std::size_t To>
  View<T, To> reshape(const Index (&sizes)[To]) const {
    return reshape(std::to_array(sizes));
  }
  template <std::size_t To>
  View<T, To> reshape(const Shape<To>& target) const {
    if (detail::checked_size("View::reshape", target) != size()) {
      detail::fail("View::reshape", {"shape ", shape_, " and shape ", target, " differ in their number of elements"});
    }
    Shape<To> strides = detail::contiguous_strides(target);
    if (!empty() && !detail::find_reshape_strides(shape_, strides_, target, strides)) {
      detail::fail("View::reshape", {"shape ", shape_, " with strides ", strides_, " cannot be seen as ", target,
                                     "; copy it into a Tensor first"});
    }
    return {data_, target, strides};
  }

  /// Repeats axes of size 1, and adds leading axes, as NumPy does. Elements then alias, so the result is read-only.
  template <std::size_t To>
  requires(To >= Rank) View<const T, To> broadcast(const Index (&sizes)[To])
  const { return broadcast(std::to_array(sizes)); }
  template <std::size_t To>
  requires(To >= Rank) View<const T, To> broadcast(const Shape<To>& target)
  const {
    Shape<To> strides{};
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      if (shape_[axis] == 1) continue;
      if (shape_[axis] != target[To - Rank + axis]) {
        detail::fail("View::broadcast", {"shape ", shape_, " does not broadcast to ", target});
      }
      strides[To - Rank + axis] = strides_[axis];
    }
    return {data_, target, strides};
  }

  /// Adds leading axes of size 1, up to rank To.
  template <std::size_t To>
  requires(To >= Rank) View<T, To> with_rank()
  const {
    View<T, To> lifted;
    lifted.data_ = data_;
    lifted.shape_.fill(1);
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      lifted.shape_[To - Rank + axis] = shape_[axis];
      lifted.strides_[To - Rank + axis] = strides_[axis];
    }
    return lifted;
  }

  void fill(Scalar value) const requires(!std::is_const_v<T>) {
    detail::copy_elements(*this, View<const T, 0>(&value, {}).broadcast(shape_));
  }

  /// A contiguous copy with another element type.
  template <class To>
  Tensor<To, Rank> cast() const {
    return Tensor<To, Rank>(*this);
  }

  /// The same memory as an Eigen matrix. Eigen reads a zero stride as "default", so broadcast views are refused.
  detail::MatrixMap<T> matrix() const requires(Rank == 2) {
    for (std::size_t axis = 0; axis < 2; ++axis) {
      if (!empty() && shape_[axis] > 1 && strides_[axis] <= 0) {
        detail::fail("View::matrix", {"Eigen needs positive strides, and shape ", shape_, " has ", strides_,
                                      "; copy it into a Tensor first"});
      }
    }
    const Index inner = !empty() && shape_[1] > 1 ? strides_[1] : 1;
    const Index outer = !empty() && shape_[0] > 1 ? strides_[0] : shape_[1] * inner;
    return {data_, shape_[0], shape_[1], {outer, inner}};
  }

  /// The same memory as one flat Eigen array.
  detail::ArrayMap<T> array() const {
    if (!is_contiguous()) {
      detail::fail("View::array",
                   {"shape ", shape_, " with strides ", strides_, " is not contiguous; copy it into a Tensor first"});
    }
    return {data_, size()};
  }

 private:
  template <class, std::size_t>
  friend class View;

  std::size_t checked_axis(const char* function, std::size_t axis) const {
    if (axis >= Rank) detail::fail(function, {"shape ", shape_, " has no axis ", axis});
    return axis;
  }

  T* data_ = nullptr;
  Shape<Rank> shape_{};
  Shape<Rank> strides_{};
};

}  // namespace attile
