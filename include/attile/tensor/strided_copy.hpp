// The loop behind every copy and cast: any strides, in the order that suits memory.
#pragma once

#include <cstring>
#include <utility>

#include "attile/tensor/shape.hpp"

namespace attile::detail {

struct CopyAxis {
  Index size = 1, to = 0, from = 0;  // and the two strides
};

/// Orders axes by the destination's stride, shortest first, and joins those that are one run on both sides.
/// If the source runs along another axis than the first, that one comes second.
inline void plan_copy(CopyAxis* axes, std::size_t rank) {
  const auto key = [](Index size, Index stride) {
    return size == 1 || stride == 0 ? std::numeric_limits<Index>::max() : std::abs(stride);
  };
  for (std::size_t sorted = 1; sorted < rank; ++sorted) {
    for (std::size_t i = sorted; i > 0 && key(axes[i].size, axes[i].to) < key(axes[i - 1].size, axes[i - 1].to); --i) {
      std::swap(axes[i], axes[i - 1]);
    }
  }
  std::size_t last = 0;
  for (std::size_t next = 1; next < rank; ++next) {
    const CopyAxis axis = std::exchange(axes[next], {});
    if (axis.to == axes[last].to * axes[last].size && axis.from == axes[last].from * axes[last].size) {
      axes[last].size *= axis.size;
    } else {
      axes[++last] = axis;
    }
  }
  for (std::size_t i = 2; i < rank && std::abs(axes[0].from) > 1; ++i) {
    if (key(axes[i].size, axes[i].from) < key(axes[1].size, axes[1].from)) std::swap(axes[i], axes[1]);
  }
}

template <class To, class From>
void copy_run(To* __restrict to, const From* __restrict from, Index count) {
  if constexpr (std::is_same_v<To, From>) {
    std::memcpy(static_cast<void*>(to), from, static_cast<std::size_t>(count) * sizeof(To));
  } else {
    constexpr Index block = 16;  // at -O2, g++ vectorises only loops of a known length
    for (; count >= block; count -= block, to += block, from += block) {
      for (Index i = 0; i < block; ++i) to[i] = element_cast<To>(from[i]);
    }
    for (Index i = 0; i < count; ++i) to[i] = element_cast<To>(from[i]);
  }
}

template <class To, class From>
void copy_plane(To* to, const From* from, CopyAxis rows, CopyAxis columns) {
  if (columns.to == 1 && columns.from == 1) {
    for (Index row = 0; row < rows.size; ++row) copy_run(to + row * rows.to, from + row * rows.from, columns.size);
    return;
  }
  // A transpose goes in tiles, so that each cache line is used up before it is evicted.
  const bool transposes = rows.size > 1 && std::abs(rows.from) < std::abs(columns.from);
  const Index height = 64, width = transposes ? 16 : columns.size;
  for (Index top = 0; top < rows.size; top += height) {
    for (Index left = 0; left < columns.size; left += width) {
      const Index bottom = std::min(top + height, rows.size), right = std::min(left + width, columns.size);
      for (Index row = top; row < bottom; ++row) {
        for (Index column = left; column < right; ++column) {
          to[row * rows.to + column * columns.to] = element_cast<To>(from[row * rows.from + column * columns.from]);
        }
      }
    }
  }
}

template <class To, class From>
void copy_axes(To* to, const From* from, const CopyAxis* axes, std::size_t rank) {  // NOLINT(misc-no-recursion)
  if (rank == 2) return copy_plane(to, from, axes[1], axes[0]);
  const CopyAxis outer = axes[rank - 1];
  for (Index i = 0; i < outer.size; ++i) copy_axes(to + i * outer.to, from + i * outer.from, axes, rank - 1);
}

/// Unchecked: the views have one shape and do not overlap.
template <class ToView, class FromView>
void copy_elements(const ToView& to, const FromView& from) {
  if (to.empty()) return;
  std::array<CopyAxis, std::max<std::size_t>(ToView::rank, 2)> axes{};
  for (std::size_t axis = 0; axis < ToView::rank; ++axis) {
    axes[axis] = {to.shape()[axis], to.strides()[axis], from.strides()[axis]};
  }
  plan_copy(axes.data(), axes.size());
  copy_axes(to.data(), from.data(), axes.data(), axes.size());
}

}  // namespace attile::detail
