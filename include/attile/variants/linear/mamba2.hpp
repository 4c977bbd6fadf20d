// Mamba-2's mixer, which stands where a Transformer block has its attention:
//
//   gate, x, b, c, dt = input(tokens)
//   x, b, c = silu(a short causal convolution of each channel)
//   y = selective_scan(x, softplus(dt + step_bias), -exp(log_minus_a), b, c, skip)
//   out = output(RMSNorm(y * silu(gate)))
#pragma once

#include "attile/layers/linear.hpp"
#include "attile/variants/linear/mamba2_steps.hpp"

namespace attile {

class Mamba2Mixer {
 public:
  static constexpr const char* name = "Mamba2Mixer";

  Linear input, output;
  std::vector<Parameter> taps;             ///< [channels] each, from the oldest token's to the current one's
  Parameter convolution_bias;              ///< [channels], or absent
  Parameter step_bias, log_minus_a, skip;  ///< [heads]
  Parameter norm_weight;                   ///< [heads * head_dim]

  Mamba2Mixer() = default;
  /// Head h has a = -(h + 1), and the time steps start between 0.001 and 0.1.
  explicit Mamba2Mixer(Index width, const Mamba2Config& config = {}, const Init& init = {})
      : config_(checked(width, config)) {
    input = Linear(width, config_.projected_width(), {config.bias}, init.part(0));
    output = Linear(config_.inner_width(), width, {config.bias}, init.part(1));
    taps.assign(static_cast<std::size_t>(config.taps), Parameter::vector(config_.channels(), 0, init));
    if (config.convolution_bias) convolution_bias = taps[0];
    step_bias = log_minus_a = skip = Parameter::vector(config_.heads, 1, init);
    norm_weight = Parameter::vector(config_.inner_width(), 1, init);
    if (!init.seed()) return;

    detail::Random random(*init.part(2).seed());
    const auto fill = [](Parameter& vector, const auto& value_at) {
      for (Index i = 0; i < vector.columns(); ++i) vector.view<float>()(0, i) = static_cast<float>(value_at(i));
    };
    for (Parameter& tap : taps) fill(tap, [&](Index) { return (2 * random.uniform() - 1) / std::sqrt(taps.size()); });
    fill(step_bias, [&](Index) { return std::log(std::expm1(0.001 * std::pow(100.0, random.uniform()))); });
    fill(log_minus_a, [](Index head) { return std::log(head + 1); });
  }

  static void members(auto& self, auto&& visit) {
    visit("input", self.input);
    visit("taps", self.taps);
    visit("convolution_bias", self.convolution_bias);
    visit("step_bias", self.step_bias);
    visit("log_minus_a", self.log_minus_a);
    visit("skip", self.skip);
    visit("norm_weight", self.norm_weight);
    visit("output", self.output);
  }

  const Mamba2Config& config() const { return config_; }
  Index width() const { return input.inputs(); }

  /// For sequences that have not begun.
  template <class Real = float>
  Mamba2State<Real> make_state(Index batch = 1) const {
    return {Tensor<Real, 3>(recent_shape(batch)), Tensor<Real, 4>(scan_shape(batch))};
  }

