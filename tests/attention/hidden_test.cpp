// Hidden means absent, however a key is hidden.
#include <atomic>

#include "problem.hpp"

namespace attile::test {
namespace {

void expect_same_bits_as_with_zeros(Problem p, const std::function<bool(Index)>& hidden) {
  set_keys(p, hidden, 0, 0);
  const Doubles clean = p.output();
  for (const auto& [key, value] : {std::pair{nan, nan}, {inf, -inf}, {3e38, 3e38}}) {
    set_keys(p, hidden, key, value);
    EXPECT_TRUE(same_bits(p.output(), clean)) << "with " << key;
  }
}

TEST(Hidden, NanInPaddingOrOutsideAWindowChangesNoBit) {
  for_each_path([](Problem& p) {
    const Index queries = p.sizes.queries, keys = p.sizes.keys;
    p.options = {.key_lengths = {keys - 9, keys - 9}, .key_starts = {67, 67}};
    expect_same_bits_as_with_zeros(p, [&](Index j) { return j < 67 || j >= keys - 9; });
    p.options = {.causal = true, .window = Window::last(5).keeping_first(3), .query_offsets = {20}};
    expect_same_bits_as_with_zeros(p, [&](Index j) { return (j >= 3 && j < 16) || j >= 20 + queries; });
  });
}

TEST(Hidden, NanChangesNoBitWhereScratchSpacesItsRows) {
  for_each_format({.queries = 30, .keys = 64, .dim = 256}, [](Problem& p) {
    const auto hidden = [](Index j) { return j % 9 == 0; };
    p.options.mask = mask_from({1, 1, 1, 64}, [&](Index, Index, Index, Index j) { return !hidden(j); });
    set_keys(p, hidden, 0, 0);
    EXPECT_TRUE(Oracle(p).accepts_output(p.output()));
    expect_same_bits_as_with_zeros(p, hidden);
  });
}

TEST(Hidden, NanBehindAMaskChangesNoBit) {
  for_each_path([](Problem& p) {
    const auto hidden = [](Index j) { return j % 7 == 3 || (j >= 60 && j < 131); };
    for (auto& [name, options] :
         spellings(p.sizes, [&](Index i, Index j) { return !hidden(j) && (i + j) % 11 != 0; })) {
      SCOPED_TRACE(name);
      p.options = options;
      expect_same_bits_as_with_zeros(p, hidden);
    }
  });
}

TEST(Hidden, NanInAHiddenBiasOrAPaddedQueryChangesNoBit) {
  for_each_path([](Problem& p) {
    const Index real = p.sizes.queries - 1;
    Doubles bias({1, 1, p.sizes.queries, p.sizes.keys});
    p.options = {.causal = true, .query_lengths = {real, real}, .query_offsets = {9}, .bias = bias, .softcap = 5};
    const Doubles clean = p.output();
    fill(bias, [&](const Shape<4>& at) { return at[3] > at[2] + 9 || at[2] >= real ? nan : 0; });
    fill(p.q.slice(2, real, real + 1), nan);
    EXPECT_TRUE(same_bits(p.output(), clean));
  });
}

/// Rows before `first` must keep their bits, and the others must be NaN throughout.
void expect_nan_from_row(Index first, const Doubles& actual, const Doubles& clean) {
  EXPECT_TRUE(same_bits(actual.slice(2, 0, first), clean.slice(2, 0, first)));
  const Doubles rest(actual.slice(2, first, actual.shape(2)));
  EXPECT_TRUE(std::all_of(rest.begin(), rest.end(), [](double x) { return std::isnan(x); }));
}

TEST(Hidden, NanReachesExactlyTheQueriesThatSeeIt) {
  for_each_path([](Problem& p) {
    const Index first = p.sizes.queries / 2, key = p.sizes.keys - p.sizes.queries + first;
    auto patterns = spellings(p.sizes, [&](Index i, Index j) { return j != key || i >= first; });
    patterns.push_back({"causal", {.causal = true}});
    patterns.push_back({"capped", {.causal = true, .softcap = 2, .clip = 1}});
    for (auto& [name, options] : patterns) {
      SCOPED_TRACE(name);
      p.options = options;
      const Doubles clean = p.output();
      for (Doubles Problem::*input : {&Problem::k, &Problem::v}) {
        Problem poisoned = p;
        fill((poisoned.*input).slice(2, key, key + 1), nan);
        expect_nan_from_row(first, poisoned.output(), clean);
      }
    }
  });
}

TEST(Hidden, NanInOneValueChannelStaysInThatChannel) {
  for_each_path([](Problem& p) {
    p.options.causal = true;
    Doubles expected = p.output();
    p.v(1, 0, p.sizes.keys - 1, 2) = nan;
    for (const Index head : {0, 1}) expected(1, head, p.sizes.queries - 1, 2) = nan;
    EXPECT_TRUE(is_close(p.output(), expected, {.equal_nan = true}));
  });
}

TEST(Hidden, ASeenNanSurvivesTheConversionOfItsBlock) {
  for_each_path([](Problem& p) {
    p.options.causal = true;
    p.v(1, 0, p.sizes.keys - 1, 2) = nan;
    for (Layout Problem::*layout : {&Problem::k_layout, &Problem::v_layout}) {
      Problem by_columns = p;
      (by_columns.*layout).order = {0, 1, 3, 2};
      const Doubles out = by_columns.output();
      EXPECT_TRUE(std::isnan(out(1, 0, p.sizes.queries - 1, 2)));
      EXPECT_EQ(std::count_if(out.begin(), out.end(), [](double x) { return std::isnan(x); }), 2);
    }
  });
}

TEST(Hidden, ValuesWithNoDimLeaveTheLogSumExpRight) {
  for_each_format({.queries = 1, .keys = 200, .dim = 32, .value_dim = 0},
                  [](Problem& p) { EXPECT_TRUE(Oracle(p).accepts(p.merged())); });
}

TEST(Hidden, NanInOneQueryStaysInItsRow) {
  for_each_path([](Problem& p) {
    Doubles expected = p.output();
    p.q(1, 2, 1, 4) = nan;
    for (Index channel = 0; channel < p.sizes.value_dim; ++channel) expected(1, 2, 1, channel) = nan;
    EXPECT_TRUE(is_close(p.output(), expected, {.equal_nan = true}));
    EXPECT_TRUE(std::isnan(p.merged({70}).log_sum_exp(1, 2, 1)));
  });
}

TEST(Hidden, AQueryThatSeesNothingGivesZeros) {
  for_each_path([](Problem& p) {
    auto patterns = spellings(p.sizes, [](Index i, Index) { return i > 0; });
    patterns.push_back({"causal", {.causal = true, .query_offsets = {-1}}});
    patterns.push_back({"key_lengths", {.key_lengths = {0, 0}}});
    fill(p.q.slice(2, 0, 1), nan);
    for (auto& [name, options] : patterns) {
      SCOPED_TRACE(name);
      p.options = options;
      const Merged state = p.merged({64});
      for (const Doubles& result : {p.output(), p.weights(), state.output}) {
        EXPECT_TRUE(is_close(result.slice(2, 0, 1), Doubles({2, 4, 1, result.shape(3)}), exact));
      }
      EXPECT_TRUE(is_close(state.log_sum_exp.select(2, 0), full<double>({2, 4}, -inf), exact));
    }
  });
}

TEST(Hidden, TheOnlyVisibleKeyGivesItsValueExactly) {
  for (const Index queries : {1, 50}) {
    for_each_format({.queries = queries, .keys = 1000}, [&](Problem& p) {
      auto patterns = spellings(p.sizes, [](Index, Index j) { return j == 999; });
      patterns.push_back({"key_starts", {.key_starts = {999}}});
      for (auto& [name, options] : patterns) {
        p.options = options;
        EXPECT_TRUE(is_close(p.output(), p.v.slice(2, 999, 1000).broadcast({1, 1, queries, 16}), exact)) << name;
      }
    });
  }
}

// A score rule is called for each pair that is computed, so it can count the work.
TEST(Hidden, TilesThatNoQuerySeesAreNotComputed) {
  constexpr Index tokens = 2048, width = 64;
  Problem p(formats[0], {.queries = tokens, .keys = tokens, .dim = 1});
  auto patterns = spellings(p.sizes, [](Index i, Index j) { return j <= i && j > i - width; });
  patterns.pop_back();  // the rule's own
  patterns.push_back({"window", {.window = Window::last(width)}});
  patterns.push_back({"packed", {.key_lengths = std::vector<Index>(tokens / width, width), .packed = true}});
  for_each_backend([&] {
    for (auto& [name, options] : patterns) {
      std::atomic<Index> pairs = 0;
      p.options = options;
      p.options.score_rule = [&pairs](float score, int, int, int, int) { return ++pairs, score; };
      p.output();
      EXPECT_GT(pairs, tokens * width / 2) << name;
      EXPECT_LT(pairs, tokens * width * 4) << name;
    }
  });
}

}  // namespace
}  // namespace attile::test
