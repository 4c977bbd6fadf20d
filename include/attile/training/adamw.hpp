// AdamW as PyTorch defines it, with clipping by global norm. A step is two passes: the norm, then everything else.
#pragma once

#include "attile/kernels/training.hpp"
#include "attile/layers/backward/gradients.hpp"
#include "attile/runtime/parallel.hpp"
#include "attile/training/checks.hpp"
#include "attile/training/parameter_list.hpp"

namespace attile {

/// The defaults are PyTorch's.
struct AdamWOptions {
  double beta1 = 0.9, beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  /// Whether biases and norms' gains decay too.
  bool decay_vectors = true;
  /// Gradients whose norm over the whole model is larger are scaled down to it; 0 for no clipping.
  double max_norm = 0;
};

/// What a step did.
struct [[nodiscard]] Update {
  /// Over the whole model, after scaling and before clipping.
  double gradient_norm = 0;
  double learning_rate = 0;
  /// Why the weights and the optimiser were left as they were; empty if they were not.
  std::string problem = {};

  bool applied() const { return problem.empty(); }
};

/// All that AdamW remembers.
struct AdamWState {
  struct Moments {
    std::string name;
    Parameter means, squares;  ///< moving averages of the gradient and of its square
  };
  std::vector<Moments> moments;  ///< in for_each_parameter's order
  Index steps = 0;               ///< that were applied
};

namespace detail {

/// Refuses a list that differs in any name, shape or precision from the model that the state is for.
template <class P>
void check_fits(const char* function, const char* what, const std::vector<Named<P>>& list, const AdamWState& state) {
  if (list.size() != state.moments.size()) {
    fail(function, {what, " has ", list.size(), " parameters, but the optimiser has ", state.moments.size()});
  }
  for (std::size_t i = 0; i < list.size(); ++i) {
    const auto& [name, parameter] = list[i];
    const AdamWState::Moments& own = state.moments[i];
    for (const Parameter* moment : {&own.means, &own.squares}) {
      if (name != own.name || parameter->shape() != moment->shape()) {
        fail(function, {what, " has \"", name, "\" ", parameter->shape(), " where the optimiser has \"", own.name,
                        "\" ", moment->shape()});
      }
      if (parameter->precision() != moment->precision()) {
        fail(function, {what, " has \"", name, "\" in another precision than the optimiser"});
      }
    }
  }
}

}  // namespace detail

inline namespace ATTILE_BUILD {

class AdamW {
 public:
  AdamWState state;

  /// For any type that for_each_parameter walks, with float32 or float64 parameters. It keeps no reference to it.
  template <class Model>
  explicit AdamW(const Model& model, const AdamWOptions& options = {}) : options_(checked(options)) {
    for (const auto& [name, parameter] : detail::list_parameters("AdamW", model)) {
      state.moments.push_back({name, make_gradients(*parameter), make_gradients(*parameter)});
    }
  }

  const AdamWOptions& options() const { return options_; }

  /// Moves the weights against gradients * gradient_scale, unless any is not finite. Either way, it clears the
  /// gradients.
  template <class Model>
  Update step(Model& model, Model& gradients, double learning_rate, double gradient_scale = 1,
              const Threading& threading = {}) {
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    detail::check_threading(function, threading);
    detail::check_not_negative(function, "learning_rate", learning_rate);
    if (learning_rate * std::max(options_.weight_decay, 1 / (1 - options_.beta1)) > std::numeric_limits<float>::max()) {
      detail::fail(function, {"learning_rate is ", learning_rate, ", which would overflow the weights"});
    }
    detail::check_not_negative(function, "gradient_scale", gradient_scale);
    if (&model == &gradients) detail::fail(function, {"gradients is the model itself; see make_gradients()"});
    return run(detail::list_parameters(function, model), detail::list_parameters(function, gradients), learning_rate,
               gradient_scale, threading);
  }

 private:
  using List = std::vector<detail::Named<Parameter>>;
  using Chunks = std::vector<detail::Chunk>;
  static constexpr const char* function = "AdamW::step";

  static AdamWOptions checked(const AdamWOptions& options) {
    for (const auto& [name, beta] : {std::pair{"beta1", options.beta1}, std::pair{"beta2", options.beta2}}) {
      detail::check_setting("AdamW", name, beta, beta >= 0 && beta < 1, "at least 0 and below 1");
    }
    // With 0, or what is 0 as a float, an embedding's unused row would become 0 / 0.
    detail::check_setting("AdamW", "epsilon", options.epsilon, options.epsilon >= 1e-37, "finite and at least 1e-37");
    detail::check_not_negative("AdamW", "weight_decay", options.weight_decay);
    detail::check_not_negative("AdamW", "max_norm", options.max_norm);
    return options;
  }

  /// Each parameter's sum of squares.
  static std::vector<double> squared_norms(const List& gradients, const Chunks& chunks, detail::Team& team) {
    std::vector<double> parts(chunks.size()), sums(gradients.size());
    const Isa isa = active_isa();
    team.run(std::ssize(chunks), 16 * detail::elements_in(chunks), [&](Index task, std::byte* /*scratch*/) {
      const detail::Chunk& chunk = chunks.data()[task];
      const Parameter& gradient = *gradients[chunk.index].parameter;
      parts.data()[task] = detail::with_real_of(gradient, [&]<class Real>(Real /*tag*/) {
        return kernels::training_loops<Real>(isa).sum_of_squares(gradient.view<Real>().data() + chunk.first,
                                                                 chunk.count);
      });
    });
    for (std::size_t i = 0; i < chunks.size(); ++i) sums[chunks[i].index] += parts[i];
    return sums;
  }

  /// A square that overflowed would stay in the average for good, and freeze its weight.
  static std::string find_problem(const List& gradients, const std::vector<double>& squares, double scale) {
    for (const bool overflows : {false, true}) {
      for (std::size_t i = 0; i < squares.size(); ++i) {
        const auto is_bad = [&]<class Real>(Real /*tag*/) {
          return overflows ? squares[i] * scale * scale > double{std::numeric_limits<Real>::max()}
                           : !detail::is_finite(squares[i]);
        };
        if (detail::with_real_of(*gradients[i].parameter, is_bad)) {
          return "the gradient of \"" + gradients[i].name +
                 (overflows ? "\" is too large to square" : "\" is not finite");
        }
      }
    }
    return {};
  }

  Update run(const List& weights, const List& gradients, double learning_rate, double scale,
             const Threading& threading) {
    detail::check_fits(function, "model", weights, state);
    detail::check_fits(function, "gradients", gradients, state);
    const Chunks chunks = detail::chunks_of(weights);
    detail::Team team(threading);
    const std::vector<double> squares = squared_norms(gradients, chunks, team);
    double total = 0;
    for (const double square : squares) total += square;
    const double norm = std::sqrt(total) * scale;
    if (options_.max_norm > 0) scale *= std::min(1.0, options_.max_norm / (norm + 1e-6));

    Update update{norm, learning_rate, find_problem(gradients, squares, scale)};
    if (!update.applied()) {
      for (const auto& gradient : gradients) zero_gradients(*gradient.parameter);
      return update;
    }
    const auto time = double(state.steps + 1);
    apply({.gradient_scale = scale,
           .beta1 = options_.beta1,
           .beta2 = options_.beta2,
           .epsilon = options_.epsilon,
           .decay = 1 - learning_rate * options_.weight_decay,
           .step_size = learning_rate / (1 - std::pow(options_.beta1, time)),
           .root_correction = 1 / std::sqrt(1 - std::pow(options_.beta2, time))},
          weights, gradients, chunks, team);
    ++state.steps;
    return update;
  }

  void apply(const detail::AdamWRule& rule, const List& weights, const List& gradients, const Chunks& chunks,
             detail::Team& team) {
    detail::AdamWRule for_vectors = rule;
    if (!options_.decay_vectors) for_vectors.decay = 1;
    const Isa isa = active_isa();
    team.run(std::ssize(chunks), 128 * detail::elements_in(chunks), [&](Index task, std::byte* /*scratch*/) {
      const detail::Chunk& chunk = chunks.data()[task];
      Parameter& weight = *weights[chunk.index].parameter;
      AdamWState::Moments& own = state.moments[chunk.index];
      detail::with_real_of(weight, [&]<class Real>(Real /*tag*/) {
        const auto part = [&](Parameter& parameter) { return parameter.view<Real>().data() + chunk.first; };
        kernels::training_loops<Real>(isa).adamw(
            weight.rank() == 1 ? for_vectors : rule,
            {chunk.count, part(weight), part(*gradients[chunk.index].parameter), part(own.means), part(own.squares)});
      });
    });
  }

  AdamWOptions options_;
};

}  // namespace ATTILE_BUILD
}  // namespace attile
