// loops.hpp says what each does.

template <class Real>
void row_dots(const Real* a, const Real* b, Index step, Index rows, Index columns, Real* to) {
  for (Index row = 0; row < rows; ++row, a += step, b += step) {
    Vec<Real> sum{};
    for (Index i = 0; i < columns; i += lanes<Real>) sum = multiply_add(load(a + i), load(b + i), sum);
    to[row] = sum_of_lanes(sum)[0];
  }
}

template <class Real>
void cap_slopes(const Tile<Real>& of, Real scale, Real cap, Real clip, Real* slopes) {
  for (Index key = of.keys.begin; key < of.keys.end; ++key) {
    for (Index at = key * of.step; at < key * of.step + of.rows.size(); at += lanes<Real>) {
      Vec<Real> score = load(of.scores + at) * scale;
      Vec<Real> slope = splat(Real(1));
      if (cap != 0) {
        const Vec<Real> squashed = tanh(score * (1 / cap));
        slope = (1 - squashed) * (1 + squashed);
        score = squashed * cap;
      }
      if (clip != 0) slope = select(abs(score) > clip, Vec<Real>{}, slope);
      store(slopes + at, select(is_finite(slope), slope, Vec<Real>{}));
    }
  }
}

template <bool Bare, class Real>
ATTILE_INLINE void softmax_gradient_as(const Tile<Real>& of, const SoftmaxGradient<Real>& with) {
  const auto [unit, shifts, factors, deltas, kept, gradients] = with;
  Real* const scores = of.scores;
  const Index step = of.step;
  for (Index lane = 0, rows = of.rows.size(); lane < rows; lane += lanes<Real>) {
    const Vec<Real> shift = load(shifts + lane);
    const Vec<Real> factor = load(factors + lane);
    const Vec<Real> delta = load(deltas + lane);
    for (Index at = of.keys.begin * step + lane, end = of.keys.end * step; at < end; at += step) {
      // The forward pass rounded its largest score times the unit, so this one must be rounded too, and not fused.
      const Vec<Real> score = rounded(load(scores + at) * unit);
      Vec<Real> weight = shifted_exp2(score, shift, splat(log2e<Real>)) * factor;
      Vec<Real> upstream = load(gradients + at);
      if (!Bare && kept) upstream *= load(kept + at);
      Vec<Real> gradient = weight * (upstream - delta);
      if constexpr (!Bare) {
        if (kept) weight *= load(kept + at);
        weight = select(is_minus_infinity(score), Vec<Real>{}, weight);
        gradient = select(is_minus_infinity(score), Vec<Real>{}, gradient);
      }
      store(scores + at, weight);
      store(gradients + at, gradient);
    }
  }
}

template <class Real>
void softmax_gradient(const Tile<Real>& of, const SoftmaxGradient<Real>& with, bool is_bare) {
  is_bare && !with.kept ? softmax_gradient_as<true>(of, with) : softmax_gradient_as<false>(of, with);
}

template <class Real>
void multiply_each(const Tile<Real>& of, const Real* factors) {
  for (Index key = of.keys.begin; key < of.keys.end; ++key) {
    for (Index at = key * of.step; at < key * of.step + of.rows.size(); at += lanes<Real>) {
      store(of.scores + at, load(of.scores + at) * load(factors + at));
    }
  }
}

template <class Real>
void add_to(Real* sums, const Real* more, Index count) {
  for (Index i = 0; i < count; i += lanes<Real>) store(sums + i, load(sums + i, count - i) + load(more + i), count - i);
}

template <class Real>
void pair_rows(const Tile<Real>& of, Real* to) {
  const auto [scores, step, rows_in_lanes, rows, block, keys] = of;
  for (Index line = keys.begin * step; line < keys.end * step; line += step) {
    for (Index lane = 0; lane < rows.size(); lane += 2 * lanes<Real>) {
      const Real* first = scores + line + lane;
      store(to + line + lane / 2,
            round_both(load(first), load(lane + lanes<Real> < rows.size() ? first + lanes<Real> : first)));
    }
  }
}

template <class Real, bool Paired>
constexpr BackwardLoops<Real> make_backward_loops() {
  BackwardLoops<Real> table{row_dots<Real>, cap_slopes<Real>, softmax_gradient<Real>, multiply_each<Real>,
                            add_to<Real>};
  if constexpr (Paired && isa == Isa::avx512) table.pair_rows = pair_rows<Real>;
  return table;
}

template <class Real>
inline constexpr BackwardLoops<Real> backward_loops = make_backward_loops<Real, std::is_same_v<Real, float>>();
