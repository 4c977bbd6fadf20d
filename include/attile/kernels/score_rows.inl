// Each row is in cache. It is measured in two passes: its counts and range; then its exponentials, with all their sums.

template <class V>
ATTILE_INLINE double lane_total(V x) {
  return double{sum_of_lanes(x)[0]};
}

template <class Real>
ATTILE_INLINE detail::RowMeasures range_of_scores(const Real* scores, Index count) {
  const Vec<Real> one = splat(Real(1)), most = splat(std::numeric_limits<Real>::max());
  Vec<Real> visible{}, finite{}, lowest = most, highest = -most;
  for (Index i = 0; i < count; i += lanes<Real>) {
    const Vec<Real> score = load_logits(scores + i, count - i);
    const Bits<Real> is_number = is_finite(score);
    visible += select(is_minus_infinity(score), Vec<Real>{}, one);
    finite += select(is_number, one, Vec<Real>{});
    lowest = min(lowest, select(is_number, score, most));
    highest = max(highest, select(is_number, score, -most));
  }
  return {Index(lane_total(visible)), Index(lane_total(visible - finite)), double{-max_of_lanes(-lowest)[0]},
          double{max_of_lanes(highest)[0]}};
}

template <class Real>
detail::RowMeasures measure_scores(Real* scores, Index count, double position) {
  detail::RowMeasures row = range_of_scores(scores, count);
  if (row.visible == 0 || row.non_finite > 0) return row;

  // Far enough down for a weight of 0, but finite, since 0 times -inf is NaN.
  const Vec<Real> floor = splat(Real(-1e15)), highest = splat(Real(row.highest));
  Vec<Real> offsets = to_real<Real>(lane_indices<Real>()) - Real(position);
  Vec<Real> sum{}, weighted_gaps{}, distances{};
  for (Index i = 0; i < count; i += lanes<Real>, offsets += Real(lanes<Real>)) {
    const Vec<Real> score = load_logits(scores + i, count - i);
    const Vec<Real> gap = select(is_minus_infinity(score), floor, max(floor, opaque(score - highest)));
    const Vec<Real> term = exp2(gap * log2e<Real>);
    store(scores + i, term, count - i);
    sum += term;
    weighted_gaps = multiply_add(term, gap, weighted_gaps);
    distances = multiply_add(term, abs(offsets), distances);
  }
  row.sum = lane_total(sum);
  row.entropy = std::log(row.sum) - lane_total(weighted_gaps) / row.sum;
  row.distance = lane_total(distances) / row.sum;
  return row;
}

/// Terms are taken to end at 1e15, where their squares still add up.
template <class Real>
double spread_of_visible(const Real* scores, const Real* terms, Index count) {
  const Vec<Real> most = splat(Real(1e15));
  Vec<Real> mean{}, squares{};
  double visible = 1;
  for (int pass = 0; pass < 2; ++pass) {
    Vec<Real> seen{}, sum{};
    squares = Vec<Real>{};
    for (Index i = 0; i < count; i += lanes<Real>) {
      const Bits<Real> is_hidden = is_minus_infinity(load_logits(scores + i, count - i));
      const Vec<Real> gap = select(is_hidden, Vec<Real>{}, min(most, max(-most, load(terms + i, count - i))) - mean);
      seen += select(is_hidden, Vec<Real>{}, splat(Real(1)));
      sum += gap;
      squares = multiply_add(gap, gap, squares);
    }
    visible = std::max(lane_total(seen), 1.0);
    mean = splat(Real(lane_total(sum) / visible));
  }
  return std::sqrt(lane_total(squares) / visible);
}

template <class Real>
void add_to_visible(Real* scores, const Real* terms, Index count) {
  for (Index i = 0; i < count; i += lanes<Real>) {
    const Vec<Real> score = load(scores + i, count - i);
    store(scores + i, select(is_minus_infinity(score), score, score + load(terms + i, count - i)), count - i);
  }
}

template <class Real>
bool all_finite(const Real* x, Index count) {
  Bits<Real> others{};
  for (Index i = 0; i < count; i += lanes<Real>) others |= ~is_finite(load(x + i, count - i));
  return !any(others);
}
