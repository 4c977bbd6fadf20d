// Each part uses only those before it.
// clang-format off
#include "attile/kernels/attention/query_rows.inl"
#include "attile/kernels/attention/block_source.inl"
#include "attile/kernels/attention/visibility.inl"
#include "attile/kernels/attention/score_steps.inl"
#include "attile/kernels/attention/context.inl"
#include "attile/kernels/attention/many_queries.inl"
#include "attile/kernels/attention/few_queries.inl"
#include "attile/kernels/attention/attend.inl"
#include "attile/kernels/attention/write_scores.inl"
// clang-format on
