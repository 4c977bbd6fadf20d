// With few tokens, reading the weights is all the work. They are read once, where they lie, and widened in registers.

/// The weights are read as this many long runs, side by side, which keeps more of them in flight than one does.
inline constexpr Index dot_streams = 4;
inline constexpr Index dot_tokens = tile.vector_bytes == 64 ? 4 : 2;

ATTILE_INLINE void prefetch_ahead_of(const void* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the line may lie past its object
  detail::prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(address) + 2048));
}

/// Adds `count` elements, at most a vector's worth, of each dot product.
template <Index Tokens, class T, class Real>
ATTILE_INLINE void add_to_dots(Vec<Real> (&dots)[Tokens][dot_streams], detail::DenseRows<Real> x,
                               const T* const* weights, Index k, Index count) {
  ATTILE_UNROLL
  for (Index stream = 0; stream < dot_streams; ++stream) {
    const Vec<Real> values = load(weights[stream] + k, count);
    ATTILE_UNROLL
    for (Index token = 0; token < Tokens; ++token)
      dots[token][stream] = multiply_add(load_at(x, token, k, count), values, dots[token][stream]);
  }
}

/// Row `first` of each stream, whose rows are `apart`, times each token. A stream past the end repeats the last row.
template <class T, Index Tokens, class Real>
ATTILE_NOINLINE void dot_streams_with(detail::DenseRows<Real> x, const Plane& weights, Index first, Index apart,
                                      detail::DenseRows<Real> sums) {
  constexpr Index line = detail::cache_line / sizeof(T), count = Tokens * dot_streams;
  const T* rows[dot_streams];
  ATTILE_UNROLL
  for (Index i = 0; i < dot_streams; ++i)
    rows[i] = reinterpret_cast<const T*>(weights.row(std::min(first + i * apart, weights.rows - 1)));
  Vec<Real> dots[Tokens][dot_streams];
  ATTILE_UNROLL
  for (Index i = 0; i < count; ++i) dots[i / dot_streams][i % dot_streams] = Vec<Real>{};
  const Index depth = weights.columns;
  Index k = 0;
  for (; k + line <= depth; k += line) {
    ATTILE_UNROLL
    for (const T* row : rows) prefetch_ahead_of(row + k);
    ATTILE_UNROLL
    for (Index i = 0; i < line; i += lanes<Real>) add_to_dots<Tokens>(dots, x, rows, k + i, lanes<Real>);
  }
  for (; k < depth; k += lanes<Real>) add_to_dots<Tokens>(dots, x, rows, k, depth - k);
  ATTILE_UNROLL
  for (Index start = 0; start < count; start += lanes<Real>) {
    Vec<Real> square[lanes<Real>];
    ATTILE_UNROLL
    for (Index i = start; i < start + lanes<Real>; ++i)
      square[i - start] = dots[i % count / dot_streams][i % dot_streams];
    const Vec<Real> totals = sum_each<Real>(square);
    ATTILE_UNROLL
    for (Index i = start; i < start + lanes<Real>; ++i) {
      const Index output = first + i % dot_streams * apart;
      if (i < count && output < weights.rows) sums.data[i / dot_streams * sums.step + output] += totals[i - start];
    }
  }
}

template <class T, Index Tokens = dot_tokens, class Real>
ATTILE_INLINE void dot_streams_of(detail::DenseRows<Real> x, Index tokens, const Plane& weights, Index first,
                                  Index apart, detail::DenseRows<Real> sums) {
  if constexpr (Tokens > 1) {
    if (tokens < Tokens) return dot_streams_of<T, Tokens - 1>(x, tokens, weights, first, apart, sums);
  }
  dot_streams_with<T, Tokens>(x, weights, first, apart, sums);
}

template <class T, class Real>
void dot_rows_of(detail::DenseRows<Real> x, Index tokens, const Plane& weights, detail::DenseRows<Real> sums) {
  const Index apart = detail::ceil_div(weights.rows, dot_streams);
  for (Index first = 0; first < apart; ++first) {
    for (Index token = 0; token < tokens; token += dot_tokens) {
      dot_streams_of<T, dot_tokens, Real>({x.data + token * x.step, x.step}, tokens - token, weights, first, apart,
                                          {sums.data + token * sums.step, sums.step});
    }
  }
}

/// sums[token][output] += x[token] . weights[output]. The weights' rows are dense, and hold Real or, under float, a
/// narrower type.
template <class Real>
void dot_rows(detail::DenseRows<Real> x, Index tokens, const Plane& weights, detail::DenseRows<Real> sums) {
  if constexpr (std::is_same_v<Real, float>) {
    if (weights.element_bytes == 1) return dot_rows_of<std::int8_t>(x, tokens, weights, sums);
    if (weights.holds<bf16>()) return dot_rows_of<bf16>(x, tokens, weights, sums);
    if (weights.holds<f16>()) return dot_rows_of<f16>(x, tokens, weights, sums);
  }
  dot_rows_of<Real>(x, tokens, weights, sums);
}
