// Three passes while the data is in cache: the maximum; the exponentials and their sum; the division.
// The exponentials wait in out, except in half types, which would round them twice: there they are made again.

/// Sums are made in runs of this many terms, since one long chain rounds more.
inline constexpr Index softmax_run = 64;

/// At most `count` logits, then -inf.
template <class T, class Real = Accumulator<T>>
ATTILE_INLINE Vec<Real> load_logits(const T* from, Index count) {
  if (count >= lanes<Real>) return load(from);
  return select(lane_indices<Real>() < static_cast<std::uint32_t>(count), load(from, count), minus_infinity<Real>());
}

template <class T, class V>
ATTILE_INLINE V exponentiate(const T* x, T* out, Index count, V shift) {
  const V weights = shifted_exp2(load_logits(x, count), shift, splat(log2e<LaneOf<V>>));
  if constexpr (std::is_floating_point_v<T>) store(out, weights, count);
  return weights;
}

template <class T, class V>
ATTILE_INLINE void normalise(const T* x, T* out, Index count, V shift, V factor) {
  store(out, (std::is_floating_point_v<T> ? load(out, count) : exponentiate(x, out, count, shift)) * factor, count);
}

/// A sum is 0 only where every logit is -inf. The test is on bits, since -ffast-math would lose a NaN.
template <class V>
ATTILE_INLINE V reciprocal_of_sum(V sum) {
  return 1 / select(Bits<LaneOf<V>>(opaque(sum)) == 0, splat(LaneOf<V>(1)), sum);
}

template <class T, class Real = Accumulator<T>>
ATTILE_INLINE Vec<Real> shift_of_row(const T* x, Index count) {
  constexpr Index width = lanes<Real>;
  Vec<Real> even = minus_infinity<Real>(), odd = even;
  Index i = 0;
  for (; i + 2 * width <= count; i += 2 * width) {
    even = max(even, load(x + i));
    odd = max(odd, load(x + i + width));
  }
  for (; i < count; i += width) even = max(even, load_logits(x + i, count - i));
  return softmax_shift(max_of_lanes(max(even, odd)));
}

template <class T, class Real = Accumulator<T>>
ATTILE_NOINLINE void softmax_along(Plane x, Plane out) {
  constexpr Index width = lanes<Real>, most = 8;
  const Index count = x.columns, whole = count & -width;
  // Short rows take each pass together, so that one row's sums across lanes overlap the next one's.
  const Index group = std::clamp<Index>(1024 / count, 1, most);
  for (Index top = 0; top < x.rows; top += group) {
    const Index rows = std::min(group, x.rows - top);
    Vec<Real> shifts[most], factors[most];
    for (Index row = 0; row < rows; ++row)
      shifts[row] = shift_of_row(reinterpret_cast<const T*>(x.row(top + row)), count);
    for (Index row = 0; row < rows; ++row) {
      const T* from = reinterpret_cast<const T*>(x.row(top + row));
      T* to = reinterpret_cast<T*>(out.row(top + row));
      const Vec<Real> shift = shifts[row];
      Vec<Real> sum = whole < count ? exponentiate(from + whole, to + whole, count - whole, shift) : Vec<Real>{};
      for (Index i = 0; i < whole;) {
        Vec<Real> run{};
        for (const Index end = std::min(whole, i + softmax_run * width); i < end; i += width) {
          run += exponentiate(from + i, to + i, width, shift);
        }
        sum += opaque(run);
      }
      factors[row] = reciprocal_of_sum(sum_of_lanes(sum));
    }
    for (Index row = 0; row < rows; ++row) {
      const T* from = reinterpret_cast<const T*>(x.row(top + row));
      T* to = reinterpret_cast<T*>(out.row(top + row));
      const Vec<Real> shift = shifts[row], factor = factors[row];
      for (Index i = 0; i < whole; i += width) normalise(from + i, to + i, width, shift, factor);
      if (whole < count) normalise(from + whole, to + whole, count - whole, shift, factor);
    }
  }
}

/// Here the softmax is down each column of the planes, whose rows are dense.
template <class T, class Real = Accumulator<T>>
ATTILE_NOINLINE void softmax_across(Plane x, Plane out) {
  constexpr Index width = lanes<Real>, most = detail::softmax_rows_across / width;
  const Index count = x.columns, vectors = padded<Real>(count) / width;
  Vec<Real> shifts[most], sums[most] = {}, runs[most] = {};
  for (Vec<Real>& shift : shifts) shift = minus_infinity<Real>();
  for (Index row = 0; row < x.rows; ++row) {
    const T* from = reinterpret_cast<const T*>(x.row(row));
    for (Index v = 0; v < vectors; ++v) shifts[v] = max(shifts[v], load_logits(from + v * width, count - v * width));
  }
  for (Index v = 0; v < vectors; ++v) shifts[v] = softmax_shift(shifts[v]);
  for (Index row = 0; row < x.rows; ++row) {
    const T* from = reinterpret_cast<const T*>(x.row(row));
    T* to = reinterpret_cast<T*>(out.row(row));
    for (Index v = 0; v < vectors; ++v)
      runs[v] += exponentiate(from + v * width, to + v * width, count - v * width, shifts[v]);
    for (Index v = 0; v < vectors && (x.rows - 1 - row) % softmax_run == 0; ++v) {
      sums[v] += runs[v];
      runs[v] = Vec<Real>{};
    }
  }
  for (Index v = 0; v < vectors; ++v) sums[v] = reciprocal_of_sum(sums[v]);
  for (Index row = 0; row < x.rows; ++row) {
    const T* from = reinterpret_cast<const T*>(x.row(row));
    T* to = reinterpret_cast<T*>(out.row(row));
    for (Index v = 0; v < vectors; ++v)
      normalise(from + v * width, to + v * width, count - v * width, shifts[v], sums[v]);
  }
}

template <class T, class Real = Accumulator<T>>
void softmax_plane(detail::SoftmaxMethod method, Plane x, Plane out, std::byte* scratch) {
  if (method == detail::SoftmaxMethod::along) return softmax_along<T>(x, out);
  if (method == detail::SoftmaxMethod::across) return softmax_across<T>(x.transposed(), out.transposed());
  Real* const rows = reinterpret_cast<Real*>(scratch);
  const Index step = padded<Real>(x.columns);
  read_plane(x, rows, step);
  const Plane staged = Plane::dense(rows, x.rows, x.columns, step);
  softmax_along<Real>(staged, staged);
  write_plane(rows, step, out);
}
