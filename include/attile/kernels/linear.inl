// With few tokens, reading the weights is all the work. They are read once, where they lie, and widened in registers.

/// Rows of weights that are read side by side.
inline constexpr Index dot_streams = std::min<Index>(4, lanes<double> * 2);
inline constexpr Index dot_tokens = tile.vector_bytes == 64 ? 4 : 2;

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

/// The lanes of to[token * 16 + stream] add up to that token's product with that row.
template <class T, Index Tokens, class Real>
ATTILE_NOINLINE void dot_streams_with(detail::DenseRows<Real> x, const Plane& rows, Index ahead, Vec<Real>* to) {
  constexpr Index line = detail::cache_line / sizeof(T);
  const T* weights[dot_streams];
  ATTILE_UNROLL
  for (Index i = 0; i < dot_streams; ++i) weights[i] = reinterpret_cast<const T*>(rows.row(std::min(i, rows.rows - 1)));
  Vec<Real> dots[Tokens][dot_streams] = {};
  const Index depth = rows.columns;
  Index k = 0;
  for (; k + line <= depth; k += line) {
    ATTILE_UNROLL
    for (Index i = 0; i < dot_streams; ++i) detail::prefetch_at(weights[i] + k, ahead);
    for (Index i = 0; i < line; i += lanes<Real>) add_to_dots<Tokens>(dots, x, weights, k + i, lanes<Real>);
  }
  for (; k < depth; k += lanes<Real>) add_to_dots<Tokens>(dots, x, weights, k, depth - k);
  ATTILE_UNROLL
  for (Index i = 0; i < Tokens * dot_streams; ++i)
    to[i / dot_streams * 16 + i % dot_streams] = dots[i / dot_streams][i % dot_streams];
}

template <class T, Index Tokens = dot_tokens, class Real>
ATTILE_INLINE void dot_streams_of(detail::DenseRows<Real> x, Index tokens, const Plane& rows, Index ahead,
                                  Vec<Real>* to) {
  if constexpr (Tokens > 1) {
    if (tokens < Tokens) return dot_streams_of<T, Tokens - 1>(x, tokens, rows, ahead, to);
  }
  dot_streams_with<T, Tokens>(x, rows, ahead, to);
}

template <class T, class Real>
void dot_rows_of(detail::DenseRows<Real> x, Index tokens, const Plane& weights, detail::DenseRows<Real> sums) {
  const Index ahead = detail::tune(0, 1) * dot_streams * weights.row_step;
  for (Index top = 0; top < weights.rows; top += 16) {
    Vec<Real> dots[16 * 16];
    for (Index i = 0; i < 16; i += dot_streams) {
      const Plane rows = weights.block(std::min(top + i, weights.rows - 1), 0, dot_streams, weights.columns);
      for (Index token = 0; token < tokens; token += dot_tokens)
        dot_streams_of<T>(detail::DenseRows<Real>{x.data + token * x.step, x.step}, tokens - token, rows, ahead,
                          dots + token * 16 + i);
    }
    for (Index token = 0; token < tokens; ++token) {
      for (Index i = 0; i < 16; i += lanes<Real>)
        store(sums.data + token * sums.step + top + i, sum_each<Real>(dots + token * 16 + i));
    }
  }
}

template <class Real>
void dot_rows(detail::DenseRows<Real> x, Index tokens, const Plane& weights, detail::DenseRows<Real> sums) {
  if constexpr (std::is_same_v<Real, float>) {
    if (weights.element_bytes == 1) return dot_rows_of<std::int8_t>(x, tokens, weights, sums);
    if (weights.holds<bf16>()) return dot_rows_of<bf16>(x, tokens, weights, sums);
    if (weights.holds<f16>()) return dot_rows_of<f16>(x, tokens, weights, sums);
  }
  dot_rows_of<Real>(x, tokens, weights, sums);
}

template <class Real>
inline constexpr detail::LinearLoops<Real> linear_table{
    row_loops<Real>, tile.vectors,          {},
    nullptr,         multiply<false, Real>, multiply<isa == Isa::avx512 && sizeof(Real) == 4, Real>,
    dot_rows<Real>};
