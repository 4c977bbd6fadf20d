// Products with the dims in the vector lanes, which load K and V where they lie, in their own type.

inline constexpr Index rows_in_a_pair = std::min<Index>(tile.dot_rows, 2);  // so that no unused loop is compiled

/// How many elements of a row one load takes.
template <class Real, bool Paired>
inline constexpr Index load_elements = Paired ? 2 * lanes<Real> : lanes<Real>;

/// For a loop with so many loads in a step; a power of two. A loop that waits on memory gains by asking for each line
/// again, and one that waits on arithmetic loses. So up to two rows ask up to four times. More rows ask twice, or only
/// once if they also widen a half type.
template <Index Rows, class Real, class Stored, bool Paired>
constexpr Index steps_for_a_tick(Index loads) {
  const Index requests = Rows <= 2 ? 4 : sizeof(Stored) == 2 ? 1 : 2;
  const Index bytes = loads * load_elements<Real, Paired> * Index{sizeof(Stored)};
  return std::max<Index>(RowPrefetcher::tick_bytes / (requests * bytes), 1);
}

/// At most `count` elements: widened, or as they are if Paired.
template <class Stored, bool Paired>
ATTILE_INLINE auto load_part(const std::byte* row, Index first, Index count) {
  const auto* from = reinterpret_cast<const Stored*>(row) + first;
  if constexpr (Paired) {
    return load_up_to(reinterpret_cast<const std::byte*>(from), count * Index{sizeof(Stored)});
  } else {
    return load(from, count);
  }
}

/// How many keys are multiplied by `Rows` rows together: enough to fill a vector with results, if registers allow.
template <Index Rows, class Real>
inline constexpr Index dotted_keys = std::min<Index>(lanes<Real> / Rows, 4);

/// Adds one load's dims, or the `count` that are left, to those dot products. `first` counts q's elements.
template <Index Rows, class Stored, bool Paired, class Real>
ATTILE_INLINE void add_to_dots(Vec<Real>* sums, const Real* const* q, const std::byte* const* k, Index first,
                               Index count) {
  constexpr Index keys = dotted_keys<Rows, Real>;
  ATTILE_UNROLL
  for (Index key = 0; key < keys; ++key) {
    const Vec<Real> part = load_part<Stored, Paired>(k[key], Paired ? 2 * first : first, count);
    ATTILE_UNROLL
    for (Index row = 0; row < Rows; ++row)
      sums[row * keys + key] = accumulate<Paired>(load(q[row] + first), part, sums[row * keys + key]);
  }
}

template <Index Rows, class Real, class Stored, bool Paired>
Index dot_ticks(Index dim, const KeyRun& k) {
  constexpr Index keys = dotted_keys<Rows, Real>, steps = steps_for_a_tick<Rows, Real, Stored, Paired>(keys);
  return detail::ceil_div(k.keys.size(), keys) * detail::ceil_div(dim, steps * load_elements<Real, Paired>);
}

