// How attention's two products are worked out.
#pragma once

#include "attile/runtime/isa.hpp"

namespace attile {

namespace kernels {
struct IntegerLoops;
}

/// Exactly, by default. attention/integer_products.hpp gives the other way, and only its users compile it.
struct Products {
  /// Null, or gives null, where the products stay exact.
  const kernels::IntegerLoops* (*integer_loops)(Isa) = nullptr;
};

}  // namespace attile
