// Products in 16-bit integers: close to float64, and with the same promises about what is hidden.
#include "attile/attention/integer_products.hpp"

#include "generator.hpp"

namespace attile::test {
namespace {

bool rounds_to_integers() { return int16_products().integer_loops(active_isa()) != nullptr; }

Problem in_integers(Problem p) {
  p.options.products = int16_products();
  return p;
}

double relative_distance(const Doubles& actual, const Doubles& expected) {
  const double norm = expected.array().matrix().norm();
  return (actual.array() - expected.array()).matrix().norm() / (norm > 0 ? norm : 1);
}

/// One level, where a row's largest element is about 3 deviations. There are 4,095, or past a dim of 128 as many as a
/// 32-bit sum allows.
double integer_error(Index dim) { return 3 / std::min(4095.0, std::sqrt(0x1p31 / double(dim))); }

TEST(IntegerProducts, AreCloseToTheExactOnesAtEveryDimAndEdge) {
  for (const Index dim : {1, 2, 3, 16, 31, 33, 40, 64, 80, 129, 512}) {
    for (const bool causal : {false, true}) {
      const Sizes sizes{.heads = 2, .kv_heads = 1, .queries = 56, .keys = 201, .dim = dim, .value_dim = dim + 5};
      const Problem exact(formats[0], sizes, {.causal = causal, .key_starts = {3}});
      for_each_backend([&] {
        const double distance = relative_distance(in_integers(exact).output(), exact.output());
        EXPECT_LT(distance, integer_error(dim)) << "at a dim of " << dim;
        EXPECT_EQ(distance > 0, rounds_to_integers()) << "at a dim of " << dim;
      });
    }
  }
}

TEST(IntegerProducts, CombineWithEveryOption) {
  for (std::uint64_t seed = 0, tried = 0; tried < 100; ++seed) {
    Generator generator(4'000'000 + seed);
    Problem exact = generator.problem(formats[seed % 2 == 0 ? 0 : 5]);
    if (exact.sizes.queries * exact.sizes.heads < 96 * exact.sizes.kv_heads) continue;
    ++tried;
    SCOPED_TRACE(exact.description() + "," + generator.chosen());
    // Rounding moves a score as float's would, but by a level in place of an epsilon.
    const double score_error = Oracle(exact).score_error() / std::numeric_limits<float>::epsilon() / 4095;
    for_each_backend([&] {
      EXPECT_LT(relative_distance(in_integers(exact).output(), exact.output()),
                integer_error(exact.sizes.dim) + std::min(score_error, 0.05));
    });
  }
}

TEST(IntegerProducts, SumsOfTheLargestLevelsDoNotOverflow) {
  for (const Index dim : {2, 64, 127, 576}) {
    Problem p(formats[0], {.queries = 96, .keys = 128, .dim = dim}, {.scale = 1.0 / double(dim)});
    fill(p.q, 1);
    fill(p.k, [](const Shape<4>& at) { return at[2] < 64 ? 1 : -1; });
    fill(p.v, [](const Shape<4>& at) { return at[2] < 64 ? 1 : -1; });
    for_each_backend([&] {
      for (const double y : in_integers(p).output()) ASSERT_NEAR(y, std::tanh(1.0), 1e-5) << "at a dim of " << dim;
    });
  }
}

TEST(IntegerProducts, ManySmallWeightsStillCount) {
  Problem p(formats[0], {.queries = 96, .keys = 8192});
  set_scores(p, 1, [](Index key) { return key == 0 ? 11 : 0; });  // the others are each a seventh of a level of that
  fill(p.v, [](const Shape<4>& at) { return at[2] == 0 ? 0 : 1; });
  for_each_backend(
      [&] { EXPECT_LT(relative_distance(in_integers(p).output(), p.output()), integer_error(p.sizes.dim)); });
}

TEST(IntegerProducts, HiddenIsAbsentAndASeenNanIsPassedOn) {
  Problem p = in_integers(Problem(formats[0], {.queries = 100, .keys = 100, .dim = 24}, {.causal = true}));
  constexpr Index changed = 71;
  for_each_backend([&] {
    set_keys(
        p, [](Index j) { return j == changed; }, 0, 0);
    const Doubles clean = p.output();
    for (const auto& [key, value] : {std::pair{nan, 0.0}, {0.0, nan}, {inf, -inf}, {1e30, 3e38}}) {
      set_keys(
          p, [](Index j) { return j == changed; }, key, value);
      const Doubles actual = p.output();
      EXPECT_TRUE(same_bits(actual.slice(2, 0, changed), clean.slice(2, 0, changed))) << key << " and " << value;
      if (!std::isnan(key + value) || std::isinf(key)) continue;
      for (const double y : Doubles(actual.slice(2, changed, 100))) ASSERT_TRUE(std::isnan(y));
    }
  });
}

TEST(IntegerProducts, BitsDoNotDependOnTheThreads) {
  Problem p =
      in_integers(Problem(formats[0], {.heads = 2, .queries = 700, .keys = 700}, {.causal = true, .threads = 1}));
  for_each_backend([&] {
    Problem threaded = p;
    BackwardsExecutor executor(7);
    threaded.options.threads = 0;
    threaded.options.executor = &executor;
    EXPECT_TRUE(same_bits(threaded.output(), p.output()));
  });
}

TEST(IntegerProducts, DoubleStaysExact) {
  const Problem p(formats[1], {.queries = 100, .keys = 120});
  for_each_backend([&] { EXPECT_TRUE(same_bits(in_integers(p).output(), p.output())); });
}

}  // namespace
}  // namespace attile::test
