#include "attile/pattern/dense.hpp"

#include <gtest/gtest.h>

namespace attile::test {
namespace {

// A mask's sense and axes are never guessed.
static_assert(!std::is_convertible_v<Tensor<float, 4>&, Mask>);
static_assert(!std::is_convertible_v<Tensor<bool, 2>&, Mask>);
static_assert(!std::is_convertible_v<Tensor<bool, 4>&, Bias>);
static_assert(!std::is_convertible_v<Tensor<float, 3>&, Bias>);

TEST(DenseOptions, CopyATemporaryMatrix) {
  Eigen::MatrixXf matrix = Eigen::MatrixXf::Constant(2, 3, 5);
  const void* const elements = matrix.data();
  const Bias bias = std::move(matrix);
  EXPECT_NE(bias.any_view().data, elements);
  EXPECT_EQ(bias(0, 0, 1, 2), 5);
}

TEST(DenseOptions, BorrowANamedArrayAndBroadcast) {
  Tensor<bool, 4> flags({2, 1, 1, 3});
  const Mask mask = flags;
  flags(1, 0, 0, 2) = true;
  EXPECT_TRUE(mask(1, 5, 9, 2));
  EXPECT_FALSE(mask(0, 5, 9, 2));
  EXPECT_FALSE(Mask());

  const Eigen::MatrixXf matrix{{1, 2, 3}, {4, 5, 6}};
  EXPECT_EQ(Bias(matrix)(3, 3, 1, 0), 4);
}

TEST(DenseOptions, KeepATemporaryTensorAlive) {
  Bias copy;
  {
    const Bias original = full<bf16>({1, 1, 1, 2}, bf16(1.5F));
    copy = original;
  }
  const auto reuses_freed_memory = full<bf16>({1, 1, 1, 2}, bf16(0.0F));
  EXPECT_EQ(copy(0, 0, 0, 1), 1.5);
}

}  // namespace
}  // namespace attile::test
