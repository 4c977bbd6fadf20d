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
        key_step_(kernels::padded_dim(job.k.dim())),
        value_step_(kernels::padded_dim(job.v.dim())),
        width_(kernels::tile_shape(loops.isa).vectors * loops.lanes()),
        max_panels_(kernels::BackwardWorkspace<Real>::panels_for(width_, job.k.dim(), job.v.dim())),
        task_bytes_(kernels::Differentiator<Real>::bytes(max_panels_ * width_, job.k.dim(), job.v.dim())),
        bias_(job, extents),
        team_({job.options->threads, job.options->executor},
              task_bytes_ +
                  sums_size(bias_.fixed_parts() > 1 ? ceil_div(extents.queries * job.group, width_) : max_panels_) *
                      Index{sizeof(Real)}),
        plan_memory_(extents.sequences * Index{sizeof(SequencePlan)}),
        plans_(reinterpret_cast<SequencePlan*>(plan_memory_.data())) {}

  void run() {
    plan();
    bias_.start(team_);
    // Units that add to the same elements of a bias's gradient take turns.
    const Index sequences_at_once = bias_.is_shared_by_sequences() ? 1 : extents_.sequences;
    const Index heads_at_once = bias_.is_shared_by_kv_heads() ? 1 : kv_heads_;
    for (Index sequence = 0; sequence < extents_.sequences; sequence += sequences_at_once) {
      for (Index head = 0; head < kv_heads_; head += heads_at_once)
        run_units({{sequence, sequence + sequences_at_once}, {head, head + heads_at_once}});
    }
    bias_.finish();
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

  Index sums_size(Index panels) const {
    return extents_.keys * (key_step_ + value_step_) + panels * width_ * key_step_;
  }

  /// Also zeroes the gradients of padding.
  void plan() {
    Planner planner(job_, extents_, loops_.isa, loops_.lanes());
    const auto zero_from = [&](Index batch, Index query, Index key) {
      zero_rows(job_.d_q, batch, {0, extents_.heads}, {query, job_.d_q.shape[2]});
      for (const AnyView* gradient : {&job_.d_k, &job_.d_v})
        zero_rows(*gradient, batch, {0, kv_heads_}, {key, gradient->shape[2]});
    };
    for (SequencePlan* plan = plans_; !planner.done(); ++plan) {
      new (plan) SequencePlan(planner.next());
      if (!job_.options->packed) zero_from(plan->queries.batch, plan->pattern.queries(), plan->pattern.keys().end);
    }
    if (job_.options->packed) zero_from(0, planner.next_query(), planner.next_key());
  }

  void run_units(const Units& units) {
    constexpr double products = 2.5;  // for each of the forward pass's
    double work = 0;
    Index most_panels = 0;
    for (Index sequence = units.sequences.begin; sequence < units.sequences.end; ++sequence) {
      work += products * plans_[sequence].work * double(units.kv_heads.size()) / double(kv_heads_);
      most_panels = std::max(most_panels, plans_[sequence].layout.panels());
    }
    const Index threads = team_.threads_for(work);
    const Index count = units.count();
    const bool keeps_threads_busy = count * 8 >= round_up(count, threads) * 7;
    const Index parts = bias_.fixed_parts()
                            ? bias_.fixed_parts()
                            : std::min({ceil_div(12 * threads, count), most_panels, extents_.keys / block_keys});
    if (keeps_threads_busy || parts < 2) return run_whole_units(units, work);

    const Scratch memory(count * sums_size(most_panels) * Index{sizeof(Real)});
    const auto sums_of = [&](Index unit) {
      return sums_in(reinterpret_cast<Real*>(memory.data()) + unit * sums_size(most_panels));
    };
    for (Index diagonal = 0; diagonal < 2 * parts - 1; ++diagonal) {
      const Range query_parts = Range{diagonal - parts + 1, diagonal + 1}.within({0, parts});
      team_.run(count * query_parts.size(), work, [&](Index index, std::byte* scratch) {
        const Index unit = index % count;
        const Index query_part = query_parts.begin + index / count;
        run_cell(units.sequence(unit), units.kv_head(unit), {query_part, diagonal - query_part, parts}, sums_of(unit),
                 true, scratch);
      });
    }
  }

  void run_whole_units(const Units& units, double work) {
    team_.run(units.count(), work, [&](Index unit, std::byte* scratch) {
      const kernels::GradientSums<Real> sums = sums_in(reinterpret_cast<Real*>(scratch + task_bytes_));
      const Index parts = std::max<Index>(bias_.fixed_parts(), 1);
      for (Index cell = 0; cell < parts * parts; ++cell) {
        run_cell(units.sequence(unit), units.kv_head(unit), {cell / parts, cell % parts, parts}, sums, parts > 1,
                 scratch);
      }
    });
  }

  kernels::GradientSums<Real> sums_in(Real* memory) const {
    return {memory, memory + extents_.keys * key_step_, memory + extents_.keys * (key_step_ + value_step_)};
  }

  /// `holds_all_panels` says that the sums have room for the dQ of every panel, and not of one task's alone.
  void run_cell(Index sequence, Index kv_head, Cell cell, const kernels::GradientSums<Real>& sums,
                bool holds_all_panels, std::byte* scratch) const {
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
      if (holds_all_panels) task.sums.d_q += task.panels.begin * width_ * key_step_;
      task.sums.d_bias = bias_.sums_for(sequence, kv_head, cell.query_part);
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
  BiasGradient<Real> bias_;
  Team team_;
  Scratch plan_memory_;
  SequencePlan* plans_;
};

template <class Real, class Stored>
void run_backward(const kernels::BackwardJob& job, const Extents& extents) {
  const kernels::Loops<Real> loops = kernels::choose_loops<Real, Stored>(job, active_isa());
  BackwardRun<Real>(job, extents, loops).run();
}

#endif

}  // namespace attile::detail::inline ATTILE_BUILD
