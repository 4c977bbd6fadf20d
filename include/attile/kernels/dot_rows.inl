// With few tokens, reading the weights is all the work. They are read once, where they lie, and widened in registers.

/// The weights are read as this many long runs, side by side, which keeps more of them in flight than one does.
inline constexpr Index dot_streams = 4;

/// Which weights a pass along the depth requests: in bytes from the start of each row, and for each line that it reads.
/// With a step of 0 it requests none.
struct LookAhead {
  Index start, step;
};

ATTILE_INLINE void prefetch_ahead_of(const void* address, Index bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the line may lie past its object
  detail::prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(address) + std::uintptr_t(bytes)));
}

#include "attile/kernels/dot_quarters.inl"

/// Adds `count` elements, at most a vector's worth, of each dot product.
template <Index Tokens, bool Paired, class T, class Real>
ATTILE_INLINE void add_to_dots(Vec<Real> (&dots)[Tokens][dot_streams], detail::DenseRows<Real> x,
                               const T* const* weights, Index k, Index count) {
  Vec<Real> inputs[Tokens];
  ATTILE_UNROLL
  for (Index token = 0; token < Tokens; ++token) inputs[token] = loaded_once(load_at(x, token, k, count));
  ATTILE_UNROLL
  for (Index stream = 0; stream < dot_streams; ++stream) {
    const Vec<Real> values = loaded_once(load(weights[stream] + k, count));
    ATTILE_UNROLL
    for (Index token = 0; token < Tokens; ++token)
      dots[token][stream] = accumulate<Paired>(inputs[token], values, dots[token][stream]);
  }
}

/// Row `first` of each stream, whose rows are `apart`, times each token. A stream past the end repeats the last row.
template <class T, Index Tokens, bool Paired, class Real>
ATTILE_NOINLINE void dot_streams_with(detail::DenseRows<Real> x, const Plane& weights, Index first, Index apart,
                                      LookAhead ahead, detail::DenseRows<Real> sums) {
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
  for (; k + line <= depth; k += line, ahead.start += ahead.step) {
    if (ahead.step != 0) {
      ATTILE_UNROLL
      for (const T* row : rows) prefetch_ahead_of(row, ahead.start);
    }
    ATTILE_UNROLL
    for (Index i = 0; i < line; i += lanes<Real>) add_to_dots<Tokens, Paired>(dots, x, rows, k + i, lanes<Real>);
  }
  for (; k < depth; k += lanes<Real>) add_to_dots<Tokens, Paired>(dots, x, rows, k, depth - k);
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

template <class T, Index Tokens, bool Paired, class Real>
ATTILE_INLINE void dot_streams_of(detail::DenseRows<Real> x, Index tokens, const Plane& weights, Index first,
                                  Index apart, LookAhead ahead, detail::DenseRows<Real> sums) {
  if constexpr (Tokens > 1) {
    if (tokens < Tokens) return dot_streams_of<T, Tokens - 1, Paired>(x, tokens, weights, first, apart, ahead, sums);
  }
  dot_streams_with<T, Tokens, Paired>(x, weights, first, apart, ahead, sums);
}

/// With Paired, each float of x and of the weights is two bf16.
template <class T, class Real, bool Paired = false>
void dot_rows_of(detail::DenseRows<Real> x, Index tokens, const Plane& weights, detail::DenseRows<Real> sums,
                 [[maybe_unused]] Real* spare) {
  if constexpr (isa == Isa::avx512 && std::is_same_v<T, float>) {
    if (tokens > tile.dot_tokens && weights.columns % lanes<Real> == 0)
      return dot_quarters<Paired>(x, tokens, weights, sums, spare);
  }
  const Index apart = detail::ceil_div(weights.rows, dot_streams), passes = detail::ceil_div(tokens, tile.dot_tokens);
  // Only a row's first pass would wait for memory. So each pass requests a share of the stream's next row.
  const Index distance = passes > 1 ? std::max<Index>(weights.row_step, 2048) : 2048;
  const Index share = weights.columns * Index{sizeof(T)} / passes;
  // Zen 3 follows the streams of a single pass faster unaided.
  const Index step = passes == 1 && isa == Isa::avx2 ? 0 : detail::ceil_div(detail::cache_line, passes);
  for (Index first = 0; first < apart; ++first) {
    for (Index pass = 0, token = 0; pass < passes; ++pass, token += tile.dot_tokens) {
      dot_streams_of<T, tile.dot_tokens, Paired, Real>({x.data + token * x.step, x.step}, tokens - token, weights,
                                                       first, apart, {distance + pass * share, step},
                                                       {sums.data + token * sums.step, sums.step});
    }
  }
}

/// sums[token][output] += x[token] . weights[output]. The weights' rows are dense, and hold Real or, under float, a
/// narrower type. `spare` has room for a copy of x, and the sums' rows have room, each rounded up to 16.
template <class Real>
void dot_rows(detail::DenseRows<Real> x, Index tokens, const Plane& weights, detail::DenseRows<Real> sums,
              Real* spare) {
  if constexpr (std::is_same_v<Real, float>) {
    if (weights.element_bytes == 1) return dot_rows_of<std::int8_t>(x, tokens, weights, sums, spare);
    if (weights.holds<bf16>()) return dot_rows_of<bf16>(x, tokens, weights, sums, spare);
    if (weights.holds<f16>()) return dot_rows_of<f16>(x, tokens, weights, sums, spare);
  }
  dot_rows_of<Real>(x, tokens, weights, sums, spare);
}
