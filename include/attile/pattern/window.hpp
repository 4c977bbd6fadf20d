// A sliding window: how far from its own position a query sees.
#pragma once

#include "attile/tensor/error.hpp"

namespace attile {

namespace detail::sparse {
struct EarlierKeys;
}  // namespace detail::sparse

class Window {
 public:
  /// No limit on a side. Larger sizes mean the same.
  static constexpr Index unbounded = Index{1} << 60;

  /// Every key.
  constexpr Window() = default;

  /// The n keys that end at the query's own position.
  static Window last(Index n) {
    if (n < 1) detail::fail("Window::last", {"n is ", n, ", but it counts the query's own position, so is at least 1"});
    return {n - 1, 0};
  }
  /// The query's own position and `radius` keys on each side.
  static Window around(Index radius) {
    if (radius < 0) detail::fail("Window::around", {"radius is ", radius, ", but must not be negative"});
    return {radius, radius};
  }
  /// The query's own position, `left` keys before it and `right` keys after it.
  static Window between(Index left, Index right) {
    if (left < 0 || right < 0) {
      detail::fail("Window::between", {"left is ", left, " and right is ", right,
                                       ", but neither may be negative; Window::unbounded lifts a limit"});
    }
    return {left, right};
  }
  /// The same window, except that the sequence's first n keys never slide out of it.
  Window keeping_first(Index n) const {
    if (n < 0) detail::fail("Window::keeping_first", {"n is ", n, ", but must not be negative"});
    Window kept = *this;
    kept.first_ = capped(n);
    return kept;
  }

  Index left() const { return left_; }
  Index right() const { return right_; }
  Index first() const { return first_; }
  bool operator==(const Window&) const = default;

 private:
  friend detail::sparse::EarlierKeys;

  Window(Index left, Index right) : left_(capped(left)), right_(capped(right)) {}
  static Index capped(Index size) { return size < unbounded ? size : unbounded; }

  Index left_ = unbounded;
  Index right_ = unbounded;
  Index first_ = 0;
};

}  // namespace attile
