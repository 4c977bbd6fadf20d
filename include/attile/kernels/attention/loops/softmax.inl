// One step of the online softmax: a new maximum, the tile's weights under it, and what that makes of the earlier sums.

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
    if constexpr (Paired) {
      for (Index key = keys; rough && key % 4 != 0; ++key) store(scores + key * step, minus_infinity<Real>());
      for (; rough && scores <= last; scores += 4 * step) {
        Vec<Real> weights[4];
        ATTILE_UNROLL
        for (Index i = 0; i < 4; ++i) weights[i] = shifted_exp2<true>(load(scores + i * step), shift, factor);
        total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
        store(scores, round_pairs(weights[0], weights[1]));
        store(scores + 2 * step, round_pairs(weights[2], weights[3]));
      }
    }
    if (!rough && keys % 2 != 0) store(scores + keys * step, minus_infinity<Real>());
    for (; scores <= last; scores += 2 * step) {
      const Vec<Real> even = shifted_exp2(load(scores), shift, factor);
      const Vec<Real> odd = shifted_exp2(load(scores + step), shift, factor);
      total += even + odd;
      store(scores, even);
      store(scores + step, odd);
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
