// Runs attile's tasks on PyTorch's own threads. They spin after each of its operators, so a second pool would have to
// share the cores with them.
#pragma once

#include <dlfcn.h>

#include <attile/runtime/executor.hpp>

namespace attile::python {

/// The OpenMP runtime that the process has already loaded. Linking to one could bring in a second, so this looks up the
/// function that g++ turns `#pragma omp parallel` into, which LLVM's and Intel's runtimes also have.
class HostOpenMp final : public Executor {
 public:
  explicit HostOpenMp(int threads) : threads_(threads) {}

  static bool is_loaded() { return Runtime().is_whole(); }

  int threads() const override { return threads_; }

  /// Starts the whole team however few the tasks, because libgomp ends the threads that a smaller team leaves out.
  void parallel_for(int count, TaskRef task) override {
    static const Runtime runtime;
    auto share = [&] {
      for (int index = runtime.thread(); index < count; index += runtime.team_size()) task(index);
    };
    runtime.parallel([](void* erased) { (*static_cast<decltype(share)*>(erased))(); }, &share,
                     static_cast<unsigned>(threads_), /*flags=*/0);
  }

 private:
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  struct Runtime {
    using Parallel = void(void (*)(void*), void*, unsigned threads, unsigned flags);
    Parallel* parallel = find<Parallel>("GOMP_parallel");
    int (*thread)() = find<int()>("omp_get_thread_num");
    int (*team_size)() = find<int()>("omp_get_num_threads");

    bool is_whole() const { return parallel && thread && team_size; }
  };

  int threads_;
};

}  // namespace attile::python
