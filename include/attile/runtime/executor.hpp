// The interface through which attile runs on a host's threads.
#pragma once

#include <concepts>

namespace attile {

/// A borrowed callable that takes an index. Unlike std::function, it never allocates.
class TaskRef {
 public:
  template <std::invocable<int> Task>
  TaskRef(const Task& task)
      : task_(&task), call_([](const void* erased, int index) { (*static_cast<const Task*>(erased))(index); }) {}

  void operator()(int index) const { call_(task_, index); }

 private:
  const void* task_;
  void (*call_)(const void*, int);
};

/// Derive from this and set Options::executor to run on your own pool.
class Executor {
 public:
  virtual ~Executor() = default;

  /// How many tasks can run at once, counting the caller if it takes part.
  virtual int threads() const = 0;

  /// Runs task(0) ... task(count - 1) and returns when all have. They may run in any order, on any threads, even one
  /// after another on the caller's: no task waits for another, and none throws.
  virtual void parallel_for(int count, TaskRef task) = 0;
};

/// The thread settings of a call that takes no Options.
struct Threading {
  int threads = 0;               ///< at most this many; 0 for the default
  Executor* executor = nullptr;  ///< the host's pool; with one, ours never starts
};

}  // namespace attile
