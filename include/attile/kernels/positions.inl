// A run's cosines and sines are made once, stay in L1, and serve every head. x is read once and out written once.

/// The sum of (-x^2)^i * First! / (First + 2i)! up to the power Last: cos x for First = 0, and sin x / x for 1.
template <int First, int Last, class V>
ATTILE_INLINE V taylor_series(V x_squared, double coefficient = 1) {
  if constexpr (First >= Last) {
    return splat(coefficient);
  } else {
    const double next = -coefficient / ((First + 1) * (First + 2));
    return multiply_add(taylor_series<First + 2, Last>(x_squared, next), x_squared, splat(coefficient));
  }
}

template <class V>
struct Angle {
  V cos, sin;
};

/// Half the angle lies within a quarter turn of zero, where one series serves with no choice of quadrant.
template <int Degree, class V>
ATTILE_INLINE Angle<V> angle_at(Index position, V turns, double amplitude) {
  constexpr double pi = 3.141592653589793;
  const V turn = fraction(opaque(turns * static_cast<double>(std::abs(position))));
  const V half = opaque(select(turn > 0.5, turn - 1, turn)) * (position < 0 ? -pi : pi);
  const V sin = half * taylor_series<1, Degree + 1>(half * half), cos = taylor_series<0, Degree>(half * half);
  return {(cos - sin) * (cos + sin) * amplitude, sin * cos * (2 * amplitude)};
}

/// The work is in double, from each position alone, and only the result is rounded. An angle is the sum of two that
/// tokens share: one for the multiple of 8 below the position, and one for the rest.
template <class Real>
void make_angles(const detail::Rotation& job, const detail::TokenRun& run, Real* cos, Real* sin, Index step) {
  using Rounded = Vector<Real, lanes<double> * Index{sizeof(Real)}>;
  constexpr int degree = sizeof(Real) == 4 ? 14 : 20;
  const Index* positions = run.positions.data();
  const Index count = run.count;
  unsigned rests = 0;
  for (Index token = 0; token < count; ++token) rests |= 1U << (positions[token] & 7);
  for (Index i = 0; i < step; i += lanes<double>) {
    const Vec<double> turns = load(job.turns + i);
    Angle<Vec<double>> fine[8], coarse{};
    for (int rest = 0; rest < 8; ++rest) {
      if (rests >> rest & 1U) fine[rest] = angle_at<degree>(rest, turns, 1);
    }
    for (Index token = 0, known = 1; token < count; ++token) {
      const Index multiple = positions[token] & -8;
      if (std::exchange(known, multiple) != multiple) coarse = angle_at<degree>(multiple, turns, job.amplitude);
      const Angle<Vec<double>>& rest = fine[positions[token] & 7];
      const auto cosine = ATTILE_CONVERT(multiply_add(coarse.cos, rest.cos, -(coarse.sin * rest.sin)), Rounded);
      const auto sine = ATTILE_CONVERT(multiply_add(coarse.sin, rest.cos, coarse.cos * rest.sin), Rounded);
      std::memcpy(cos + token * step + i, &cosine, sizeof cosine);
      std::memcpy(sin + token * step + i, &sine, sizeof sine);
    }
  }
}

/// The table's row for each token of a run.
template <class Real>
void look_up(const detail::AnyView& table, const detail::TokenRun& run, Real* to, Index to_step) {
  std::byte* starts[detail::TokenRun::longest];
  for (Index i = 0; i < run.count; ++i) starts[i] = table.row(0, run.sequence, run.positions.data()[i]);
  read_rows(RowList{starts, run.count, table.shape[3], table.strides[3], table.type}, to, to_step);
}