/// The dot products are summed across their lanes all at once. The last few keys each take a turn alone.
template <Index Rows, class Stored, bool Paired, class Real>
ATTILE_NOINLINE void dot_rows_with_keys(const Dots<Real>& dots, Index first_row, const KeyRun& keys,
                                        RowPrefetcher& prefetcher) {
  constexpr Index together = dotted_keys<Rows, Real>, count = Rows * together, whole = load_elements<Real, Paired>;
  constexpr Index between_ticks = steps_for_a_tick<Rows, Real, Stored, Paired>(together) * lanes<Real>;
  RowPrefetcher::Stream stream = prefetcher.stream;
  const Index untimely = stream.pace != 0 ? between_ticks - 1 : -1;  // the bits of `first` that put off a tick
  const bool requests_rows = prefetcher.has_rows();
  const KeyRun run = keys;
  Real* const first_scores = dots.scores + first_row * tile_keys;
  const Index end = dots.dim / whole * lanes<Real>, rest = dots.dim & (whole - 1);
  const Real* q[Rows];
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row) q[row] = detail::in_register(dots.q + (first_row + row) * dots.q_step);
  for (Index key = run.keys.begin; key < run.keys.end;) {
    const bool has_enough = key + together <= run.keys.end;
    const std::byte* k[together] = {run.at(key)};
    ATTILE_UNROLL
    for (Index i = 1; i < together; ++i) k[i] = k[i - 1] + (has_enough ? run.step : 0);
    if (requests_rows) prefetcher.request_rows(together);
    Vec<Real> sums[lanes<Real>];
    ATTILE_UNROLL
    for (Index i = 0; i < count; ++i) sums[i] = Vec<Real>{};
    for (Index first = 0; first < end; first = detail::in_register(first + lanes<Real>)) {
      if ((first & untimely) == 0) stream.tick<tile.streams>();
      add_to_dots<Rows, Stored, Paired>(sums, q, k, first, whole);
    }
    if (rest > 0) {
      if ((end & untimely) == 0) stream.tick<tile.streams>();
      add_to_dots<Rows, Stored, Paired>(sums, q, k, end, rest);
    }
    ATTILE_UNROLL
    for (Index i = count; i < lanes<Real>; ++i) sums[i] = sums[i - count];
    Real results[lanes<Real>];
    store(results, sum_each<Real>(sums));
    Real* const scores = first_scores + key;
    ATTILE_UNROLL
    for (Index i = 0; i < Rows; ++i)
      std::memcpy(scores + i * tile_keys, results + i * together, together * sizeof(Real));
    key += has_enough ? together : 1;
  }
  prefetcher.stream = stream;
}

template <class Real, class Stored, bool Paired>
void dot_products(const Dots<Real>& dots, const KeyRun& k, RowPrefetcher& prefetcher) {
  const auto [groups, pairs, singles] = row_passes(isa, dots.rows);
  prefetcher.spread_over<tile.streams>(groups + pairs + singles,
                                       groups * dot_ticks<tile.dot_rows, Real, Stored, Paired>(dots.dim, k) +
                                           pairs * dot_ticks<rows_in_a_pair, Real, Stored, Paired>(dots.dim, k) +
                                           singles * dot_ticks<1, Real, Stored, Paired>(dots.dim, k));
  for (Index group = 0; group < groups; ++group)
    dot_rows_with_keys<tile.dot_rows, Stored, Paired>(dots, group * tile.dot_rows, k, prefetcher);
  if (pairs > 0) dot_rows_with_keys<rows_in_a_pair, Stored, Paired>(dots, dots.rows - 2, k, prefetcher);
  for (Index row = dots.rows - singles; row < dots.rows; ++row)
    dot_rows_with_keys<1, Stored, Paired>(dots, row, k, prefetcher);
}

/// How many vectors of each row's sums stay in registers.
template <Index Rows>
inline constexpr Index weighed_vectors = Rows <= 2 || tile.vector_bytes == 64 ? 4 : 2;

template <Index Rows, class Real, class Stored, bool Paired>
inline constexpr Index weigh_steps_for_a_tick = steps_for_a_tick<Rows, Real, Stored, Paired>(weighed_vectors<Rows>);

