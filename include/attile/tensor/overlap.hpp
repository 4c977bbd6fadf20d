// Whether views share memory. Interleaved views, such as column slices of one buffer, are told apart exactly.
#pragma once

#include <numeric>

#include "attile/tensor/any_view.hpp"

namespace attile::detail {

/// The bytes that a View or AnyView covers. It borrows the view's shape, so it is for arguments only.
class Footprint {
 public:
  static constexpr std::size_t max_rank = 8;

  Footprint(const AnyView& view) : Footprint(view.data, view.element_bytes, view.shape, view.strides, 1) {}
  template <class T, std::size_t Rank>
  Footprint(const View<T, Rank>& view) : Footprint(view.data(), sizeof(T), view.shape(), view.strides(), sizeof(T)) {}

  MessagePart shape() const { return {shape_, rank}; }
  Index steps(std::size_t axis) const { return shape_[axis] - 1; }
  Index stride(std::size_t axis) const { return std::abs(strides_[axis]) * unit_; }

  std::size_t rank;
  Index element_bytes;
  bool empty;
  std::uintptr_t first, last;  // the lowest and the highest byte

 private:
  template <std::size_t Rank>
  Footprint(const void* data, Index bytes, const Shape<Rank>& shape, const Shape<Rank>& strides, Index unit)
      : rank(Rank),
        element_bytes(bytes),
        empty(bytes == 0),
        first(reinterpret_cast<std::uintptr_t>(data)),
        last(first + static_cast<std::uintptr_t>(bytes - 1)),
        shape_(shape.data()),
        strides_(strides.data()),
        unit_(unit) {
    static_assert(Rank <= max_rank);
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      const Index span = (shape[axis] - 1) * strides[axis] * unit;
      first += static_cast<std::uintptr_t>(std::min<Index>(span, 0));
      last += static_cast<std::uintptr_t>(std::max<Index>(span, 0));
      empty = empty || shape[axis] == 0;
    }
  }

  const Index* shape_;
  const Index* strides_;
  Index unit_;
};

/// The distances that can be walked with up to so many steps of each stride.
class Walks {
 public:
  void add(Index stride, Index steps) {
    if (stride == 0 || steps == 0) return;
    std::size_t place = count_++;
    for (; place > 0 && legs_[place - 1].stride > stride; --place) legs_[place] = legs_[place - 1];
    legs_[place] = {stride, steps, 0};
  }

  /// Exact, except that it answers yes where the strides are so tangled that the search runs long.
  bool reaches(Index distance) {
    join_legs();
    Index divisor = 0;  // of every distance that the longer strides walk; the shorter must make up the remainder
    for (std::size_t leg = count_; leg-- > 0 && distance >= 0;) {
      divisor = std::gcd(divisor, legs_[leg].stride);
      if (distance % divisor > legs_[leg].shorter_reach) return false;
    }
    return distance >= 0 && search(count_, distance);
  }

 private:
  struct Leg {
    Index stride, steps;
    Index shorter_reach;  // the farthest that the shorter strides go
  };

  /// Folds a leg into the one before it where together they leave no gap.
  void join_legs() {
    std::size_t kept = 0;
    Index reach = 0;
    for (std::size_t next = 0; next < count_; ++next) {
      const Leg leg = legs_[next];
      Leg& before = legs_[kept > 0 ? kept - 1 : 0];
      if (kept > 0 && leg.stride <= before.stride * (before.steps + 1) && leg.stride % before.stride == 0) {
        before.steps += leg.stride / before.stride * leg.steps;
      } else {
        legs_[kept++] = {leg.stride, leg.steps, reach};
      }
      reach += leg.stride * leg.steps;
    }
    count_ = kept;
  }

  bool search(std::size_t legs, Index distance) {  // NOLINT(misc-no-recursion): one level a leg
    if (legs == 0) return distance == 0;
    const Leg& leg = legs_[legs - 1];
    for (Index steps = std::min(leg.steps, distance / leg.stride); steps >= 0; --steps) {
      const Index rest = distance - steps * leg.stride;
      if (rest > leg.shorter_reach) break;
      if (--patience_ < 0 || search(legs - 1, rest)) return true;
    }
    return false;
  }

  std::array<Leg, 2 * Footprint::max_rank + 1> legs_{};  // shortest stride first
  std::size_t count_ = 0;
  int patience_ = 1 << 20;
};

/// Whether a walk up from a's first byte can meet a walk down from b's last.
inline bool walks_meet(const Footprint& a, const Footprint& b) {
  Walks walks;
  walks.add(1, a.element_bytes + b.element_bytes - 2);
  for (std::size_t axis = a.rank; axis-- > 0;) walks.add(a.stride(axis), a.steps(axis));
  for (std::size_t axis = b.rank; axis-- > 0;) walks.add(b.stride(axis), b.steps(axis));
  return walks.reaches(static_cast<Index>(b.last - a.first));
}

/// Whether some byte belongs to both views.
inline bool overlap(const Footprint& a, const Footprint& b) {
  return a.first <= b.last && b.first <= a.last && !a.empty && !b.empty && walks_meet(a, b);
}

/// Whether two indices name the same element. Of the axes where they differ, take one with the longest stride:
/// steps along it must be undone by steps, either way, along the others.
inline bool overlaps_itself(const Footprint& view) {
  for (std::size_t axis = 0; axis < view.rank && !view.empty; ++axis) {
    if (view.steps(axis) == 0) continue;
    const Index stride = view.stride(axis);
    const auto is_shorter = [&](std::size_t other) { return other != axis && view.stride(other) <= stride; };
    Index reach = 0;
    for (std::size_t other = 0; other < view.rank; ++other) {
      if (is_shorter(other)) reach += view.stride(other) * view.steps(other);
    }
    if (reach < stride) continue;
    Walks walks;
    walks.add(stride, view.steps(axis) - 1);
    for (std::size_t other = 0; other < view.rank; ++other) {
      if (is_shorter(other)) walks.add(view.stride(other), 2 * view.steps(other));
    }
    if (walks.reaches(reach - stride)) return true;
  }
  return false;
}

/// Whether two views are the same elements in the same order, so that an elementwise call can work in place.
inline bool same_elements(const AnyView& a, const AnyView& b) {
  return a.data == b.data && a.element_bytes == b.element_bytes && a.shape == b.shape && a.strides == b.strides;
}

/// Refuses an output that overlaps itself, or the named input.
inline void check_distinct(const char* function, const Footprint& out) {
  if (overlaps_itself(out))
    fail(function, {"out ", out.shape(), " overlaps itself: its strides give two indices the same element"});
}
inline void check_apart(const char* function, const Footprint& out, const char* name, const Footprint& input) {
  if (overlap(out, input)) fail(function, {"out ", out.shape(), " overlaps ", name, " ", input.shape(), " in memory"});
}

}  // namespace attile::detail
