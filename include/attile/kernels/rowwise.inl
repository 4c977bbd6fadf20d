// The loops of rowwise.hpp.

/// The chance that a standard normal number exceeds a, for a >= 0.
template <class V, class Real = LaneOf<V>>
ATTILE_INLINE V normal_tail(V a) {
  if constexpr (sizeof(Real) == 8) {
    // Times exp(a^2 / 2) * (a + 5), it is smooth in u. This Chebyshev fit of that is within 2e-17 up to a = 40.
    const V reciprocal = 1 / (a + 5), u = (a - 5) * reciprocal;
    V fit = splat(2.2061860857956886e-09);
    ATTILE_UNROLL
    for (const Real term :
         {7.573702456952603e-09,  -1.0623937439932971e-08, -6.65400740125251e-08,  4.385236079192329e-08,
          4.343124300104718e-07,  -3.376318795644607e-07,  -2.770264894685992e-06, 3.981274923141603e-06,
          1.6681694446690882e-05, -4.976288868029808e-05,  -5.937586780212169e-05, 0.0005448990707733159,
          -0.0007978693739469138, -0.0029933767701593532,  0.020795066797416595,   -0.06911863870640436,
          0.16502036617051113,    -0.31353315667129955,    0.49530561596997386,    -0.6653825028900567,
          0.769193049750063})
      fit = multiply_add(fit, u, splat(term));
    return fit * reciprocal * exp2(a * a * (-log2e<Real> / 2));
  } else {  // a minimax fit of its logarithm, which moves GELU by at most 1.3e-8, and keeps falling
    V slope = multiply_add(splat(-2.15602663e-06F), a, splat(3.14581674e-05F));
    ATTILE_UNROLL
    for (const Real term :
         {-0.000149778537F, -0.00022117393F, 0.00716727954F, -0.0525623454F, -0.459189024F, -1.15110698F})
      slope = multiply_add(slope, a, splat(term));
    return exp2(multiply_add(slope, a, splat(-1.0F)));
  }
}

/// Each smooth activation is relu(x) - |x| * tail(|x|), where the tail falls to exactly 0: nothing overflows.
template <Activation Kind, class V, class Real = LaneOf<V>>
ATTILE_INLINE V activated(V x) {
  if constexpr (Kind == Activation::none) return x;
  const V positive = keeping_nan(x, max(V{}, x));
  if constexpr (Kind == Activation::relu) return positive;
  const V a = min(abs(x), splat(Real(1000)));
  if constexpr (Kind == Activation::gelu) return multiply_add(-a, normal_tail(a), positive);
  constexpr Real linear = -log2e<Real> * Real(1.5957691216057308);  // 2 * sqrt(2 / pi)
  const V e = exp2(a * (Kind == Activation::silu ? splat(-log2e<Real>)
                                                 : multiply_add(a * a, splat(linear * Real(0.044715)), splat(linear))));
  return multiply_add(-a, e / (e + 1), positive);
}

template <class Real>
ATTILE_INLINE Vec<Real> scale_and_shift(Vec<Real> value, const detail::Affine<Real>& by, Index column) {
  if (by.scales) value *= load(by.scales + column);
  return by.bias ? value + load(by.bias + column) : value;
}

template <Activation Kind, class Real>
ATTILE_INLINE void activate_pairs(const detail::Finish<Real> task) {
  for (Index row = 0; row < task.rows; ++row) {
    for (Index i = 0; i < task.columns; i += lanes<Real>) {
      const auto pairs = Words<Real>(load_at(task.x.values, row, i, task.columns - i));
      const auto first = Vec<Real>(pairs << 16), second = Vec<Real>(pairs & 0xFFFF'0000U);
      store(task.out.data + row * task.out.step + i, round_pairs(activated<Kind>(first), activated<Kind>(second)),
            task.columns - i);
    }
  }
}

template <Activation Kind, class Real>
ATTILE_NOINLINE void finish_with(const detail::Finish<Real>& task) {
  const auto [rows, columns, out, activation, x, factor, residual, is_paired] = task;
  if constexpr (can_pair<Real>) {
    if (is_paired) return activate_pairs<Kind>(task);
  }
  const bool is_plain = !x.scales && !x.bias && !factor.values.data && !residual.data;
  for (Index row = 0; row < rows; ++row) {
    Index i = 0;
    for (; is_plain && i + lanes<Real> <= columns; i += lanes<Real>)
      store(out.data + row * out.step + i, activated<Kind>(load_at(x.values, row, i, lanes<Real>)));
    for (; i < columns; i += lanes<Real>) {
      const Index count = columns - i;
      Vec<Real> value = activated<Kind>(scale_and_shift(load_at(x.values, row, i, count), x, i));
      if (factor.values.data) value *= scale_and_shift(load_at(factor.values, row, i, count), factor, i);
      if (residual.data) value += load_at(residual, row, i, count);
      store(out.data + row * out.step + i, value, count);
    }
  }
}

template <class Real>
void finish(const detail::Finish<Real>& task) {
  switch (task.activation) {
    case Activation::none: return finish_with<Activation::none>(task);
    case Activation::relu: return finish_with<Activation::relu>(task);
    case Activation::gelu: return finish_with<Activation::gelu>(task);
    case Activation::gelu_tanh: return finish_with<Activation::gelu_tanh>(task);
    case Activation::silu: return finish_with<Activation::silu>(task);
  }
}

/// The mean of x - first - second, or of its square, in every lane.
template <bool Squared, class Real, class V>
ATTILE_INLINE V mean_deviation(const Real* x, Index count, V first, V second) {
  constexpr Index width = lanes<Real>;
  V sums[4] = {};
  Index i = 0;
  for (; i + 4 * width <= count; i += 4 * width) {
    ATTILE_UNROLL
    for (Index j = 0; j < 4; ++j) {
      const V deviation = opaque(opaque(load(x + i + j * width) - first) - second);
      sums[j] = Squared ? multiply_add(deviation, deviation, sums[j]) : sums[j] + deviation;
    }
  }
  for (; i < count; i += width) {
    const V deviation = select(lane_indices<Real>() < static_cast<std::uint32_t>(count - i),
                               opaque(opaque(load(x + i, count - i) - first) - second), V{});
    sums[0] += Squared ? deviation * deviation : deviation;
  }
  return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<Real>(count);
}

/// The mean is kept in two parts, the second being what rounding took from the first, so that rows far from 0 lose
/// nothing. Every pass but the first reads L1.
template <class Real>
void normalize(const detail::Normalization<Real>& task) {
  const auto [rows, columns, out, x, epsilon, centred] = task;
  for (Index row = 0; row < rows; ++row) {
    const Real* const from = x.values.data + row * x.values.step;
    Vec<Real> mean{}, rest{};
    if (centred) {
      mean = mean_deviation<false>(from, columns, mean, rest);
      rest = mean_deviation<false>(from, columns, mean, rest);
    }
    const Real factor = 1 / std::sqrt(mean_deviation<true>(from, columns, mean, rest)[0] + epsilon);
    for (Index i = 0; i < columns; i += lanes<Real>) {
      const Vec<Real> deviation = opaque(opaque(load(from + i, columns - i) - mean) - rest);
      store(out.data + row * out.step + i, scale_and_shift(deviation * factor, x, i), columns - i);
    }
  }
}
