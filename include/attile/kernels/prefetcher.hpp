// Requests memory ahead of its use, a few lines at a time from inside a kernel's loops, so that waiting for it
// overlaps with arithmetic. A burst would only stall the core until its miss queue drained.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "attile/runtime/compiler.hpp"
#include "attile/runtime/scratch.hpp"

namespace attile::kernels {

class Prefetcher {
 public:
  struct Run {
    std::uintptr_t begin, end;
  };

  /// Runs past the capacity, which with no storage is none, are not requested.
  Prefetcher(Run* storage, Index capacity)
      : first_(storage), limit_(storage ? storage + capacity : nullptr), next_(storage), end_(storage) {}

  void clear() {
    next_ = end_ = first_;
    bytes_ = 0;
  }

  /// Queues `count` rows of `bytes` that are `step` apart.
  ATTILE_NOINLINE void add(const std::byte* first, Index step, Index count, Index bytes) {
    if (std::abs(step) < bytes + detail::cache_line && count > 0) {  // no line lies between the rows
      if (step < 0) first += step * (count - 1);
      bytes += std::abs(step) * (count - 1);
      count = 1;
    }
    for (Index row = 0; row < count && bytes > 0 && end_ != limit_; ++row) {
      const auto begin = reinterpret_cast<std::uintptr_t>(first + row * step);
      *end_ = {begin & -line, begin + static_cast<std::uintptr_t>(bytes)};

      bytes_ += bytes;
      // The first line of each later page goes at once, so that the page walks overlap.
      for (Index offset = page; offset < bytes && offset <= 8 * page; offset += page)
        detail::prefetch(first + row * step + offset);
      ++end_;
    }
  }

  bool is_idle() const { return next_ == end_; }

  /// Each tick requests this many bytes, on average. A Product ticks once in `steps` of its depth.
  void set_pace(Index bytes, Index steps = 1) {
    pace_ = bytes;
    steps_ = steps;
  }
  /// The pace at which `ticks` ticks request so many eighths of all that was queued.
  void spread(Index eighths, Index ticks, Index steps = 1) {
    set_pace(bytes_ * eighths / 8 / std::max<Index>(ticks, 1) + 1, steps);
  }
  Index steps_for_each_tick() const { return steps_; }

  ATTILE_INLINE void tick() {
    for (Index credit = credit_ + pace_; next_ != end_; ++next_) {
      std::uintptr_t at = next_->begin;
      const std::uintptr_t end = next_->end;
      for (; credit > 0 && at < end; at += line, credit -= Index{line}) {
        detail::prefetch(reinterpret_cast<const void*>(at));  // NOLINT(performance-no-int-to-ptr): may precede the row
      }
      if (at < end) {
        next_->begin = at;
        credit_ = credit;
        return;
      }
    }
  }

 private:
  static constexpr Index page = 4096;

  static constexpr std::uintptr_t line = detail::cache_line;
  Run *first_, *limit_, *next_, *end_;
  Index pace_ = 0, credit_ = 0;
  Index bytes_ = 0;  // queued since clear()

  Index steps_ = 1;
};

/// The same for loops that wait on memory, where any gap in the requests is time lost, and so is any instruction.
class RowPrefetcher {
 public:
  static constexpr Index tick_lines = 4, tick_bytes = tick_lines * detail::cache_line;

  /// Rows with no line between them are requested as one or more parts, each strictly in order, which sets the CPU's
  /// own prefetcher going. A loop keeps a copy of this in registers, and ticks for every tick_bytes that it reads, or
  /// more often. A slow pace asks for some lines again.
  struct Stream {
    std::uintptr_t at, pace, part_bytes;

    template <Index Parts>
    ATTILE_INLINE void tick() {
      ATTILE_UNROLL
      for (std::uintptr_t line = 0; line < tick_lines; ++line)
        request(at + line % Parts * part_bytes + line / Parts * detail::cache_line);
      at += pace;
    }
  };

  /// With nothing to stream, a stream stays on its own lines.
  RowPrefetcher(const std::byte* first, Index step, Index rows, Index bytes)
      : stream{reinterpret_cast<std::uintptr_t>(this), 0, 0},
        row_(reinterpret_cast<std::uintptr_t>(first)),
        step_(step),
        rows_(rows),
        bytes_(bytes + (((Index(row_) | step) & (detail::cache_line - 1)) != 0 ? detail::cache_line - 1 : 0)) {}

  /// For so many passes over the current rows, which take so many ticks in all. Streams the rows if those cover them.
  template <Index Parts>
  void spread_over(Index passes, Index ticks) {
    passes_ = passes;
    const Index span = rows_ * step_;
    if (span <= 0 || step_ >= bytes_ + detail::cache_line || span > ticks * tick_bytes) return;
    const auto part_bytes = std::uint32_t(span / Parts);
    stream = {row_, (part_bytes + std::uint32_t(ticks) - 1) / std::uint32_t(ticks), part_bytes};
    rows_ = 0;
  }

  bool has_rows() const { return rows_ > 0; }

  /// Other rows are requested whole, as the loop comes to so many of its own.
  ATTILE_INLINE void request_rows(Index count) {
    for (credit_ += count; rows_ > 0 && credit_ > 0;
         credit_ -= passes_, --rows_, row_ += static_cast<std::uintptr_t>(step_)) {
      for (Index offset = 0; offset < bytes_; offset += detail::cache_line) request(row_ + std::uintptr_t(offset));
    }
  }

  Stream stream;

 private:
  ATTILE_INLINE static void request(std::uintptr_t address) {
    detail::prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr): may pass the rows
  }

  std::uintptr_t row_;
  Index step_, rows_, bytes_, passes_ = 1, credit_ = 0;
};

}  // namespace attile::kernels
