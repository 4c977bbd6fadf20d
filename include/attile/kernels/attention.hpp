// The attention kernels: tasks that are compiled once, over vector loops for each instruction set.
#pragma once

#include "attile/kernels/attention/attend.hpp"
#include "attile/kernels/attention/write_scores.hpp"
#include "attile/kernels/building_blocks.hpp"

#define ATTILE_KERNEL_SOURCE "attile/kernels/attention/loops/table.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

/// The loops for keys and values of type Stored: in place if they are dense rows of it, and otherwise converted to
/// Real.
template <class Real, class Stored>
Loops<Real> choose_loops(const Job& job, Isa isa) {
  Loops<Real> chosen = *ATTILE_FOR_ISA(isa, loops<Real, Stored, false>);
  if constexpr (!std::is_same_v<Real, Stored>) {
    if (job.k.rows.type != element_type_of<Stored> || !job.k.rows.has_dense_rows() || !job.v.rows.has_dense_rows()) {
      const RowLoops<Real> with_halves = chosen.rows;
      chosen = *ATTILE_FOR_ISA(isa, loops<Real, Real, false>);
      chosen.rows = with_halves;
      return chosen;
    }
  }
#if ATTILE_X86
  if constexpr (std::is_same_v<Stored, bf16>) {
    const bool pairs = job.q.type == ElementType::bfloat16 && job.q.has_dense_rows() && job.k.dim() % 2 == 0;
    if (pairs && has_bf16_dot(isa)) return avx512::loops<Real, Stored, true>;
  }
#endif
  return chosen;
}

}  // namespace attile::kernels::inline ATTILE_BUILD
