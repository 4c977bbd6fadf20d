// Gradients where keys are hidden, scores are extreme or sizes are zero.
#include "gradients.hpp"

namespace attile::test {
namespace {

/// On every back end and format. There are 2 sequences, 4 heads on 2 K/V heads, and more keys than queries.
void for_each_training(const std::function<void(Training&)>& body) {
  for (const Index queries : {3, 55}) {
    for_each_format({.batch = 2, .heads = 4, .kv_heads = 2, .queries = queries, .keys = 150, .dim = 6, .value_dim = 5},
                    [&](Problem& problem) {
                      Training p(problem);
                      body(p);
                    });
  }
}

/// The spellings that have gradients, and one with every step that the backward pass has.
std::vector<std::pair<const char*, Options>> differentiable(const Sizes& sizes, const Visible& visible) {
  auto all = spellings(sizes, visible);
  all.back() = {"every step",
                {.mask = all[0].second.mask,
                 .bias = full<float>({1, 4, 1, sizes.keys}, 0.5),
                 .sinks = {0, 1, 2, 3},
                 .softcap = 3,
                 .clip = 2,
                 .dropout = {.probability = 0.2}}};
  return all;
}

bool is_all_zeros(const View<const double, 4>& x) { return is_close(x, Doubles(x.shape()), exact); }
bool is_all_nan(const View<const double, 4>& x) {
  return is_close(x, full<double>(x.shape(), nan), {.equal_nan = true});
}

void expect_hidden_keys_to_be_absent(Training p, const std::function<bool(Index)>& hidden) {
  set_keys(p, hidden, 0, 0);
  const AllGradients clean = p.gradients();
  for (Index j = 0; j < p.sizes.keys; ++j) {
    if (!hidden(j)) continue;
    EXPECT_TRUE(is_all_zeros(clean.k.slice(2, j, j + 1)) && is_all_zeros(clean.v.slice(2, j, j + 1))) << "key " << j;
  }
  for (const auto& [key, value] : {std::pair{nan, nan}, {inf, -inf}, {3e38, 3e38}}) {
    set_keys(p, hidden, key, value);
    EXPECT_TRUE(same_bits(p.gradients(), clean)) << "with " << key;
  }
}

TEST(HiddenGradients, WhatAHiddenKeyHoldsChangesNoBit) {
  for_each_training([](Training& p) {
    p.options = {.key_lengths = {141, 141}, .key_starts = {67, 67}};
    expect_hidden_keys_to_be_absent(p, [](Index j) { return j < 67 || j >= 141; });
    p.options = {.causal = true, .window = Window::last(4).keeping_first(3), .query_offsets = {20}};
    expect_hidden_keys_to_be_absent(p, [&](Index j) { return (j >= 3 && j < 17) || j >= 20 + p.sizes.queries; });
    const auto hidden = [](Index j) { return j % 7 == 3 || (j >= 60 && j < 131); };
    for (auto& [name, options] :
         differentiable(p.sizes, [&](Index i, Index j) { return !hidden(j) && (i + j) % 11; })) {
      SCOPED_TRACE(name);
      p.options = options;
      expect_hidden_keys_to_be_absent(p, hidden);
    }
  });
}

TEST(HiddenGradients, AQueryThatSeesNothingHasNoneAndGivesNone) {
  for_each_training([](Training& p) {
    const Index last = p.sizes.queries - 1;
    auto patterns = differentiable(p.sizes, [&](Index i, Index) { return i != last; });
    patterns.push_back({"query_lengths", {.query_lengths = {last, last}, .sinks = {0, 1, 2, 3}}});
    patterns.push_back({"window", {.window = Window::last(1), .query_offsets = {p.sizes.keys - last}}});
    for (auto& [name, options] : patterns) {
      SCOPED_TRACE(name);
      p.options = options;
      const auto with_row = [&](double value) {
        for (Doubles* input : {&p.q, &p.d_out}) fill(input->slice(2, last, last + 1), value);
        return p.gradients();
      };
      const AllGradients clean = with_row(0);
      EXPECT_TRUE(is_all_zeros(clean.q.slice(2, last, last + 1)));
      for (const double value : {nan, inf}) EXPECT_TRUE(same_bits(with_row(value), clean)) << value;
    }
  });
}

TEST(HiddenGradients, ANanInARowReachesExactlyTheKeysThatItSees) {
  for_each_training([](Training& p) {
    p.options = {.window = Window::last(70), .query_offsets = {80}};  // query 1 sees keys 12 to 81
    AllGradients expected = p.gradients();
    fill(expected.q.slice(0, 1, 2).slice(1, 2, 3).slice(2, 1, 2), nan);
    for (Doubles* gradient : {&expected.k, &expected.v})
      fill(gradient->slice(0, 1, 2).slice(1, 1, 2).slice(2, 12, 82), nan);
    for (Doubles* input : {&p.q, &p.d_out}) {
      const double original = std::exchange((*input)(1, 2, 1, 4), nan);
      const AllGradients actual = p.gradients();
      (*input)(1, 2, 1, 4) = original;
      for (const auto& [name, member] : each_gradient)
        EXPECT_TRUE(is_close(actual.*member, expected.*member, {.equal_nan = true})) << name;
    }
  });
}

TEST(HiddenGradients, ANanInAKeyOrValueReachesExactlyTheQueriesThatSeeIt) {
  for_each_training([](Training& p) {
    const Index first = p.sizes.queries / 2, key = p.sizes.keys - p.sizes.queries + first;
    for (const double softcap : {0, 3}) {
      p.options = {.causal = true, .softcap = softcap};
      const Doubles clean = p.gradients().q;
      for (Doubles Problem::*input : {&Problem::k, &Problem::v}) {
        Training poisoned = p;
        fill((poisoned.*input).slice(2, key, key + 1), nan);
        const Doubles d_q = poisoned.gradients().q;
        EXPECT_TRUE(same_bits(d_q.slice(2, 0, first), clean.slice(2, 0, first)));
        EXPECT_TRUE(is_all_nan(d_q.slice(2, first, p.sizes.queries)));
      }
    }
  });
}

/// Where every query gives equal weights to some keys, and none to the others, the gradients of V and of the bias are
/// those of a mask that shows these keys, with scores of 0.
void expect_equal_weights(const Training& p, const std::function<bool(Index)>& weighed) {
  const Shape<4> keys{1, 1, 1, p.sizes.keys};
  Training plain = p;
  plain.options = {.mask = mask_from(keys, [&](Index, Index, Index, Index j) { return weighed(j); }),
                   .bias = Tensor<float, 4>(keys),
                   .scale = 0};
  AllGradients actual = p.gradients();
  for (Doubles* gradient : {&actual.q, &actual.k}) {  // these grow with the scale, so they may pass f16's range
    EXPECT_TRUE(std::none_of(gradient->begin(), gradient->end(), [](double x) { return std::isnan(x); }));
    gradient->fill(0);
  }
  if (!p.options.bias) plain.options.bias = {};
  EXPECT_TRUE(GradientOracle(plain).accepts(actual));
}

TEST(ExtremeGradients, TwoEqualHugeScoresShareThem) {
  for_each_training([](Training& p) {
    const auto tied = [](Index j) { return j == 3 || j == 149; };
    set_scores(p, 1e30, [&](Index j) { return tied(j) ? 1.375 : double(j % 4) / 2 - 1; });
    p.options.bias = Tensor<float, 4>({1, 1, 1, 150});
    expect_equal_weights(p, tied);
    p.options = {.scale = 7.7e8};  // which is folded into the exponential
    set_keys(p, tied, 60000, 1);
    expect_equal_weights(p, tied);
  });
}

TEST(ExtremeGradients, HiddenKeysGetNoneBesideVeryLowScores) {
  for_each_training([](Training& p) {
    const auto visible = [](Index j) { return j == 5 || j == 140; };
    set_scores(p, -1e9, [&](Index j) { return visible(j) ? 1 : 0; });
    p.options.mask = mask_from({1, 1, 1, 150}, [&](Index, Index, Index, Index j) { return visible(j); });
    expect_equal_weights(p, visible);
  });
}

TEST(ExtremeGradients, ABiasOfTheLowestFloatIsANumber) {
  for_each_training([](Training& p) {
    p.options.bias = full<float>({1, 1, 1, 150}, std::numeric_limits<float>::lowest());
    expect_equal_weights(p, [](Index) { return true; });
  });
}

TEST(ExtremeGradients, SinksMayOutweighEverythingOrNothing) {
  for_each_training([](Training& p) {
    p.options.sinks = {1e30F, 1e4F, -1e30F, float(-inf)};
    const AllGradients actual = p.gradients();
    EXPECT_TRUE(is_all_zeros(actual.sinks) && is_all_zeros(actual.q.slice(1, 0, 2)));
    p.options.sinks = {};
    fill(p.d_out.slice(1, 0, 2), 0);
    EXPECT_TRUE(GradientOracle(p).accepts({actual.q, actual.k, actual.v, {}, Doubles({1, 1, 1, 0})}));
  });
}

TEST(ExtremeGradients, AnySizeMayBeZero) {
  for (Index Sizes::*none : {&Sizes::batch, &Sizes::heads, &Sizes::kv_heads, &Sizes::queries, &Sizes::keys, &Sizes::dim,
                             &Sizes::value_dim}) {
    Sizes sizes{.batch = 2, .heads = 2, .kv_heads = 1, .queries = 20, .keys = 70, .dim = 4};
    sizes.*none = 0;
    if (sizes.kv_heads == 0) sizes.heads = 0;
    for_each_format(sizes, [&](Problem& problem) {
      Training p(problem);
      EXPECT_TRUE(GradientOracle(p).accepts(p.gradients()));
      p.options.sinks.assign(std::size_t(sizes.heads), 1);
      for (const Shape<4>& shape : {Shape<4>{1, 1, sizes.queries, sizes.keys}, {1, 1, 1, sizes.keys}, {1, 1, 1, 1}}) {
        p.options.bias = Tensor<float, 4>(shape);
        EXPECT_TRUE(GradientOracle(p).accepts(p.gradients())) << testing::PrintToString(shape);
      }
    });
  }
}

}  // namespace
}  // namespace attile::test
