#include "attile/attention/attention.hpp"
#include "attile/positions/alibi.hpp"
#include "attile/positions/relative_bias.hpp"
#include "attile/reference/positions.hpp"
#include "attile/tensor/random.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

std::vector<float> powers_of_half(std::vector<float> exponents) {
  for (float& value : exponents) value = static_cast<float>(std::pow(0.5, value));
  return exponents;
}

TEST(Alibi, HasSlopesForAnyHeadCount) {
  EXPECT_EQ(alibi_slopes(12), powers_of_half({1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5}));
  EXPECT_EQ(alibi_slopes(3), powers_of_half({4, 8, 2}));
  EXPECT_EQ(alibi_slopes(1), powers_of_half({8}));
  EXPECT_EQ(alibi_slopes(2, 16), powers_of_half({8, 16}));
  EXPECT_TRUE(alibi_slopes(0).empty());
  EXPECT_TRUE(is_refused([] { alibi_slopes(-1); }, {"alibi_slopes", "-1"}));
}

// Where each bucket starts is from Transformers' T5, with 32 buckets and a maximum distance of 128.
TEST(RelativeBias, BucketsAreT5s) {
  const std::array<Index, 15> encoder{1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91};
  const std::array<Index, 31> decoder{1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
                                      19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113};
  for (Index distance = 0; distance <= 300; ++distance) {
    const auto passed = [&](const auto& starts) {
      return std::upper_bound(starts.begin(), starts.end(), distance) - starts.begin();
    };
    EXPECT_EQ(relative_bucket(-distance, 32), passed(encoder));
    EXPECT_EQ(relative_bucket(distance, 32), distance > 0 ? 16 + passed(encoder) : 0);
    EXPECT_EQ(relative_bucket(-distance, 32, {.bidirectional = false}), passed(decoder));
    EXPECT_EQ(relative_bucket(distance, 32, {.bidirectional = false}), 0);
  }
}

TEST(RelativeBias, IsTheWholeMatrix) {
  const auto table = randn<float>({12, 3}, 1);
  for (const RelativeBiasOptions& options : {RelativeBiasOptions{},
                                             {.bidirectional = false, .max_distance = 20},
                                             {.query_offset = -4},
                                             {.bidirectional = false, .query_offset = 30}}) {
    for (const auto [queries, keys] : {Shape<2>{40, 40}, {3, 150}, {9, 2}, {0, 0}, {1, 1}}) {
      const auto bias = relative_bias(table, queries, keys, options);
      EXPECT_TRUE(same_bits(bias, reference::relative_bias(table, queries, keys, options)));
    }
  }
}

static_assert(std::is_convertible_v<RelativeBias<float>&, Bias> && !std::is_convertible_v<RelativeBias<float>, Bias>);

TEST(RelativeBias, GoesInOptions) {
  const auto table = randn<float>({32, 2}, 1);
  const auto q = randn<float>({1, 2, 70, 16}, 2), k = randn<float>({1, 2, 150, 16}, 3);
  const auto bias = relative_bias(table, 70, 150);
  EXPECT_TRUE(is_close(attention(q, k, k, {.bias = bias}),
                       attention(q, k, k, {.bias = reference::relative_bias(table, 70, 150)})));
}

TEST(RelativeBias, StoresOneNumberForEachDiagonal) {
  const auto bias = relative_bias(randn<float>({32, 1}, 1), 100'000, 100'000);
  EXPECT_EQ(&bias.view()(0, 0, 99'999, 99'990), &bias.view()(0, 0, 9, 0));
}

TEST(RelativeBias, SaysWhatIsWrong) {
  const Tensor<float, 2> table({32, 2});
  EXPECT_TRUE(is_refused([&] { relative_bias(table.transpose(), 3, 3); }, {"2 buckets"}));
  EXPECT_TRUE(is_refused([&] { relative_bias(table, 3, 3, {.max_distance = 8}); }, {"max_distance 8"}));
  EXPECT_TRUE(is_refused([&] { relative_bias(table, -3, 3); }, {"relative_bias", "negative"}));
}

}  // namespace
}  // namespace attile::test
