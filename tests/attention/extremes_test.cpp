// Scores at the ends of the number range, and sums over very many keys.
#include "problem.hpp"

namespace attile::test {
namespace {

/// The mean of some keys' values, for every query.
Doubles mean_of(const Problem& p, const std::vector<Index>& keys) {
  Doubles mean({p.sizes.batch, p.sizes.heads, p.sizes.queries, p.sizes.value_dim});
  fill(mean, [&](const Shape<4>& at) {
    long double sum = 0;
    for (const Index key : keys) sum += p.v(at[0], at[1] / (p.sizes.heads / p.sizes.kv_heads), key, at[3]);
    return double(sum / static_cast<long double>(keys.size()));
  });
  return mean;
}

std::vector<Index> keys_below(Index end) {
  std::vector<Index> keys;
  for (Index key = 0; key < end; ++key) keys.push_back(key);
  return keys;
}

void expect_whole_and_merged(const Problem& p, const Doubles& expected) {
  EXPECT_TRUE(is_close(p.output(), expected, p.tolerance(1)));
  EXPECT_TRUE(is_close(p.merged({70}).output, expected, p.tolerance(1)));
}

TEST(Extremes, HiddenKeysGetNoWeightBesideVeryLowScores) {
  for_each_path([](Problem& p) {
    for (const double score : {-1e9, -3e38}) {
      set_scores(p, score, [](Index j) { return j == 5 || j == 140 ? 1 : 0; });
      p.options.mask =
          mask_from({1, 1, 1, p.sizes.keys}, [](Index, Index, Index, Index j) { return j == 5 || j == 140; });
      expect_whole_and_merged(p, mean_of(p, {5, 140}));
    }
  });
}

TEST(Extremes, TwoEqualHugeScoresGiveTheMeanOfTheirValues) {
  for_each_path([](Problem& p) {
    const Index last = p.sizes.keys - 1;
    for (const double score : {1e30, 3e38}) {
      set_scores(p, score, [&](Index j) { return j == 3 || j == last ? 1 : double(j % 4) / 2 - 1; });
      expect_whole_and_merged(p, mean_of(p, {3, last}));
      const Doubles weights = p.weights();
      EXPECT_EQ(weights(1, 3, 1, last), 0.5);
    }
  });
}

TEST(Extremes, ABiasOfTheLowestFloatIsANumber) {
  for_each_path([](Problem& p) {
    p.options.bias = full<float>({1, 1, 1, p.sizes.keys}, std::numeric_limits<float>::lowest());
    expect_whole_and_merged(p, mean_of(p, keys_below(p.sizes.keys)));
  });
}

TEST(Extremes, CapsHoldHugeScores) {
  for_each_path([](Problem& p) {
    set_scores(p, 1e37, [](Index j) { return j < 9 ? 1 + double(j) : -1; });
    p.options.softcap = 100;
    expect_whole_and_merged(p, mean_of(p, keys_below(9)));
    p.options.softcap = 0;
    p.options.clip = 100;
    expect_whole_and_merged(p, mean_of(p, keys_below(9)));
  });
}

TEST(Extremes, AWideSoftcapLeavesSmallScoresAlone) {
  for_each_path([](Problem& p) {
    const Oracle uncapped(p);
    p.options.softcap = 1e12;
    EXPECT_TRUE(uncapped.accepts_output(p.output()));
  });
}

TEST(Extremes, SinksMayOutweighEverythingOrNothing) {
  for_each_path([](Problem& p) {
    Problem in_double = p;
    in_double.format = formats[1];
    Doubles expected = in_double.output();
    p.options.sinks = {1e30F, 1e4F, -1e30F, float(-inf)};
    fill(expected.slice(1, 0, 2), 0);
    expect_whole_and_merged(p, expected);
  });
}

TEST(Extremes, AMaximumThatRisesOrFallsWithEveryKey) {
  for (const Index queries : {1, 30}) {
    for (const Format& format : formats) {
      for (const double step : {-0.5, 0.004, 0.5}) {
        Problem p(format, {.queries = queries, .keys = 4200, .dim = 4});
        Doubles ramp({1, 1, 1, 4200});
        fill(ramp, [&](const Shape<4>& at) { return step * double(step > 0 ? at[3] - 4200 : at[3]); });
        p.options.bias = ramp.cast<float>();
        expect_right_output(p);
      }
    }
  }
}

TEST(Extremes, PositionsFarFromTheKeys) {
  for_each_path([](Problem& p) {
    const Doubles all = p.output();
    for (const Index far : {Index{1} << 31, Index{1} << 40}) {
      p.options = {.causal = true, .query_offsets = {far}};
      EXPECT_TRUE(same_bits(p.output(), all));
      p.options = {.window = Window::around(std::numeric_limits<Index>::max()), .query_offsets = {-far}};
      EXPECT_TRUE(same_bits(p.output(), all));
      p.options = {.causal = true, .query_offsets = {-far}};
      EXPECT_EQ(largest(p.output()), 0);
    }
  });
}

// Values with a mean make rounding errors add up, where zero-mean ones let them cancel.
TEST(Extremes, ErrorDoesNotGrowWith32768Keys) {
  for (const Index queries : {1, 20}) {
    for (const Format& format : formats) {
      Problem p(format, {.queries = queries, .keys = 32768, .dim = 8});
      expect_right_output(p);
      p.v.array() += 5;
      expect_right_output(p);
    }
  }
}

TEST(Extremes, EqualWeightsOn32768EqualValuesGiveThatValue) {
  for (const Index queries : {1, 20}) {
    for_each_format({.queries = queries, .keys = 32768, .dim = 2}, [](Problem& p) {
      const double value = p.v(0, 0, 0, 0);
      fill(p.v, value);
      p.options.scale = 0;
      EXPECT_TRUE(is_close(p.output(), mean_of(p, {0}), p.tolerance(std::abs(value))));
    });
  }
}

}  // namespace
}  // namespace attile::test
