// Attention for a few rows, as in decoding, where reading K and V is most of the cost.
//
// Dims are in the vector lanes, so K and V are loaded where they lie, in their own type, once for all the rows.
// A square of dot products is summed across lanes at once, which leaves the keys in the lanes for the softmax.
// While one block is worked on, the next is requested from memory at an even pace.

/// The most rows that share a load of K or V.
template <class Real>
inline constexpr Index row_group = std::min<Index>(4, lanes<Real>);

/// scores[row * tile_keys + key] = q[row] . k[key], for `Rows` rows. `steps` counts vectors along the dim.
template <Index Rows, class Stored, bool Paired, class Real>
ATTILE_NOINLINE void dot_products(const Real* q, Index q_step, std::byte* const* k, Range keys, Index steps,
                                  Real* scores, Prefetcher& next_block) {
  constexpr Index together = lanes<Real> / Rows;
  constexpr Index load_bytes = Paired ? tile.vector_bytes : lanes<Real> * Index{sizeof(Stored)};
  Prefetcher prefetcher = next_block;  // a copy stays in registers
  for (Index first = keys.begin & -together; first < keys.end; first += together) {
    Vec<Real> sums[lanes<Real>];
    ATTILE_UNROLL
    for (Index i = 0; i < lanes<Real>; ++i) sums[i] = Vec<Real>{};
    for (Index step = 0; step < steps; ++step) {
      prefetcher.tick();
      ATTILE_UNROLL
      for (Index key = 0; key < together; ++key) {
        const std::byte* at = k[first + key] + step * load_bytes;
        const Vec<Real> part = Paired ? load_as<Vec<Real>>(at) : load(reinterpret_cast<const Stored*>(at));
        ATTILE_UNROLL
        for (Index row = 0; row < Rows; ++row) {
          Vec<Real>& sum = sums[row * together + key];
          sum = accumulate<Paired>(load(q + row * q_step + step * lanes<Real>), part, sum);
        }
      }
    }
    Real results[lanes<Real>];
    store(results, sum_each<Real>(sums));
    ATTILE_UNROLL
    for (Index row = 0; row < Rows; ++row)
      std::memcpy(scores + row * tile_keys + first, results + row * together, together * sizeof(Real));
  }
  next_block = prefetcher;
}

/// The B of a Product: part of each of a list of rows.
template <class Stored>
struct ListedRows {
  std::byte* const* row;
  Index column;
  Prefetcher prefetcher;

  ATTILE_INLINE auto vector(Index i) const {
    return load(reinterpret_cast<const Stored*>(*row) + column + i * lanes<Accumulator<Stored>>);
  }
  ATTILE_INLINE void advance() {
    ++row;
    prefetcher.tick();
  }
};

template <Index Rows, Index Vectors, class Stored, class Real>
ATTILE_NOINLINE void weigh_values(const Product<Real>& product, std::byte* const* v, Index column,
                                  Prefetcher& next_block) {
  ListedRows<Stored> values{v, column, next_block};
  register_tile<Rows, Vectors, false>(product, 0, values);
  next_block = values.prefetcher;
}

/// The largest of a row's scores and `start`, in every lane. The row is whole vectors.
template <class Real>
ATTILE_INLINE Vec<Real> row_maximum(const Real* scores, Index count, Vec<Real> start) {
  for (Index key = 0; key < count; key += lanes<Real>) start = max(start, load(scores + key));
  return max_of_lanes(start);
}

/// Turns a row's scores into weights, and returns their sum.
template <class Real>
ATTILE_INLINE Real exponentiate_row(Real* scores, Index count, Vec<Real> shift, Vec<Real> factor) {
  Vec<Real> total{};
  for (Index key = 0; key < count; key += lanes<Real>) {
    const Vec<Real> weights = shifted_exp2(load(scores + key), shift, factor);
    store(scores + key, weights);
    total += weights;
  }
  return sum_of_lanes(total)[0];
}

template <class Real, class Stored, bool Paired>
class FewQueries {
 public:
  explicit FewQueries(Context<Real>& context)
      : context_(context),
        memory_(context.memory),
        rows_{context.lane_rows, context.rows.count},
        dim_(context.job.k.dim()),
        value_vectors_(padded<Real>(context.job.v.dim()) / lanes<Real>),
        // One spare row in a group is cheaper than a pass for each of the others.
        grouped_rows_((rows_.size() + (group > 2 ? 1 : 0)) & -group),
        passes_(grouped_rows_ / group + std::max<Index>(rows_.size() - grouped_rows_, 0)) {}

  Range rows() const { return rows_; }

  ATTILE_NOINLINE void read_queries(const RowList& q) const {
    const Index step = padded_dim(dim_);
    if constexpr (Paired) {
      for (Index row = 0; row < rows_.size(); ++row) {
        copy_padded(q.starts[rows_.begin + row], 2 * dim_,
                    reinterpret_cast<std::byte*>(memory_.row_queries + row * step));
      }
    } else {
      read_rows({q.starts + rows_.begin, rows_.size(), dim_, q.step, q.type}, memory_.row_queries, step);
    }
    if (grouped_rows_ > rows_.size()) std::fill_n(memory_.row_queries + rows_.size() * step, step, Real(0));
  }

