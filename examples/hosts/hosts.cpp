// A program that has a thread pool already lends it to attile, whose own pool then never starts.
#include <attile/attile.hpp>
#include <iostream>

#include "openmp_executor.hpp"
#include "tbb_executor.hpp"

int main() {
  const auto q = attile::randn<float>({1, 8, 256, 64}, /*seed=*/1);
  const auto k = attile::randn<float>({1, 8, 256, 64}, 2);
  const auto v = attile::randn<float>({1, 8, 256, 64}, 3);
  const auto on_one_thread = attile::attention(q, k, v, {.causal = true, .threads = 1});

  std::atomic<int> differences = 0;
  const auto attend_on = [&](attile::Executor& executor) {
    const auto out = attile::attention(q, k, v, {.causal = true, .executor = &executor});
    if (!std::equal(out.begin(), out.end(), on_one_thread.begin())) ++differences;
  };

  // One call over all of the host's threads, and then four calls from within its own tasks.
  OpenMpExecutor openmp;
  attend_on(openmp);
#pragma omp parallel for
  for (int request = 0; request < 4; ++request) attend_on(openmp);

  TbbExecutor one_tbb;
  attend_on(one_tbb);
  tbb::parallel_for(0, 4, [&](int /*request*/) { attend_on(one_tbb); });

  std::cout << "Ten calls on " << openmp.threads() << " threads of OpenMP and " << one_tbb.threads()
            << " of oneTBB: " << differences << " differ in any bit from the call on one thread.\n";
  return differences == 0 ? 0 : 1;
}
