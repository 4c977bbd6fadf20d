// Products with the dims in the vector lanes, which load K and V where they lie, in their own type.

/// A square of dot products, `Rows` rows by as many keys as make it up, is summed across its lanes at once.
template <Index Rows, class Stored, bool Paired, class Real>
ATTILE_INLINE void dot_square(const Dots<Real>& dots, Index first_row, Prefetcher& prefetcher) {
  constexpr Index together = lanes<Real> / Rows;
  constexpr Index load_size = Paired ? tile.vector_bytes : lanes<Real> * Index{sizeof(Stored)};
  const auto [rows, all_q, q_step, k, keys, vectors, all_scores] = dots;
  const Real* const q = all_q + first_row * q_step;
  Real* const scores = all_scores + first_row * tile_keys;
  for (Index first = keys.begin & -together; first < keys.end; first += together) {
    Vec<Real> sums[lanes<Real>];
    ATTILE_UNROLL
    for (Index i = 0; i < lanes<Real>; ++i) sums[i] = Vec<Real>{};

    for (Index step = 0; step < vectors; ++step) {
      if ((step & (prefetcher.steps_for_each_tick() - 1)) == 0) prefetcher.tick();
      ATTILE_UNROLL
      for (Index key = 0; key < together; ++key) {
        const std::byte* at = k[first + key] + step * load_size;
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
}

template <class Real, class Stored, bool Paired>
void dot_products(const Dots<Real>& dots, Prefetcher& prefetcher) {
  const auto [groups, singles] = dot_passes(isa, dots.rows);

  if constexpr (tile.dot_rows > 1) {
    for (Index group = 0; group < groups; ++group)
      dot_square<tile.dot_rows, Stored, Paired>(dots, group * tile.dot_rows, prefetcher);
  }
  for (Index row = dots.rows - singles; row < dots.rows; ++row) dot_square<1, Stored, Paired>(dots, row, prefetcher);
}

template <class Real, class Stored>
void weigh_values(const Real* weights, std::byte* const* v, Index keys, Index vectors, Real* sums,
                  Prefetcher& prefetcher) {
  constexpr Index together = 4;  // chains of additions; any past the last vector repeat it
  for (Index first = 0; first < vectors; first += together) {
    Index columns[together];
    Vec<Real> parts[together];
    ATTILE_UNROLL
    for (Index i = 0; i < together; ++i) {
      columns[i] = std::min(first + i, vectors - 1) * lanes<Real>;
      parts[i] = Vec<Real>{};
    }
    for (Index key = 0; key < keys; ++key) {
      if (key % 4 == 0) prefetcher.tick();
      const auto* row = reinterpret_cast<const Stored*>(v[key]);
      ATTILE_UNROLL
      for (Index i = 0; i < together; ++i)
        parts[i] = multiply_add(splat(weights[key]), load(row + columns[i]), parts[i]);
    }
    ATTILE_UNROLL
    for (Index i = 0; i < together; ++i) parts[i] += load(sums + columns[i]);
    ATTILE_UNROLL
    for (Index i = 0; i < together; ++i) store(sums + columns[i], parts[i]);
  }
}
