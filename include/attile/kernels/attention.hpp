// The attention kernels, by instruction set.
#pragma once

#include "attile/kernels/attention/workspace.hpp"
#include "attile/kernels/dispatch.hpp"

namespace attile::kernels {

template <class Real>
using TaskKernel = void (*)(const Job&, const Task<Real>&, std::byte* scratch);
template <class Real>
using ScoresKernel = void (*)(const Job&, const Task<Real>&, bool as_weights, std::byte* scratch);

/// A scores task also needs its rows whole, with room for a transpose to run past their ends.
constexpr Index score_row_step(Index keys) { return detail::round_up(keys, block_keys) + max_lanes; }
template <class Real>
constexpr Index score_rows_bytes(Index rows, Index keys) {
  return padded_dim(rows) * score_row_step(keys) * Index{sizeof(Real)};
}

inline namespace ATTILE_BUILD {

/// Reads dense keys and values of type Stored in place; any others it converts, if Stored is Real.
/// Paired needs has_bf16_dot(), dense bf16 queries and an even dim.
template <class Real, class Stored, bool Paired = false>
TaskKernel<Real> attend_kernel(Isa isa);

template <class Real>
TaskKernel<Real> finish_kernel(Isa isa);

template <class Real>
ScoresKernel<Real> scores_kernel(Isa isa);

}  // namespace ATTILE_BUILD
}  // namespace attile::kernels

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/building_blocks.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/attention/parts.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real, class Stored, bool Paired>
TaskKernel<Real> attend_kernel(Isa isa) {
#if ATTILE_X86
  if constexpr (Paired) return &avx512::attend<Real, Stored, true>;
#endif
  return ATTILE_FOR_ISA(isa, attend<Real, Stored, false>);
}

template <class Real>
TaskKernel<Real> finish_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, finish<Real>);
}

template <class Real>
ScoresKernel<Real> scores_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, write_scores<Real>);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
