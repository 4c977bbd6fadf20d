#include "attile/pattern/block_mask.hpp"

#include "attile/tensor/random.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

using PairRule = std::function<bool(Index, Index, Index, Index)>;

/// The pairs at which a block mask differs from a rule.
Index disagreements(const BlockMask& mask, const PairRule& rule) {
  Index count = 0;
  detail::for_each_index(mask.shape(), [&](const Shape<4>& at) {
    const auto [b, h, i, j] = at;
    count += mask(b, h, i, j) != rule(b, h, i, j);
  });
  return count;
}

TEST(BlockMask, HoldsExactlyItsRule) {
  const std::vector<PairRule> rules{
      [](Index, Index, Index, Index) { return true; },
      [](Index, Index, Index, Index) { return false; },
      [](Index b, Index h, Index i, Index j) { return j <= i + 70 * h - b; },
      [](Index, Index, Index i, Index j) { return j == 0 || j == 199 - i / 64; },
      [](Index b, Index h, Index i, Index j) { return (b + 3 * h + i * i + 7 * j) % 5 == 0; },
  };
  for (const PairRule& rule : rules) {
    for (const Index queries : {0, 1, 63, 64, 65, 130}) {
      for (const Index keys : {0, 1, 63, 64, 65, 200}) {
        EXPECT_EQ(disagreements(BlockMask::from_rule({2, 2, queries, keys}, rule), rule), 0)
            << queries << " x " << keys;
      }
    }
  }
}

TEST(BlockMask, AsksItsRuleOnceForEachPair) {
  Tensor<int, 4> asked({2, 3, 70, 65});
  BlockMask::from_rule(asked.shape(), [&](int b, int h, int i, int j) { return ++asked.at(b, h, i, j) > 0; });
  EXPECT_EQ(std::count(asked.begin(), asked.end(), 1), asked.size());
}

TEST(BlockMask, ExpandsBlocksOfAnySize) {
  for (const Index size : {1, 3, 16, 48, 64, 100, 128, 1000}) {
    const auto noise = randn<float>({1, 2, detail::ceil_div(150, size), detail::ceil_div(260, size)}, 5);
    Tensor<bool, 4> blocks(noise.shape());
    std::transform(noise.begin(), noise.end(), blocks.begin(), [](float x) { return x > 0; });
    const auto rule = [&](Index b, Index h, Index i, Index j) { return blocks(b, h, i / size, j / size); };
    EXPECT_EQ(disagreements(BlockMask::from_blocks(blocks, size, 150, 260), rule), 0) << size;
    EXPECT_EQ(disagreements(BlockMask::from_blocks(blocks[0][0], size, 150, 260), rule), 0) << size;
  }
}

TEST(BlockMask, JoinsRangesThatOverlapOrPassTheEnds) {
  const BlockMask mask = BlockMask::from_ranges({2, 2, 150, 260}, [](Index b, Index h, Index i, const auto& show) {
    show(2 * i, 2 * i + 70 * h);
    show(i - 20 - b, i + 1);
    show(9, 3);
  });
  const auto rule = [](Index b, Index h, Index i, Index j) {
    return (j >= 2 * i && j < 2 * i + 70 * h) || (j >= i - 20 - b && j <= i);
  };
  EXPECT_EQ(disagreements(mask, rule), 0);
}

TEST(BlockMask, FromRangesSpendsNothingOnHiddenKeys) {
  constexpr Index tokens = Index{1} << 20;  // a trillion pairs
  const BlockMask mask = BlockMask::from_ranges({1, 1, tokens, tokens},
                                                [](Index, Index, Index i, const auto& show) { show(i - 2, i + 1); });
  EXPECT_TRUE(mask(0, 0, tokens - 1, tokens - 3));
  EXPECT_FALSE(mask(0, 0, tokens - 1, tokens - 4));
}

TEST(BlockMask, KnowsEachSequencesWidestBand) {
  const BlockMask mask = BlockMask::from_ranges({2, 2, 200, 900}, [](Index b, Index h, Index i, const auto& show) {
    show(0, 1);
    if (b == 1 && h == 0 && i == 70) show(600, 700);
  });
  EXPECT_EQ(mask.most_key_blocks(0), 1);
  EXPECT_EQ(mask.most_key_blocks(1), 3);
}

TEST(BlockMask, BroadcastsAndOutlivesWhatItWasCopiedFrom) {
  BlockMask copy;
  EXPECT_FALSE(copy);
  {
    const auto original = BlockMask::from_rule({1, 2, 3, 3}, [](int, int h, int i, int j) { return i + h == j; });
    copy = original;
  }
  EXPECT_TRUE(copy(7, 1, 1, 2));
  EXPECT_FALSE(copy(7, 0, 1, 2));
}

TEST(BlockMask, RefusesBadShapes) {
  const auto all = [](int, int, int, int) { return true; };
  const Tensor<bool, 2> blocks({2, 3});
  EXPECT_TRUE(is_refused([&] { BlockMask::from_rule({1, 1, -4, 4}, all); }, {"from_rule", "[1, 1, -4, 4]"}));
  EXPECT_TRUE(is_refused([&] { BlockMask::from_rule({1, 1, 1, Index{1} << 31}, all); }, {"from_rule", "limit"}));
  EXPECT_TRUE(is_refused([&] { BlockMask::from_blocks(blocks, 16, 33, 48); }, {"from_blocks", "2, 3]", "16", "33"}));
  EXPECT_TRUE(is_refused([&] { BlockMask::from_blocks(blocks, 0, 2, 3); }, {"from_blocks", "size 0"}));
}

}  // namespace
}  // namespace attile::test
