// The kernel of the linear family, for attile::compiled.
#define ATTILE_COMPILING
#include "attile/kernels/recurrence.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template void run_recurrence_task<float>(Isa, const detail::RecurrenceJob&, const detail::RecurrenceTask&, std::byte*);
template void run_recurrence_task<double>(Isa, const detail::RecurrenceJob&, const detail::RecurrenceTask&, std::byte*);

}  // namespace attile::kernels::inline ATTILE_BUILD
