// Dot products for more tokens than share a load in dot_rows.inl, but too few to fill the micro-kernel's lanes.
//
// Each quarter of an AVX-512 vector is one token's four floats of the depth, and four of a row's weights are broadcast
// to every quarter. So 12 tokens fill a register tile as 48 do there, and only four lanes are summed at the end.

inline constexpr Index quarter_rows = 8;
/// The depth that is summed from zero. The weights of so much stay in L1 from one pass to the next.
inline constexpr Index quarter_run = 512;

/// Within each quarter: the sums of a's two pairs of lanes, then of b's.
template <class V>
ATTILE_INLINE V sum_neighbours(V a, V b) {
  return pick<1, 0>(a, b) + pick<1, 1>(a, b);
}

/// Adds `Vectors` vectors of tokens, of which `tokens` are real, times up to quarter_rows rows of weights.
template <Index Vectors, bool Paired, class Real>
ATTILE_NOINLINE void dot_quarter_tile(const Real* x, Index tokens, const Plane& weights, LookAhead ahead,
                                      detail::DenseRows<Real> sums) {
  const Real* rows[quarter_rows];
  Vec<Real> dots[Vectors][quarter_rows];
  ATTILE_UNROLL
  for (Index i = 0; i < quarter_rows; ++i)
    rows[i] = reinterpret_cast<const Real*>(weights.row(std::min(i, weights.rows - 1)));
  ATTILE_UNROLL
  for (Index i = 0; i < Vectors * quarter_rows; ++i) dots[i % Vectors][i / Vectors] = Vec<Real>{};
  for (Index k = 0, depth = weights.columns; k < depth; ahead.start += ahead.step) {
    ATTILE_UNROLL
    for (const Real* row : rows) prefetch_ahead_of(row, ahead.start);
    for (const Index end = k + lanes<Real>; k < end; k += 4, x += Vectors * lanes<Real>) {
      Vec<Real> values[Vectors];
      ATTILE_UNROLL
      for (Index v = 0; v < Vectors; ++v) values[v] = load(x + v * lanes<Real>);
      ATTILE_UNROLL
      for (Index i = 0; i < quarter_rows; ++i) {
        const Vec<Real> four = repeat_four(rows[i] + k);
        ATTILE_UNROLL
        for (Index v = 0; v < Vectors; ++v) dots[v][i] = accumulate<Paired>(four, values[v], dots[v][i]);
      }
    }
  }
  ATTILE_UNROLL
  for (Index i = 0; i < Vectors * quarter_rows / 4; ++i) {
    const Index v = i / (quarter_rows / 4), output = i % (quarter_rows / 4) * 4;
    const Vec<Real>* const four = dots[v] + output;
    const Vec<Real> totals = sum_neighbours(sum_neighbours(four[0], four[1]), sum_neighbours(four[2], four[3]));
    Vector<Real, 16> quarters[4];  // each has one token's four outputs
    std::memcpy(quarters, &totals, sizeof totals);
    ATTILE_UNROLL
    for (Index token = 4 * v; token < 4 * v + 4; ++token) {
      if (token >= tokens) break;
      Real* const to = sums.data + token * sums.step + output;
      const auto total = load_as<Vector<Real, 16>>(to) + quarters[token % 4];
      std::memcpy(to, &total, sizeof total);
    }
  }
}

/// As dot_rows_of, for over four tokens and a depth of whole vectors. `packed` has room for the tokens, rounded up to
/// four, and the sums' rows for the outputs, rounded up to quarter_rows.
template <bool Paired, class Real>
void dot_quarters(detail::DenseRows<Real> x, Index tokens, const Plane& weights, detail::DenseRows<Real> sums,
                  Real* packed) {
  const Index depth = weights.columns, vectors = detail::ceil_div(tokens, 4);
  const Index passes = detail::ceil_div(vectors, tile.vectors);
  const auto first_token = [&](Index pass) { return vectors * pass / passes * 4; };
  for (Index pass = 0; pass < passes; ++pass) {
    const Index first = first_token(pass), width = first_token(pass + 1) - first;
    for (Index i = 0; i < width; ++i) {
      const Real* const from = x.data + std::min(first + i, tokens - 1) * x.step;
      for (Index k = 0; k < depth; k += 4) std::memcpy(packed + first * depth + k * width + 4 * i, from + k, 16);
    }
  }

  const Index run = padded<Real>(detail::ceil_div(depth, detail::ceil_div(depth, quarter_run)));
  const Index step = detail::ceil_div(detail::cache_line, passes), run_bytes = run * Index{sizeof(Real)};
  for (Index output = 0; output < weights.rows; output += quarter_rows) {
    for (Index k = 0; k < depth; k += run) {
      const Plane part = weights.block(output, k, quarter_rows, run);
      // Each pass requests a share of the next part.
      const Index next = k + run < depth ? run_bytes : quarter_rows * weights.row_step - k * Index{sizeof(Real)};
      for (Index pass = 0, first = 0, width = 0; pass < passes; ++pass, first += width) {
        width = first_token(pass + 1) - first;
        (width == 8 ? dot_quarter_tile<2, Paired, Real>
                    : dot_quarter_tile<3, Paired, Real>)(packed + first * depth + k * width, tokens - first, part,
                                                         {next + pass * step * (run / lanes<Real>), step},
                                                         {sums.data + first * sums.step + output, sums.step});
      }
    }
  }
}
