// The loops of row_gradients.hpp.

template <class Real>
void drop_rows(const detail::Dropping<Real>& task) {
  const auto [rows, columns, first_row, dropout, out, x, residual] = task;
  const std::uint32_t threshold = dropout.threshold();
  const auto gain = static_cast<Real>(1 / (1 - dropout.probability));
  for (Index row = 0; row < rows; ++row) {
    const std::uint64_t key = dropout.row_key(0, 0, first_row + row);
    const Words<Real> low = Words<Real>{} + static_cast<std::uint32_t>(key);
    const Words<Real> high = Words<Real>{} + static_cast<std::uint32_t>(key >> 32);
    for (Index i = 0; i < columns; i += lanes<Real>) {
      Words<Real> draws = lane_indices<Real>() + static_cast<std::uint32_t>(i + dropout.first_key);
      Dropout::scramble(draws, low, high);
      Vec<Real> value = select(draws >= threshold, load_at(x, row, i, columns - i) * gain, Vec<Real>{});
      if (residual.data) value += load_at(residual, row, i, columns - i);
      store(out.data + row * out.step + i, value, columns - i);
    }
  }
}

/// The derivative of activated<Kind>. With a = |x|, that of a * tail(a) is it below 0, and 1 minus it above.
template <Activation Kind, class V, class Real = LaneOf<V>>
ATTILE_INLINE V activation_slope(V x) {
  const V one = splat(Real(1)), a = min(abs(x), splat(Real(1000)));
  if constexpr (Kind == Activation::none) return one;
  V below{};
  if constexpr (Kind == Activation::gelu) {
    below = normal_tail(a) - a * Real(0.3989422804014327) * exp2(a * a * (-log2e<Real> / 2));  // 1 / sqrt(2 pi)
  } else if constexpr (Kind != Activation::relu) {  // the tail is sigmoid(-a * (linear + cubic))
    constexpr Real linear = Kind == Activation::silu ? 1 : Real(1.5957691216057308);
    const V cubic = Kind == Activation::silu ? V{} : a * a * (linear * Real(0.044715));
    const V e = exp2(a * (cubic + linear) * -log2e<Real>), rest = one / (e + 1);
    below = e * rest * (one - a * rest * (cubic * 3 + linear));
  }
  return select(x > 0, one - below, below);
}

template <Activation Kind, class Real>
ATTILE_NOINLINE void activation_gradient_with(const detail::ActivationGradient<Real>& task) {
  const auto [rows, columns, activation, d_x, d_factor, d_out, x, factor] = task;
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < columns; i += lanes<Real>) {
      const Index count = columns - i;
      const Vec<Real> value = load_at(x, row, i, count), upstream = load_at(d_out, row, i, count);
      Vec<Real> gradient = upstream * activation_slope<Kind>(value);
      if (factor.data) {
        gradient *= load_at(factor, row, i, count);
        store(d_factor.data + row * d_factor.step + i, upstream * activated<Kind>(value), count);
      }
      store(d_x.data + row * d_x.step + i, gradient, count);
    }
  }
}

template <class Real>
void activation_gradient(const detail::ActivationGradient<Real>& task) {
  switch (task.activation) {
    case Activation::none: return activation_gradient_with<Activation::none>(task);
    case Activation::relu: return activation_gradient_with<Activation::relu>(task);
    case Activation::gelu: return activation_gradient_with<Activation::gelu>(task);
    case Activation::gelu_tanh: return activation_gradient_with<Activation::gelu_tanh>(task);
    case Activation::silu: return activation_gradient_with<Activation::silu>(task);
  }
}

/// With n the normalised row and g = d_out * scales, d_x = (g - mean(g) - n * mean(g * n)) / deviation; RMSNorm has
/// no mean(g). The row's statistics are worked out again, from L1, so the forward pass saves none.
template <class Real>
void norm_gradient(const detail::NormGradient<Real>& task) {
  using V = Vec<Real>;
  const auto [rows, columns, d_x, d_out, x, residual, scales, d_scales, d_bias, epsilon, centred] = task;
  const Real share = 1 / static_cast<Real>(columns);
  for (Index row = 0; row < rows; ++row) {
    const Real* const from = x.data + row * x.step;
    V mean{}, rest{}, sum{}, dot{};
    if (centred) {
      mean = mean_deviation<false>(from, columns, mean, rest);
      rest = mean_deviation<false>(from, columns, mean, rest);
    }
    const Real factor = 1 / std::sqrt(mean_deviation<true>(from, columns, mean, rest)[0] + epsilon);
    for (Index i = 0; i < columns; i += lanes<Real>) {  // lanes past the end have a d_out of 0
      const V normed = opaque(opaque(load(from + i, columns - i) - mean) - rest) * factor;
      const V upstream = load_at(d_out, row, i, columns - i), scaled = upstream * load(scales + i);
      store(d_scales + i, multiply_add(upstream, normed, load(d_scales + i)));
      store(d_bias + i, upstream + load(d_bias + i));
      sum += scaled;
      dot = multiply_add(scaled, normed, dot);
    }
    sum = centred ? sum_of_lanes(sum) * share : V{};
    dot = sum_of_lanes(dot) * share;
    for (Index i = 0; i < columns; i += lanes<Real>) {
      const V normed = opaque(opaque(load(from + i, columns - i) - mean) - rest) * factor;
      V gradient = (load_at(d_out, row, i, columns - i) * load(scales + i) - sum - normed * dot) * factor;
      if (residual.data) gradient += load_at(residual, row, i, columns - i);
      store(d_x.data + row * d_x.step + i, gradient, columns - i);
    }
  }
}

template <class Real>
void pair_into_panels([[maybe_unused]] const Plane& from, [[maybe_unused]] Real* to, [[maybe_unused]] Index width,
                      [[maybe_unused]] Index spacing) {
  if constexpr (isa == Isa::avx512 && std::is_same_v<Real, float>) {
    constexpr Index band = 8;  // more rows than this may all fall in one set of L1
    for (Index top = 0; top < from.rows; top += band) {
      const Plane rows = from.block(top, 0, band, from.columns);
      for (Index left = 0; left < rows.columns; left += width) {
        for (Index i = 0; i < std::min(width, rows.columns - left); i += lanes<Real>) {
          const Index count = rows.columns - left - i;
          Real* line = to + left * spacing + top / 2 * width + i;
          for (Index row = 0; row < rows.rows; row += 2, line += width) {
            const bf16* const first = reinterpret_cast<const bf16*>(rows.row(row)) + left + i;
            const Vec<Real> second = row + 1 < rows.rows ? load(first + rows.row_step / 2, count) : Vec<Real>{};
            store(line, round_pairs(load(first, count), second));
          }
        }
      }
    }
  }
}

template <class Real>
inline constexpr detail::GradientLoops<Real> gradient_table{drop_rows<Real>, activation_gradient<Real>,
                                                            norm_gradient<Real>, pair_into_panels<Real>};
