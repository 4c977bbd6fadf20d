// Splits [batch, heads, tokens, dim] into runs of tokens, and gives them to a kernel on every thread.
#pragma once

#include "attile/kernels/positions.hpp"
#include "attile/positions/positions.hpp"
#include "attile/runtime/parallel.hpp"
#include "attile/tensor/elementwise.hpp"

namespace attile::detail::inline ATTILE_BUILD {

template <class Job>
void for_each_run(kernels::RunKernel<Job> kernel, const Job& job, const TokenPositions& position_of, double work,
                  const Threading& threading) {
  const Index batch = job.x.shape[0], tokens = job.x.shape[2];
  const Index row_bytes = round_up(job.x.shape[3] * std::max<Index>(job.x.element_bytes, 4), cache_line);
  // A run's angles fit in L1, and it holds whole vectors of tokens, in case they lie by columns.
  const Index longest = std::clamp<Index>(32768 / row_bytes & -16, 16, TokenRun::longest);
  Team team(threading, 2 * longest * (row_bytes + 2 * cache_line));
  const Index length = std::min(longest, ceil_div(batch * tokens, team.threads_for(work)));
  const Index runs = ceil_div(tokens, length);
  team.run(batch * runs, work, [&](Index task, std::byte* scratch) {
    const Index first = task % runs * length;
    TokenRun run{task / runs, first, std::min(length, tokens - first), {}};
    for (Index i = 0; i < run.count; ++i) run.positions.data()[i] = position_of(run.sequence, first + i);
    kernel(job, run, scratch);
  });
}

}  // namespace attile::detail::inline ATTILE_BUILD
