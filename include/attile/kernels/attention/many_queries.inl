// Attention with the queries in the vector lanes.
//
// Q is transposed once, a panel of tile.vectors vectors at a time. For each block of keys and each panel:
//
//   S[key][row]   = K[key][:] . Q[:][row]          the micro-kernel, broadcasting K where it lies
//   P[key][row]   = exp(S - maximum[row])          down the columns, so with no sum across lanes
//   O[dim][row]   = O * keep + V[:][dim] . P       the micro-kernel, broadcasting V
//
// S and P are one tile that never leaves L1, and K and V are read from memory once for all of a task's panels.
// With Paired, Q, K, P and V are pairs of bf16 and each instruction does two products.

inline constexpr Index panel_vectors = tile.vectors;
template <class Real>
inline constexpr Index panel_rows = panel_vectors* lanes<Real>;

/// One step of the online softmax for a column of `keys` score vectors, which become weights.
/// Returns what the earlier sums are to be multiplied by.
template <bool Paired, class Real>
ATTILE_INLINE Vec<Real> softmax_column(Real* scores, Index keys, Real unit, Real* maximum, Real* sum) {
  constexpr Index step = panel_rows<Real>;
  const Vec<Real> before = load(maximum);
  Vec<Real> largest[4] = {before, before, before, load(scores + (keys - 1) * step)};
  Index key = 0;
  for (; key + 4 <= keys; key += 4) {
    ATTILE_UNROLL
    for (Index i = 0; i < 4; ++i) largest[i] = max(largest[i], load(scores + (key + i) * step));
  }
  for (; key < keys - 1; ++key) largest[0] = max(largest[0], load(scores + key * step));
  const Vec<Real> after = max(max(largest[0], largest[1]), max(largest[2], largest[3]));
  const Vec<Real> shift = softmax_shift(after);
  const Vec<Real> factor = splat(unit * log2e<Real>);

  Vec<Real> total{};
  for (key = 0; key < keys; key += 2) {
    const Vec<Real> even = shifted_exp2(load(scores + key * step), shift, factor);
    const Vec<Real> odd = key + 1 < keys ? shifted_exp2(load(scores + (key + 1) * step), shift, factor) : Vec<Real>{};
    total += even + odd;
    if constexpr (Paired) {
      store(scores + key * step, round_pairs(even, odd));
    } else {
      store(scores + key * step, even);
      store(scores + (key + 1) * step, odd);
    }
  }
  const Vec<Real> keep = shifted_exp2(before, shift, factor);
  store(maximum, after);
  store(sum, multiply_add(load(sum), keep, total));
  return keep;
}

template <class Real, bool Paired>
class ManyQueries {
 public:
  explicit ManyQueries(Context<Real>& context)
      : context_(context), memory_(context.memory), dim_(context.job.k.dim()), value_dim_(context.job.v.dim()) {}

  ATTILE_NOINLINE void read_queries(const RowList& q) const {
    for (Index panel = context_.task.panels.begin; panel < context_.task.panels.end; ++panel) {
      const Range rows = context_.rows_of(panel);
      for (Index row = rows.begin; row < rows.end; row += lanes<Real>) {
        Real* to = queries_of(panel) + (row - rows.begin);
        if (Paired || (q.type == element_type_of<Real> && q.step == Index{sizeof(Real)})) {
          rows_to_lanes(q.starts + row, depth(), to, width);
        } else {
          read_rows({q.starts + row, lanes<Real>, dim_, q.step, q.type}, memory_.row_queries, padded_dim(dim_));
          transpose_rows(memory_.row_queries, padded_dim(dim_), lanes<Real>, dim_, to, width);
        }
      }
    }
  }

  void reset() {
    for (Index row = 0; row < context_.lane_rows; row += lanes<Real>) {
      store(memory_.lane_states.maximum + row, minus_infinity<Real>());
      store(memory_.lane_states.sum + row, Vec<Real>{});
    }
    started_ = 0;
  }

