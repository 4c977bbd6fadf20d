#include <attile/reference/training.hpp>

#include "support/allocations.hpp"
#include "support/backends.hpp"
#include "training/small_run.hpp"

namespace attile::test {
namespace {

constexpr float minus_inf = -std::numeric_limits<float>::infinity();

/// Every fourth is ignored.
Tensor<Index, 2> some_targets(Index batch, Index tokens, Index classes) {
  Tensor<Index, 2> targets({batch, tokens});
  for (Index i = 0; i < targets.size(); ++i)
    targets.data()[i] = i % 4 == 3 ? no_target : (i * 37 + classes - 1) % classes;
  return targets;
}

struct Formula {
  Loss loss;
  Tensor<double, 3> gradient;
};

Formula by_formula(const Tensor<double, 3>& logits, const Tensor<double, 3>& teacher, const Tensor<Index, 2>& targets,
                   const Distillation& how, const LossOptions& options) {
  Formula result{{}, Tensor<double, 3>(logits.shape())};
  const Index classes = logits.shape(2);
  for (Index i = 0; i < targets.size(); ++i) {
    if (targets.data()[i] == no_target) continue;
    const Eigen::ArrayXd row = Eigen::ArrayXd::Map(logits.data() + i * classes, classes);
    const auto hard = reference::cross_entropy(row, targets.data()[i], options.label_smoothing);
    const auto soft =
        reference::distillation_loss(row, Eigen::ArrayXd::Map(teacher.data() + i * classes, classes), how.temperature);
    result.loss += {std::lerp(soft.value, hard.value, how.hard_weight), 1};
    for (Index c = 0; c < classes; ++c) {
      result.gradient.data()[i * classes + c] =
          options.gradient_scale * std::lerp(soft.gradient(c), hard.gradient(c), how.hard_weight);
    }
  }
  return result;
}

template <class T>
void expect_losses_follow_the_formula() {
  const LossOptions options{.label_smoothing = 0.1, .gradient_scale = 0.5};
  for (const Index classes : {1, 2, 7, 15, 16, 17, 33, 1025, 5000}) {
    const Tensor<T, 3> logits = uniform<double>({2, 3, classes}, 1, -6, 6).cast<T>();
    const Tensor<float, 3> teacher = uniform<float>({2, 3, classes}, 2, -6, 6);
    const Tensor<Index, 2> targets = some_targets(2, 3, classes);
    for (const Distillation how : {Distillation{1, 1}, Distillation{2.5, 0}, Distillation{0.5, 0.3}}) {
      SCOPED_TRACE(testing::Message() << classes << " classes, hard weight " << how.hard_weight);
      const Formula expected =
          by_formula(logits.template cast<double>(), teacher.cast<double>(), targets, how, options);
      for_each_backend([&] {
        Tensor<T, 3> gradient = logits;  // in place
        const bool is_hard = how.hard_weight == 1;
        const Loss loss = is_hard ? cross_entropy_backward(gradient, gradient, targets, options)
                                  : distillation_backward(gradient, gradient, teacher, targets, how, options);
        EXPECT_EQ(loss.count, 5);
        EXPECT_NEAR(loss.sum, expected.loss.sum, 16 * epsilon<Accumulator<T>> * (expected.loss.sum + 5));
        EXPECT_TRUE(is_close(gradient, expected.gradient, tolerance<T>(1)));
        EXPECT_EQ(loss.sum, is_hard ? cross_entropy(logits, targets, options).sum
                                    : distillation_loss(logits, teacher, targets, how, options).sum);
      });
    }
  }
}

TEST(Losses, FollowTheFormulaInFloat) { expect_losses_follow_the_formula<float>(); }
TEST(Losses, FollowTheFormulaInDouble) { expect_losses_follow_the_formula<double>(); }
TEST(Losses, FollowTheFormulaInBf16) { expect_losses_follow_the_formula<bf16>(); }

TEST(Losses, GradientsMatchFiniteDifferences) {
  Tensor<double, 3> logits = randn<double>({1, 4, 9}, 1), gradient(logits.shape()), slopes(logits.shape());
  const Tensor<float, 3> teacher = randn<float>({1, 4, 9}, 2);
  const Tensor<Index, 2> targets = some_targets(1, 4, 9);
  const auto loss = [&] {
    return distillation_backward(gradient, logits, teacher, targets, {3, 0.4}, {.label_smoothing = 0.2}).sum;
  };
  for (Index i = 0; i < logits.size(); ++i) {
    const double value = std::exchange(logits.data()[i], logits.data()[i] + 1e-5), above = loss();
    logits.data()[i] = value - 1e-5;
    slopes.data()[i] = (above - loss()) / 2e-5;
    logits.data()[i] = value;
  }
  loss();
  EXPECT_TRUE(is_close(gradient, slopes, {.absolute = 1e-8}));
}

TEST(Losses, TakeEigenMatricesOfEitherOrder) {
  Eigen::MatrixXf logits(2, 3), gradient(2, 3);
  logits << 0, 0, 0, std::log(2.0F), 0, 0;
  const Loss loss = cross_entropy_backward(gradient, logits, Tensor<Index, 1>({2}, {2, 0}));
  EXPECT_NEAR(loss.mean(), std::log(6.0) / 2, 1e-6);
  EXPECT_TRUE(is_close(gradient, Tensor<double, 2>({2, 3}, {1 / 3., 1 / 3., -2 / 3., -0.5, 0.25, 0.25})));
}

TEST(Losses, IgnoredTokensAndRuledOutClassesAreAbsent) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const Tensor<float, 3> logits({1, 2, 3}, {1e30F, minus_inf, 1e30F, nan, nan, nan});
  const Tensor<float, 3> teacher({1, 2, 3}, {0, minus_inf, minus_inf, nan, nan, nan});
  const Tensor<Index, 2> targets({1, 2}, {0, 1});
  const Tensor<float, 3> expected({1, 2, 3}, {-0.5, 0, 0.5, 0, 0, 0});
  for_each_backend([&] {
    auto gradient = full<float>({1, 2, 3}, nan);
    EXPECT_DOUBLE_EQ(cross_entropy_backward(gradient, logits, targets, {.ignored = 1}).mean(), std::log(2.0));
    EXPECT_TRUE(is_close(gradient, expected, exact));
    EXPECT_DOUBLE_EQ(distillation_backward(gradient, logits, teacher, targets, {}, {.ignored = 1}).mean(),
                     std::log(2.0));
    EXPECT_TRUE(is_close(gradient, expected, exact));
    EXPECT_TRUE(detail::is_nan(cross_entropy(logits, targets).sum));
  });
  EXPECT_EQ(cross_entropy(logits, full<Index>({1, 2}, no_target)).mean(), 0);
  EXPECT_EQ(cross_entropy(Tensor<float, 3>({2, 0, 3}), Tensor<Index, 2>({2, 0})).count, 0);
}

TEST(Losses, GiveTheSameBitsOnAnyThreadsAndAllocateNothingOnceWarm) {
  const Tensor<float, 3> logits = randn<float>({7, 41, 300}, 1);
  const Tensor<Index, 2> targets = some_targets(7, 41, 300);
  Tensor<float, 3> expected(logits.shape()), gradient(logits.shape());
  const double sum = cross_entropy_backward(expected, logits, targets, {.threads = 1}).sum;
  BackwardsExecutor executor(5);
  for (const LossOptions options : {LossOptions{.threads = 2}, LossOptions{.executor = &executor}}) {
    EXPECT_EQ(cross_entropy_backward(gradient, logits, targets, options).sum, sum);
    EXPECT_TRUE(same_bits(gradient, expected));
    EXPECT_EQ(bytes_allocated_by([&] { cross_entropy_backward(gradient, logits, targets, options); }), 0);
  }
}

TEST(Losses, RefuseBadArgumentsAndWriteNothing) {
  Tensor<float, 3> logits = randn<float>({1, 2, 3}, 1), out({1, 2, 3}), wide({1, 2, 4});
  const Tensor<Index, 2> targets({1, 2}, {0, 1});
  EXPECT_TRUE(is_refused(
      [&] {
        cross_entropy_backward(out, logits, Tensor<Index, 2>({1, 2}, {0, 3}));
      },
      {"cross_entropy_backward", "at [0, 1] is 3", "[1, 2, 3]"}));
  EXPECT_TRUE(is_refused([&] { cross_entropy(logits, Tensor<Index, 2>({1, 2}, {-1, 0})); }, {"is -1"}));
  EXPECT_TRUE(is_refused([&] { cross_entropy(logits, Tensor<Index, 2>({2, 1})); }, {"targets is [2, 1]"}));
  EXPECT_TRUE(is_refused([&] { cross_entropy_backward(wide, logits, targets); }, {"out is [1, 2, 4]"}));
  EXPECT_TRUE(
      is_refused([&] { cross_entropy(logits, targets, {.label_smoothing = 1.5}); }, {"label_smoothing is 1.5"}));
  EXPECT_TRUE(is_refused([&] { distillation_loss(logits, wide, targets); }, {"teacher is [1, 2, 4]"}));
  EXPECT_TRUE(is_refused([&] { distillation_loss(logits, logits, targets, {0}); }, {"temperature is 0"}));
  EXPECT_TRUE(is_refused([&] { distillation_backward(out, logits, out, targets); }, {"overlaps teacher"}));
  EXPECT_EQ(largest(out), 0);
}

}  // namespace
}  // namespace attile::test