  /// The state is kept in `states` all along, with its maxima in the score steps' unit until finish().
  void reset(const States<Real>& states) {
    states_ = states.from_row(rows_.begin);
    std::fill_n(states_.maximum, rows_.size(), minus_infinity<Real>()[0]);
    std::fill_n(states_.sum, rows_.size(), Real(0));
    std::fill_n(states_.weighted, rows_.size() * states_.step, Real(0));
  }
  void finish() const {
    for (Index row = 0; row < rows_.size(); ++row) states_.maximum[row] *= context_.steps.unit();
  }

  ATTILE_NOINLINE void attend_block() {
    if (!context_.visibility.find(rows_, context_.block)) return;
    const Tile<Real> tile_ = multiply_keys(context_.visibility.seen_by(rows_).by_some);
    context_.values.clean(context_.steps.apply(tile_));
    softmax(tile_);
    if (context_.steps.has_dropout()) context_.steps.drop(tile_);
    multiply_values(tile_);
    if (context_.values.unclean()) context_.restore_values(tile_, states_.weighted, states_.step, 1);
  }

  /// q.k for the shortest run of keys that holds `keys`.
  ATTILE_INLINE Tile<Real> multiply_keys(KeySet keys) const {
    const Range span = detail::span_of(keys);
    std::byte* const* k = context_.keys.rows(Paired ? tile.vector_bytes : stored_bytes);
    const Index steps = padded<Real>(Paired ? dim_ / 2 : dim_) / lanes<Real>;
    const Index q_step = padded_dim(dim_);
    Prefetcher next =
        context_.keys.prefetcher(std::max(rows_.size(), grouped_rows_) * steps * span.size() / lanes<Real>);
    Index row = 0;
    for (; row < grouped_rows_; row += group) {
      dot_products<group, Stored, Paired>(memory_.row_queries + row * q_step, q_step, k, span, steps,
                                          memory_.scores + row * tile_keys, next);
    }
    for (; row < rows_.size(); ++row) {
      dot_products<1, Stored, Paired>(memory_.row_queries + row * q_step, q_step, k, span, steps,
                                      memory_.scores + row * tile_keys, next);
    }
    return {memory_.scores, tile_keys, false, rows_, context_.block, span};
  }

 private:
  static constexpr Index group = row_group<Real>;
  static constexpr Index stored_bytes = lanes<Real> * Index{sizeof(Stored)};

  void softmax(const Tile<Real>& tile_) const {
    const Range keys = Strips<Real>(tile_).keys;
    const Vec<Real> factor = splat(context_.steps.unit() * log2e<Real>);
    for (Index row = 0; row < rows_.size(); ++row) {
      Real* scores = tile_.scores + row * tile_keys + keys.begin;
      const Vec<Real> before = splat(states_.maximum[row]);
      const Vec<Real> after = row_maximum(scores, keys.size(), before);
      const Vec<Real> shift = softmax_shift(after);
      const Vec<Real> keep = shifted_exp2(before, shift, factor);
      states_.maximum[row] = after[0];
      states_.sum[row] = states_.sum[row] * keep[0] + exponentiate_row(scores, keys.size(), shift, factor);
      Real* weighted = states_.weighted + row * states_.step;
      for (Index i = 0; i < value_vectors_; ++i)
        store(weighted + i * lanes<Real>, load(weighted + i * lanes<Real>) * keep);
    }
  }

  void multiply_values(const Tile<Real>& tile_) const {
    constexpr Index wide = tile.value_vectors;
    std::byte* const* v = context_.values.rows(stored_bytes) + tile_.keys.begin;
    const Index parts = value_vectors_ / wide + value_vectors_ % wide;
    Prefetcher next = context_.values.prefetcher(passes_ * parts * tile_.keys.size());
    for (Index row = 0; row < rows_.size(); row += row < grouped_rows_ ? group : 1) {
      for (Index i = 0; i < value_vectors_; i += i + wide <= value_vectors_ ? wide : 1) {
        const Index column = i * lanes<Real>;
        const Product<Real> product{rows_.size() - row,
                                    tile_.keys.size(),
                                    tile_.scores + row * tile_keys + tile_.keys.begin,
                                    tile_keys,
                                    1,
                                    states_.weighted + row * states_.step + column,
                                    states_.step,
                                    ones<Real>.data()};
        const bool is_wide = i + wide <= value_vectors_;
        const auto weigh =
            row < grouped_rows_
                ? (is_wide ? weigh_values<group, wide, Stored, Real> : weigh_values<group, 1, Stored, Real>)
                : (is_wide ? weigh_values<1, wide, Stored, Real> : weigh_values<1, 1, Stored, Real>);
        weigh(product, v, column, next);
      }
    }
  }

  Context<Real>& context_;
  const Workspace<Real>& memory_;
  Range rows_;
  Index dim_, value_vectors_, grouped_rows_, passes_;
  States<Real> states_{};
};
