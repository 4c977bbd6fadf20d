#include <attile/attile.hpp>

using Array = attile::Tensor<float, 4>;

Array attend(const Array& q, const Array& k, const Array& v) { return attile::attention(q, k, v, {.causal = true}); }
