#include "attile/tensor/copy.hpp"

#include "attile/tensor/heads.hpp"
#include "support/errors.hpp"
#include "tensor/layouts.hpp"

namespace attile::test {
namespace {

TEST(Copy, GoesBetweenAnyLayouts) {
  Choices choose(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Shape<4> shape{choose.below(3) + 1, choose.below(4), choose.one_of({1, 5, 70}),
                         choose.one_of({1, 3, 16, 35})};
    const Stored<float> source(shape, choose.storage(), choose.seed());
    Stored<float> same(shape, choose.storage(), 0);
    Stored<double> wider(shape, choose.storage(), 0);
    copy(same.view, source.view);
    copy(wider.view, source.view);
    ASSERT_TRUE(same_bits(same.view, source.view));
    ASSERT_TRUE(same_bits(wider.view, source.view));
    ASSERT_TRUE(same.border_is_intact() && wider.border_is_intact());
  }
}

TEST(Copy, ReadsBroadcastViewsAndHighRanks) {
  const auto x = randn<float>({2, 1, 3, 1, 2, 3}, 1);
  const auto wide = x.broadcast({2, 2, 3, 4, 2, 3}).permute({5, 0, 3, 2, 1, 4});
  EXPECT_TRUE(same_bits(wide.cast<float>(), wide));
}

TEST(Copy, MayOverlapItsSource) {
  Tensor<int, 2> x({2, 2}, {1, 2, 3, 4});
  copy(x, x.transpose());
  EXPECT_TRUE(is_close(x, Tensor<int, 2>({2, 2}, {1, 3, 2, 4}), exact));
}

TEST(Copy, SaysWhatIsWrong) {
  Tensor<float, 2> x({2, 3});
  EXPECT_TRUE(is_refused([&] { copy(x, zeros<float>({3, 2})); }, {"copy", "[2, 3]", "[3, 2]"}));
  EXPECT_TRUE(is_refused([&] { copy(View<float, 2>(x.data(), {2, 3}, {0, 1}), x); }, {"overlaps itself"}));
}

template <class X>
concept Splittable = requires(X&& x) {
  split_heads(std::forward<X>(x), 2);
};
static_assert(Splittable<Tensor<float, 3>&> && !Splittable<Tensor<float, 3>> && !Splittable<Eigen::MatrixXf>);

TEST(Heads, SplitIsAViewAndConcatUndoesIt) {
  for (const Storage storage : all_storages) {
    const Stored<float> stored({1, 2, 5, 12}, storage, 1);
    const auto x = stored.view[0];
    const auto heads = split_heads(x, 3);
    ASSERT_EQ(heads.shape(), (Shape<4>{2, 3, 5, 4}));
    EXPECT_EQ(&heads(1, 2, 3, 1), &x(1, 3, 9));
    EXPECT_TRUE(same_bits(concat_heads(heads.cast<float>()), x));
    EXPECT_TRUE(same_bits(concat_heads(split_heads(x[1], 6)), x[1]));
  }
  const Tensor<float, 3> none({2, 0, 6});
  EXPECT_EQ(concat_heads(split_heads(none, 3)).shape(), none.shape());
}

TEST(Heads, TakeEigenMatrices) {
  Eigen::MatrixXf x = Eigen::MatrixXf::Random(5, 12);
  EXPECT_EQ(&split_heads(x, 3)(2, 3, 1), &x(3, 9));
  EXPECT_EQ(&split_heads(x.rightCols(4), 2)(1, 4, 0), &x(4, 10));
  EXPECT_TRUE(is_refused([&] { split_heads(x, 5); }, {"split_heads", "[5, 12]", "5 heads"}));
  EXPECT_TRUE(is_refused([&] { split_heads(x, 0); }, {"0 heads"}));
}

TEST(Heads, OtherLayoutsHaveNamedViews) {
  const Tensor<float, 4> token_major({2, 5, 3, 4});
  EXPECT_EQ(&heads_first(token_major)(1, 2, 4, 3), &token_major(1, 4, 2, 3));
  const Tensor<float, 3> sequence_first({5, 2, 12});
  EXPECT_EQ(&split_heads(batch_first(sequence_first), 3)(1, 2, 4, 3), &sequence_first(4, 1, 11));
}

}  // namespace
}  // namespace attile::test
