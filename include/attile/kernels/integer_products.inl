// The loops of IntegerLoops. Real is float.
//
// Each query, key and value becomes whole numbers times a scale of its own, so a hidden one costs the others nothing.
// A value's scale goes into its weights, which are then scaled for each row and tile: those far below the row's
// largest keep their precision. The levels are as many as can never overflow a 32-bit sum.

inline constexpr float value_levels = 4095, weight_levels = 8191;
static_assert(double{value_levels} * weight_levels * block_keys < 0x1p31);

inline float levels_for(Index dim) { return std::min(32767.0F, std::floor(std::sqrt(2.147e9F / float(dim)))); }

/// The larger magnitude, as integers: so a NaN is larger than all.
template <class Real>
ATTILE_INLINE Bits<Real> raised(Bits<Real> largest, Vec<Real> x) {
  const auto magnitude = Bits<Real>(abs(x));
  return ATTILE_BLEND(magnitude > largest, magnitude, largest);
}

/// What one level stands for, or NaN if the largest magnitude is not finite.
template <class Real>
ATTILE_INLINE Vec<Real> scale_for(Vec<Real> largest, Real levels) {
  const Vec<Real> scale = max(splat(Real(0x1p-110)), largest) * (1 / levels);
  return Vec<Real>(Bits<Real>(scale) | ~is_finite(largest));
}

template <class Real>
ATTILE_INLINE Vec<Real> scale_of_row(const Real* row, Index dim, Real levels) {
  Bits<Real> largest{};
  for (Index i = 0; i < dim; i += lanes<Real>) largest = raised<Real>(largest, load(row + i, dim - i));
  const Bits<Real> infinity = Bits<Real>{} + exponent_bits<Real>;
  return scale_for(max_of_lanes(Vec<Real>(ATTILE_BLEND(largest > infinity, infinity, largest))), levels);
}

/// Each lane's two products, rounded to the nearest 16-bit integers. Adding 1.5 * 2^23 leaves one in the low bits.
template <class V>
ATTILE_INLINE V level_pairs(V first, V first_factor, V second, V second_factor) {
  using Unsigned = Words<LaneOf<V>>;
  const V shifter = splat(0x1.8p23F);
  return V((Unsigned(multiply_add(first, first_factor, shifter)) & 0xFFFFU) |
           Unsigned(multiply_add(second, second_factor, shifter)) << 16U);
}

/// The micro-kernel on such pairs, which overwrites C with 32-bit sums.
template <class Real>
void multiply_levels(const Product<Real>& of, const Real* lines, Index vectors) {
  using Int = IntOf<Real>;
  multiply<true, Int>({of.rows, of.depth, reinterpret_cast<const Int*>(of.a), of.a_row, of.a_step,
                       reinterpret_cast<Int*>(of.c), of.c_row, nullptr, nullptr, of.prefetcher},
                      {reinterpret_cast<const Int*>(lines), tile.vectors * lanes<Real>}, vectors);
}

// For q.k, dim i is paired with dim i + half, which needs no shuffle.
template <class Real>
void round_queries(Real* lines, Index dim, Index rows) {
  constexpr Index width = tile.vectors * lanes<Real>;
  const Index half = (dim + 1) / 2;
  for (Real* const end = lines + rows; lines < end; lines += lanes<Real>) {
    Bits<Real> largest{};
    for (Index i = 0; i < dim; ++i) largest = raised<Real>(largest, load(lines + i * width));
    const Vec<Real> scale = scale_for(Vec<Real>(largest), levels_for(dim)), inverse = 1 / scale;
    for (Index i = 0; i < half; ++i) {
      const Vec<Real> second = i + half < dim ? load(lines + (i + half) * width) : Vec<Real>{};
      store(lines + i * width, level_pairs(load(lines + i * width), inverse, second, inverse));
    }
    store(lines + half * width, scale);
  }
}

template <class Real>
void round_keys(const Real* from, Index from_step, const RoundedBlock& to) {
  const Index half = (to.dim + 1) / 2;
  const Real levels = levels_for(to.dim);
  Real* pairs = to.pairs;
  for (Index key = to.keys.begin; key < to.keys.end; ++key, from += from_step, pairs += to.step) {
    const Vec<Real> scale = scale_of_row(from, to.dim, levels), inverse = 1 / scale;
    to.scales[key] = scale[0];
    for (Index i = 0; i < half; i += lanes<Real>)
      store(pairs + i,
            level_pairs(load(from + i, half - i), inverse, load(from + half + i, to.dim - half - i), inverse));
  }
}

