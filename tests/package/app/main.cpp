#include <attile/attile.hpp>

#if defined(NEEDS_PARENTS_EIGEN) && !defined(IS_PARENTS_EIGEN)
#error "attile brought an Eigen of its own"
#endif

int main() {
  // With equal scores, each causal query averages the values up to its own.
  const Eigen::MatrixXf zeros = Eigen::MatrixXf::Zero(3, 2);
  const Eigen::MatrixXf values{{2, 0}, {4, 6}, {0, 3}};
  const Eigen::MatrixXf expected{{2, 0}, {3, 3}, {2, 3}};
  return attile::attention(zeros, zeros, values, {.causal = true}).isApprox(expected) ? 0 : 1;
}
