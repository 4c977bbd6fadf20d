// Past the limit of float arithmetic: both products in 16-bit integers, two to each 32-bit lane.
#pragma once

#include "attile/kernels/integer_products.hpp"

namespace attile::inline ATTILE_BUILD {

/// For Options::products. Each query, key and value is rounded to about 1 part in 4,000 of its own largest element.
/// It is a permission: a call stays exact wherever that is as fast, and in double or for a backward pass.
inline Products int16_products() { return {kernels::integer_loops<float>}; }

}  // namespace attile::inline ATTILE_BUILD
