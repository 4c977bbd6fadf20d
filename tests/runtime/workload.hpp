// Calls large enough to use several threads, with their answers from one thread.
#pragma once

#include "attile/attile.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define ATTILE_TEST_SANITIZED
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define ATTILE_TEST_SANITIZED
#endif

namespace attile::test {

struct Workload {
  Tensor<float, 4> q, k, v, expected;

  Workload(Index queries, Index keys)
      : q(randn<float>({1, 4, queries, 32}, 1)),
        k(randn<float>({1, 2, keys, 32}, 2)),
        v(randn<float>({1, 2, keys, 32}, 3)),
        expected(attention(q, k, v, {.causal = true, .threads = 1})) {}

  testing::AssertionResult is_right(const Threading& threading = {}) const {
    const Options options{.causal = true, .threads = threading.threads, .executor = threading.executor};
    return same_bits(attention(q, k, v, options), expected);
  }
};

/// One call with many queries, and one with few.
struct Workloads {
  Workload many{150, 150}, few{1, 4200};

  testing::AssertionResult are_right(const Threading& threading = {}) const {
    const testing::AssertionResult first = many.is_right(threading);
    return first ? few.is_right(threading) : first;
  }
};

}  // namespace attile::test
