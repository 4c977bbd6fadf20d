// The backward kernel: a task that is compiled once, over vector loops for each instruction set.
#pragma once

#include "attile/kernels/attention.hpp"
#include "attile/kernels/backward/differentiate.hpp"

#define ATTILE_KERNEL_SOURCE "attile/kernels/backward/loops.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
const BackwardLoops<Real>& choose_backward_loops(Isa isa) {
  return *ATTILE_FOR_ISA(isa, backward_loops<Real>);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
