// Moving values between lanes: transposes and sums across a vector.
//
// Both are built from one step, `pick`, which takes alternate groups of lanes from two vectors. Each form of it is
// one instruction: within 128-bit quarters for groups narrower than that, and across them otherwise.

template <Index Lanes, Index Quarter, Index Group, Index Odd>
constexpr int picked_lane(Index lane) {
  Index span = Lanes;  // half of each span comes from each operand
  if (Group < Quarter) span = Quarter;
  const Index at = lane % span % (span / 2);
  const Index operand = lane % span / (span / 2);
  return static_cast<int>(operand * Lanes + lane / span * span + (at / Group * 2 + Odd) * Group + at % Group);
}

template <Index Group, Index Odd, class V, Index... Lane>
ATTILE_INLINE V pick(V a, V b, std::integer_sequence<Index, Lane...> /*lanes*/) {
  return ATTILE_SHUFFLE(a, b, picked_lane<sizeof...(Lane), 16 / sizeof a[0], Group, Odd>(Lane)...);
}

/// The even (Odd = 0) or odd groups of a, then those of b.
template <Index Group, Index Odd, class V>
ATTILE_INLINE V pick(V a, V b) {
  return pick<Group, Odd>(a, b, std::make_integer_sequence<Index, lanes<LaneOf<V>>>{});
}

/// Pairs of vectors `Distance` apart are picked in single lanes until a quarter is done, then in whole quarters.
template <class Real, Index Distance>
inline constexpr Index group_at = Distance * sizeof(Real) < 16 ? 1 : 16 / sizeof(Real);

/// Lane j of vector i becomes lane i of vector j, within each square of `Side`.
template <class Real, Index Side, Index Distance = 1>
ATTILE_INLINE void transpose(Vec<Real>* square) {
  ATTILE_UNROLL
  for (Index pair = 0; pair < lanes<Real> / 2; ++pair) {
    const Index i = pair / Distance * 2 * Distance + pair % Distance;
    const Vec<Real> a = square[i];
    const Vec<Real> b = square[i + Distance];
    square[i] = pick<group_at<Real, Distance>, 0>(a, b);
    square[i + Distance] = pick<group_at<Real, Distance>, 1>(a, b);
  }
  if constexpr (2 * Distance < Side) transpose<Real, Side, 2 * Distance>(square);
}

/// Lane i of vector j is rows[i][j]. With 256 bits, the loads can do the slow step across the halves.
template <class Real>
ATTILE_INLINE void load_transposed(Vec<Real>* square, const Real* const* rows) {
  constexpr Index side = isa == Isa::avx2 ? lanes<Real> / 2 : lanes<Real>;
  ATTILE_UNROLL
  for (Index i = 0; i < lanes<Real>; ++i) {
    if constexpr (side < lanes<Real>) {
      square[i] = Vec<Real>(load_split(rows[i % side] + i / side * side, rows[side + i % side] + i / side * side));
    } else {
      square[i] = load(rows[i]);
    }
  }
  transpose<Real, side>(square);
}

/// Lane i of the result is the sum of vector i's lanes. The vectors are overwritten.
template <class Real, Index Distance = 1>
ATTILE_INLINE Vec<Real> sum_each(Vec<Real>* square) {
  if constexpr (Distance == lanes<Real>) {
    return square[0];
  } else {
    ATTILE_UNROLL
    for (Index i = 0; i < lanes<Real>; i += 2 * Distance) {
      square[i] = pick<group_at<Real, Distance>, 0>(square[i], square[i + Distance]) +
                  pick<group_at<Real, Distance>, 1>(square[i], square[i + Distance]);
    }
    return sum_each<Real, 2 * Distance>(square);
  }
}

/// The sum of a vector's lanes, or their maximum, in every lane.
template <bool Maximum, Index Distance = 1, class V, class Real = LaneOf<V>>
ATTILE_INLINE V across_lanes(V x) {
  if constexpr (Distance == lanes<Real>) {
    return x;
  } else {
    const V even = pick<group_at<Real, Distance>, 0>(x, x);
    const V odd = pick<group_at<Real, Distance>, 1>(x, x);
    return across_lanes<Maximum, 2 * Distance>(Maximum ? max(even, odd) : even + odd);
  }
}
template <class V>
ATTILE_INLINE V sum_of_lanes(V x) {
  return across_lanes<false>(x);
}
template <class V>
ATTILE_INLINE V max_of_lanes(V x) {
  return across_lanes<true>(x);
}
