// Sizes and strides, without the data.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>

#include "attile/tensor/error.hpp"

namespace attile {

template <std::size_t Rank>
using Shape = std::array<Index, Rank>;

namespace detail {

/// The number of elements. Refuses negative sizes, and counts whose bytes would overflow.
template <std::size_t Rank>
Index checked_size(const char* function, const Shape<Rank>& shape) {
  constexpr Index limit = std::numeric_limits<Index>::max() / 16;
  Index product = 1;
  bool empty = false;
  for (const Index size : shape) {
    if (size < 0) fail(function, {"shape ", shape, " has a negative size"});
    const bool surely_fits = (size | product) >> 29 == 0;
    if (!surely_fits && size > limit / product) fail(function, {"shape ", shape, " has too many elements"});
    empty = empty || size == 0;
    product *= std::max<Index>(size, 1);
  }
  return empty ? 0 : product;
}

template <std::size_t Rank>
Shape<Rank> contiguous_strides(const Shape<Rank>& shape) {
  Shape<Rank> strides{};
  Index stride = 1;
  for (std::size_t axis = Rank; axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

/// Strides that read a view's elements, in order, as `target`, which has as many. False if none can.
template <std::size_t From, std::size_t To>
bool find_reshape_strides(const Shape<From>& shape, const Shape<From>& strides, const Shape<To>& target,
                          Shape<To>& found) {
  // From the last axis back, deal each evenly spaced run of elements out to target axes.
  std::size_t axis = From;
  Index run = 1;
  Index stride = 1;
  for (std::size_t next = To; next-- > 0;) {
    while (run % target[next] != 0) {
      if (shape[--axis] == 1) continue;
      if (run == 1) stride = strides[axis];
      if (strides[axis] != run * stride) return false;
      run *= shape[axis];
    }
    found[next] = stride;
    run /= target[next];
    stride *= target[next];
  }
  return true;
}

/// Calls visit(index) for every index of the shape, the last axis fastest.
template <std::size_t Rank, class Visit>
void for_each_index(const Shape<Rank>& shape, Visit&& visit) {
  for (const Index size : shape) {
    if (size == 0) return;
  }
  for (Shape<Rank> index{};;) {
    visit(static_cast<const Shape<Rank>&>(index));
    std::size_t axis = Rank;
    for (; axis > 0 && ++index[axis - 1] == shape[axis - 1]; --axis) index[axis - 1] = 0;
    if (axis == 0) return;
  }
}

}  // namespace detail
}  // namespace attile
