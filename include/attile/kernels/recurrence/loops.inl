// The table of loops.hpp.

using detail::chunk_tokens;
using detail::ScratchRows;

// Each part uses only those before it.
// clang-format off
#include "attile/kernels/recurrence/tokens.inl"
#include "attile/kernels/recurrence/chunk.inl"
#include "attile/kernels/recurrence/step.inl"
// clang-format on

template <class Real>
inline constexpr detail::RecurrenceLoops<Real> recurrence_loops{isa,
                                                                &row_loops<Real>,
                                                                multiply<false, Real>,
                                                                map_features<Real>,
                                                                scale_each_row<Real>,
                                                                normalizers<Real>,
                                                                add_keys<Real>,
                                                                decay_by_head<Real>,
                                                                exponentiate<Real>,
                                                                decay_keys<Real>,
                                                                decay_probes<Real>,
                                                                solve_updates<Real>,
                                                                answer_queries<Real>,
                                                                step_token<Real>};
