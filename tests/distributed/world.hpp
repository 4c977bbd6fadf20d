// What the tests across ranks share. Every rank makes the whole problem from the same seed, and checks its own part.
// Cases use EXPECT alone: a rank that left one early would leave the others waiting.
#pragma once

#include <random>

#include "attile/attention/integer_products.hpp"
#include "attile/attile.hpp"
#include "attile/distributed.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {

using distributed::Partition;

/// All the ranks that were started.
const distributed::Communicator& world();
inline int my_rank() { return world().rank(); }
inline int ranks() { return world().size(); }
inline bool is_last_rank() { return my_rank() == ranks() - 1; }

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  Index from(Index least, Index most) { return std::uniform_int_distribution<Index>(least, most)(engine_); }
  bool one_in(Index chances) { return from(1, chances) == 1; }
  std::uint64_t seed() { return engine_(); }

  /// Even, zigzag, or uneven runs that leave some ranks with nothing.
  Partition partition(Index tokens);
  /// Any mix of the options, for sequences with these many keys. With `arrays`, perhaps a mask and a bias too.
  Options options(Index heads, Index queries, const std::vector<Index>& keys, bool arrays);

 private:
  std::mt19937_64 engine_;
};

/// The formula, in float64, on one rank.
Tensor<double, 4> oracle(const Tensor<double, 4>& q, const Tensor<double, 4>& k, const Tensor<double, 4>& v,
                         const Options& options);

/// For values from -1 to 1. Over bf16 queries, the weights may be rounded to bf16.
template <Element T>
Tolerance allowed_for() {
  Tolerance allowed = tolerance<T>(1);
  if (std::is_same_v<T, bf16>) allowed.absolute += epsilon<bf16> / 2;
  return allowed;
}

template <Element T>
Tensor<T, 4> values_of(const Shape<4>& shape, std::uint64_t seed) {
  return uniform<float>(shape, seed, -1, 1).template cast<T>();
}

}  // namespace attile::test
