// A row of logits comes from memory once and its gradient goes back once; the exponentials wait in cache between.

/// The sum of terms(i, count - i) over a row's vectors, in runs that are added up in double.
template <class Real, class Terms>
ATTILE_INLINE double sum_over_row(Index count, const Terms& terms) {
  double total = 0;
  for (Index i = 0; i < count;) {
    Vec<Real> run{};
    for (const Index end = std::min(count, i + softmax_run * lanes<Real>); i < end; i += lanes<Real>) {
      run += terms(i, count - i);
    }
    total += double{sum_of_lanes(run)[0]};
  }
  return total;
}

/// softmax(logits / temperature) is exps / sum.
template <class Real>
struct RowSoftmax {
  const Real* logits;
  Real* exps;
  Real shift, factor;
  double sum;

  /// Makes one vector of `exps`.
  ATTILE_INLINE Vec<Real> operator()(Index i, Index left) const {
    const Vec<Real> values = shifted_exp2(load_logits(logits + i, left), splat(shift), splat(factor));
    store(exps + i, values);
    return values;
  }
  /// Logits less their maximum, then zeros.
  ATTILE_INLINE Vec<Real> shifted(Index i, Index left) const {
    const auto count = static_cast<std::uint32_t>(std::min(left, lanes<Real>));
    return select(lane_indices<Real>() < count, opaque(load(logits + i, left) - shift), Vec<Real>{});
  }
};

template <class Real>
ATTILE_NOINLINE RowSoftmax<Real> softmax_of_row(const Real* logits, Index count, double temperature, Real* exps) {
  RowSoftmax<Real> softmax{logits, exps, shift_of_row(logits, count)[0], Real(log2e<double> / temperature), 0};
  softmax.sum = sum_over_row<Real>(count, softmax);
  return softmax;
}

template <class Real>
struct ShiftedLogits {
  RowSoftmax<Real> softmax;
  ATTILE_INLINE Vec<Real> operator()(Index i, Index left) const { return softmax.shifted(i, left); }
};

/// A class that the teacher rules out counts for nothing, even at -inf.
template <class Real>
struct WeightedGaps {
  RowSoftmax<Real> teacher, student;
  ATTILE_INLINE Vec<Real> operator()(Index i, Index left) const {
    const Vec<Real> weights = load(teacher.exps + i);
    return weights * select(Bits<Real>(weights) == 0, Vec<Real>{}, teacher.shifted(i, left) - student.shifted(i, left));
  }
};

template <class Real>
double loss_of_row(const detail::LossTerms& terms, const detail::LossRow<Real>& row) {
  const Index count = row.classes, step = padded<Real>(count);
  const double temperature = terms.temperature, smoothing = terms.smoothing;
  const bool is_hard = terms.hard != 0, is_soft = terms.soft != 0;
  RowSoftmax<Real> plain{}, student{}, teacher{};
  double loss = 0;
  if (is_hard) {
    plain = softmax_of_row(row.logits, count, 1, row.spare);
    double expected = smoothing < 1 ? (1 - smoothing) * (double{row.logits[row.target]} - double{plain.shift}) : 0;
    if (smoothing > 0) expected += smoothing / double(count) * sum_over_row<Real>(count, ShiftedLogits<Real>{plain});
    loss += terms.hard * (std::log(plain.sum) - expected);
  }
  if (is_soft) {
    student = softmax_of_row(row.logits, count, temperature, row.spare + step);
    teacher = softmax_of_row(row.teacher, count, temperature, row.spare + 2 * step);
    const double gap = sum_over_row<Real>(count, WeightedGaps<Real>{teacher, student}) / (temperature * teacher.sum);
    loss += terms.soft * temperature * temperature * (gap + std::log(student.sum / teacher.sum));
  }
  if (!row.gradient) return loss;

  // hard * (softmax - smoothed target) + soft * temperature * (student - teacher)
  const double hard = terms.hard * terms.gradient_scale, soft = terms.soft * temperature * terms.gradient_scale;
  const auto spread = Real(hard * smoothing / double(count)), of_plain = Real(is_hard ? hard / plain.sum : 0);
  const auto of_student = Real(is_soft ? soft / student.sum : 0), of_teacher = Real(is_soft ? soft / teacher.sum : 0);
  for (Index i = 0; i < count; i += lanes<Real>) {
    Vec<Real> gradient = is_hard ? load(plain.exps + i) * of_plain - spread : Vec<Real>{};
    if (is_soft) gradient += load(student.exps + i) * of_student - load(teacher.exps + i) * of_teacher;
    store(row.gradient + i, gradient, count - i);
  }
  row.gradient[row.target] -= Real(hard * (1 - smoothing));
  return loss;
}

/// In double, where no float's square overflows.
template <class Real>
double sum_of_squares(const Real* x, Index count) {
  constexpr Index width = lanes<double>, chains = 4;
  Vec<double> sums[chains] = {};
  Index i = 0;
  for (; i + chains * width <= count; i += chains * width) {
    ATTILE_UNROLL
    for (Index chain = 0; chain < chains; ++chain) {
      const auto narrow = load_as<Vector<Real, width * sizeof(Real)>>(x + i + chain * width);
      const auto wide = ATTILE_CONVERT(narrow, Vec<double>);
      sums[chain] = multiply_add(wide, wide, sums[chain]);
    }
  }
  double total = sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
  for (; i < count; ++i) total += double{x[i]} * double{x[i]};
  return total;
}

/// Reads and writes each of the four arrays once. The gradients are left as zeros, ready for the next step.
template <class Real>
void adamw_update(const detail::AdamWRule& rule, const detail::AdamWSpan<Real>& span) {
  const auto [count, weights, gradients, means, squares] = span;
  const auto scale = Real(rule.gradient_scale), decay = Real(rule.decay), epsilon = Real(rule.epsilon);
  const auto to_mean = Real(1 - rule.beta1), beta2 = Real(rule.beta2), to_square = Real(1 - rule.beta2);
  const auto step_size = Real(rule.step_size), correction = Real(rule.root_correction);
  for (Index i = 0; i < count; i += lanes<Real>) {
    const Index left = count - i;
    const Vec<Real> gradient = load(gradients + i, left) * scale, old_mean = load(means + i, left);
    const Vec<Real> mean = old_mean + (gradient - old_mean) * to_mean;
    const Vec<Real> square = load(squares + i, left) * beta2 + gradient * gradient * to_square;
    const Vec<Real> change = mean * step_size / (square_root(square) * correction + epsilon);
    store(weights + i, load(weights + i, left) * decay - change, left);
    store(means + i, mean, left);
    store(squares + i, square, left);
    store(gradients + i, Vec<Real>{}, left);
  }
}
