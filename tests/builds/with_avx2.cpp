// The half of mixed_flags that is built with -mavx2 -mfma.
#include "attile/attile.hpp"

using Matrix = attile::Tensor<float, 2>;

/// Takes q by value, so that memory from either file is freed in the other.
Matrix attention_with_avx2(Matrix q, const Matrix& k, const Matrix& v, const attile::Options& options) {
  q = attile::attention(q, k, v, options);
  return q;
}
