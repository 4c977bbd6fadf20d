// Requests memory ahead of its use, a few lines at a time from inside a kernel's loops, so that waiting for it
// overlaps with arithmetic. A burst would only stall the core until its miss queue drained.
#pragma once

#include "attile/runtime/compiler.hpp"
#include "attile/runtime/scratch.hpp"

namespace attile::kernels {

class Prefetcher {
 public:
  struct Run {
    std::uintptr_t begin, end;
  };

  /// Runs past the capacity are not requested.
  Prefetcher(Run* storage, Index capacity)
      : first_(storage), limit_(storage + capacity), next_(storage), end_(storage) {}

  void clear() {
    next_ = end_ = first_;
    lines_ = 0;
  }

  /// Queues `count` rows of `bytes` that are `step` apart.
  ATTILE_NOINLINE void add(const std::byte* first, Index step, Index count, Index bytes) {
    if (step == bytes || step == 0) {
      bytes += step * (count - 1);
      count = std::min<Index>(count, 1);
    }
    for (Index row = 0; row < count && bytes > 0 && end_ != limit_; ++row) {
      const auto begin = reinterpret_cast<std::uintptr_t>(first + row * step);
      *end_ = {begin & -line, begin + static_cast<std::uintptr_t>(bytes)};
      lines_ += static_cast<Index>((end_->end - end_->begin + line - 1) / line);
      ++end_;
    }
  }

  bool is_idle() const { return next_ == end_; }
  /// How many lines were queued since clear().
  Index lines() const { return lines_; }
  void set_lines_for_each_tick(Index lines) { pace_ = static_cast<std::uintptr_t>(lines) * line; }

  ATTILE_INLINE void tick() {
    for (std::uintptr_t budget = pace_; next_ != end_; ++next_) {
      std::uintptr_t at = next_->begin;
      const std::uintptr_t stop = std::min(at + budget, next_->end);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a line's start may lie before its object
      for (; at < stop; at += line, budget -= line) detail::prefetch(reinterpret_cast<const void*>(at));
      next_->begin = at;
      if (at < next_->end) return;
    }
  }

 private:
  static constexpr std::uintptr_t line = detail::cache_line;
  Run *first_, *limit_, *next_, *end_;
  std::uintptr_t pace_ = 0;
  Index lines_ = 0;
};

}  // namespace attile::kernels
