// Arrays laid out in unusual ways, between pages that fault when touched.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <memory>

#include "attile/tensor/tensor.hpp"

namespace attile::test {

struct Layout {
  Shape<4> order{0, 1, 2, 3};  ///< the axes, outermost first
  Shape<4> gaps{};             ///< unused elements after each step along an axis
  Shape<4> signs{1, 1, 1, 1};  ///< -1 reverses an axis, and 0 repeats one slice along it
  bool touches_end = true;     ///< which guard page the array touches
};

/// Readable memory with a guard page on each side. Until written, it reads as NaN in every element type.
class Pages {
 public:
  explicit Pages(Index bytes) : size_(static_cast<std::size_t>(detail::round_up(bytes, Index(page_)))) {
    void* start = mmap(nullptr, size_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    begin_ = static_cast<std::byte*>(start) + page_;
    if (size_ > 0 && mprotect(begin_, size_, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    poison(begin_, size_);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(begin_ - page_, size_ + 2 * page_); }

  std::byte* begin() const { return begin_; }
  std::byte* end() const { return begin_ + size_; }
  static void poison(void* data, std::size_t bytes) { std::memset(data, 0xFF, bytes); }
  bool is_all_poison() const { return std::count(begin(), end(), std::byte{0xFF}) == Index(size_); }

 private:
  std::size_t page_ = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::size_t size_;
  std::byte* begin_ = nullptr;
};

template <class T>
struct Guarded {
  std::shared_ptr<Pages> pages;
  View<T, 4> view;

  Guarded(const Shape<4>& shape, const Layout& layout) {
    Shape<4> strides{};
    Index extent = 1;
    Index origin = 0;
    for (std::size_t place = 4; place-- > 0;) {
      const auto axis = static_cast<std::size_t>(layout.order[place]);
      const Index steps = std::max<Index>(shape[axis] - 1, 0);
      strides[axis] = layout.signs[axis] * (extent + layout.gaps[axis]);
      extent += steps * std::abs(strides[axis]);
      origin -= steps * std::min<Index>(strides[axis], 0);
    }
    if (detail::checked_size("Guarded", shape) == 0) extent = origin = 0;
    pages = std::make_shared<Pages>(extent * Index(sizeof(T)));
    T* first = layout.touches_end ? reinterpret_cast<T*>(pages->end()) - extent : reinterpret_cast<T*>(pages->begin());
    view = {first + origin, shape, strides};
  }

  template <class From>
  Guarded(const Tensor<From, 4>& values, const Layout& layout) : Guarded(values.shape(), layout) {
    const From* next = values.data();
    detail::for_each_index(values.shape(), [&](const Shape<4>& at) { view(at) = element_cast<T>(*next++); });
  }

  /// Whether nothing was written between the elements. It erases them.
  bool gaps_are_untouched() const {
    detail::for_each_index(view.shape(), [&](const Shape<4>& at) { Pages::poison(&view(at), sizeof(T)); });
    return pages->is_all_poison();
  }
};

}  // namespace attile::test
