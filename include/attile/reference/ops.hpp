// matmul and softmax as their formulas, in double. These check little; the fast calls say what is wrong.
#pragma once

#include <cmath>

#include "attile/reference/doubles.hpp"

namespace attile::reference {

/// Eigen's product for each matrix of the batch. A batch axis of size 1 repeats.
template <Array A, Array B>
auto matmul(const A& a, const B& b) {
  const auto left = formula::doubles<4>(a), right = formula::doubles<4>(b);
  const auto batch = [&](std::size_t axis) { return left.shape(axis) == 1 ? right.shape(axis) : left.shape(axis); };
  const Index rows = left.shape(2), depth = left.shape(3), columns = right.shape(3);
  if (right.shape(2) != depth) detail::fail("reference::matmul", {"a is ", left.shape(), ", but b is ", right.shape()});
  const auto lefts = left.broadcast({batch(0), batch(1), rows, depth});
  const auto rights = right.broadcast({batch(0), batch(1), depth, columns});
  Tensor<double, 4> out({batch(0), batch(1), rows, columns});
  for (Index i = 0; i < batch(0); ++i) {
    for (Index j = 0; j < batch(1); ++j) copy(out[i][j], to_matrix(lefts[i][j]) * to_matrix(rights[i][j]));
  }
  return formula::rounded_like<A, std::max(rank_of<A>, rank_of<B>)>(out);
}

/// exp(x) / sum(exp(x)). Subtracting the largest x first changes nothing, but keeps exp from overflowing.
template <Array X>
auto softmax(const X& input, Index axis = -1) {
  auto x = formula::doubles<4>(input);
  Shape<4> order{0, 1, 2, 3};
  std::swap(order.at(std::size_t(axis < 0 ? axis + 4 : axis + 4 - Index{rank_of<X>})), order[3]);
  const auto rows = x.permute(order);
  detail::for_each_index(Shape<3>{rows.shape(0), rows.shape(1), rows.shape(2)}, [&](const Shape<3>& at) {
    auto row = rows[at[0]][at[1]][at[2]].template with_rank<2>().matrix();
    if (row.unaryExpr(&detail::is_minus_infinity).all()) {
      row.setZero();
    } else {
      const double largest = row.maxCoeff();
      row = row.unaryExpr([&](double logit) { return std::exp(logit - largest); });
      row /= row.sum();
    }
  });
  return formula::rounded_like<X>(x);
}

}  // namespace attile::reference
