// The compiler's vector types. Their operators work lane by lane, and a scalar operand is broadcast.
//
// Over them, each instruction set defines (portable.hpp says what each means):
//   multiply_add  max  min  square_root  fraction  times_exp2_floor  unequal_lanes  true_bytes
//   load_bytes  store_bytes  widen  narrow, and AVX-512 also pair_dot, round_both, round_pairs and interleave
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "attile/kernels/tile_shapes.hpp"

namespace attile::kernels {

template <class T, Index Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): g++ drops it from an alias
};
template <class T, Index Bytes>
using Vector = typename VectorOf<T, Bytes>::Type;

/// The signed integer as wide as Real.
template <class Real>
using IntOf = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;

}  // namespace attile::kernels
