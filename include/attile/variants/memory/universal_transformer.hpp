// The Universal Transformer (Dehghani et al., 2019): one layer is applied again and again, and each token decides
// after how many steps its output is final.
#pragma once

#include "attile/layers/block.hpp"
#include "attile/positions/absolute.hpp"
#include "attile/tensor/copy.hpp"

namespace attile {

struct UniversalConfig {
  BlockKind kind = BlockKind::encoder;
  BlockConfig layer = {};
  Index max_steps = 8;
  /// A token halts at the step that takes the sum of its halting probabilities past this.
  double threshold = 0.99;
};

/// An output, and what it took. Padding takes no steps, and its output is zeros.
template <class Output>
struct Pondered {
  Output output;
  Tensor<Index, 2> steps;        ///< [batch, tokens]
  Tensor<double, 2> remainders;  ///< [batch, tokens]: 1 less the probabilities before it halted; 0 if it never did

  /// The mean of steps + remainder over the real tokens; 0 if there are none.
  double ponder_cost() const {
    const Index real = steps.size() - std::count(steps.begin(), steps.end(), 0);
    return real == 0 ? 0 : (double(steps.array().sum()) + remainders.array().sum()) / double(real);
  }
};

class UniversalTransformer {
 public:
  static constexpr const char* name = "UniversalTransformer";

  Block layer;
  Linear halting;  ///< to one logit for each token

  UniversalTransformer() = default;
  explicit UniversalTransformer(Index width, const UniversalConfig& config = {}, const Init& init = {})
      : config_(config) {
    detail::check_positive(name, "max_steps", config.max_steps);
    if (!detail::is_finite(config.threshold) || config.threshold <= 0 || config.threshold >= 1) {
      detail::fail(name, {"threshold is ", config.threshold, ", but must be above 0 and below 1"});
    }
    layer = Block(config.kind, width, config.layer, init.part(0));
    halting = Linear(width, 1, {}, init.part(1));
  }

  static void members(auto& self, auto&& visit) {
    visit("layer", self.layer);
    visit("halting", self.halting);
  }

  const UniversalConfig& config() const { return config_; }
  Index width() const { return layer.width(); }

  /// The arguments are a Block's, but for a cache. The output is a Tensor, or an Eigen matrix for an Eigen x.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, const Options& options = {}, const Context& context = {}) const {
    const detail::Input<X> input(x);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    detail::check_width(name, "x", input.view().shape(), width());
    if (context.cache) detail::fail(name, {"it takes no cache: a later token may need more steps of the earlier ones"});
    auto pondered = ponder(Tensor<ScalarOf<X>, 3>(input.view().template with_rank<3>()), options, context);
    auto out = detail::make_like<X>(input.view().shape());
    copy(view_of(out).template with_rank<3>(), pondered.output);
    return Pondered<decltype(out)>{std::move(out), std::move(pondered.steps), std::move(pondered.remainders)};
  }

 private:
  /// Passes each attention on, with the number of its step.
  struct StepObserver final : Observer {
    Observer* inner = nullptr;
    Index step = 0;

    void observe(const AttentionCall& call) override {
      AttentionCall numbered = call;
      numbered.step = step;
      inner->observe(numbered);
    }
  };

  /// A token that has not halted.
  struct Running {
    Index row;               ///< in [batch * tokens]
    double probability = 0;  ///< summed over its steps
    bool has_halted = false;
  };

  static std::vector<Running> real_tokens(const detail::Sequences& sequences, Index tokens, const Options& options) {
    std::vector<Running> real;
    for (Index i = 0, first = 0; i < sequences.count(); first += options.packed ? sequences.length(i) : tokens, ++i) {
      const Index start = detail::entry(options.key_starts, i, 0), end = sequences.length(i);
      if (start < 0 || start > end)
        detail::fail(name, {"key_starts[", i, "] is ", start, ", outside its ", end, " tokens"});
      for (Index token = start; token < end; ++token) real.push_back({first + token});
    }
    return real;
  }

  template <class T>
  ATTILE_FOR_THIS_BUILD Pondered<Tensor<Accumulator<T>, 3>> ponder(Tensor<T, 3> state, const Options& options,
                                                                   const Context& context) const {
    using Real = Accumulator<T>;
    const Index batch = state.shape(0), tokens = state.shape(1);
    const Threading threading = detail::threading_of(options);
    detail::check_threading(name, threading);
    const detail::Sequences sequences(name, batch, tokens, options, context);
    std::vector<Running> running = real_tokens(sequences, tokens, options);
    Tensor<Index, 2> positions({batch, tokens}, uninitialized);
    sequences.write_positions(positions.data());
    const Tensor<Real, 2> by_position = sinusoidal_encoding<Real>(tokens, width());

    Pondered<Tensor<Real, 3>> result{zeros<Real>(state.shape()), zeros<Index>({batch, tokens}),
                                     zeros<double>({batch, tokens})};
    Tensor<T, 3> logits({batch, tokens, 1}, uninitialized);
    StepObserver by_steps;
    Context observed = context;
    if (context.observer) by_steps.inner = std::exchange(observed.observer, &by_steps);
    for (Index step = 0; step < config_.max_steps && !running.empty(); ++step) {
      const Tensor<Real, 2> by_step = sinusoidal_encoding<Real>(1, width(), {.offset = step});
      const Tensor<Real, 2> coordinates = add_positions(by_position, by_step.broadcast(by_position.shape()),
                                                        {.threads = options.threads, .executor = options.executor});
      add_positions_into(state, state, coordinates,
                         {.positions = positions, .threads = options.threads, .executor = options.executor});
      halting.forward_into(logits, state, threading);
      by_steps.step = step;
      layer.forward_into(state, state, options, observed);

      for (Running& token : running) {
        double weight = 1 / (1 + std::exp(-element_cast<double>(logits.data()[token.row])));
        token.has_halted = token.probability + weight > config_.threshold;
        if (token.has_halted) weight = result.remainders.data()[token.row] = 1 - token.probability;
        token.probability += weight;
        ++result.steps.data()[token.row];
        Eigen::Map<Eigen::ArrayX<Real>> output(result.output.data() + token.row * width(), width());
        output = output * Real(1 - weight) +
                 state.array().segment(token.row * width(), width()).template cast<Real>() * Real(weight);
      }
      std::erase_if(running, [](const Running& token) { return token.has_halted; });
    }
    return result;
  }

  UniversalConfig config_;
};

}  // namespace attile
