// The one matrix product, as product.hpp describes it.
//
// A tile of C stays in registers for the whole depth. Each step loads `Vectors` vectors of B and broadcasts `Rows`
// elements of A, for Rows * Vectors multiply-adds. A is only ever broadcast, so it has any strides, a transpose is
// free, and nothing is packed.

/// With Paired, each float of a and b is two bf16, and both products are added.
template <bool Paired, class V>
ATTILE_INLINE V accumulate(V a, V b, V sum) {
  if constexpr (Paired) {
    return pair_dot(a, b, sum);
  } else {
    return multiply_add(a, b, sum);
  }
}

/// Rows `first` to `first + Rows` of the product. Any past the last repeat it, and store the same again.
template <Index Rows, Index Vectors, bool Paired, class Real>
ATTILE_NOINLINE void register_tile(const Product<Real>& product, Index first, Lines<Real> b) {
  const Index last = product.rows - 1 - first;
  Index offsets[Rows];
  Vec<Real> sums[Rows][Vectors];
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row) {
    offsets[row] = (row < last ? row : last) * product.a_row;
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) sums[row][i] = Vec<Real>{};
  }
  const Real* a = product.a + first * product.a_row;
  const Index a_step = product.a_step;
  Index left = product.depth;
  do {
    Index steps = left;
    if (product.prefetcher && !product.prefetcher->is_idle()) {
      product.prefetcher->tick();
      steps = left < steps_for_each_tick ? left : steps_for_each_tick;
    }
    left -= steps;
    do {
      Vec<Real> line[Vectors];
      ATTILE_UNROLL
      for (Index i = 0; i < Vectors; ++i) line[i] = load(b.line + i * lanes<Real>);
      ATTILE_UNROLL
      for (Index row = 0; row < Rows; ++row) {
        const auto element = Vec<Real>(Bits<Real>{} + load_as<IntOf<Real>>(a + offsets[row]));
        ATTILE_UNROLL
        for (Index i = 0; i < Vectors; ++i) sums[row][i] = accumulate<Paired>(element, line[i], sums[row][i]);
      }
      a += a_step;
      b.line += b.step;
    } while (--steps > 0);
  } while (left > 0);

  Real* const c = product.c + first * product.c_row;
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row) offsets[row] = (row < last ? row : last) * product.c_row;
  if (const Real* keep = product.keep) {
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) {
      const Vec<Real> factor = load(keep + i * lanes<Real>);
      ATTILE_UNROLL
      for (Index row = 0; row < Rows; ++row)
        sums[row][i] = multiply_add(load(c + offsets[row] + i * lanes<Real>), factor, sums[row][i]);
    }
  }
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row) {
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) store(c + offsets[row] + i * lanes<Real>, sums[row][i]);
  }
  if (Real* maximum = product.maximum) {
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) {
      Vec<Real> largest = load(maximum + i * lanes<Real>);
      ATTILE_UNROLL
      for (Index row = 0; row < Rows; ++row) largest = max(largest, sums[row][i]);
      store(maximum + i * lanes<Real>, largest);
    }
  }
}

/// The product for a panel of 1 to tile.vectors vectors. Depth is at least 1.
template <bool Paired = false, class Real>
void multiply(const Product<Real>& product, Lines<Real> b, Index vectors) {
  auto* tall = register_tile<tile.rows, tile.vectors, Paired, Real>;
  auto* low = register_tile<tile.short_rows, tile.vectors, Paired, Real>;
  // A narrower tile has too few sums to be any faster for being low.
  if (vectors == 1) tall = low = register_tile<tile.rows, 1, Paired, Real>;
  if (vectors == 2 && tile.vectors > 2) tall = low = register_tile<tile.rows, 2, Paired, Real>;
  static_assert(tile.vectors <= 3);
  for (Index first = 0; first < product.rows; first += tile.rows) {
    (product.rows - first > tile.short_rows ? tall : low)(product, first, b);
  }
}
