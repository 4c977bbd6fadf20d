// Runs numbered tasks on our pool or the host's.
#pragma once

#include <exception>

#include "attile/runtime/cpu_count.hpp"
#include "attile/runtime/executor.hpp"
#include "attile/runtime/scratch.hpp"
#include "attile/runtime/thread_pool.hpp"

namespace attile::detail {

/// The least work, in multiply-adds, that is worth a thread: about 3 microseconds. A byte from memory counts as 4.
inline constexpr double work_for_a_thread = 4e5;

inline void check_threading(const char* function, const Threading& threading) {
  if (threading.threads < 0) fail(function, {"threads is ", threading.threads, ", but must not be negative"});
}

/// The threads of one call, and their scratch memory. That is all lent by the caller, and for every thread that
/// the settings allow, so that which threads take part never decides whether a later call allocates.
class Team {
 public:
  explicit Team(const Threading& threading, Index bytes_for_each_thread = 0)
      : executor_(threading.executor),
        size_(size_for(threading)),
        stride_(cache_line + round_up(bytes_for_each_thread, cache_line)),
        scratch_(size_ * stride_) {}

  /// The most threads that these settings allow.
  static int size_for(const Threading& threading) {
    if (threading.threads == 1) return 1;
    if (!threading.executor && threading.threads == 0) return default_threads();
    const int most = threading.executor ? threading.executor->threads() : std::max(default_threads(), available_cpus());
    return std::clamp(most, 1, threading.threads ? std::min(threading.threads, max_threads) : max_threads);
  }

  int size() const { return size_; }

  /// How many threads this many multiply-adds are worth.
  int threads_for(double work) const {
    return static_cast<int>(std::clamp(work / work_for_a_thread, 1.0, 1.0 * size_));
  }

  /// Calls task(index, scratch) for each index below `tasks`, under FloatModeScope. Each thread starts on its own
  /// run of indices, which keeps neighbours in one cache, and then helps with the others'. The first exception stops
  /// the rest and is rethrown here.
  template <class Task>
  void run(Index tasks, double work, const Task& task) {
    run(tasks, threads_for(work), &task, [](const void* erased, Index index, std::byte* scratch) {
      (*static_cast<const Task*>(erased))(index, scratch);
    });
  }

 private:
  using Call = void (*)(const void*, Index, std::byte*);
  struct Share {
    std::atomic<Index> next;
    Index end;
  };

  std::byte* memory_of(int thread) const { return scratch_.data() + thread * stride_; }

  ATTILE_NOINLINE void run(Index tasks, int threads, const void* task, Call call) {
    if (threads > 1 && !executor_) ThreadPool::instance().reserve(size_);
    if (tasks < threads) threads = static_cast<int>(tasks);
    if (threads <= 1) {
      const FloatModeScope mode;
      for (Index index = 0; index < tasks; ++index) call(task, index, memory_of(0) + cache_line);
      return;
    }
    for (int thread = 0; thread < threads; ++thread) {
      new (memory_of(thread)) Share{{tasks * thread / threads}, tasks * (thread + 1) / threads};
    }
    std::atomic<bool> failed{false};
    std::exception_ptr error;
    const auto work = [&](int thread) {
      const FloatModeScope mode;
      try {
        for (int turn = 0; turn < threads; ++turn) {
          Share& share = *std::launder(reinterpret_cast<Share*>(memory_of((thread + turn) % threads)));
          while (share.next.load(std::memory_order_relaxed) < share.end && !failed.load(std::memory_order_relaxed)) {
            const Index index = share.next.fetch_add(1, std::memory_order_relaxed);
            if (index < share.end) call(task, index, memory_of(thread) + cache_line);
          }
        }
      } catch (...) {
        if (!failed.exchange(true)) error = std::current_exception();
      }
    };
    executor_ ? executor_->parallel_for(threads, work) : ThreadPool::instance().parallel_for(threads, work);
    if (error) std::rethrow_exception(error);
  }

  Executor* executor_;
  int size_;
  Index stride_;  // a thread's Share, then its scratch
  Scratch scratch_;
};

}  // namespace attile::detail
