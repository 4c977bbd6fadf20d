#include <gmock/gmock.h>

#include <attile/reference/training.hpp>

#include "support/backends.hpp"
#include "training/small_run.hpp"

namespace attile::test {
namespace {

/// Any struct that names its parts can be trained. These sizes leave a part of a vector, and of a chunk.
struct TwoLayers {
  Linear small{3, 5, {}, 1}, large{257, 259, {}, 2};

  static void members(auto& self, auto&& visit) {
    visit("small", self.small);
    visit("large", self.large);
  }
};

void randomise(TwoLayers& layers, std::uint64_t seed, double bound = 1) {
  for_each_parameter(layers, [&](const std::string& /*name*/, Parameter& parameter) {
    parameter.assign(uniform<double>(parameter.shape(), seed = detail::mix_bits(seed + 1), -bound, bound));
  });
}

Eigen::ArrayXd as_array(const TwoLayers& layers) {
  const Tensor<double, 1> all = flattened(layers);
  return all.array();
}

TEST(AdamW, FollowsTheFormulaWithClipping) {
  for (const Precision precision : {Precision::float32, Precision::float64}) {
    for_each_backend([&] {
      TwoLayers model;
      convert_parameters(model, precision);
      TwoLayers gradients = model;
      AdamW optimizer(model, {.beta1 = 0.8, .beta2 = 0.95, .epsilon = 1e-3, .weight_decay = 0.3, .max_norm = 50});
      reference::AdamW plain{.beta1 = 0.8, .beta2 = 0.95, .epsilon = 1e-3, .weight_decay = 0.3};
      Eigen::ArrayXd weights = as_array(model);
      for (const double bound : {0.1, 9.0, 0.5, 2.0}) {  // norms of about 7, 670, 37 and 150
        randomise(gradients, std::uint64_t(10 * bound), bound);
        const Eigen::ArrayXd gradient = 0.5 * as_array(gradients);
        plain.step(weights, reference::clipped(gradient, 50), 0.02);
        const Update update = optimizer.step(model, gradients, 0.02, 0.5);
        EXPECT_TRUE(update.applied());
        EXPECT_NEAR(update.gradient_norm / gradient.matrix().norm(), 1, 1e-13);
        EXPECT_EQ(largest(flattened(gradients)), 0);
      }
      const Tolerance allowed = precision == Precision::float32 ? tolerance<float>(0.2) : tolerance<double>(1);
      EXPECT_TRUE(is_close(flattened(model), as_tensor(weights), allowed));
      EXPECT_EQ(optimizer.state.steps, 4);
    });
  }
}

TEST(AdamW, CanSpareVectorsFromDecay) {
  TwoLayers model, gradients = make_gradients(model);
  randomise(model, 1);
  const TwoLayers before = model;
  EXPECT_TRUE(AdamW(model, {.weight_decay = 1, .decay_vectors = false}).step(model, gradients, 0.5).applied());
  EXPECT_TRUE(same_bits(model.small.bias.values(), before.small.bias.values()));
  EXPECT_EQ(model.small.weight.values()(1, 2), before.small.weight.values()(1, 2) / 2);
}

TEST(AdamW, GivesTheSameBitsOnAnyThreads) {
  const auto run = [](const Threading& threading) {
    TwoLayers model, gradients;
    AdamW optimizer(model, {.max_norm = 1});
    for (const std::uint64_t seed : {1U, 2U}) {
      randomise(gradients, seed);
      EXPECT_TRUE(optimizer.step(model, gradients, 0.1, 1, threading).applied());
    }
    return flattened(model);
  };
  BackwardsExecutor executor(5);
  EXPECT_TRUE(same_bits(run({.threads = 2}), run({.threads = 1})));
  EXPECT_TRUE(same_bits(run({.executor = &executor}), run({.threads = 1})));
}

TEST(AdamW, ReportsABadGradientAndChangesNothing) {
  using Limits = std::numeric_limits<float>;
  TwoLayers model, gradients;
  AdamW optimizer(model);
  ASSERT_TRUE(optimizer.step(model, gradients, 0.1).applied());
  const Tensor<double, 1> weights = flattened(model), state = flattened(optimizer.state);
  for_each_backend([&] {
    for (const float bad : {Limits::quiet_NaN(), -Limits::infinity(), 1e30F}) {
      for (const Index at : {0, 257 * 259 - 1}) {
        randomise(gradients, 1);
        gradients.large.weight.view<float>().data()[at] = bad;
        EXPECT_EQ(optimizer.step(model, gradients, 0.1).problem,
                  std::string("the gradient of \"large.weight\" is ") +
                      (detail::is_finite(bad) ? "too large to square" : "not finite"));
        EXPECT_TRUE(same_bits(flattened(model), weights));
        EXPECT_TRUE(same_bits(flattened(optimizer.state), state));
        EXPECT_TRUE(same_bits(flattened(gradients), Tensor<double, 1>(weights.shape())));
      }
    }
  });
}

TEST(AdamW, ClipsAGradientWhoseSquareNoFloatHolds) {
  TwoLayers model, gradients = make_gradients(model);
  gradients.small.bias.view<float>()(0, 0) = 1e30F;
  const Update update = AdamW(model, {.max_norm = 1}).step(model, gradients, 0.1);
  EXPECT_EQ(update.gradient_norm, double{1e30F});
  EXPECT_FLOAT_EQ(model.small.bias.values()(0, 0), -0.1F);
}

TEST(AdamW, RefusesBadArguments) {
  TwoLayers model, gradients, other;
  AdamW optimizer(model);
  const auto step = [&](TwoLayers& given, double rate) {
    return [&, rate] { std::ignore = optimizer.step(model, given, rate); };
  };
  EXPECT_TRUE(is_refused([&] { AdamW(model, {.beta2 = 1}); }, {"AdamW", "beta2 is 1"}));
  EXPECT_TRUE(is_refused([&] { AdamW(model, {.epsilon = 0}); }, {"epsilon is 0"}));
  EXPECT_TRUE(is_refused([&] { AdamW(model, {.max_norm = -1}); }, {"max_norm is -1"}));
  EXPECT_TRUE(is_refused(step(gradients, std::nan("")), {"AdamW::step", "learning_rate is nan"}));
  EXPECT_TRUE(is_refused(step(model, 1), {"the model itself"}));
  other.small = Linear(3, 6);
  EXPECT_TRUE(is_refused(step(other, 1), {"gradients has \"small.weight\" [6, 3]", "[5, 3]"}));
  other.small.bias = {};
  EXPECT_TRUE(is_refused(step(other, 1), {"gradients has 3 parameters"}));
  convert_parameters(gradients, Precision::float64);
  EXPECT_TRUE(is_refused(step(gradients, 1), {"another precision"}));
  convert_parameters(other, Precision::bfloat16);
  EXPECT_TRUE(is_refused([&] { AdamW{other}; }, {"small.weight", "convert_parameters"}));
  EXPECT_TRUE(same_bits(flattened(model), flattened(TwoLayers())));
}

TEST(Schedule, WarmsUpAsIn2017) {
  const Schedule schedule = warmup_schedule(512);
  for (const Index step : {1, 1000, 4000, 4001, 100'000}) {
    const double expected = std::pow(512, -0.5) * std::min(std::pow(step, -0.5), double(step) * std::pow(4000, -1.5));
    EXPECT_NEAR(schedule(step) / expected, 1, 1e-14);
  }
  EXPECT_EQ(Schedule(0.25)(7), 0.25);
  EXPECT_TRUE(is_refused([&] { schedule(0); }, {"warmup_schedule", "step is 0"}));
  EXPECT_TRUE(is_refused([] { warmup_schedule(512, 0); }, {"warmup_steps is 0"}));
}

TEST(Xavier, GivesAVarianceOfTwoOverTheFans) {
  const Tensor<double, 2> weights = TwoLayers().large.weight.values<double>();
  EXPECT_NEAR(weights.array().square().mean() * (257 + 259) / 2, 1, 0.015);  // 4 standard errors
  EXPECT_LE(largest(weights), std::sqrt(6.0 / (257 + 259)));
}

}  // namespace
}  // namespace attile::test