  ATTILE_NOINLINE void attend_block() {
    const Range panels = context_.task.panels;
    Prefetcher next_keys = context_.keys.prefetcher(panels.size());
    Prefetcher next_values = context_.values.prefetcher(panels.size());
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      next_keys.tick();
      next_values.tick();
      const Range rows = context_.rows_of(panel);
      if (!context_.visibility.find(rows, context_.block)) continue;
      if (context_.visibility.is_uniform()) {
        attend_tile(panel, rows, context_.visibility.seen_by(rows.begin));
      } else {
        attend_stairs(panel, rows);
      }
    }
  }

  /// Writes the state of each row as a row.
  ATTILE_NOINLINE void write_states(const States<Real>& to) {
    for (Index panel = context_.task.panels.begin; panel < context_.task.panels.end; ++panel) {
      const Range rows = context_.rows_of(panel);
      if (!has_started(panel)) clear(panel);
      lanes_to_rows(sums_of(panel), width, rows.size(), value_dim_, to.weighted + rows.begin * to.step, to.step);
    }
    for (Index row = 0; row < context_.lane_rows; row += lanes<Real>) {
      store(to.maximum + row, load(memory_.lane_states.maximum + row) * context_.steps.unit());
      store(to.sum + row, load(memory_.lane_states.sum + row));
    }
  }

  /// q.k for some whole vectors of a panel's rows, and the shortest run of keys that holds `keys`.
  ATTILE_INLINE Tile<Real> multiply_keys(Index panel, Range rows, KeySet keys) const {
    Range span = detail::span_of(keys);
    if constexpr (Paired) span.begin &= ~Index{1};
    typename BlockSource<Real>::Matrix k;
    if constexpr (Paired) {
      k = context_.keys.dim_pairs();
    } else {
      k = context_.keys.reals();
    }
    Real* scores = memory_.scores + span.begin * width;
    if (dim_ == 0) {
      std::fill_n(scores, span.size() * width, Real(0));
    } else {
      const Lines<Real> queries{queries_of(panel) + (rows.begin - context_.rows_of(panel).begin), width};
      multiply<Paired>({span.size(), depth(), k.at(span.begin), k.step, 1, scores, width}, queries,
                       rows.size() / lanes<Real>);
    }
    return {memory_.scores, width, true, rows, context_.block, span};
  }

 private:
  static constexpr Index width = panel_rows<Real>;

  Index depth() const { return Paired ? dim_ / 2 : dim_; }
  Index in_task(Index panel) const { return panel - context_.task.panels.begin; }
  Real* queries_of(Index panel) const { return memory_.lane_queries + in_task(panel) * width * padded_dim(dim_); }
  Real* sums_of(Index panel) const {
    return memory_.lane_states.weighted + in_task(panel) * width * padded_dim(value_dim_);
  }

  // A panel's sums are not cleared if its first tile can overwrite them all.
  bool has_started(Index panel) const { return (started_ >> in_task(panel) & 1U) != 0; }
  void clear(Index panel) const { std::fill_n(sums_of(panel), width * value_dim_, Real(0)); }

  /// At a causal or window edge, each vector of rows sees other keys. Each run of keys that the same vectors see
  /// is a tile of its own, which wastes a triangle for each vector and not one for the whole panel.
  ATTILE_NOINLINE void attend_stairs(Index panel, Range rows) {
    constexpr Index stair = std::max<Index>(lanes<Real>, 8);
    const Index vectors = rows.size() / lanes<Real>;
    KeySet seen[panel_vectors];
    for (Index i = 0; i < vectors; ++i) {
      seen[i] = context_.visibility.seen_by({rows.begin + i * lanes<Real>, rows.begin + (i + 1) * lanes<Real>}).by_some;
    }
    Range run_rows;
    KeySet run_keys = 0;
    for (Index first = 0; first <= block_keys; first += stair) {
      Range stair_rows{rows.end, rows.begin};
      KeySet stair_keys = 0;
      for (Index i = 0; i < vectors && first < block_keys; ++i) {
        const KeySet keys = seen[i] & detail::first_keys(stair) << first;
        if (keys)
          stair_rows = {std::min(stair_rows.begin, rows.begin + i * lanes<Real>), rows.begin + (i + 1) * lanes<Real>};
        stair_keys |= keys;
      }
      if (run_keys && (stair_rows.begin != run_rows.begin || stair_rows.end != run_rows.end)) {
        attend_tile(panel, run_rows, std::exchange(run_keys, 0));
      }
      run_rows = stair_rows;
      run_keys |= stair_keys;
    }
  }

  ATTILE_NOINLINE void attend_tile(Index panel, Range rows, KeySet keys) {
    const Tile<Real> tile_ = multiply_keys(panel, rows, keys);
    const Index count = tile_.keys.size();
    KeySet suspects = context_.steps.apply(tile_);
    if (Paired && count % 2 != 0) suspects |= KeySet{3} << (tile_.keys.end - 1);  // the last pair's spare half
    context_.values.clean(suspects);

    Real* const weights = tile_.scores + tile_.keys.begin * width;
    Real keep[width];
    const bool drops = context_.steps.has_dropout();
    const Real unit = context_.steps.unit();
    for (Index lane = 0; lane < rows.size(); lane += lanes<Real>) {
      Real* maximum = memory_.lane_states.maximum + rows.begin + lane;
      Real* sum = memory_.lane_states.sum + rows.begin + lane;
      store(keep + lane, Paired && !drops ? softmax_column<Paired>(weights + lane, count, unit, maximum, sum)
                                          : softmax_column<false>(weights + lane, count, unit, maximum, sum));
    }
    if (drops) {
      context_.steps.drop(tile_);
      if constexpr (Paired) pair_up(weights, count, rows.size());
    }

    const Range whole = context_.rows_of(panel);
    const bool overwrites = !has_started(panel) && rows.size() == whole.size();
    if (!has_started(panel) && !overwrites) clear(panel);
    started_ |= 1U << in_task(panel);
    Real* const sums = sums_of(panel) + (rows.begin - whole.begin);
    constexpr Index together = Paired ? 2 : 1;  // keys in one element
    typename BlockSource<Real>::Matrix v;
    if constexpr (Paired) {
      v = context_.values.key_pairs();
    } else {
      v = context_.values.reals();
    }
    multiply<Paired>({value_dim_, (count + together - 1) / together, v.at(tile_.keys.begin / together), 1, v.step, sums,
                      width, overwrites ? nullptr : keep},
                     Lines<Real>{weights, together * width}, rows.size() / lanes<Real>);
    if (context_.values.unclean()) context_.restore_values(tile_, sums, 1, width);
  }

  static void pair_up(Real* weights, Index keys, Index rows) {
    for (Index key = 0; key < keys; key += 2) {
      for (Real* even = weights + key * width; even < weights + key * width + rows; even += lanes<Real>) {
        store(even, round_pairs(load(even), load(even + width)));
      }
    }
  }

  Context<Real>& context_;
  const Workspace<Real>& memory_;
  Index dim_, value_dim_;
  unsigned started_ = 0;  // a bit for each of the task's panels
};
