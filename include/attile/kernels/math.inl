// exp2 and tanh on vectors.

template <class Real>
inline constexpr Real log2e = Real(1.4426950408889634);

/// (ln 2)^n / n!
constexpr double exp2_taylor_term(int n) { return n == 0 ? 1 : exp2_taylor_term(n - 1) * 0.6931471805599453 / n; }

/// (2^f - 1) / f on [0, 1], to the precision of Real.
template <int Power = 1, class V, class Real = LaneOf<V>>
ATTILE_INLINE V exp2_slope(V f) {
  constexpr auto term = Real(exp2_taylor_term(Power));
  if constexpr (Power == (sizeof(Real) == 4 ? 9 : 16)) {
    return splat(term);
  } else {
    return multiply_add(exp2_slope<Power + 1>(f), f, splat(term));
  }
}

/// 2^x for x that cannot overflow. It is exactly 1 at 0 and exactly 0 at -inf, and passes NaN on.
/// Rough is for bf16: half of its last place is added, so that the high 16 bits are the rounded result.
template <bool Rough = false, class V, class Real = LaneOf<V>>
ATTILE_INLINE V exp2(V x) {
  const V f = fraction(x);
  V slope;
  if constexpr (Rough) {  // minimax fits, with relative errors of 8.6e-5
    slope = multiply_add(multiply_add(splat(0.0770670623F), f, splat(0.227644965F)), f, splat(0.695116818F));
  } else if constexpr (sizeof(Real) == 4) {  // and 8.3e-8
    slope = multiply_add(splat(0.0018671304F), f, splat(0.00901702978F));
    slope = multiply_add(slope, f, splat(0.0557999127F));
    slope = multiply_add(slope, f, splat(0.240164444F));
    slope = multiply_add(slope, f, splat(0.693151295F));
  } else {
    slope = exp2_slope(f);
  }
  return keeping_nan(x, times_exp2_floor(multiply_add(slope, f, splat(Real(Rough ? 1 + 0x1p-8 : 1))), x));
}

/// What a softmax subtracts from its scores: their maximum, or 0 while that is -inf.
template <class V>
ATTILE_INLINE V softmax_shift(V maximum) {
  return select(is_minus_infinity(maximum), V{}, maximum);
}

/// 2^((score - shift) * factor). Subtracting first is exact for the largest score, and cannot overflow upward.
template <bool Rough = false, class V>
ATTILE_INLINE V shifted_exp2(V score, V shift, V factor) {
  return exp2<Rough>(opaque(score - shift) * factor);
}

/// As e / (e + 2) with e = exp(2|x|) - 1, which keeps its relative precision near 0.
template <class V, class Real = LaneOf<V>>
ATTILE_INLINE V tanh(V x) {
  const V y = min(splat(Real(64)), abs(x) * (2 * log2e<Real>));
  const V f = fraction(y);
  const V whole = times_exp2_floor(splat(Real(1)), y);
  const V e = multiply_add(whole, exp2_slope(f) * f, opaque(whole - 1));
  return keeping_nan(x, V(Bits<Real>(e / (e + 2)) | (Bits<Real>(x) & sign_bit<Real>)));
}
