#include "attile/ops/matmul.hpp"

#include "attile/reference/ops.hpp"
#include "support/backends.hpp"
#include "support/errors.hpp"
#include "tensor/layouts.hpp"

namespace attile::test {
namespace {

/// Terms are about 1, and their rounding errors add like a random walk.
template <class T>
Tolerance product_tolerance(Index depth) {
  return tolerance<T>(std::sqrt(static_cast<double>(depth)), 32);
}

template <class T, class Weight = T>
void expect_product(Choices& choose, Index rows, Index depth, Index columns, Index most_batch = 1) {
  const Index first = 1 + choose.below(most_batch), second = 1 + choose.below(most_batch);
  const auto maybe = [&](Index size) { return choose.flip() ? size : 1; };
  const Stored<T> a({maybe(first), maybe(second), rows, depth}, choose.storage(), choose.seed());
  const Stored<Weight> b({maybe(first), maybe(second), depth, columns}, choose.storage(), choose.seed());
  const auto expected = reference::matmul(a.view.template cast<double>(), b.view.template cast<double>());
  const Storage storage = choose.storage();
  SCOPED_TRACE(testing::PrintToString(std::array{a.view.shape(), a.view.strides(), b.view.shape(), b.view.strides()}));
  for_each_backend([&] {
    Stored<T> out(expected.shape(), storage, 0);
    matmul_into(out.view, a.view, b.view);
    EXPECT_TRUE(is_close(out.view, expected, product_tolerance<T>(depth)));
    EXPECT_TRUE(out.border_is_intact());
  });
}

template <class T, class Weight = T>
void expect_random_products(int trials) {
  Choices choose(sizeof(T) + sizeof(Weight));
  for (int trial = 0; trial < trials; ++trial) {
    const auto size = [&] {
      return choose.one_of({0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 25, 33, 48, 49, 64, 65});
    };
    const Index rows = size(), depth = size();
    expect_product<T, Weight>(choose, rows, depth, size(), 2);
  }
  // Past the edge of each block.
  for (const Shape<3> sizes :
       {Shape<3>{530, 6, 200}, {20, 258, 19}, {17, 515, 33}, {2, 4100, 5}, {2, 18, 3100}, {13, 528, 403}}) {
    for (int trial = 0; trial < trials / 30; ++trial) expect_product<T, Weight>(choose, sizes[0], sizes[1], sizes[2]);
  }
}

TEST(Matmul, FloatAgreesWithFloat64) { expect_random_products<float>(240); }
TEST(Matmul, DoubleAgreesWithFloat64) { expect_random_products<double>(90); }
TEST(Matmul, Bf16AgreesWithFloat64) { expect_random_products<bf16>(150); }
TEST(Matmul, FloatOverF16AgreesWithFloat64) { expect_random_products<float, f16>(90); }

TEST(Matmul, Bf16PairsWorkInEitherLayoutOfB) {
  const auto a = randn<bf16>({40, 530}, 1), b = randn<bf16>({530, 70}, 2);
  const Tensor<bf16, 2> weights(b.transpose());
  const auto expected = reference::matmul(a.cast<double>(), b);
  Tensor<float, 2> out({40, 70});
  for_each_backend([&] {
    for (const auto& view : {b.view(), weights.transpose()}) {
      matmul_into(out, a, view);
      EXPECT_TRUE(is_close(out, expected, product_tolerance<float>(530)));
    }
  });
}

TEST(Matmul, TakesEigenAndLowerRanks) {
  const Eigen::MatrixXf a{{1, 2}, {3, 4}};
  const Eigen::MatrixXf square = matmul(a, a + a);
  EXPECT_EQ(square, (Eigen::MatrixXf{{14, 20}, {30, 44}}));
  const Tensor<float, 3> rows({2, 1, 2}, {1, 0, 0, 1});
  EXPECT_TRUE(is_close(matmul(rows, a), Tensor<float, 3>({2, 1, 2}, {1, 2, 3, 4}), exact));
  EXPECT_TRUE(is_close(matmul(a, rows[0].broadcast({2, 2})), Eigen::MatrixXf{{3, 0}, {7, 0}}, exact));
}

TEST(Matmul, ANanStaysInItsRowAndColumn) {
  for (const Index rows : {2, 21}) {
    auto a = randn<float>({rows, 19}, 1), b = randn<float>({19, 23}, 2);
    a(1, 18) = b(0, 22) = std::numeric_limits<float>::quiet_NaN();
    const auto expected = reference::matmul(a, b);
    for_each_backend([&] { EXPECT_TRUE(is_close(matmul(a, b), expected, {0, 1e-5, true})); });
  }
}

TEST(Matmul, ThreadsChangeNoBit) {
  const auto b = randn<float>({600, 700}, 1);
  for (const Index rows : {3, 150}) {
    const auto a = randn<float>({rows, 600}, 2);
    for_each_backend([&] { EXPECT_TRUE(same_bits(matmul(a, b, {.threads = 1}), matmul(a, b, {.threads = 2}))); });
  }
}

TEST(Matmul, SaysWhatIsWrong) {
  Tensor<float, 3> a({2, 3, 3}), b({3, 3, 3}), wide({2, 3, 4});
  EXPECT_TRUE(is_refused([&] { matmul(wide, a); }, {"attile::matmul:", "[2, 3, 4]", "[2, 3, 3]"}));
  EXPECT_TRUE(is_refused([&] { matmul(a, b); }, {"batch", "[3, 3, 3]"}));
  EXPECT_TRUE(is_refused([&] { matmul_into(wide, a, a); }, {"matmul_into", "out is [2, 3, 4]"}));
  EXPECT_TRUE(is_refused([&] { matmul_into(a, a, b[0]); }, {"overlaps a"}));
  EXPECT_TRUE(is_refused([&] { matmul_into(a, b[0], a); }, {"overlaps b"}));
  EXPECT_TRUE(is_refused([&] { matmul(a, a, {.threads = -1}); }, {"threads"}));
}

}  // namespace
}  // namespace attile::test
