#include "attile/tensor/random.hpp"

#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

/// Kolmogorov and Smirnov's statistic, times sqrt(n). A true sample passes 1.95 once in a thousand.
double distance_from(double (*distribution)(double), Tensor<double, 1> sample) {
  std::sort(sample.begin(), sample.end());
  const auto n = static_cast<double>(sample.size());
  double distance = 0;
  for (Index i = 0; i < sample.size(); ++i) {
    distance = std::max(distance, std::abs(distribution(sample(i)) - (static_cast<double>(i) + 0.5) / n));
  }
  return distance * std::sqrt(n);
}

TEST(Random, HasTheRightDistributions) {
  const auto normal = [](double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; };
  const auto even = [](double x) { return (x + 1) / 4; };
  EXPECT_LT(distance_from(normal, randn<double>({200'000}, 1)), 1.95);
  EXPECT_LT(distance_from(even, uniform<double>({200'000}, 1, -1, 3)), 1.95);
}

TEST(Random, NeighboursAndSeedsAreUnrelated) {
  const Index n = 100'000;
  const auto a = randn<double>({n + 1}, 0), b = randn<double>({n}, 1);
  const double three_sigma = 3 / std::sqrt(double(n));
  EXPECT_NEAR((a.array().head(n) * a.array().tail(n)).mean(), 0, three_sigma);
  EXPECT_NEAR((a.array().head(n) * b.array()).mean(), 0, three_sigma);
}

TEST(Random, ASeedGivesTheSameNumbersEverywhere) {
  EXPECT_TRUE(same_bits(randn<double>({3}, 1),
                        Tensor<double, 1>({3}, {0x1.a6dcfaea0c3bfp-2, -0x1.4609cc67c7644p-1, 0x1.67c3f1052f0a6p+0})));
  EXPECT_TRUE(
      same_bits(uniform<double>({2}, 1, -1, 2), Tensor<double, 1>({2}, {0x1.3fce809299487p+0, 0x1.dff86ad88d7f8p-4})));
  const auto flat = randn<double>({15}, 7);
  EXPECT_TRUE(same_bits(randn<bf16>(Shape<2>{3, 5}, 7), flat.reshape({3, 5}).cast<bf16>()));
}

TEST(Random, UniformNeverReachesItsUpperEnd) {
  for (const bf16 value : uniform<bf16>({5000}, 1)) ASSERT_TRUE(float(value) >= 0 && float(value) < 1);
  EXPECT_TRUE(is_refused([] { uniform<float>({1}, 1, 2, 1); }, {"uniform", "low 2", "high 1"}));
  EXPECT_TRUE(is_refused([] { uniform<bf16>({1}, 1, 1.001, 1.002); }, {"element type"}));
}

}  // namespace
}  // namespace attile::test
