#include <gmock/gmock.h>

#include "attile/attention/weights.hpp"
#include "attile/inspect/page.hpp"
#include "attile/tensor/random.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

constexpr Index sentence_tokens = 24;
const std::vector<WordPair> far_pairs{{9, 1}, {14, {3, 4}}, {{19, 20}, 11}, {23, 16}};

/// Noisy attention, with 6 added to the scores of the pairs that the rule picks.
HeadProfile profile_of(const std::function<bool(Index, Index)>& rule, bool causal,
                       const ClassifyOptions& options = {far_pairs}) {
  Tensor<float, 2> bias({sentence_tokens, sentence_tokens});
  detail::for_each_index(bias.shape(), [&](const Shape<2>& at) { bias(at) = rule(at[0], at[1]) ? 6 : 0; });
  const auto q = randn<float>({sentence_tokens, 16}, 1), k = randn<float>({sentence_tokens, 16}, 2);
  return classify_heads(LayerWeights(attention_weights(q, k, {.causal = causal, .bias = bias, .scale = 0.1}), causal),
                        options)
      .at(0);
}

TEST(Classify, HeadsMadeToBeOfEachClassAreSo) {
  const auto follows_pairs = [](Index i, Index j) {
    return std::any_of(far_pairs.begin(), far_pairs.end(), [&](const WordPair& pair) {
      return i >= pair.from.first && i <= pair.from.last && j == pair.to.last;
    });
  };
  for (const bool causal : {false, true}) {
    SCOPED_TRACE(causal);
    EXPECT_EQ(profile_of([](Index i, Index j) { return std::abs(i - j) <= 2; }, causal).type, HeadClass::local);
    EXPECT_EQ(profile_of([](Index i, Index j) { return j == i - 1; }, causal).type, HeadClass::local);
    EXPECT_EQ(profile_of([](Index, Index) { return false; }, causal).type, HeadClass::global);
    EXPECT_EQ(profile_of([](Index, Index j) { return j == 0; }, causal).type, HeadClass::fixed);
    EXPECT_EQ(profile_of(follows_pairs, causal).type, HeadClass::syntactic);
    EXPECT_NE(profile_of(follows_pairs, causal, {}).type, HeadClass::syntactic);
    EXPECT_EQ(profile_of([](Index i, Index j) { return j == i - 7; }, causal).type, HeadClass::mixed);
  }
  const HeadProfile fixed = profile_of([](Index i, Index j) { return j == (i < 16 ? 20 : 5); }, false);
  EXPECT_EQ(fixed.type, HeadClass::fixed);
  EXPECT_THAT(fixed.anchors, testing::ElementsAre(20, 5));
}

TEST(Classify, LuckEarnsNoSyntax) {
  const ClassifyOptions neighbours{{{4, 5}, {10, 11}}}, to_one_word{{{8, 2}, {15, 2}}};
  EXPECT_EQ(profile_of([](Index i, Index j) { return j == i + 1; }, false, neighbours).type, HeadClass::local);
  EXPECT_EQ(profile_of([](Index, Index j) { return j == 2; }, false, to_one_word).type, HeadClass::fixed);

  // Every row gives key 2 nine tenths, and the pairs' rows give it all.
  Tensor<float, 2> weights({sentence_tokens, sentence_tokens});
  for (Index i = 0; i < sentence_tokens; ++i) {
    weights(i, 2) = i == 8 || i == 15 ? 1 : 0.9F;
    weights(i, 0) = 1 - weights(i, 2);
  }
  EXPECT_EQ(classify_heads(LayerWeights(weights), to_one_word).at(0).type, HeadClass::fixed);
}

TEST(Classify, MeasuresAreAsDocumented) {
  // Each row gives half to key 0, and spreads half evenly.
  auto weights = full<float>({8, 8}, 1.0F / 16);
  weights.select(1, 0).fill(9.0F / 16);
  const HeadProfile head = classify_heads(LayerWeights(weights), {.radius = 0, .anchors = 1}).at(0);
  EXPECT_NEAR(head.fixedness, 0.5, 1e-6);
  EXPECT_NEAR(head.locality, 0, 1e-6);
  EXPECT_NEAR(head.evenness, -(9.0 / 16 * std::log(9.0 / 16) + 7.0 / 16 * std::log(1.0 / 16)) / std::log(8), 1e-6);

  // Half to itself, and row 5 gives that to key 1 instead.
  weights.fill(1.0F / 16);
  for (Index i = 0; i < 8; ++i) weights(i, i == 5 ? 1 : i) = 9.0F / 16;
  const HeadProfile other = classify_heads(LayerWeights(weights), {.pairs = {{5, 1}}, .radius = 0}).at(0);
  EXPECT_NEAR(other.locality, (4.0 - 1) / (8 - 1), 1e-6);
  const double to_that_key = (9.0 / 16 + 6.0 / 16) / 7;
  EXPECT_NEAR(other.syntax, (9.0 / 16 - to_that_key) / (1 - 1.0 / 8), 1e-6);
}

TEST(Classify, TakesEmptyAndBrokenHeadsAndRefusesBadPairs) {
  EXPECT_EQ(classify_heads(LayerWeights(Tensor<float, 2>({0, 0}))).at(0).type, HeadClass::mixed);
  const LayerWeights broken(full<float>({4, 4}, std::numeric_limits<float>::quiet_NaN()));
  EXPECT_EQ(classify_heads(broken).at(0).type, HeadClass::mixed);
  EXPECT_TRUE(is_refused([&] { classify_heads(broken, {{{0, 4}}}); }, {"classify_heads", "4-4", "4 keys"}));
  EXPECT_TRUE(is_refused([&] { classify_heads(broken, {.anchors = 0}); }, {"anchors is 0"}));
}

// viewer_test.py has what a browser makes of a page.
TEST(Page, RefusesWhatItCannotShow) {
  const LayerWeights cross(full<float>({2, 3}, 0.25F), false, AttentionKind::cross), scores(full<float>({2, 2}, -3));
  EXPECT_THAT(attention_page(&cross, {.title = "</script>"}), testing::HasSubstr(R"("\u003C/script>")"));
  EXPECT_TRUE(is_refused([&] { attention_page(Capture().layers()); }, {"attention_page", "nothing was captured"}));
  EXPECT_TRUE(is_refused([&] { attention_page(&cross, {.tokens = {"a", "b"}}); }, {"tokens has 2", "3 tokens"}));
  EXPECT_TRUE(is_refused([&] { attention_page(&cross, {.target = {"a"}}); }, {"target has 1", "2 tokens"}));
  EXPECT_TRUE(is_refused([&] { attention_page(&scores); }, {"a weight is -3"}));
  const LayerWeights large(Tensor<float, 2>({512, 512}));
  EXPECT_TRUE(is_refused([&] { attention_page(std::vector(1025, &large)); }, {"limit of 268435456"}));
}

}  // namespace
}  // namespace attile::test
