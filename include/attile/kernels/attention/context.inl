// The parts that the kernels of one task share, and its walk over the blocks of keys.

template <class Real>
class Context {
 public:
  /// Keys and values are read in place if they are of type `stored`, and are otherwise converted to Real.
  ATTILE_NOINLINE Context(const Job& for_job, const Task<Real>& for_task, ElementType stored, std::byte* scratch)
      : job(for_job),
        task(for_task),
        memory(task.rows().size(), job.k.dim(), job.v.dim(), scratch),
        rows(job, task, memory),
        visibility(job, task, rows, memory),
        steps(job, task, rows, visibility, memory),
        keys(job.k, task, stored, memory.keys),
        values(job.v, task, stored, memory.values) {
    const Sequence& sequence = *task.sequence;
    lane_rows = std::min(rows.count, sequence.layout.lane_rows() - task.rows().begin);
    queries_ = rows.queries_of({0, rows.count});
    Range limits = task.keys;
    if (const BlockMask& mask = job.options->block_mask) {
      const Range blocks{limits.begin / block_keys, detail::ceil_div(limits.end, block_keys)};
      limits = limits.within(mask.bounds(sequence.pattern.sequence(), rows.heads, queries_, blocks));
    }
    runs_[0] = sequence.pattern.kept_run(queries_).within(limits);
    runs_[1] = sequence.pattern.sliding_run(queries_).within(limits);
    look_ahead(0);
  }

  /// Moves to the next block in which the pattern shows any row a key. False if there is none.
  bool next_block() {
    if (upcoming == no_block) return false;
    block = upcoming;
    keys.advance();
    values.advance();
    look_ahead(block + block_keys);
    return true;
  }

  /// The rows of one of the sequence's panels, counted from the task's first, in whole vectors.
  Range rows_of(Index panel) const {
    const RowLayout& layout = task.sequence->layout;
    const Index first = layout.first_row(task.panels.begin);
    return {layout.first_row(panel) - first, padded<Real>(layout.first_row(panel + 1) - first)};
  }

  /// After a tile's product with cleaned values: gives their NaN and inf to the rows that see them.
  ATTILE_COLD ATTILE_NOINLINE void restore_values(const Tile<Real>& tile_, Real* sums, Index row_step,
                                                  Index dim_step) const {
    for (Index row = tile_.rows.begin; row < tile_.rows.end; ++row, sums += row_step) {
      KeySet seen = visibility.seen_by(row) & values.unclean() & detail::key_set(tile_.keys, 0);
      for (; seen; seen &= seen - 1) values.restore(std::countr_zero(seen), sums, dim_step);
    }
  }

  static constexpr Index no_block = std::numeric_limits<Index>::max();

  const Job& job;
  const Task<Real>& task;
  const Workspace<Real> memory;
  const QueryRows<Real> rows;
  Visibility<Real> visibility;
  ScoreSteps<Real> steps;
  BlockSource<Real> keys, values;
  Index lane_rows;  ///< how many rows go into vector lanes; the others are the few
  Index block = 0, upcoming = no_block;

 private:
  ATTILE_NOINLINE void look_ahead(Index from) {
    upcoming = no_block;
    for (const Range run : runs_) {
      const Range rest = run.within({from, run.end});
      if (!rest.empty()) upcoming = std::min(upcoming, rest.begin & -block_keys);
    }
    const KeySet seen = upcoming == no_block ? 0 : task.sequence->pattern.seen_by_some(queries_, upcoming);
    keys.look_ahead(upcoming, seen);
    if (job.v.rows) values.look_ahead(upcoming, seen);
  }

  Range queries_;
  Range runs_[2];
};
