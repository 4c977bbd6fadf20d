// One task of attention_scores or attention_weights: up to a panel of rows, and the few, against all their keys.

/// Rows of scores for all the keys, which are the one thing in a task that grows with them.
template <class Real>
struct ScoreRows {
  Real* scores;
  Index step;

  /// Copies a tile's scores to their place.
  void take(const Tile<Real>& tile_) const {
    const Range keys = Strips<Real>(tile_).keys;
    Real* to = scores + tile_.rows.begin * step + tile_.block + keys.begin;
    if (tile_.rows_in_lanes) {
      // A transpose writes whole vectors, so the last is filled up with hidden keys.
      std::fill_n(tile_.scores + keys.end * tile_.step, lanes<Real> * tile_.step, minus_infinity<Real>()[0]);
      lanes_to_rows(tile_.scores + keys.begin * tile_.step, tile_.step, tile_.rows.size(), padded<Real>(keys.size()),
                    to, step);
      return;
    }
    for (Index row = 0; row < tile_.rows.size(); ++row)
      std::copy_n(tile_.scores + row * tile_.step + keys.begin, keys.size(), to + row * step);
  }
};

/// Turns the rows into weights, but for a factor each.
template <class Real>
void exponentiate_rows(Context<Real>& context, const ScoreRows<Real>& rows, Index keys) {
  const Real unit = context.steps.unit();
  const std::vector<float>& sinks = context.job.options->sinks;
  for (Index row = 0; row < context.rows.count; ++row) {
    Real* scores = rows.scores + row * rows.step;
    const Vec<Real> maximum = row_maximum(scores, keys, minus_infinity<Real>());
    double sum = 0;
    for (Index block = 0; block < keys; block += block_keys) {
      sum += exponentiate_row(scores + block, block_keys, softmax_shift(maximum), splat(unit * log2e<Real>));
      if (context.steps.has_dropout())
        context.steps.drop({scores + block, rows.step, false, {row, row + 1}, block, {0, block_keys}});
    }
    context.memory.factors[row] =
        normalizer(maximum[0] * unit, Real(sum), sinks.empty() ? nullptr : sinks.data() + context.rows.head[row]);
  }
}

/// The score rows lie at the start of scratch, and the usual workspace after them.
template <class Real>
void write_scores(const Job& job, const Task<Real>& task, bool as_weights, std::byte* scratch) {
  const Range real = task.sequence->pattern.keys();
  const Index keys = detail::round_up(real.end, block_keys);
  const ScoreRows<Real> rows{reinterpret_cast<Real*>(scratch), score_row_step(real.end)};
  Context<Real> context(job, task, element_type_of<Real>,
                        scratch + score_rows_bytes<Real>(task.rows().size(), real.end));
  ManyQueries<Real, false> many(context);
  FewQueries<Real, Real, false> few(context);
  const RowList q = context.rows.in(job.q, task.sequence->queries);
  many.read_queries(q);
  few.read_queries(q);

  std::fill_n(rows.scores, context.rows.count * rows.step, minus_infinity<Real>()[0]);
  Visibility<Real>& visibility = context.visibility;
  while (context.next_block()) {
    for (Index panel = task.panels.begin; panel < task.panels.end; ++panel) {
      const Range lanes_ = context.rows_of(panel);
      if (!visibility.find(lanes_, context.block)) continue;
      const Tile<Real> tile_ = many.multiply_keys(panel, lanes_, visibility.seen_by(lanes_).by_some);
      context.steps.apply(tile_);
      rows.take(tile_);
    }
    if (few.rows().empty() || !visibility.find(few.rows(), context.block)) continue;
    const Tile<Real> tile_ = few.multiply_keys(visibility.seen_by(few.rows()).by_some);
    context.steps.apply(tile_);
    rows.take(tile_);
  }

  std::fill_n(context.memory.factors, context.rows.count, context.steps.unit());
  if (as_weights) exponentiate_rows(context, rows, keys);
  AnyView out = job.out;
  out.data += real.begin * out.strides[3];
  out.shape[3] = real.size();
  write_rows(rows.scores + real.begin, rows.step, context.memory.factors, context.rows.in(out, task.sequence->out));
}
