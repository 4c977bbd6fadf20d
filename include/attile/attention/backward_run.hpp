// Runs a checked backward call: takes its memory, and differentiates each cell of its schedule.
#pragma once

#include "attile/attention/run.hpp"
#include "attile/kernels/backward/task.hpp"
#if ATTILE_DEFINE_KERNELS
#include "attile/attention/backward_schedule.hpp"
#include "attile/attention/sink_gradient.hpp"
#include "attile/kernels/backward.hpp"
#endif

namespace attile::detail::inline ATTILE_BUILD {

/// Writes the whole of each gradient in the job. Stored is the type of K and V.
template <class Real, class Stored>
void run_backward(const kernels::BackwardJob& job, const Extents& extents);

#if ATTILE_DEFINE_KERNELS

template <class Real>
class BackwardRun {
 public:
  BackwardRun(const kernels::BackwardJob& job, const Extents& extents, const kernels::Loops<Real>& loops)
      : job_(job),
        extents_(extents),
        loops_(loops),
        backward_(kernels::choose_backward_loops<Real>(loops.isa)),
        kv_heads_(job.k.rows.shape[1]),
        key_step_(kernels::whole_vectors(job.k.dim())),
        value_step_(kernels::whole_vectors(job.v.dim())),
        width_(kernels::tile_shape(loops.isa).vectors * loops.lanes()),
        max_panels_(kernels::BackwardWorkspace<Real>::panels_for(width_, job.k.dim(), job.v.dim())),
        task_bytes_(kernels::Differentiator<Real>::bytes(max_panels_ * width_, job.k.dim(), job.v.dim())),
        plan_memory_(extents.sequences * Index{sizeof(SequencePlan)}),
        plans_(make_plans()),
        bias_(job, extents, plans_),
        sinks_(job),
        schedule_(plans_, extents.sequences, kv_heads_, bias_, threading()) {}

  void run() {
    // All memory is taken before anything is written. The sums are each unit's in a wavefront, and else each thread's.
    const bool is_wavefront = schedule_.is_wavefront();
    const Index unit_bytes = sums_size() * Index{sizeof(Real)};
    const Scratch unit_sums(is_wavefront ? schedule_.units_at_once() * unit_bytes : 0);
    Team team(threading(), task_bytes_ + (is_wavefront ? 0 : unit_bytes));
    zero_padding();
    bias_.start(team);
    schedule_.run(team, [&](const GridCell& cell, std::byte* scratch) {
      std::byte* const sums = is_wavefront ? unit_sums.data() + cell.unit * unit_bytes : scratch + task_bytes_;
      run_cell(cell, sums_in(reinterpret_cast<Real*>(sums)), scratch);
    });
    bias_.finish();
    sinks_.finish();
  }

 private:
  Threading threading() const { return {job_.options->threads, job_.options->executor}; }

  const SequencePlan* make_plans() const {
    auto* const plans = reinterpret_cast<SequencePlan*>(plan_memory_.data());
    Planner planner(job_, extents_, loops_.isa, loops_.lanes());
    for (SequencePlan* plan = plans; !planner.done(); ++plan) new (plan) SequencePlan(planner.next());
    return plans;
  }

  /// A unit in one part finishes each task's dQ before it starts the next. A grid keeps that of every panel.
  Index sums_size() const {
    const Index panels = schedule_.has_grids() ? ceil_div(extents_.queries * job_.group, width_) : max_panels_;
    return extents_.keys * (key_step_ + value_step_) + std::max(panels, max_panels_) * width_ * key_step_;
  }

  /// Packed sequences have padding only after the last.
  void zero_padding() const {
    for (Index i = job_.options->packed ? extents_.sequences - 1 : 0; i < extents_.sequences; ++i) {
      const SequencePlan& plan = plans_[i];
      const Index query = plan.queries.token + plan.pattern.queries();
      const Index key = plan.keys.token + plan.pattern.keys().end;
      zero_rows(job_.d_q, plan.queries.batch, {0, extents_.heads}, {query, job_.d_q.shape[2]});
      for (const AnyView* gradient : {&job_.d_k, &job_.d_v})
        zero_rows(*gradient, plan.keys.batch, {0, kv_heads_}, {key, gradient->shape[2]});
    }
  }

  kernels::GradientSums<Real> sums_in(Real* memory) const {
    return {memory, memory + extents_.keys * key_step_, memory + extents_.keys * (key_step_ + value_step_)};
  }

  ATTILE_NOINLINE void run_cell(const GridCell& cell, const kernels::GradientSums<Real>& sums,
                                std::byte* scratch) const {
    const SequencePlan& plan = *cell.plan;
    const Index kv_head = cell.kv_head;
    const Range keys = cell.keys();
    if (cell.query_part == 0 && !keys.empty()) {
      std::fill_n(sums.d_k + keys.begin * key_step_, keys.size() * key_step_, Real(0));
      std::fill_n(sums.d_v + keys.begin * value_step_, keys.size() * value_step_, Real(0));
    }
    const Index first = cell.panels().begin, panels = cell.panels().size();
    for (Index i = 0, tasks = ceil_div(panels, max_panels_); i < tasks; ++i) {
      kernels::BackwardTask<Real> task{
          {&plan, kv_head, {first + panels * i / tasks, first + panels * (i + 1) / tasks}, keys},
          sums,
          cell.key_part == 0,
          cell.key_part == cell.grid.key_parts - 1};
      if (cell.grid.key_parts > 1) task.sums.d_q += task.panels.begin * width_ * key_step_;
      task.sums.d_bias = bias_.sums_for(plan.pattern.sequence(), cell.query_part);
      task.sums.sink_terms = sinks_.terms();
      kernels::Differentiator<Real>(job_, task, loops_, backward_, scratch).run();
    }
    if (cell.query_part == cell.grid.query_parts - 1) {
      write_keys(sums.d_k, key_step_, static_cast<Real>(job_.scale), job_.d_k, plan.keys, kv_head, keys);
      write_keys(sums.d_v, value_step_, 1, job_.d_v, plan.keys, kv_head, keys);
    }
  }

  void write_keys(const Real* sums, Index step, Real factor, const AnyView& to, kernels::Placement at, Index head,
                  Range keys) const {
    Real factors[block_keys];
    std::fill_n(factors, block_keys, factor);
    for (Index key = keys.begin; key < keys.end; key += block_keys) {
      std::byte* starts[kernels::tile_keys];
      const Index count = std::min(block_keys, keys.end - key);
      loops_.rows.point(starts, to.row(at.batch, head, at.token + key), to.strides[2], count);
      loops_.rows.write(sums + key * step, step, factors, {starts, count, to.shape[3], to.strides[3], to.type});
    }
  }

  const kernels::BackwardJob& job_;
  const Extents& extents_;
  const kernels::Loops<Real>& loops_;
  const kernels::BackwardLoops<Real>& backward_;
  Index kv_heads_, key_step_, value_step_, width_, max_panels_, task_bytes_;
  Scratch plan_memory_;
  const SequencePlan* plans_;
  BiasGradient<Real> bias_;
  SinkGradient<Real> sinks_;
  BackwardSchedule<Real> schedule_;
};

template <class Real, class Stored>
void run_backward(const kernels::BackwardJob& job, const Extents& extents) {
  const kernels::Loops<Real> loops = kernels::choose_loops<Real, Stored>(job, active_isa());
  BackwardRun<Real>(job, extents, loops).run();
}

#endif

}  // namespace attile::detail::inline ATTILE_BUILD
