#include "attile/tensor/print.hpp"

#include <gtest/gtest.h>

#include <sstream>

namespace attile::test {
namespace {

std::string printed(const auto& x, int precision = 2) {
  std::ostringstream stream;
  stream.precision(precision);
  stream << x;
  return stream.str();
}

TEST(Print, NestsAndAligns) {
  EXPECT_EQ(printed(Tensor<int, 3>({2, 2, 1}, {1, -20, 3, 4})), "[[[  1]\n  [-20]]\n\n [[  3]\n  [  4]]]");
  EXPECT_EQ(printed(Tensor<bool, 1>({2}, {true, false})), "[ true false]");
  EXPECT_EQ(printed(Tensor<int, 1>({0})), "[]");
  EXPECT_EQ(printed(Tensor<float, 0>()), "0");
}

TEST(Print, ChoosesOneNotation) {
  const float infinity = std::numeric_limits<float>::infinity(), nan = std::numeric_limits<float>::quiet_NaN();
  EXPECT_EQ(printed(Tensor<float, 1>({3}, {0.5F, -infinity, -nan})), "[0.50 -inf  nan]");
  EXPECT_EQ(printed(Tensor<float, 1>({2}, {1, 30}).cast<bf16>()), "[ 1 30]");
  EXPECT_EQ(printed(Tensor<float, 1>({2}, {1, 3e30F}), 1), "[1.0e+00 3.0e+30]");
  EXPECT_EQ(printed(Tensor<float, 1>({1}, {2e-7F}), 1), "[2.0e-07]");
}

TEST(Print, LeavesOutTheMiddleOfALargeTensor) {
  Tensor<int, 2> x({2, 1000});
  x(1, 999) = 7;
  x(1, 500) = 12345;
  EXPECT_EQ(printed(x), "[[0 0 0 ... 0 0 0]\n [0 0 0 ... 0 0 7]]");
}

}  // namespace
}  // namespace attile::test
