#include "attile/pattern/masks.hpp"

#include "attile/attention/attention.hpp"
#include "attile/tensor/random.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

testing::AssertionResult is_mask(const Tensor<bool, 4>& mask, const Shape<4>& shape, std::initializer_list<int> flags) {
  return is_close(mask, Tensor<int, 4>(shape, flags), exact);
}

TEST(Masks, SayTheirSense) {
  const Eigen::MatrixXi flags{{1, 0, 0}, {1, 1, 0}};
  EXPECT_TRUE(is_mask(keep_where(flags), {1, 1, 2, 3}, {1, 0, 0, 1, 1, 0}));
  EXPECT_TRUE(is_mask(hide_where(flags), {1, 1, 2, 3}, {0, 1, 1, 0, 0, 1}));
  EXPECT_TRUE(is_mask(hide_where(flags.array() < 1), {1, 1, 2, 3}, {1, 0, 0, 1, 1, 0}));
  EXPECT_TRUE(is_mask(hide_where(Tensor<bool, 4>({1, 2, 1, 1}, {true, false})), {1, 2, 1, 1}, {0, 1}));
  EXPECT_TRUE(is_mask(real_keys(flags), {2, 1, 1, 3}, {1, 0, 0, 1, 1, 0}));
  EXPECT_TRUE(is_mask(key_padding(flags.array() == 0), {2, 1, 1, 3}, {1, 0, 0, 1, 1, 0}));
}

TEST(Masks, AVectorIsOneSequence) {
  EXPECT_TRUE(is_mask(real_keys(Eigen::Vector3i(1, 1, 0)), {1, 1, 1, 3}, {1, 1, 0}));
  EXPECT_TRUE(is_mask(key_padding(Tensor<bool, 1>({2}, {false, true})), {1, 1, 1, 2}, {1, 0}));
}

TEST(Masks, CausalPutsTheLastQueryAtTheLastKey) {
  EXPECT_TRUE(is_mask(causal_mask(2), {1, 1, 2, 2}, {1, 0, 1, 1}));
  EXPECT_TRUE(is_mask(causal_mask(2, 5), {1, 1, 2, 5}, {1, 1, 1, 1, 0, 1, 1, 1, 1, 1}));
  EXPECT_TRUE(is_mask(causal_mask(2, 3, 0), {1, 1, 2, 3}, {1, 0, 0, 1, 1, 0}));
  EXPECT_TRUE(is_mask(causal_mask(3, 2, -2), {1, 1, 3, 2}, {0, 0, 0, 0, 1, 0}));
  EXPECT_TRUE(is_mask(causal_mask(1, 2, std::numeric_limits<Index>::max()), {1, 1, 1, 2}, {1, 1}));
  EXPECT_TRUE(causal_mask(3, 0).empty());
}

TEST(Masks, DoWhatTheOptionsDo) {
  const auto q = randn<float>({2, 2, 5, 8}, 1), k = randn<float>({2, 2, 9, 8}, 2);
  const auto with = [&](const Options& options) { return attention(q, k, k, options); };
  EXPECT_TRUE(is_close(with({.mask = causal_mask(5, 9)}), with({.causal = true})));
  EXPECT_TRUE(is_close(with({.mask = padding_mask({9, 4}, 9)}), with({.key_lengths = {9, 4}})));
  EXPECT_TRUE(is_close(with({.mask = padding_mask({0, 4}, 9, PaddingSide::left)}), with({.key_starts = {9, 5}})));
}

TEST(Masks, SayWhatIsWrong) {
  EXPECT_TRUE(is_refused([] { real_keys(Eigen::Vector3i(101, 1, 0)); }, {"real_keys", "101", "0 and 1"}));
  EXPECT_TRUE(is_refused([] { padding_mask({2, 7}, 5); }, {"padding_mask", "7", "5"}));
  EXPECT_TRUE(is_refused([] { padding_mask({-1}, 5); }, {"-1"}));
  EXPECT_TRUE(is_refused([] { causal_mask(-1); }, {"causal_mask", "negative"}));
}

}  // namespace
}  // namespace attile::test
