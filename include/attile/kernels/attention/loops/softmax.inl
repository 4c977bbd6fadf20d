// One step of the online softmax: a new maximum, the tile's weights under it, and what that makes of the earlier sums.

/// The weights of two scores, as a pair of bf16.
template <class V>
ATTILE_INLINE V rough_pair(V first, V second, V shift, V factor) {
  return high_halves(shifted_exp2<true>(first, shift, factor), shifted_exp2<true>(second, shift, factor));
}

template <class V>
ATTILE_INLINE V add_pair(V pair, V sum) {
  return pair_dot(pair, V(Bits<float>{} + 0x3F80'3F80), sum);  // times two ones
}

template <class Real, bool Paired>
void softmax_columns(const Tile<Real>& of, Real unit, const Real* largest, const States<Real>& state, Real* keep,
                     bool rough) {
  constexpr Index step = tile.vectors * lanes<Real>;
  const Index keys = of.keys.size();
  const Vec<Real> factor = splat(unit * log2e<Real>);
  for (Index lane = 0, rows = of.rows.size(); lane < rows; lane += lanes<Real>) {
    Real* scores = of.scores + of.keys.begin * step + lane;
    const Real* const last = scores + (keys - 1) * step;
    const Vec<Real> before = load(state.maximum + lane);
    Vec<Real> after = load(largest ? largest + lane : last);
    if (!largest) {
      Vec<Real> other = before;
      for (const Real* score = scores; score < last; score += 2 * step) {
        after = max(after, load(score));
        other = max(other, load(score + step));
      }
      after = max(after, other);
    }
    const Vec<Real> shift = softmax_shift(after);
    const Vec<Real> kept = shifted_exp2(before, shift, factor);
    Vec<Real> total{};
    constexpr Index together = 4;
    for (Index key = keys; key % together != 0; ++key) store(scores + key * step, minus_infinity<Real>());
    if constexpr (Paired) {
      Vec<Real> other{};  // the sum is of the weights as they are rounded
      for (; rough && scores <= last; scores += together * step) {
        const Vec<Real> first = rough_pair(load(scores), load(scores + step), shift, factor);
        const Vec<Real> second = rough_pair(load(scores + 2 * step), load(scores + 3 * step), shift, factor);
        total = add_pair(first, total);
        other = add_pair(second, other);
        store(scores, first);
        store(scores + 2 * step, second);
      }
      total += other;
    }
    for (; scores <= last; scores += together * step) {
      Vec<Real> weights[together];
      ATTILE_UNROLL
      for (Index i = 0; i < together; ++i) weights[i] = shifted_exp2(load(scores + i * step), shift, factor);
      total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
      ATTILE_UNROLL
      for (Index i = 0; i < together; ++i) store(scores + i * step, weights[i]);
    }
    store(keep + lane, kept);
    store(state.maximum + lane, after);
    store(state.sum + lane, multiply_add(load(state.sum + lane), kept, total));
  }
}

/// In two loops, each short enough that the CPU overlaps its rows' chains.
template <class Real>
void softmax_rows(const Tile<Real>& of, Real unit, const States<Real>& state, Real* keep) {
  const auto [begin, end] = of.covering(of.keys, lanes<Real>);
  const auto [maxima, sums, weighted, columns] = state;
  const Index rows = of.rows.size(), step = of.step;
  const Vec<Real> factor = splat(unit * log2e<Real>);
  Real* scores = of.scores;
  for (Index row = 0; row < rows; ++row, scores += step) {
    Vec<Real> after = splat(maxima[row]);
    for (Index key = begin; key < end; key += lanes<Real>) after = max(after, load(scores + key));
    keep[row] = std::exchange(maxima[row], max_of_lanes(after)[0]);
  }
  scores = of.scores;
  for (Index row = 0; row < rows; ++row, scores += step) {
    const Vec<Real> shift = softmax_shift(splat(maxima[row]));
    Vec<Real> total{};
    for (Index key = begin; key < end; key += lanes<Real>) {
      const Vec<Real> weights = shifted_exp2(load(scores + key), shift, factor);
      store(scores + key, weights);
      total += weights;
    }
    keep[row] = shifted_exp2(splat(keep[row]), shift, factor)[0];
    sums[row] = sums[row] * keep[row] + sum_of_lanes(total)[0];
  }
}
