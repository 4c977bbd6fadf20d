// Shows that the pool's workers take part in calls. It needs no GoogleTest.
#pragma once

#include <functional>
#include <thread>

#include "attile/attention/attention.hpp"

namespace attile::test {

/// Makes calls until a worker has run on_worker() within one. Returns false if none does in about a minute.
inline bool a_worker_takes_part(const std::function<void()>& on_worker = [] {}) {
  std::atomic<bool> seen{false};
  const auto note = [&, caller = std::this_thread::get_id()](float score, int, int, int query, int key) {
    if (std::this_thread::get_id() != caller && !seen.exchange(true)) on_worker();
    if (query == 0 && key == 0 && !seen) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return score;
  };
  const Tensor<float, 3> x({4, 150, 32});
  for (int turn = 0; turn < 3000 && !seen; ++turn) attention(x, x, x, {.score_rule = note});
  return seen;
}

}  // namespace attile::test
