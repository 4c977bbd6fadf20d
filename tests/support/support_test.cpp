// The shared checks must be able to fail.
#include <limits>

#include "backends.hpp"
#include "compare.hpp"
#include "errors.hpp"

namespace attile::test {
namespace {

constexpr float nan = std::numeric_limits<float>::quiet_NaN();
constexpr float inf = std::numeric_limits<float>::infinity();

Tensor<float, 1> pair(float a, float b) { return Tensor<float, 1>({2}, {a, b}); }

TEST(Compare, AcceptsRoundingAndNoMore) {
  const Tensor<double, 1> expected({2}, {0.1, -2.7});
  EXPECT_TRUE(is_close(expected.cast<float>(), expected));
  EXPECT_TRUE(is_close(expected.cast<bf16>(), expected));
  EXPECT_TRUE(is_close(expected.cast<f16>(), expected));
  EXPECT_FALSE(is_close(pair(0.10002F, -2.7F), expected));
  EXPECT_FALSE(is_close(pair(0.102F, -2.7F).cast<bf16>(), expected));
  EXPECT_FALSE(is_close(expected.cast<float>().cast<double>(), expected));
  EXPECT_FALSE(is_close(expected.cast<float>(), expected, exact));
}

TEST(Compare, GivesEachElementItsOwnAllowance) {
  EXPECT_TRUE(is_close(pair(1, 3), pair(1, 2), exact, {0, 1}));
  EXPECT_FALSE(is_close(pair(1, 3), pair(1, 2), exact, {1, 0}));
}

TEST(Compare, RejectsZerosHoweverSmallTheAnswer) {
  EXPECT_FALSE(is_close(pair(0, 0), pair(1, 2)));
  EXPECT_FALSE(is_close(pair(0, 0), pair(1e-30F, 2e-30F)));
  EXPECT_FALSE(is_close(pair(0, 0).cast<bf16>(), pair(1e-30F, 2e-30F)));
}

TEST(Compare, AcceptsNanOnlyWhereExpectedAndAllowed) {
  const Tolerance loose{.relative = 1, .absolute = 1e30, .equal_nan = true};
  EXPECT_FALSE(is_close(pair(nan, 2), pair(1, 2), loose));
  EXPECT_FALSE(is_close(pair(1, 2), pair(nan, 2), loose));
  EXPECT_TRUE(is_close(pair(nan, 2), pair(nan, 2), loose));
  EXPECT_FALSE(is_close(pair(nan, 2), pair(nan, 2)));
}

TEST(Compare, MatchesInfinitiesExactlyAndIsNotLoosenedByThem) {
  EXPECT_TRUE(is_close(pair(-inf, 2), pair(-inf, 2)));
  EXPECT_FALSE(is_close(pair(inf, 2), pair(-inf, 2)));
  EXPECT_FALSE(is_close(pair(-3e38F, 2), pair(-inf, 2)));
  EXPECT_FALSE(is_close(pair(-inf, 3), pair(-inf, 2)));
}

TEST(Compare, ComparesByShapeAndIndexNotByMemory) {
  const Tensor<float, 2> tensor({2, 3}, {1, 2, 3, 4, 5, 6});
  Eigen::MatrixXf column_major{{1, 2, 3}, {4, 5, 6}};
  EXPECT_TRUE(same_bits(column_major, tensor));
  EXPECT_FALSE(is_close(tensor.reshape({3, 2}), tensor));
  column_major(1, 0) = 9;
  EXPECT_NE(std::string(is_close(column_major, tensor).message()).find("{ 1, 0 }, is 9, not 4"), std::string::npos);
}

TEST(Compare, SameBitsSeesTheLastBitAndTheSignOfZero) {
  EXPECT_FALSE(same_bits(pair(std::nextafter(1.0F, 2.0F), 0), pair(1, 0)));
  EXPECT_FALSE(same_bits(pair(1, -0.0F), pair(1, 0)));
  EXPECT_FALSE(same_bits(pair(nan, 0), pair(nan, 0)));
}

TEST(Backends, EachRunsOnceAndTheChoiceIsRestored) {
  const ScopedIsa scope(Isa::portable);
  int next = 0;
  for_each_backend([&] { EXPECT_EQ(int(active_isa()), next++); });
  EXPECT_EQ(next, int(supported_isa()) + 1);
  EXPECT_EQ(active_isa(), Isa::portable);
}

TEST(Errors, NeedAThrowAndEveryWord) {
  const auto refuse = [] { detail::fail("f", {"n is ", 3}); };
  EXPECT_TRUE(is_refused(refuse, {"attile::f", "n is 3"}));
  EXPECT_FALSE(is_refused(refuse, {"attile::f", "n is 4"}));
  EXPECT_FALSE(is_refused([] {}, {}));
}

}  // namespace
}  // namespace attile::test