/// (a0 b0 a1 b1 ...) in two vectors to (a0 a1 ...) and (b0 b1 ...), and back.
template <class V, Index... Lane>
ATTILE_INLINE void unzip(V& a, V& b, std::integer_sequence<Index, Lane...> /*lanes*/) {
  const V even = ATTILE_SHUFFLE(a, b, (2 * Lane)...);
  b = ATTILE_SHUFFLE(a, b, (2 * Lane + 1)...);
  a = even;
}
template <class V, Index... Lane>
ATTILE_INLINE void zip(V& a, V& b, std::integer_sequence<Index, Lane...> /*lanes*/) {
  constexpr Index count = sizeof...(Lane);
  const V low = ATTILE_SHUFFLE(a, b, (Lane / 2 + Lane % 2 * count)...);
  b = ATTILE_SHUFFLE(a, b, ((count + Lane) / 2 + Lane % 2 * count)...);
  a = low;
}

/// Turns `count` pairs, at most a vector's worth. The halves of a pair are neighbours, or else `apart` apart.
template <bool Interleaved, class T, class V>
ATTILE_INLINE void turn_pairs(const T* x, T* out, Index apart, Index count, V cos, V sin,
                              [[maybe_unused]] bool can_round_both = false) {
  constexpr Index width = lanes<LaneOf<V>>;
  const Index first = Interleaved ? 2 * count : count, second = Interleaved ? 2 * count - width : count;
  if constexpr (Interleaved) apart = width;
  V a = load(x, first), b = second > 0 ? load(x + apart, second) : V{};
  if constexpr (Interleaved) unzip(a, b, std::make_integer_sequence<Index, width>{});
  V turned_a = multiply_add(a, cos, -(b * sin)), turned_b = multiply_add(b, cos, a * sin);
  if constexpr (Interleaved) zip(turned_a, turned_b, std::make_integer_sequence<Index, width>{});
  if constexpr (isa == Isa::avx512 && std::is_same_v<T, bf16>) {
    if (can_round_both) {
      const V both = round_both(turned_a, turned_b);
      const Vector<float, 32> halves[2] = {ATTILE_SHUFFLE(both, both, 0, 1, 2, 3, 4, 5, 6, 7),
                                           ATTILE_SHUFFLE(both, both, 8, 9, 10, 11, 12, 13, 14, 15)};
      std::memcpy(static_cast<void*>(out), halves, sizeof halves[0]);
      std::memcpy(static_cast<void*>(out + apart), halves + 1, sizeof halves[1]);
      return;
    }
  }
  store(out, turned_a, first);
  if (second > 0) store(out + apart, turned_b, second);
}

/// Dense rows of T. Row i uses the angles at i * angle_step; dims past the pairs are copied.
template <bool Interleaved, class T, class Real>
ATTILE_NOINLINE void turn_rows(Plane x, Plane out, Index pairs, const Real* cos, const Real* sin, Index angle_step) {
  const auto rest = static_cast<std::size_t>(x.data == out.data ? 0 : x.columns - 2 * pairs) * sizeof(T);
  const bool can_round_both = has_bf16_dot(isa);
  for (Index row = 0; row < x.rows; ++row, cos += angle_step, sin += angle_step) {
    const T* from = reinterpret_cast<const T*>(x.row(row));
    T* to = reinterpret_cast<T*>(out.row(row));
    constexpr Index spread = Interleaved ? 2 : 1;
    Index i = 0;
    for (; i + lanes<Real> <= pairs; i += lanes<Real>) {
      turn_pairs<Interleaved>(from + spread * i, to + spread * i, pairs, lanes<Real>, load(cos + i), load(sin + i),
                              can_round_both);
    }
    if (i < pairs)
      turn_pairs<Interleaved>(from + spread * i, to + spread * i, pairs, pairs - i, load(cos + i), load(sin + i));
    if (rest > 0) std::memcpy(static_cast<void*>(to + 2 * pairs), from + 2 * pairs, rest);
  }
}