  /// x is [(batch,) tokens, width]. Returns a Tensor, or an Eigen matrix for an Eigen x.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, const Mamba2Options& options = {}) const {
    return forward(x, nullptr, options);
  }
  /// The same, for tokens that follow those in the state, which then holds these too.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, Mamba2State<Accumulator<ScalarOf<X>>>& state,
                                        const Mamba2Options& options = {}) const {
    return forward(x, &state, options);
  }

  /// `out` may be x itself. Once warm, these allocate nothing.
  template <Writable Out, Array X>
  ATTILE_FOR_THIS_BUILD void forward_into(Out&& out, const X& x, const Mamba2Options& options = {}) const {
    check_and_run(out, x, nullptr, options);
  }
  template <Writable Out, Array X>
  ATTILE_FOR_THIS_BUILD void forward_into(Out&& out, const X& x, Mamba2State<Accumulator<ScalarOf<X>>>& state,
                                          const Mamba2Options& options = {}) const {
    check_and_run(out, x, &state, options);
  }

 private:
  /// The layer takes this many tokens at a time, so that its memory does not grow with the sequence.
  static constexpr Index block_tokens = 576;
  static constexpr Index max_size = Index{1} << 24;

  static Mamba2Config checked(Index width, Mamba2Config config) {
    const auto check_size = [](const char* what, Index size) {
      if (size < 1 || size > max_size) detail::fail(name, {what, " is ", size, ", but must be from 1 to ", max_size});
    };
    check_size("width", width);
    check_size("head_dim", config.head_dim);
    if (config.heads == 0 && 2 * width % config.head_dim != 0) {
      detail::fail(name, {"head_dim ", config.head_dim, " does not divide twice the width ", width, "; give heads"});
    }
    if (config.heads == 0) config.heads = 2 * width / config.head_dim;
    check_size("heads", config.heads);
    check_size("state_size", config.state_size);
    check_size("groups", config.groups);
    check_size("taps", config.taps);
    detail::checked_size(name, Shape<3>{config.heads, config.state_size, config.head_dim});
    if (config.heads % config.groups != 0)
      detail::fail(name, {config.groups, " groups do not divide ", config.heads, " heads"});
    if (!detail::is_finite(config.epsilon) || config.epsilon < 0) {
      detail::fail(name, {"epsilon is ", config.epsilon, ", but must be finite, and 0 or more"});
    }
    if (!detail::is_finite(config.min_step) || detail::is_nan(config.max_step) || config.min_step > config.max_step) {
      detail::fail(name,
                   {"min_step is ", config.min_step, ", but must be finite, and at most max_step ", config.max_step});
    }
    return config;
  }

  Shape<3> recent_shape(Index batch) const { return {batch, config_.taps - 1, config_.channels()}; }
  Shape<4> scan_shape(Index batch) const { return {batch, config_.heads, config_.state_size, config_.head_dim}; }

  template <class X>
  ATTILE_FOR_THIS_BUILD auto forward(const X& x, Mamba2State<Accumulator<ScalarOf<X>>>* state,
                                     const Mamba2Options& options) const {
    const detail::Input<X> given(x);
    auto out = detail::make_like<X>(given.view().shape());
    check_and_run(out, given.view(), state, options);
    return out;
  }

  template <class Out, class X, class Real = Accumulator<ScalarOf<X>>>
  ATTILE_FOR_THIS_BUILD void check_and_run(Out& out, const X& x, Mamba2State<Accumulator<ScalarOf<X>>>* state,
                                           const Mamba2Options& options) const {
    const detail::Input<X> given(x);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    detail::check_threading(name, {options.threads, options.executor});
    const auto to = detail::checked_output(name, out, given.view(), width(), width(), true);
    const Index batch = to.shape(0);
    const Index* const lengths = detail::checked_lengths(name, "lengths", options.lengths, batch, to.shape(1));
    if (state && (state->recent.shape() != recent_shape(batch) || state->scan.shape() != scan_shape(batch))) {
      detail::fail(name, {"state is ", state->recent.shape(), " and ", state->scan.shape(), ", but x ",
                          given.view().shape(), " needs ", recent_shape(batch), " and ", scan_shape(batch)});
    }

    // Without the caller's state, the blocks hand one on in scratch.
    const Index own = state ? 0 : batch, scan_size = config_.inner_width() * config_.state_size;
    const detail::Activations<Real> recent(recent_shape(own), config_.channels()), scan({own, 1, 0}, scan_size);
    for (const View<Real, 3>& empty : {*recent, *scan}) std::fill_n(empty.data(), empty.size(), Real(0));
    run<Real>(to, given.view().template with_rank<3>(), state ? state->recent.view() : *recent,
              state ? state->scan.view() : View<Real, 4>((*scan).data(), scan_shape(batch)), lengths,
              {options.threads, options.executor});
    for (Index i = 0; lengths && i < batch; ++i) to[i].slice(0, lengths[i], to.shape(1)).fill(ScalarOf<X>(0));
  }

  /// All between the projections is in Real, whatever T is.
  template <class Real, class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& out, const detail::Tokens<T>& x, const View<Real, 3>& recent,
                                 const View<Real, 4>& scan, const Index* lengths, const Threading& threading) const {
    const detail::Projection first = input.projection(name, width(), config_.projected_width());
    const detail::Projection last = output.projection(name, config_.inner_width(), width());
    const detail::Mamba2Steps<Real> steps(*this, threading);
    const Index batch = x.shape(0), longest = lengths ? *std::max_element(lengths, lengths + batch) : x.shape(1);
    const detail::Activations<Index> real({1, 1, 0}, batch);
    for (Index begin = 0; begin < longest && batch > 0; begin += block_tokens) {
      const Index end = std::min(begin + block_tokens, longest);
      for (Index i = 0; i < batch; ++i) (*real)(0, 0, i) = std::clamp(lengths ? lengths[i] : end, begin, end) - begin;
      const Shape<3> shape{batch, end - begin, 0};
      const detail::Activations<Real> projected(shape, config_.projected_width()), convolved(shape, config_.channels()),
          mixed(shape, config_.inner_width());
      detail::project<Real>({{&first, 1}, input.activation}, *projected, x.slice(1, begin, end), {}, threading);
      steps.run({*projected, *convolved, *mixed, (*real).data()}, recent, scan);
      detail::project<Real>({{&last, 1}, output.activation}, out.slice(1, begin, end), *mixed, {}, threading);
    }
  }

  Mamba2Config config_;
};

}  // namespace attile
