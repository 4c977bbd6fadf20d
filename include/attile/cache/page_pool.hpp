// Equal pages of memory with counted references. A page never moves, and a freed one is kept for the next append.
#pragma once

#include <memory>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "attile/cache/cache_options.hpp"
#include "attile/runtime/scratch.hpp"

namespace attile::detail {

using Page = std::int32_t;

/// Makes room for `size` elements, so that adding them cannot throw, and still grows by doubling.
template <class T>
void make_room(std::vector<T>& list, Index size) {
  if (Index(list.capacity()) < size) list.reserve(std::max(static_cast<std::size_t>(size), 2 * list.capacity()));
}

class PagePool {
 public:
  PagePool(Index page_bytes, Index byte_limit)
      : page_bytes_(page_bytes),
        max_pages_(std::min<Index>((byte_limit ? byte_limit : Window::unbounded) / page_bytes,
                                   std::numeric_limits<Page>::max())) {}

  Index size() const { return Index(addresses_.size()); }
  Index in_use() const { return size() - Index(free_.size()); }
  std::byte* const* addresses() const { return addresses_.data(); }
  std::byte* address(Page page) const { return addresses()[page]; }
  std::int32_t& references(Page page) { return references_.data()[page]; }

  Index max_pages() const { return max_pages_; }

  void check_limit(const char* function, Index count) const {
    if (count <= max_pages_ - in_use()) return;
    fail<CacheFull>(function, {count, " more pages of ", page_bytes_, " bytes, beside the ", in_use(),
                               " in use, would pass the memory limit, which allows ", max_pages_});
  }

  /// After this, `count` pages can be taken; they must be within the limit. If it throws, nothing that shows changed.
  void reserve(Index count) {
    const Index missing = count - Index(free_.size());
    if (missing <= 0) return;
    // Slabs grow with the pool, so that a large one is in huge pages and few allocations.
    const Index pages =
        std::min(std::max(missing, std::min(size() / 2, max_spare_bytes / page_bytes_)), max_pages_ - size());
    make_room(addresses_, size() + pages);
    make_room(references_, size() + pages);
    make_room(free_, size() + pages);
    make_room(slabs_, Index(slabs_.size()) + 1);
    slabs_.push_back(allocate(pages * page_bytes_));
    const Index first = size();
    for (Index i = 0; i < pages; ++i) {
      addresses_.push_back(slabs_.back().get() + i * page_bytes_);
      references_.push_back(0);
      free_.push_back(static_cast<Page>(first + pages - 1 - i));  // taken from the back, so in order of address
    }
  }

  Page take() {
    const Page page = free_.back();
    free_.pop_back();
    references(page) = 1;
    return page;
  }
  void release(Page page) {
    if (--references(page) == 0) free_.push_back(page);
  }

 private:
  static constexpr Index huge_page = Index{2} << 20;
  static constexpr Index max_spare_bytes = Index{64} << 20;

  struct Free {
    std::align_val_t alignment;
    void operator()(std::byte* slab) const { ::operator delete(slab, alignment); }
  };
  using Slab = std::unique_ptr<std::byte, Free>;

  static Slab allocate(Index bytes) {
    const auto alignment = static_cast<std::align_val_t>(bytes >= huge_page ? huge_page : cache_line);
    Slab slab(static_cast<std::byte*>(::operator new(static_cast<std::size_t>(bytes), alignment)), {alignment});
#if defined(__linux__)
    if (bytes >= huge_page) madvise(slab.get(), static_cast<std::size_t>(bytes & -huge_page), MADV_HUGEPAGE);  // a hint
#endif
    return slab;
  }

  Index page_bytes_, max_pages_;
  std::vector<Slab> slabs_;
  std::vector<std::byte*> addresses_;
  std::vector<std::int32_t> references_;
  std::vector<Page> free_;
};

}  // namespace attile::detail
