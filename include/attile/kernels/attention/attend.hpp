// One task of the forward pass, from Q to the output.
#pragma once

#include "attile/kernels/attention/few_queries.hpp"
#include "attile/kernels/attention/many_queries.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

/// Keys summed in one running state before it is merged into the total, so that rounding error stays level with length.
inline constexpr Index span_keys = 4096;

/// Writes rows whose state is over all their keys: their output, or the state itself if the caller asked for that.
/// For the first `skipped` rows it only works out the factors.
template <class Real>
ATTILE_NOINLINE void write_result(const Job& job, const Task<Real>& task, const Loops<Real>& loops,
                                  const QueryRows<Real>& rows, const States<Real>& states, Real* factors,
                                  Index skipped = 0) {
  const Placement at = task.sequence->out;
  const std::vector<float>& sinks = job.options->sinks;
  if (job.prefix_states && task.sequence->pattern.keys().begin > 0) {
    const RowList prefix = rows.in(job.prefix_states, {0, job.prefix_tokens[task.sequence->pattern.sequence()]});
    for (Index row = 0, dim = job.v.dim(); row < rows.count; ++row) {
      Real* const state = reinterpret_cast<Real*>(prefix.starts[row]);
      merge_states(states.from_row(row), States<Real>{state + dim, state + dim + 1, state, 0}, 1, dim);
    }
  }
  for (Index row = 0; job.result != Result::output && row < rows.count; ++row) {
    *reinterpret_cast<Real*>(job.maximum.row(at.batch, rows.head[row], at.token + rows.query[row])) =
        states.maximum[row];
    *reinterpret_cast<Real*>(job.sum.row(at.batch, rows.head[row], at.token + rows.query[row])) = states.sum[row];
  }
  if (job.result == Result::state) {
    std::fill_n(factors, rows.count, Real(1));
  } else if (sinks.empty() && !task.partial) {
    detail::invert_sums(states.sum, detail::round_up(rows.count, 4), factors);
  } else {
    for (Index row = 0; row < rows.count; ++row) {
      factors[row] =
          normalizer(states.maximum[row], states.sum[row], sinks.empty() ? nullptr : sinks.data() + rows.head[row]);
    }
  }
  if (skipped < rows.count)
    loops.rows.write(states.from_row(skipped).weighted, states.step, factors + skipped, rows.in(job.out, at, skipped));
}

/// For a task whose `partial` holds the merged states of all its splits.
template <class Real>
void finish(const Job& job, const Task<Real>& task, const Loops<Real>& loops, std::byte* scratch) {
  const Workspace<Real> memory(task.rows().size(), job.k.dim(), job.v.dim(), scratch);
  write_result(job, task, loops, QueryRows<Real>(job, task, loops, memory), *task.partial, memory.factors);
}

/// How many of a task's first rows can be transposed straight into the output, which spares them a pass.
template <class Real>
Index rows_written_from_lanes(const Context<Real>& context) {
  const Job& job = context.job;
  const Index lanes = context.loops.lanes();
  const bool fits = job.group == 1 && job.out.type == element_type_of<Real> && job.out.has_dense_rows() &&
                    (job.v.dim() & (lanes - 1)) == 0;
  return fits && !context.task.partial && !job.prefix_states ? context.lane_rows & -lanes : 0;
}

template <class Real>
ATTILE_NOINLINE void attend(const Job& job, const Task<Real>& task, const Loops<Real>& loops, std::byte* scratch) {
  Context<Real> context(job, task, loops, scratch);
  ManyQueries<Real> many(context);
  FewQueries<Real> few(context);
  const bool has_many = context.lane_rows > 0, has_few = !few.rows().empty();
  const RowList q = context.rows.in(job.q, task.sequence->queries);
  many.read_queries(q);
  if (has_few) few.read_queries(q);

  const Index rows = context.rows.count;
  // Under a block mask that shows no row more than a span's keys, one state serves however far apart they lie.
  const BlockMask& blocks = job.options->block_mask;
  const bool sees_few = blocks && blocks.most_key_blocks(task.sequence->pattern.sequence()) * block_keys <= span_keys;
  Index direct = 0;
  const States<Real>& total = context.memory.total;
  for (bool is_first = true; is_first || context.upcoming != context.no_block; is_first = false) {
    const States<Real>& states = is_first ? total : context.memory.states;
    states.clear(whole_vectors(rows));
    many.start(states);
    if (has_few) few.start(states);
    const Index last_of_span = sees_few ? context.no_block : context.upcoming | (span_keys - 1);
    while (context.upcoming <= last_of_span && context.next_block()) {
      if (has_many) many.attend_block();
      if (has_few) few.attend_block();
    }
    if (is_first && context.upcoming == context.no_block) direct = rows_written_from_lanes(context);
    if (has_many) many.write_sums({direct, rows + max_lanes}, states.weighted, states.step);
    states.scale_maxima(detail::round_up(rows, 4), context.steps.unit());
    if (!is_first) merge_states(total, states, rows, job.v.dim());
  }
  if (task.partial) {
    task.partial->assign(total, rows);
  } else {
    write_result(job, task, loops, context.rows, total, context.memory.factors, direct);
    const Placement at = task.sequence->out;
    if (direct == 0) return;
    many.write_sums({0, direct},
                    reinterpret_cast<Real*>(job.out.row(at.batch, task.kv_head, at.token + context.rows.query[0])),
                    job.out.strides[2] / Index{sizeof(Real)}, context.memory.factors);
  }
}

}  // namespace attile::kernels::inline ATTILE_BUILD
