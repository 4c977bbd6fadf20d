// Runs attile on the oneTBB arena of whichever thread calls it.
#pragma once

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <attile/runtime/executor.hpp>

class TbbExecutor final : public attile::Executor {
 public:
  int threads() const override { return tbb::this_task_arena::max_concurrency(); }

  void parallel_for(int count, attile::TaskRef task) override {
    // Every task must run, even if the caller's group is cancelled.
    tbb::task_group_context uncancelled(tbb::task_group_context::isolated);
    // While it waits, this thread must take up none of the host's tasks: they would run in attile's rounding mode.
    tbb::this_task_arena::isolate([&] { tbb::parallel_for(0, count, task, tbb::simple_partitioner(), uncancelled); });
  }
};
