// The vector loops under Linear. linear_block.hpp says how they are used.
#pragma once

#include "attile/kernels/product.hpp"
#include "attile/kernels/rows.hpp"
#include "attile/kernels/rowwise.hpp"

namespace attile::detail {

template <class Real>
struct LinearLoops {
  using Multiply = void (*)(const kernels::Product<Real>&, kernels::Lines<Real>, Index vectors);
  using Dots = void (*)(DenseRows<Real> x, Index tokens, const Plane& weights, DenseRows<Real> sums, Real* spare);

  kernels::RowLoops<Real> rows;
  Isa isa;
  PlaneCopies<Real> copies;
  kernels::FinishKernel<Real> finish;
  Multiply multiply;
  Dots dot_rows;
  // The same where each float is a pair of bf16; null without that instruction.
  Multiply multiply_pairs;
  Dots dot_pairs;
};

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
detail::LinearLoops<Real> linear_loops(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/dot_rows.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/linear.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
detail::LinearLoops<Real> linear_loops(Isa isa) {
  detail::LinearLoops<Real> loops = ATTILE_FOR_ISA(isa, linear_table<Real>)();
  loops.copies = plane_copies<Real>(isa);
  loops.finish = finish_kernel<Real>(isa);
  return loops;
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
