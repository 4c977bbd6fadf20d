// The compiler's vector types. Their operators work lane by lane, and a scalar operand is broadcast. What has no
// operator is a macro, since a function that takes vectors would have to be compiled for each instruction set:
//   ATTILE_CONVERT(x, V)             each lane's value, converted to V's lane type; V(x) keeps the bits instead
//   ATTILE_SHUFFLE(a, b, lanes...)   those lanes, counting through a and then b
//   ATTILE_BLEND(condition, a, b)    a's lane where the condition's is not zero, and else b's
//   ATTILE_THROUGH_MEMORY(x)         makes the compiler forget where the variable's value came from
//
// Over them, each instruction set defines (portable.hpp says what each means):
//   multiply_add  max  min  square_root  fraction  times_exp2_floor  unequal_lanes  true_bytes
//   load_bytes  store_bytes  widen  narrow
// AVX2 and AVX-512 each add a few more, which only code for that set calls.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "attile/kernels/tile_shapes.hpp"

#if ATTILE_GNU
#define ATTILE_CONVERT(x, ...) __builtin_convertvector(x, __VA_ARGS__)
#define ATTILE_SHUFFLE(...) __builtin_shufflevector(__VA_ARGS__)
#define ATTILE_BLEND(condition, a, b) ((condition) ? (a) : (b))
#define ATTILE_THROUGH_MEMORY(x) asm("" : "+m"(x))
#else
#include "attile/kernels/simd/plain_vector.hpp"
#define ATTILE_CONVERT(x, ...) (__VA_ARGS__::converted(x))
#define ATTILE_SHUFFLE(...) shuffled(__VA_ARGS__)
#define ATTILE_BLEND(condition, a, b) blended(condition, a, b)
#define ATTILE_THROUGH_MEMORY(x) pass_through_memory(x)
#endif

namespace attile::kernels {

#if ATTILE_GNU
template <class T, Index Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): g++ drops it from an alias
};
template <class T, Index Bytes>
using Vector = typename VectorOf<T, Bytes>::Type;
#else
template <class T, Index Bytes>
using Vector = PlainVector<T, static_cast<std::size_t>(Bytes) / sizeof(T)>;
#endif

/// The signed integer as wide as Real.
template <class Real>
using IntOf = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;

}  // namespace attile::kernels
