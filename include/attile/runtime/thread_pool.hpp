// The default executor.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#if defined(__unix__) || defined(__APPLE__)
#include <pthread.h>
#endif

#include "attile/runtime/compiler.hpp"
#include "attile/runtime/cpu_count.hpp"
#include "attile/runtime/executor.hpp"

namespace attile::detail {

/// Workers have a mailbox each and no queue. A caller borrows the idle ones, works beside them, and takes back any
/// offer that was not picked up. So it never waits for a sleeping thread, and calls may be nested or concurrent.
///
/// Workers run the code of the shared library that started them, and must end with it. So each library has its own
/// pool.
class ATTILE_HIDDEN ThreadPool {
 public:
  static ThreadPool& instance() {
    static constinit ThreadPool pool;  // never destroyed, so a call after shutdown still runs, alone
    static const Lifetime lifetime(pool);
    return pool;
  }

  /// Starts workers until `threads` can work together. If the system refuses, calls make do with fewer.
  void reserve(int threads) {
    if (workers_.load(std::memory_order_relaxed) < threads - 1) grow(threads - 1);
  }

  void parallel_for(int count, TaskRef task) {
    Worker* borrowed = nullptr;
    int index = 1;
    for (Worker* worker = first_.load(std::memory_order_acquire); worker && index < count; worker = worker->next) {
      if (worker->is_borrowed.exchange(true, std::memory_order_acquire)) continue;
      worker->next_borrowed = std::exchange(borrowed, worker);
      worker->task = &task;
      worker->index = index++;
      worker->post(offered);
    }
    for (task(0); index < count; ++index) task(index);
    while (Worker* worker = borrowed) {
      borrowed = worker->next_borrowed;
      if (worker->state.load(std::memory_order_relaxed) == offered && worker->take_offer(idle)) task(worker->index);
      for (int turn = 0; worker->state.load(std::memory_order_acquire) != idle; ++turn) {
        turn < turns_before_yield ? relax_cpu() : std::this_thread::yield();
      }
      worker->is_borrowed.store(false, std::memory_order_release);
    }
  }

 private:
  // Waking a thread takes tens of microseconds, so a worker stays up across the gap between a model's calls.
  static constexpr std::chrono::microseconds spin_time{200};
  static constexpr int turns_before_yield = 2000;
  static constexpr int callers_frames = 2560;             // bytes
  enum State : int { idle, offered, running, stopping };  // NOLINT(performance-enum-size): a futex

  struct Worker {
    // The mailbox is one cache line, and the only one that passes between the two cores.
    alignas(128) std::atomic<int> state{running};
    int index = 0;
    const TaskRef* task = nullptr;

    alignas(128) std::atomic<bool> is_borrowed{false};
    Worker* next_borrowed = nullptr;
    Worker* next = nullptr;
    std::thread thread;

    bool take_offer(State then) {
      int expected = offered;
      return state.compare_exchange_strong(expected, then, std::memory_order_acq_rel);
    }
    void post(State news) {
      state.store(news);
      state.notify_one();
    }
    void serve() {
      schedule_as_main_thread();
      state.store(idle, std::memory_order_release);
      for (auto awake_until = std::chrono::steady_clock::now() + spin_time;;) {
        const int seen = state.load(std::memory_order_acquire);
        if (seen == stopping) return;
        if (seen == offered && take_offer(running)) {
          // What a task reads first lies in the caller's frames, just above `task`. Asked for together, those lines
          // cross between the cores in the time of one.
          const auto* frames = reinterpret_cast<const char*>(task);
          for (int offset = 0; offset < callers_frames; offset += 64) prefetch(frames + offset);
          (*task)(index);
          state.store(idle, std::memory_order_release);
        } else if (std::chrono::steady_clock::now() < awake_until) {
          relax_cpu();
          continue;
        } else {
          state.wait(idle);
        }
        awake_until = std::chrono::steady_clock::now() + spin_time;
      }
    }
  };

  struct Lifetime {
    explicit Lifetime(ThreadPool& served) : pool(served) {
#if defined(__unix__) || defined(__APPLE__)
      // A child of fork has none of the threads: it abandons their records and starts its own.
      pthread_atfork(nullptr, nullptr, [] {
        ThreadPool& child = instance();
        child.abandoned_ = child.first_.exchange(nullptr);
        child.workers_ = 0;
        child.growing_ = false;
      });
#elif defined(_WIN32)
      keep_this_module_loaded();
#endif
    }
#if !defined(_WIN32)  // there, a DLL's destructors hold a lock that a thread needs in order to end
    ~Lifetime() { pool.stop(); }
#endif
    ThreadPool& pool;
  };

  ATTILE_COLD void grow(int workers) {
    if (growing_.exchange(true)) return;
    for (; workers_ < workers; ++workers_) {
      Worker* worker = nullptr;
      try {
        worker = new Worker;
        worker->thread = std::thread([worker] { worker->serve(); });
      } catch (const std::bad_alloc&) {
        delete worker;
        break;  // the next call tries again
      } catch (const std::exception&) {
        delete worker;
        workers_ = workers;  // don't ask again on every call
        break;
      }
      // A starting thread may allocate, which must not fall in a later call.
      while (worker->state.load(std::memory_order_acquire) != idle) std::this_thread::yield();
      worker->next = first_;
      first_ = worker;
    }
    growing_ = false;
  }

  /// Joins the idle workers, which lets a shared library be unloaded. Records stay, as a caller may be reading them.
  ATTILE_COLD void stop() {
    growing_ = true;
    for (Worker* worker = first_; worker; worker = worker->next) {
      if (worker->is_borrowed.exchange(true)) continue;
      worker->post(stopping);
      worker->thread.join();
    }
  }

  std::atomic<Worker*> first_{nullptr};
  std::atomic<int> workers_{0};
  std::atomic<bool> growing_{false};
#if defined(__unix__) || defined(__APPLE__)
  Worker* abandoned_ = nullptr;  // kept so that leak checkers see no leak
#endif
};

}  // namespace attile::detail