/// Rows with other strides go through scratch.
template <class T, class Real>
void turn_strided_rows(const detail::Rotation& job, Plane x, Plane out, const Real* cos, const Real* sin, Real* rows) {
  const Index dims = 2 * job.pairs, step = padded<Real>(dims);
  constexpr Index size = sizeof(T);
  const Plane staged = Plane::dense(rows, x.rows, dims, step);
  read_plane(x.block(0, 0, x.rows, dims), rows, step);
  (job.interleaved ? turn_rows<true, Real, Real> : turn_rows<false, Real, Real>)(staged, staged, job.pairs, cos, sin,
                                                                                 padded<Real>(job.pairs));
  write_plane(rows, step, out.block(0, 0, x.rows, dims));
  if (x.data == out.data || dims == x.columns) return;
  detail::copy_plane(
      reinterpret_cast<T*>(out.data + dims * out.step), reinterpret_cast<const T*>(x.data + dims * x.step),
      {x.columns - dims, out.step / size, x.step / size}, {x.rows, out.row_step / size, x.row_step / size});
}

template <class T, class Real = Accumulator<T>>
void rotate_run(const detail::Rotation& job, const detail::TokenRun& run, std::byte* scratch) {
  const Index step = padded<Real>(job.pairs), heads = job.x.shape[1], dim = job.x.shape[3];
  Real* const cos = reinterpret_cast<Real*>(scratch);
  Real* const sin = cos + run.count * step;
  if (job.cos) {
    look_up(job.cos, run, cos, step);
    look_up(job.sin, run, sin, step);
  } else {
    make_angles(job, run, cos, sin, step);
  }
  for (Index i = 0; job.inverse && i < run.count * step; i += lanes<Real>) store(sin + i, -load(sin + i));

  const bool dense = job.x.has_dense_rows() && job.out.has_dense_rows();
  const auto turn = job.interleaved ? turn_rows<true, T, Real> : turn_rows<false, T, Real>;
  if (dense && heads > 1 && (run.count == 1 || std::abs(job.x.strides[1]) < std::abs(job.x.strides[2]))) {
    const detail::AnyView x = swap_axes(job.x, 1, 2), out = swap_axes(job.out, 1, 2);  // a token's heads are together
    for (Index i = 0; i < run.count; ++i) {
      turn(Plane::of(x, run.sequence, run.first + i), Plane::of(out, run.sequence, run.first + i), job.pairs,
           cos + i * step, sin + i * step, 0);
    }
    return;
  }
  for (Index head = 0; head < heads; ++head) {
    const Plane x = Plane::of(job.x, run.sequence, head).block(run.first, 0, run.count, dim);
    const Plane out = Plane::of(job.out, run.sequence, head).block(run.first, 0, run.count, dim);
    dense ? turn(x, out, job.pairs, cos, sin, step)
          : turn_strided_rows<T>(job, x, out, cos, sin, sin + run.count * step);
  }
}

template <class T>
ATTILE_INLINE void add_row(const T* x, const T* addend, T* out, Index count) {
  constexpr Index width = lanes<Accumulator<T>>;
  Index i = 0;
  for (; i + width <= count; i += width) store(out + i, load(x + i) + load(addend + i));
  if (i < count) store(out + i, load(x + i, count - i) + load(addend + i, count - i), count - i);
}

template <class T, class Real = Accumulator<T>>
void add_run(const detail::Addition& job, const detail::TokenRun& run, std::byte* scratch) {
  const Index width = job.x.shape[3], step = padded<Real>(width);
  const Plane x = Plane::of(job.x, run.sequence, 0).block(run.first, 0, run.count, width);
  const Plane out = Plane::of(job.out, run.sequence, 0).block(run.first, 0, run.count, width);
  if (x.has_dense_rows() && out.has_dense_rows() && job.table.has_dense_rows() && job.table.type == x.type) {
    for (Index i = 0; i < run.count; ++i) {
      add_row(reinterpret_cast<const T*>(x.row(i)),
              reinterpret_cast<const T*>(job.table.row(0, 0, run.positions.data()[i])),
              reinterpret_cast<T*>(out.row(i)), width);
    }
    return;
  }
  Real* const sums = reinterpret_cast<Real*>(scratch);
  Real* const addends = sums + run.count * step;
  read_plane(x, sums, step);
  look_up(job.table, run, addends, step);
  add_row(sums, addends, sums, run.count * step);
  write_plane(sums, step, out);
}
