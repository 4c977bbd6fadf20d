// The kernels that apply positions: turning pairs of dims, and adding rows of a table.
#pragma once

#include "attile/kernels/dispatch.hpp"
#include "attile/kernels/plane.hpp"

namespace attile::detail {

/// One task: a run of one sequence's tokens, in every head.
struct TokenRun {
  static constexpr Index longest = 64;

  Index sequence, first, count;
  std::array<Index, longest> positions;
};

struct Rotation {
  AnyView x, out;  // [batch, heads, tokens, dim]
  Index pairs;
  bool interleaved, inverse;
  AnyView cos, sin;               // the caller's [1, batch, positions, pairs]; or else
  const double* turns = nullptr;  // each pair's turns a position, padded to whole cache lines
  double amplitude = 1;
};

struct Addition {
  AnyView x, out;  // [batch, 1, tokens, width]
  AnyView table;   // [1, 1, positions, width]
};

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

/// Each takes scratch for 2 * run.count rows of x's width in Accumulator<T>, each row with two cache lines to spare.
template <class Job>
using RunKernel = void (*)(const Job&, const detail::TokenRun&, std::byte* scratch);

template <class T>
RunKernel<detail::Rotation> rotation_kernel(Isa isa);
template <class T>
RunKernel<detail::Addition> addition_kernel(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/plane_copies.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/positions.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class T>
RunKernel<detail::Rotation> rotation_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, rotate_run<T>);
}
template <class T>
RunKernel<detail::Addition> addition_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, add_run<T>);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