/// A key that lacks its partner is paired with itself, and the spare one gets no weight.
template <class Real>
void round_values(const Real* from, Index from_step, const RoundedBlock& to) {
  const auto [begin, end] = to.keys;
  for (Index key = begin; key < end; ++key)
    to.scales[key] = scale_of_row(from + (key - begin) * from_step, to.dim, value_levels)[0];
  Real* pairs = to.pairs;
  for (Index key = begin & -2; key < end; key += 2, pairs += to.step) {
    const Index even = std::max(key, begin), odd = std::min(key + 1, end - 1);
    const Real *first = from + (even - begin) * from_step, *second = from + (odd - begin) * from_step;
    const Vec<Real> first_factor = splat(1 / to.scales[even]), second_factor = splat(1 / to.scales[odd]);
    for (Index i = 0; i < to.dim; i += lanes<Real>) {
      store(pairs + i,
            level_pairs(load(first + i, to.dim - i), first_factor, load(second + i, to.dim - i), second_factor));
    }
  }
}

template <class Real>
void integer_scores(const RoundedBlock& k, const Real* queries, const Tile<Real>& of, Real* largest,
                    Prefetcher* prefetcher) {
  constexpr Index width = tile.vectors * lanes<Real>;
  const auto [begin, end] = of.keys;
  const Index half = (k.dim + 1) / 2, rows = of.rows.size();
  Real* const scores = of.scores;
  const Real* const key_scales = k.scales;
  multiply_levels<Real>({end - begin, half, k.pairs + (begin - k.keys.begin) * k.step, k.step, 1,
                         scores + begin * width, width, nullptr, nullptr, prefetcher},
                        queries, rows / lanes<Real>);
  for (Index lane = 0; lane < rows; lane += lanes<Real>) {
    const Vec<Real> scale = load(queries + half * width + lane);
    Vec<Real> most = minus_infinity<Real>(), other = largest ? load(largest + lane) : most;
    for (Index key = begin; key < end; ++key) {
      Real* const at = scores + key * width + lane;
      const Vec<Real> score = to_real<Real>(load_as<Words<Real>>(at)) * scale * key_scales[key];
      store(at, score);
      const Vec<Real> next = max(other, score);  // two chains, which take turns
      other = most;
      most = next;
    }
    if (largest) store(largest + lane, max(most, other));
  }
}

template <class Real>
void integer_weigh(const RoundedBlock& v, const Tile<Real>& of, Real* sums, const Real* keep, Prefetcher* prefetcher) {
  constexpr Index width = tile.vectors * lanes<Real>, dims_together = 32;
  const auto [begin, end] = of.keys;
  const Index first_pair = begin / 2, pairs = (end + 1) / 2 - first_pair, rows = of.rows.size();
  alignas(64) Real weights[block_keys / 2 * width], products[dims_together * width], scales[width];
  for (Index lane = 0; lane < rows; lane += lanes<Real>) {
    const Real* const column = of.scores + lane;
    Bits<Real> largest{};
    for (Index key = begin; key < end; ++key)
      largest = raised<Real>(largest, load(column + key * width) * v.scales[key]);
    const Vec<Real> scale = scale_for(Vec<Real>(largest), weight_levels), inverse = 1 / scale;
    store(scales + lane, scale);
    for (Index key = 2 * first_pair; key < end; key += 2) {
      const Vec<Real> even = key >= begin ? load(column + key * width) * v.scales[key] : Vec<Real>{};
      const Vec<Real> odd = key + 1 < end ? load(column + (key + 1) * width) * v.scales[key + 1] : Vec<Real>{};
      store(weights + (key / 2 - first_pair) * width + lane, level_pairs(even, inverse, odd, inverse));
    }
  }
  for (Index first = 0; first < v.dim; first += dims_together) {
    const Index dims = std::min(dims_together, v.dim - first);
    multiply_levels<Real>({dims, pairs, v.pairs + (first_pair - v.keys.begin / 2) * v.step + first, 1, v.step, products,
                           width, nullptr, nullptr, prefetcher},
                          weights, rows / lanes<Real>);
    for (Index lane = 0; lane < rows; lane += lanes<Real>) {
      const Vec<Real> scale = load(scales + lane), kept = keep ? load(keep + lane) : Vec<Real>{};
      Real* const to = sums + first * width;
      for (Index at = lane; at < dims * width; at += width) {
        const Vec<Real> part = to_real<Real>(load_as<Words<Real>>(products + at)) * scale;
        store(to + at, keep ? multiply_add(load(to + at), kept, part) : part);
      }
    }
  }
}

template <class Real>
inline constexpr IntegerLoops integer_table{round_queries<Real>, round_keys<Real>, round_values<Real>,
                                            integer_scores<Real>, integer_weigh<Real>};