/// Writes `Rows` rows of the parts, from vector `first`. A load that would pass the end of a value moves back to end
/// there, and works out some columns again.
template <Index Rows, class Stored, bool Paired, class Real>
ATTILE_NOINLINE void weigh_rows(const Weighing<Real>& of, Index first_row, Index first, const KeyRun& run,
                                RowPrefetcher& prefetcher) {
  constexpr Index vectors = weighed_vectors<Rows>, keys = Paired ? 2 : 1, whole = load_elements<Real, Paired>;
  RowPrefetcher::Stream stream = prefetcher.stream;
  Index columns[vectors / keys];
  ATTILE_UNROLL
  for (Index i = 0; i < vectors / keys; ++i) columns[i] = std::min(first * lanes<Real> + i * whole, of.dim - whole);
  Vec<Real> parts[Rows][vectors];
  ATTILE_UNROLL
  for (Index i = 0; i < Rows * vectors; ++i) parts[i / vectors][i % vectors] = Vec<Real>{};
  const Real* weights = of.weights + first_row * tile_keys + run.keys.begin / keys;
  Index left = (run.keys.size() - 1) / keys;  // steps after this one
  constexpr Index steps = weigh_steps_for_a_tick<Rows, Real, Stored, Paired>;
  const Index untimely = stream.pace != 0 || prefetcher.has_rows() ? steps - 1 : -1;  // the bits of `left`, likewise
  const Index step = run.step, last_step = run.keys.size() % keys == 0 ? step : 0;
  for (const std::byte* v = run.first;; v = detail::in_register(v + keys * step), ++weights) {
    if ((left & untimely) == 0) {
      if (stream.pace != 0) {
        stream.tick<tile.streams>();
      } else {
        prefetcher.request_rows(steps * keys);
      }
    }
    Vec<Real> values[vectors];
    ATTILE_UNROLL
    for (Index i = 0; i < vectors; i += keys) {
      values[i] = load_part<Stored, Paired>(v, columns[i / keys], whole);
      if constexpr (Paired) {
        const Vec<Real> odd = load_part<Stored, Paired>(v + (left == 0 ? last_step : step), columns[i / keys], whole);
        values[i + 1] = interleave(values[i], odd, lanes<Real>);
        values[i] = interleave(values[i], odd, 0);
      }
    }
    ATTILE_UNROLL
    for (Index row = 0; row < Rows; ++row) {
      const Vec<Real> weight = splat_bits(weights + row * tile_keys);
      ATTILE_UNROLL
      for (Index i = 0; i < vectors; ++i) parts[row][i] = accumulate<Paired>(weight, values[i], parts[row][i]);
    }
    if (left-- == 0) break;
  }
  prefetcher.stream = stream;
  const Index to_step = of.step;
  Real* to = of.parts + first_row * to_step;
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row, to += to_step) {
    ATTILE_UNROLL
    for (Index i = 0; i < vectors; ++i) store(to + columns[i / keys] + i % keys * lanes<Real>, parts[row][i]);
  }
}

template <Index Rows, class Real>
Index weigh_passes(Index dim) {
  return detail::ceil_div(dim, weighed_vectors<Rows> * lanes<Real>);
}

template <Index Rows, class Real, class Stored, bool Paired>
Index weigh_ticks(Index dim, const KeyRun& v) {
  const Index steps = detail::ceil_div(v.keys.size(), Paired ? 2 : 1);
  return weigh_passes<Rows, Real>(dim) * detail::ceil_div(steps, weigh_steps_for_a_tick<Rows, Real, Stored, Paired>);
}

template <Index Rows, class Stored, bool Paired, class Real>
ATTILE_INLINE void weigh_whole_rows(const Weighing<Real>& of, Index first_row, const KeyRun& v,
                                    RowPrefetcher& prefetcher) {
  for (Index first = 0; first * lanes<Real> < of.dim; first += weighed_vectors<Rows>)
    weigh_rows<Rows, Stored, Paired>(of, first_row, first, v, prefetcher);
}

template <class Real, class Stored, bool Paired>
void weigh_values(const Weighing<Real>& of, const KeyRun& v, RowPrefetcher& prefetcher) {
  const auto [groups, pairs, singles] = row_passes(isa, of.rows);
  prefetcher.spread_over<tile.streams>(
      groups * weigh_passes<tile.dot_rows, Real>(of.dim) + (pairs + singles) * weigh_passes<1, Real>(of.dim),
      groups * weigh_ticks<tile.dot_rows, Real, Stored, Paired>(of.dim, v) +
          pairs * weigh_ticks<rows_in_a_pair, Real, Stored, Paired>(of.dim, v) +
          singles * weigh_ticks<1, Real, Stored, Paired>(of.dim, v));
  for (Index group = 0; group < groups; ++group)
    weigh_whole_rows<tile.dot_rows, Stored, Paired>(of, group * tile.dot_rows, v, prefetcher);
  if (pairs > 0) weigh_whole_rows<rows_in_a_pair, Stored, Paired>(of, of.rows - 2, v, prefetcher);
  for (Index row = of.rows - singles; row < of.rows; ++row) weigh_whole_rows<1, Stored, Paired>(of, row, v, prefetcher);
  const auto [rows, weights, dim, keep, sums, step, parts] = of;
  for (Index row = 0; row < rows; ++row) {
    const Vec<Real> factor = splat(keep[row]);
    for (Index i = row * step, end = i + std::min(dim, step); i < end; i += lanes<Real>)
      store(sums + i, multiply_add(load(sums + i), factor, load(parts + i)));
  }
}
