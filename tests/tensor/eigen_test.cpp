#include <unsupported/Eigen/CXX11/Tensor>

#include "attile/tensor/copy.hpp"
#include "support/compare.hpp"

namespace attile::test {
namespace {

static_assert(Viewable<Eigen::MatrixXf&> && !Viewable<Eigen::MatrixXf> && Viewable<Eigen::Map<Eigen::MatrixXf>>);
static_assert(Viewable<Eigen::Tensor<float, 3>&> && !Viewable<Eigen::Tensor<float, 3>>);
static_assert(Viewable<Eigen::TensorMap<Eigen::Tensor<float, 3>>>);
static_assert(!Writable<const Eigen::MatrixXf&> && !Writable<Eigen::Map<const Eigen::MatrixXf>>);

template <class X>
void expect_same_memory(const X& eigen) {
  const auto view = view_of(eigen);
  ASSERT_EQ(view.shape(), (Shape<2>{eigen.rows(), eigen.cols()}));
  EXPECT_EQ(view.data(), eigen.data());
  detail::for_each_index(view.shape(), [&](const Shape<2>& at) { EXPECT_EQ(view(at), eigen(at[0], at[1])); });
}

TEST(EigenBridge, ViewsMatricesWithoutACopy) {
  const Eigen::MatrixXf m = Eigen::MatrixXf::Random(5, 6);
  const Eigen::Matrix<float, 5, 6, Eigen::RowMajor> by_rows = m;
  expect_same_memory(m);
  expect_same_memory(by_rows);
  expect_same_memory(m.transpose());
  expect_same_memory(m.block(1, 2, 3, 2));
  expect_same_memory(m.row(2));
  expect_same_memory(by_rows.col(2));
  expect_same_memory(m.diagonal());
  expect_same_memory(m.array());
  expect_same_memory(Eigen::Ref<const Eigen::MatrixXf>(m.topRows(2)));
  expect_same_memory(Eigen::Map<const Eigen::MatrixXf, 0, Eigen::Stride<-1, -1>>(m.data(), 2, 3, {10, 2}));
  expect_same_memory(m.reshaped(3, 10));
}

TEST(EigenBridge, EvaluatesExpressions) {
  const Eigen::MatrixXf m{{1, 2, 3}, {4, 5, 6}};
  EXPECT_TRUE(is_close(m * m.transpose(), Tensor<int, 2>({2, 2}, {14, 32, 32, 77}), exact));
  EXPECT_TRUE(is_close(m.leftCols(2).rowwise().reverse(), Tensor<int, 2>({2, 2}, {2, 1, 5, 4}), exact));
  EXPECT_TRUE(is_close(m.reshaped<Eigen::RowMajor>(3, 2), Tensor<int, 2>({3, 2}, {1, 2, 3, 4, 5, 6}), exact));
  EXPECT_TRUE(is_close(m.topRows(1).reshaped(3, 1), Tensor<int, 2>({3, 1}, {1, 2, 3}), exact));
}

TEST(EigenBridge, CopiesBothWays) {
  const Eigen::MatrixXf m{{1, 2, 3}, {4, 5, 6}};
  EXPECT_TRUE(is_close(Tensor<bf16, 2>(m), Tensor<int, 2>({2, 3}, {1, 2, 3, 4, 5, 6}), exact));
  EXPECT_TRUE(is_close(Tensor<double, 1>(m.row(1) * 2), Tensor<int, 1>({3}, {8, 10, 12}), exact));
  EXPECT_EQ(to_matrix(Tensor<float, 2>(m)), m);
}

TEST(EigenBridge, ViewsTensorsOfEitherOrder) {
  Eigen::Tensor<float, 3> by_columns(2, 3, 4);
  by_columns.setRandom();
  const Eigen::TensorMap<Eigen::Tensor<float, 3, Eigen::RowMajor>> by_rows(by_columns.data(), 4, 3, 2);
  const View<float, 3> view = by_columns;
  EXPECT_EQ(&view(1, 2, 1), &by_columns(1, 2, 1));
  EXPECT_EQ(&view_of(by_rows)(2, 1, 0), &by_rows(2, 1, 0));
  EXPECT_TRUE(is_close(Tensor<float, 3>(by_columns), view_of(by_rows).permute({2, 1, 0}), exact));
}

}  // namespace
}  // namespace attile::test
