// One task of the forward pass, from Q to the output.

/// Keys summed in one running state before it is merged into the total, so that rounding error stays level with length.
inline constexpr Index span_keys = 4096;

/// Writes rows whose state is over all their keys: their output, or the state itself if the caller asked for that.
template <class Real>
ATTILE_NOINLINE void write_result(const Job& job, const Task<Real>& task, const QueryRows<Real>& rows,
                                  const States<Real>& states, Real* factors) {
  const Placement at = task.sequence->out;
  const std::vector<float>& sinks = job.options->sinks;
  if (job.sum) {
    for (Index row = 0; row < rows.count; ++row) {
      const Index query = at.token + rows.query[row];
      *reinterpret_cast<Real*>(job.maximum.row(at.batch, rows.head[row], query)) = states.maximum[row];
      *reinterpret_cast<Real*>(job.sum.row(at.batch, rows.head[row], query)) = states.sum[row];
      factors[row] = 1;
    }
  } else {
    for (Index row = 0; row < rows.count; ++row) {
      factors[row] =
          normalizer(states.maximum[row], states.sum[row], sinks.empty() ? nullptr : sinks.data() + rows.head[row]);
    }
  }
  write_rows(states.weighted, states.step, factors, rows.in(job.out, at));
}

/// For a task whose `partial` holds the merged states of all its splits.
template <class Real>
void finish(const Job& job, const Task<Real>& task, std::byte* scratch) {
  const Workspace<Real> memory(task.rows().size(), job.k.dim(), job.v.dim(), scratch);
  write_result(job, task, QueryRows<Real>(job, task, memory), *task.partial, memory.factors);
}

template <class Real, class Stored, bool Paired>
void attend(const Job& job, const Task<Real>& task, std::byte* scratch) {
  Context<Real> context(job, task, element_type_of<Stored>, scratch);
  ManyQueries<Real, Paired> many(context);
  FewQueries<Real, Stored, Paired> few(context);
  const bool has_many = context.lane_rows > 0;
  const bool has_few = !few.rows().empty();
  const RowList q = context.rows.in(job.q, task.sequence->queries);
  if (has_many) many.read_queries(q);
  if (has_few) few.read_queries(q);

  const Workspace<Real>& memory = context.memory;
  const States<Real>& total = task.partial ? *task.partial : memory.total;
  for (bool is_first = true; is_first || context.upcoming != context.no_block; is_first = false) {
    const States<Real>& states = is_first ? total : memory.states;
    if (has_many) many.reset();
    if (has_few) few.reset(states);
    for (const Index span = context.upcoming / span_keys;
         context.upcoming / span_keys == span && context.next_block();) {
      if (has_many) many.attend_block();
      if (has_few) few.attend_block();
    }
    if (has_many) many.write_states(states);
    if (has_few) few.finish();
    if (!is_first) merge_states(total, states, context.rows.count, job.v.dim());
  }
  if (!task.partial) write_result(job, task, context.rows, total, memory.factors);
}
