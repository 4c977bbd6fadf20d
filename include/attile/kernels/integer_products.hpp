// The products of panels in 16-bit integers, for the instruction sets that multiply those faster than floats.
#pragma once

#include "attile/kernels/attention/loops.hpp"
#include "attile/kernels/dispatch.hpp"

namespace attile::kernels::inline ATTILE_BUILD {
template <class Real>
const IntegerLoops* integer_loops(Isa isa);
}

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/building_blocks.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/integer_products.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
const IntegerLoops* integer_loops([[maybe_unused]] Isa isa) {
#if ATTILE_X86
  if (isa == Isa::avx512 && detail::cpu_features().int16_dot) return &avx512::integer_table<Real>;
  if (isa == Isa::avx2) return &avx2::integer_table<Real>;
#endif
  return nullptr;
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
