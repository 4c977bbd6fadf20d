// How a backward call is cut into tasks, and run.
//
// A unit is one sequence and K/V head; it owns the sums of its dK and dV. With enough units, each is one task.
// Otherwise each is a grid of query parts by key parts, run one anti-diagonal at a time: cells on it share no sums,
// and each sum gets its terms in the same order as from one thread.
#pragma once

#include "attile/attention/run.hpp"
#include "attile/kernels/backward/task.hpp"
#if ATTILE_DEFINE_KERNELS
#include "attile/attention/bias_gradient.hpp"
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
        sinks_(job) {}

  void run() {
    // Units that add to the same elements of a bias's gradient take turns.
    const Index sequences_at_once = bias_.is_shared_by_sequences() ? 1 : extents_.sequences;
    const Index heads_at_once = bias_.is_shared_by_kv_heads() ? 1 : kv_heads_;
    const Threading threading{job_.options->threads, job_.options->executor};
    const Units first{{0, sequences_at_once}, {0, heads_at_once}};
    choose_schedule(first.count(), threading);

    // All memory is taken before anything is written. The sums are each unit's in a wavefront, and else each thread's.
    const Index unit_bytes = sums_size() * Index{sizeof(Real)};
    const Scratch unit_sums(is_wavefront() ? first.count() * unit_bytes : 0);
    Team team(threading, task_bytes_ + (is_wavefront() ? 0 : unit_bytes));
    zero_padding();
    bias_.start(team);
    for (Index sequence = 0; sequence < extents_.sequences; sequence += sequences_at_once) {
      for (Index head = 0; head < kv_heads_; head += heads_at_once) {
        const Units units{{sequence, sequence + sequences_at_once}, {head, head + heads_at_once}};
        is_wavefront() ? run_wavefront(team, units, unit_sums.data()) : run_whole_units(team, units);
      }
    }
    bias_.finish();
    sinks_.finish();
  }

 private:
  struct Units {
    Range sequences, kv_heads;

    Index count() const { return sequences.size() * kv_heads.size(); }
    Index sequence(Index unit) const { return sequences.begin + unit / kv_heads.size(); }
    Index kv_head(Index unit) const { return kv_heads.begin + unit % kv_heads.size(); }
  };
  struct Cell {
    Index query_part, key_part, parts;
  };

  const SequencePlan* make_plans() const {
    auto* const plans = reinterpret_cast<SequencePlan*>(plan_memory_.data());
    Planner planner(job_, extents_, loops_.isa, loops_.lanes());
    for (SequencePlan* plan = plans; !planner.done(); ++plan) new (plan) SequencePlan(planner.next());
    return plans;
  }

  /// In multiply-adds.
  double work_of(const Units& units) const {
    constexpr double products = 2.5;  // for each of the forward pass's
    double work = 0;
    for (Index sequence = units.sequences.begin; sequence < units.sequences.end; ++sequence)
      work += plans_[sequence].work;
    return products * work * double(units.kv_heads.size()) / double(kv_heads_);
  }

  void choose_schedule(Index units_at_once, const Threading& threading) {
    const Units all{{0, extents_.sequences}, {0, kv_heads_}};
    if (all.count() == 0) return;
    const Index threads = Team(threading).threads_for(work_of(all) * double(units_at_once) / double(all.count()));
    const bool keeps_threads_busy = units_at_once * 8 >= round_up(units_at_once, threads) * 7;
    wanted_parts_ = keeps_threads_busy ? 1 : ceil_div(12 * threads, units_at_once);
    for (Index sequence = 0; sequence < extents_.sequences; ++sequence)
      most_parts_ = std::max(most_parts_, parts_of(sequence));
  }
  bool is_wavefront() const { return wanted_parts_ > 1 && most_parts_ > 1; }

  Index parts_of(Index sequence) const {
    if (const Index fixed = bias_.fixed_parts(sequence)) return fixed;
    const SequencePlan& plan = plans_[sequence];
    return std::max<Index>(std::min({wanted_parts_, plan.layout.panels(), plan.pattern.keys().end / block_keys}), 1);
  }

  /// A unit in one part finishes each task's dQ before it starts the next. A grid keeps that of every panel.
  Index sums_size() const {
    const Index panels = most_parts_ > 1 ? ceil_div(extents_.queries * job_.group, width_) : max_panels_;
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

  void run_wavefront(Team& team, const Units& units, std::byte* memory) const {
    const double work = work_of(units);
    const Index count = units.count();
    for (Index diagonal = 0; diagonal < 2 * most_parts_ - 1; ++diagonal) {
      const Range query_parts = Range{diagonal - most_parts_ + 1, diagonal + 1}.within({0, most_parts_});
      team.run(count * query_parts.size(), work, [&](Index index, std::byte* scratch) {
        const Index unit = index % count;
        const Index query_part = query_parts.begin + index / count;
        const Cell cell{query_part, diagonal - query_part, parts_of(units.sequence(unit))};
        if (std::max(cell.query_part, cell.key_part) >= cell.parts) return;  // a shorter sequence
        run_cell(units.sequence(unit), units.kv_head(unit), cell,
                 sums_in(reinterpret_cast<Real*>(memory) + unit * sums_size()), scratch);
      });
    }
  }

  void run_whole_units(Team& team, const Units& units) const {
    team.run(units.count(), work_of(units), [&](Index unit, std::byte* scratch) {
      const kernels::GradientSums<Real> sums = sums_in(reinterpret_cast<Real*>(scratch + task_bytes_));
      const Index parts = parts_of(units.sequence(unit));
      for (Index cell = 0; cell < parts * parts; ++cell)
        run_cell(units.sequence(unit), units.kv_head(unit), {cell / parts, cell % parts, parts}, sums, scratch);
    });
  }

  kernels::GradientSums<Real> sums_in(Real* memory) const {
    return {memory, memory + extents_.keys * key_step_, memory + extents_.keys * (key_step_ + value_step_)};
  }

  void run_cell(Index sequence, Index kv_head, Cell cell, const kernels::GradientSums<Real>& sums,
                std::byte* scratch) const {
    const SequencePlan& plan = plans_[sequence];
    const Index blocks = ceil_div(plan.pattern.keys().end, block_keys);
    const Range keys =
        Range{blocks * cell.key_part / cell.parts * block_keys, blocks * (cell.key_part + 1) / cell.parts * block_keys}
            .within({0, plan.pattern.keys().end});
    if (cell.query_part == 0 && !keys.empty()) {
      std::fill_n(sums.d_k + keys.begin * key_step_, keys.size() * key_step_, Real(0));
      std::fill_n(sums.d_v + keys.begin * value_step_, keys.size() * value_step_, Real(0));
    }
    const Index first = plan.layout.panels() * cell.query_part / cell.parts;
    const Index panels = plan.layout.panels() * (cell.query_part + 1) / cell.parts - first;
    for (Index i = 0, tasks = ceil_div(panels, max_panels_); i < tasks; ++i) {
      kernels::BackwardTask<Real> task{
          {&plan, kv_head, {first + panels * i / tasks, first + panels * (i + 1) / tasks}, keys},
          sums,
          cell.key_part == 0,
          cell.key_part == cell.parts - 1};
      if (cell.parts > 1) task.sums.d_q += task.panels.begin * width_ * key_step_;
      task.sums.d_bias = bias_.sums_for(sequence, cell.query_part);
      task.sums.sink_terms = sinks_.terms();
      kernels::Differentiator<Real>(job_, task, loops_, backward_, scratch).run();
    }
    if (cell.query_part == cell.parts - 1) {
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
  Index wanted_parts_ = 1;  // along each side of a unit's grid, to keep the threads busy
  Index most_parts_ = 1;    // that any unit has
};

template <class Real, class Stored>
void run_backward(const kernels::BackwardJob& job, const Extents& extents) {
  const kernels::Loops<Real> loops = kernels::choose_loops<Real, Stored>(job, active_isa());
  BackwardRun<Real>(job, extents, loops).run();
}

#endif

}  // namespace attile::detail::inline ATTILE_BUILD
