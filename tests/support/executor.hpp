// A host's pool, for tests of any thread count on any machine.
#pragma once

#include "attile/runtime/executor.hpp"

namespace attile::test {

/// Runs the tasks on the caller, last first, while claiming any number of threads.
class BackwardsExecutor : public Executor {
 public:
  explicit BackwardsExecutor(int threads) : threads_(threads) {}
  int threads() const override { return threads_; }
  void parallel_for(int count, TaskRef task) override {
    ++calls;
    while (count-- > 0) task(count);
  }

  int calls = 0;

 private:
  int threads_;
};

}  // namespace attile::test
