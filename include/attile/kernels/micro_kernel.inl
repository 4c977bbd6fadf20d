// The one matrix product: C[row][lane] = sum over k of A[row][k] * B[k][lane].
//
// A tile of C stays in registers for the whole depth. Each step loads `Vectors` vectors of B and broadcasts `Rows`
// elements of A, for Rows * Vectors multiply-adds. A is only ever broadcast, so it has any strides, a transpose is
// free, and nothing is packed.

template <class Real>
struct Product {
  Index rows, depth;
  const Real* a;
  Index a_row, a_step;  // A[row][k] is a[row * a_row + k * a_step]
  Real* c;
  Index c_row;
  /// Null overwrites C. Otherwise C = C * keep[lane] + the sums, which are made from zero: short chains round less.
  const Real* keep = nullptr;
};

/// For Product::keep, to add to C.
template <class Real>
alignas(64) inline constexpr std::array<Real, 128> ones = detail::filled<Real, 128>(1);

/// B as evenly spaced lines of whole vectors.
template <class Real>
struct Lines {
  const Real* line;
  Index step;

  ATTILE_INLINE Vec<Real> vector(Index i) const { return load(line + i * lanes<Real>); }
  ATTILE_INLINE void advance() { line += step; }
};

/// With Paired, each float of a and b is two bf16, and both products are added.
template <bool Paired, class V>
ATTILE_INLINE V accumulate(V a, V b, V sum) {
  if constexpr (Paired) {
    return pair_dot(a, b, sum);
  } else {
    return multiply_add(a, b, sum);
  }
}

/// Rows `first` to `first + Rows` of the product; any past the last repeat it and are not stored.
template <Index Rows, Index Vectors, bool Paired, class Real, class B>
ATTILE_INLINE void register_tile(const Product<Real>& product, Index first, B& b) {
  const Index rows = product.rows - first;
  const Real* a[Rows];
  Vec<Real> sums[Rows][Vectors];
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row) {
    a[row] = product.a + (first + (row < rows ? row : rows - 1)) * product.a_row;
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) sums[row][i] = Vec<Real>{};
  }
  const Index a_step = product.a_step;
  Index k = 0;
  Index left = product.depth;
  do {
    Vec<Real> line[Vectors];
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) line[i] = b.vector(i);
    ATTILE_UNROLL
    for (Index row = 0; row < Rows; ++row) {
      const auto element = Vec<Real>(Bits<Real>{} + load_as<IntOf<Real>>(a[row] + k));
      ATTILE_UNROLL
      for (Index i = 0; i < Vectors; ++i) sums[row][i] = accumulate<Paired>(element, line[i], sums[row][i]);
    }
    b.advance();
    k += a_step;
  } while (--left > 0);
  const Real* keep = product.keep;
  const Index c_row = product.c_row;
  Real* c = product.c + first * c_row;
  ATTILE_UNROLL
  for (Index row = 0; row < Rows; ++row, c += c_row) {
    if (row >= rows) continue;
    if (keep) {
      ATTILE_UNROLL
      for (Index i = 0; i < Vectors; ++i) {
        sums[row][i] = multiply_add(load(c + i * lanes<Real>), load(keep + i * lanes<Real>), sums[row][i]);
      }
    }
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) store(c + i * lanes<Real>, sums[row][i]);
  }
}

template <Index Vectors, bool Paired, class Real>
ATTILE_NOINLINE void multiply_panel(const Product<Real>& product, Lines<Real> b) {
  Index first = 0;
  // One more tall tile beats three short ones.
  for (; product.rows - first > (tile.short_rows < tile.rows ? tile.rows - 2 : 0); first += tile.rows) {
    Lines<Real> cursor = b;
    register_tile<tile.rows, Vectors, Paired>(product, first, cursor);
  }
  if constexpr (tile.short_rows < tile.rows) {
    for (; first < product.rows; first += tile.short_rows) {
      Lines<Real> cursor = b;
      register_tile<tile.short_rows, Vectors, Paired>(product, first, cursor);
    }
  }
}

/// The product for a panel of 1 to tile.vectors vectors. Depth is at least 1.
template <bool Paired = false, Index Vectors = tile.vectors, class Real>
ATTILE_INLINE void multiply(const Product<Real>& product, Lines<Real> b, Index vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply<Paired, Vectors - 1>(product, b, vectors);
  }
  multiply_panel<Vectors, Paired>(product, b);
}
