// Runs attile on OpenMP's threads.
#pragma once

#include <omp.h>

#include <attile/runtime/executor.hpp>

class OpenMpExecutor final : public attile::Executor {
 public:
  /// Within a parallel region, the other threads are busy already.
  int threads() const override { return omp_in_parallel() ? 1 : omp_get_max_threads(); }

  /// The team keeps its usual size, since OpenMP may end and start threads whenever that changes.
  void parallel_for(int count, attile::TaskRef task) override {
#pragma omp parallel for schedule(static, 1)
    for (int index = 0; index < count; ++index) task(index);
  }
};
