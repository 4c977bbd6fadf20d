// Inputs far from the usual in one size, and an infinity that a query sees.
#include <gtest/gtest.h>

#include <limits>

#include "attile/attile.hpp"
#include "problem.hpp"
#include "support/backends.hpp"

namespace attile::test {
namespace {

template <class T>
void expect_visible_infinity_is_the_same_in_any_tasks() {
  const auto q = randn<T>({1, 1, 768, 32}, 1);
  const auto k = randn<T>({1, 1, 768, 32}, 2);
  auto v = randn<T>({1, 1, 768, 32}, 3);
  v(0, 0, 5, 0) = std::numeric_limits<T>::infinity();
  BackwardsExecutor executor(16);  // many threads make for small tasks
  const Tensor<float, 4> whole = attention(q, k, v, {.causal = true, .scale = 30, .threads = 1}).template cast<float>();
  const Tensor<float, 4> cut =
      attention(q, k, v, {.causal = true, .scale = 30, .executor = &executor}).template cast<float>();
  const auto same = whole.array() == cut.array() || (whole.array().isNaN() && cut.array().isNaN());
  EXPECT_TRUE(same.all());
  EXPECT_TRUE(std::isfinite(whole(0, 0, 4, 0)));
  EXPECT_FALSE(std::isfinite(whole(0, 0, 5, 0)));
}

TEST(Unusual, AVisibleInfinityGivesTheSameInAnyTasks) {
  for_each_backend([] {
    expect_visible_infinity_is_the_same_in_any_tasks<float>();
    expect_visible_infinity_is_the_same_in_any_tasks<bf16>();
  });
}

TEST(Unusual, AVeryLongDimAgreesWithTheFormula) {
  const auto k = randn<double>({1, 1, 70, 4099}, 1);
  const auto v = randn<double>({1, 1, 70, 4099}, 2);
  for (const Index queries : {1, 12, 101}) {
    const auto q = randn<double>({1, 1, queries, 4099}, 3);
    const Tensor<double, 4> expected = reference::attention(q, k, v);
    for_each_backend([&] {
      const Tensor<double, 4> out = attention(q, k, v);
      EXPECT_LT((out.array() - expected.array()).abs().maxCoeff(), 64 * std::numeric_limits<double>::epsilon());
    });
  }
}

TEST(Unusual, ADimPastTheLimitIsRefused) {
  const float one = 1;
  const View<const float, 4> huge(&one, {1, 1, 1, Index{1} << 58}, {0, 0, 0, 0});
  EXPECT_THROW(attention_weights(huge, huge), std::invalid_argument);
}

TEST(Unusual, ATemporaryMatrixServesAsABias) {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Identity(5, 5);
  const Eigen::MatrixXf named = 3 * x;
  const Options from_expression{.bias = 3 * x};
  EXPECT_EQ(attention(x, x, x, from_expression), attention(x, x, x, {.bias = named}));
}

}  // namespace
}  // namespace attile::test
