// Runs a checked call: picks the kernel, plans the tasks, and hands them to the threads.
#pragma once

#include <cstring>

#include "attile/attention/plan.hpp"
#include "attile/runtime/parallel.hpp"
#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/attention.hpp"
#endif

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
template <class Real, class Stored>
void run_scores(const kernels::Job& job, const Extents& extents, bool as_weights);

#if ATTILE_DEFINE_KERNELS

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
void run_round(const kernels::Job& job, const kernels::Loops<Real>& loops, Round<Real>& round, Team& team,
               Index max_panels) {
  const int threads = team.threads_for(round.work());
  const Index tasks = round.make_tasks(threads, max_panels);
  // Inputs that fit the threads' L2 caches were likely just written or read, and are still there.
  const bool prefetches = round.elements() > (Index{threads} << 20) / Index{sizeof(Real)};
  team.run(tasks, round.work(), [&](Index index, std::byte* scratch) {
    auto [task, plan, split] = round.assignment(index);
    const kernels::States<Real> partial = round.partial(*plan, task, split);
    if (plan->splits > 1) task.partial = &partial;
    const auto next =
        prefetches ? round.assignment(std::min(index + 1, tasks - 1)) : typename Round<Real>::Assignment{};
    if (prefetches) task.next = &next.task;
    task.is_in_cache = !prefetches;
    kernels::attend(job, task, loops, scratch);
    const Range padding{plan->pattern.queries(), job.out.shape[2]};
    if (!job.options->packed && !padding.empty() && task.panels.begin == 0 && split == 0) {
      zero_rows(job.out, plan->out.batch, {task.kv_head * job.group, (task.kv_head + 1) * job.group}, padding);
    }
  });
  if (round.partial_rows() == 0) return;
  constexpr double work_for_an_element = 8;
  team.run(tasks, work_for_an_element * double(round.partial_rows() * job.v.dim()),
           [&](Index index, std::byte* scratch) {
             auto [task, plan, split] = round.assignment(index);
             if (plan->splits == 1 || split > 0) return;
             const kernels::States<Real> total = round.partial(*plan, task, 0);
             while (++split < plan->splits)
               kernels::merge_states(total, round.partial(*plan, task, split), task.rows().size(), job.v.dim());
             task.partial = &total;
             kernels::finish(job, task, loops, scratch);
           });
}

template <class Real>
ATTILE_NOINLINE void run_rounds(const kernels::Job& job, const Extents& extents, const kernels::Loops<Real>& loops) {
  if (job.q.shape[0] == 0 || job.q.shape[1] == 0 || job.q.shape[2] == 0) return;
  using Workspace = kernels::Workspace<Real>;
  const Options& options = *job.options;
  const Range heads{0, extents.heads};
  Planner planner(job, extents, loops.isa, loops.lanes());
  const Index max_panels = Workspace::panels_for(planner.panel_rows(), job.k.dim(), job.v.dim());
  Team team({options.threads, options.executor},
            Workspace::bytes(max_panels * planner.panel_rows(), job.k.dim(), job.v.dim()));
  const Scratch plans(Round<Real>::bytes(job));
  while (!planner.done()) {
    Round<Real> round(job, plans.data());
    while (!planner.done() && round.has_room()) {
      const SequencePlan plan = planner.next();
      if (plan.layout.rows() == 0 && !options.packed) zero_rows(job.out, plan.out.batch, heads, {0, job.out.shape[2]});
      round.add(plan);
    }
    run_round(job, loops, round, team, max_panels);
  }
  if (options.packed) zero_rows(job.out, 0, heads, {planner.next_query(), job.out.shape[2]});
}

template <class Real, class Stored>
void run_attention(const kernels::Job& job, const Extents& extents) {
  kernels::Loops<Real> loops = kernels::choose_loops<Real, Stored>(job, active_isa());
  const auto integer_loops = job.options->products.integer_loops;
  if (integer_loops && !loops.paired && job.result != kernels::Result::output_for_backward && job.k.dim() > 0)
    loops.integers = integer_loops(loops.isa);
  run_rounds(job, extents, loops);
}

template <class Real, class Stored>
void run_scores(const kernels::Job& job, const Extents& extents, bool as_weights) {
  if (job.out.empty()) return;
  const kernels::Loops<Real> loops = kernels::choose_loops<Real, Stored>(job, active_isa());
  Planner planner(job, extents, loops.isa, loops.lanes());
  const Index task_rows =
      std::min(extents.queries * job.group, planner.panel_rows() + kernels::RowLayout::max_few_rows);
  // Scratch grows with the keys here, so it is taken only for as many threads as there can be tasks.
  const Index most_tasks =
      extents.sequences * job.k.rows.shape[1] * ceil_div(extents.queries * job.group, loops.lanes());
  const int threads = Team::size_for({job.options->threads, job.options->executor});
  const Index score_rows =
      task_rows > kernels::RowLayout::always_few_rows ? kernels::whole_vectors(task_rows) : task_rows;
  Team team({static_cast<int>(std::min<Index>(threads, most_tasks)), job.options->executor},
            kernels::ScoreRows<Real>::bytes(score_rows, extents.keys) +
                kernels::Workspace<Real>::bytes(task_rows, job.k.dim(), 0));
  const Scratch plans(Round<Real>::bytes(job));
  while (!planner.done()) {
    Round<Real> round(job, plans.data());
    while (!planner.done() && round.has_room()) {
      SequencePlan plan = planner.next();
      plan.out = {plan.pattern.sequence(), 0};
      round.add(plan);
    }
    team.run(round.make_tasks(1, 1), 2 * round.work(), [&](Index index, std::byte* scratch) {
      kernels::write_scores(job, round.assignment(index).task, loops, as_weights, scratch);
    });
  }
}

#endif

}  // namespace ATTILE_BUILD
}  // namespace attile::detail
