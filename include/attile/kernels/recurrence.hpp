// The kernel of linear attention, retention, state-space scans and the delta rule. recurrence/task.hpp defines it.
#pragma once

#include "attile/kernels/recurrence/task.hpp"
#include "attile/kernels/rowwise.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

/// `memory` has room for the task's RecurrenceScratch.
template <class Real>
void run_recurrence_task(Isa isa, const detail::RecurrenceJob& job, const detail::RecurrenceTask& task,
                         std::byte* memory);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/recurrence/scan.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
void run_recurrence_task(Isa isa, const detail::RecurrenceJob& job, const detail::RecurrenceTask& task,
                         std::byte* memory) {
  detail::Arena arena(memory);
  detail::RecurrenceScan<Real>(*ATTILE_FOR_ISA(isa, recurrence_loops<Real>), plane_copies<Real>(isa), job, task, arena)
      .run();
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
