// Each part uses only those before it.
// clang-format off
#include "attile/kernels/simd/vector.inl"
#include "attile/kernels/simd/shuffle.inl"
#include "attile/kernels/math.inl"
#include "attile/kernels/rows.inl"
#include "attile/kernels/micro_kernel.inl"
// clang-format on
