// Runs a checked call: picks the kernel, plans the tasks, and hands them to the threads.
#pragma once

#include <cstring>

#include "attile/attention/plan.hpp"
#include "attile/kernels/attention.hpp"
#include "attile/runtime/parallel.hpp"

namespace attile::detail {

inline kernels::Job make_job(const AnyView& out, const AnyView& q, const kernels::TokenSource& k,
                             const kernels::TokenSource& v, const Options& options) {
  const Index kv_heads = k.rows.shape[1];
  return {q, k, v, out, {}, {}, &options, scale_of(options, q.shape[3]), kv_heads ? q.shape[1] / kv_heads : 0};
}

inline namespace ATTILE_BUILD {

/// Writes job.out, and job.maximum and job.sum for the real queries. Stored is the type of K and V, or Real if they
/// are encoded.
template <class Real, class Stored>
void run_attention(const kernels::Job& job, const Extents& extents);

/// Writes the real pairs of job.out, which is [sequences, heads, queries, keys].
template <class Real>
void run_scores(const kernels::Job& job, const Extents& extents, bool as_weights);

#if ATTILE_DEFINE_KERNELS

template <class Real, class Stored>
kernels::TaskKernel<Real> choose_kernel(const kernels::Job& job, Isa isa) {
  if (!job.k.rows.has_dense_rows() || !job.v.rows.has_dense_rows()) return kernels::attend_kernel<Real, Real>(isa);
  if constexpr (std::is_same_v<Stored, bf16>) {
    const bool pairs = job.q.type == ElementType::bfloat16 && job.q.has_dense_rows() && job.k.dim() % 2 == 0;
    if (pairs && has_bf16_dot(isa)) return kernels::attend_kernel<Real, Stored, true>(isa);
  }
  return kernels::attend_kernel<Real, Stored>(isa);
}

ATTILE_NOINLINE inline void zero_rows(const AnyView& out, Index batch, Range heads, Range tokens) {
  const bool dense = out.has_dense_rows();
  const auto bytes = static_cast<std::size_t>(out.element_bytes * (dense ? out.shape[3] : 1));
  for (Index head = heads.begin; head < heads.end && !out.empty(); ++head) {
    for (Index token = tokens.begin; token < tokens.end; ++token) {
      for (Index i = 0; i < (dense ? 1 : out.shape[3]); ++i)
        std::memset(out.row(batch, head, token) + i * out.strides[3], 0, bytes);
    }
  }
}

/// Runs one round: its tasks, then the merges of those whose keys were split.
template <class Real>
void run_round(const kernels::Job& job, Round<Real>& round, Team& team, Index max_panels,
               kernels::TaskKernel<Real> attend, kernels::TaskKernel<Real> finish) {
  const Index tasks = round.make_tasks(team.threads_for(round.work()), max_panels);
  team.run(tasks, round.work(), [&](Index index, std::byte* scratch) {
    auto assigned = round.assignment(index);
    kernels::Task<Real>& task = assigned.task;
    const kernels::States<Real> partial =
        assigned.plan->splits > 1 ? round.partial(assigned, assigned.split) : kernels::States<Real>{};
    if (partial.sum) task.partial = &partial;
    attend(job, task, scratch);
    if (!job.options->packed && task.panels.begin == 0 && assigned.split == 0) {
      zero_rows(job.out, task.sequence->out.batch, {task.kv_head * job.group, (task.kv_head + 1) * job.group},
                {task.sequence->pattern.queries(), job.out.shape[2]});
    }
  });
  if (round.partial_rows() == 0) return;
  constexpr double work_for_an_element = 8;
  team.run(tasks, work_for_an_element * double(round.partial_rows() * job.v.dim()),
           [&](Index index, std::byte* scratch) {
             auto assigned = round.assignment(index);
             if (assigned.plan->splits == 1 || assigned.split > 0) return;
             const kernels::States<Real> total = round.partial(assigned, 0);
             for (Index split = 1; split < assigned.plan->splits; ++split) {
               kernels::merge_states(total, round.partial(assigned, split), assigned.task.rows().size(), job.v.dim());
             }
             assigned.task.partial = &total;
             finish(job, assigned.task, scratch);
           });
}

template <class Real, class Stored>
void run_attention(const kernels::Job& job, const Extents& extents) {
  if (job.q.shape[0] == 0 || job.q.shape[1] == 0 || job.q.shape[2] == 0) return;
  using Workspace = kernels::Workspace<Real>;
  const Options& options = *job.options;
  const Isa isa = active_isa();
  const Range heads{0, extents.heads};
  Planner planner(job, extents, isa, sizeof(Real));
  Team team({options.threads, options.executor}, Workspace::bytes(planner.panel_rows(), job.k.dim(), job.v.dim()));
  const Scratch plans(Round<Real>::bytes(job.v.dim()));
  while (!planner.done()) {
    Round<Real> round(job.k.rows.shape[1], job.v.dim(), plans.data());
    while (!planner.done() && round.has_room()) {
      const SequencePlan plan = planner.next();
      if (plan.layout.rows() == 0 && !options.packed) zero_rows(job.out, plan.out.batch, heads, {0, job.out.shape[2]});
      round.add(plan);
    }
    run_round(job, round, team, Workspace::panels_for(planner.panel_rows(), job.k.dim(), job.v.dim()),
              choose_kernel<Real, Stored>(job, isa), kernels::finish_kernel<Real>(isa));
  }
  if (options.packed) zero_rows(job.out, 0, heads, {planner.next_query(), job.out.shape[2]});
}

template <class Real>
void run_scores(const kernels::Job& job, const Extents& extents, bool as_weights) {
  if (job.out.empty()) return;
  const Isa isa = active_isa();
  Planner planner(job, extents, isa, sizeof(Real));
  const Index task_rows =
      std::min(extents.queries * job.group, planner.panel_rows() + kernels::RowLayout::max_few_rows);
  Team team({job.options->threads, job.options->executor},
            kernels::score_rows_bytes<Real>(task_rows, extents.keys) +
                kernels::Workspace<Real>::bytes(planner.panel_rows(), job.k.dim(), 0));
  const Scratch plans(Round<Real>::bytes(0));
  const kernels::ScoresKernel<Real> write_scores = kernels::scores_kernel<Real>(isa);
  while (!planner.done()) {
    Round<Real> round(job.k.rows.shape[1], 0, plans.data());
    while (!planner.done() && round.has_room()) {
      SequencePlan plan = planner.next();
      plan.out = {plan.pattern.sequence(), 0};
      round.add(plan);
    }
    team.run(round.make_tasks(1, 1), 2 * round.work(), [&](Index index, std::byte* scratch) {
      write_scores(job, round.assignment(index).task, as_weights, scratch);
    });
  }
}

#endif

}  // namespace ATTILE_BUILD
}  // namespace attile::detail
