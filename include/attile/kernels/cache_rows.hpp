// The loops that put tokens into a cache's pages, and read them back.
#pragma once

#include "attile/kernels/attention/loops.hpp"
#include "attile/kernels/dispatch.hpp"

namespace attile::kernels {

struct CacheLoops {
  RowLoops<float> rows;
  const Int8Loops* int8;
};

inline namespace ATTILE_BUILD {
template <class Real>
CacheLoops cache_loops(Isa isa);
}

}  // namespace attile::kernels

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/attention.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/int8_rows.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
CacheLoops cache_loops(Isa isa) {
  return {*ATTILE_FOR_ISA(isa, row_loops<Real>), ATTILE_FOR_ISA(isa, int8_loops<Real>)};
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
