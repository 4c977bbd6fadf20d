// The one matrix product, as product.hpp describes it.
//
// A tile of C stays in registers for the whole depth. Each step loads `Vectors` vectors of B and broadcasts `Rows`
// elements of A, for Rows * Vectors multiply-adds. A is only ever broadcast, so it has any strides, a transpose is
// free, and nothing is packed.

/// With Paired, each float of a and b is two bf16, or each integer two of 16 bits, and both products are added.
template <bool Paired, class V>
ATTILE_INLINE V accumulate(V a, V b, V sum) {
  if constexpr (Paired) {
    return pair_dot(a, b, sum);
  } else {
    return multiply_add(a, b, sum);
  }
}

/// A tile one vector wide would wait on its own sums, so it is two, one below the other, which share that vector.
template <Index Vectors>
inline constexpr Index tile_parts = Vectors == 1 ? 2 : Vectors;

/// Writes a register tile to C, where its parts are `c_part` apart, and raises the maxima. advances[row] is all ones
/// if the next row is real, or else 0.
template <Index Rows, Index Vectors, class Real>
ATTILE_INLINE void write_tile(const Product<Real>& product, Vec<Real> (&sums)[Rows][tile_parts<Vectors>],
                              const Index* advances, Real* c, Index c_part) {
  constexpr Index parts = tile_parts<Vectors>;
  const Index c_row = product.c_row;
  if constexpr (std::is_floating_point_v<Real>) {
    if (const Real* keep = product.keep) {
      Vec<Real> factors[Vectors];
      ATTILE_UNROLL
      for (Index i = 0; i < Vectors; ++i) factors[i] = load(keep + i * lanes<Real>);
      const Real* line = c;
      ATTILE_UNROLL
      for (Index row = 0; row < Rows; ++row) {
        ATTILE_UNROLL
        for (Index i = 0; i < parts; ++i)
          sums[row][i] = multiply_add(load(line + i * c_part), factors[i % Vectors], sums[row][i]);
        line = detail::in_register(line + (c_row & advances[row]));
      }
    }
  }
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row) {
    ATTILE_UNROLL
    for (Index i = 0; i < parts; ++i) store_as(c + i * c_part, sums[row][i]);
    c = detail::in_register(c + (c_row & advances[row]));
  }
  if constexpr (std::is_floating_point_v<Real>) {
    if (Real* maximum = product.maximum) {
      ATTILE_UNROLL
      for (Index i = 0; i < parts; ++i) {
        Vec<Real> largest = sums[0][i];
        ATTILE_UNROLL
        for (Index row = 1; row < Rows; ++row) largest = max(largest, sums[row][i]);
        Real* const so_far = maximum + i % Vectors * lanes<Real>;
        store(so_far, max(load(so_far), largest));
      }
    }
  }
}

/// Rows `first` to `end` of the product, which are whole tiles or else less than one. Then the spare rows repeat
/// others, and store the same again.
template <Index Rows, Index Vectors, bool Paired, class Real>
ATTILE_NOINLINE void register_tiles(const Product<Real>& product, Index first, Index end, Lines<Real> b) {
  constexpr Index parts = tile_parts<Vectors>;
  const Index rows = end - first;
  static constexpr Index ones_then_zeros[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
  static_assert(Rows <= 8);
  const Index* const advances = ones_then_zeros + 9 - std::min(rows, Rows);
  const Index lower = Vectors == 1 ? std::clamp<Index>(rows - Rows, 0, Rows) : 0;  // the second part's first row
  const Index a_part = lower * product.a_row, c_part = Vectors == 1 ? lower * product.c_row : lanes<Real>;
  Index offsets[Rows];
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row) offsets[row] = (row < rows ? row : rows - 1) * product.a_row;
  do {
    Vec<Real> sums[Rows][parts];
    ATTILE_UNROLL
    for (Index i = 0; i < Rows * parts; ++i) sums[i / parts][i % parts] = Vec<Real>{};
    const Real* a = product.a + first * product.a_row;
    const Real* line = b.line;
    const Index a_step = product.a_step;
    Index left = product.depth;
    do {
      Index steps = left;
      if (product.prefetcher && !product.prefetcher->is_idle()) {
        product.prefetcher->tick();
        steps = std::min(left, product.prefetcher->steps_for_each_tick());
      }
      left -= steps;
      do {
        Vec<Real> vectors[Vectors];
        ATTILE_UNROLL
        for (Index i = 0; i < Vectors; ++i) vectors[i] = load_as<Vec<Real>>(line + i * lanes<Real>);
        const Real* const below = Vectors == 1 ? detail::in_register(a + a_part) : a;
        ATTILE_UNROLL
        for (Index row = 0; row < Rows; ++row) {
          Vec<Real> element = splat_bits(a + offsets[row]);
          ATTILE_UNROLL
          for (Index i = 0; i < parts; ++i) {
            if (i == Vectors) element = splat_bits(below + offsets[row]);
            sums[row][i] = accumulate<Paired>(element, vectors[i % Vectors], sums[row][i]);
          }
        }
        a = detail::in_register(a + a_step);
        line = detail::in_register(line + b.step);
      } while (--steps != 0);
    } while (left != 0);
    write_tile<Rows, Vectors>(product, sums, advances, product.c + first * product.c_row, c_part);
  } while ((first += Rows * parts / Vectors) < end);
}

/// The product for a panel of 1 to tile.vectors vectors. Depth is at least 1.
template <bool Paired = false, class Real>
void multiply(const Product<Real>& product, Lines<Real> b, Index vectors) {
  static_assert(tile.vectors <= 3);
  auto* tall = register_tiles<tile.rows, tile.vectors, Paired, Real>;
  auto* low = register_tiles<tile.short_rows, tile.vectors, Paired, Real>;
  // A narrower tile has too few sums to be any faster for being low.
  if (vectors == 1) tall = low = register_tiles<tile.rows, 1, Paired, Real>;
  if (vectors == 2 && tile.vectors > 2) tall = low = register_tiles<tile.rows, 2, Paired, Real>;
  const Index whole = product.rows & -(vectors == 1 ? 2 * tile.rows : tile.rows);
  if (whole > 0) tall(product, 0, whole, b);
  if (whole < product.rows) (product.rows - whole > tile.short_rows ? tall : low)(product, whole, product.rows, b);
}
