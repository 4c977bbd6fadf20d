// The feed-forward block: down(activation(up(x))), or gated, down(activation(gate(x)) * up(x)).
#pragma once

#include "attile/layers/linear.hpp"

namespace attile {

struct FeedForwardConfig {
  /// 0 for four times the width.
  Index hidden = 0;
  Activation activation = Activation::relu;
  /// With silu this is SwiGLU, and with a GELU, GEGLU.
  bool gated = false;
  bool bias = true;
};

class FeedForward : public detail::TokenLayer<FeedForward> {
 public:
  static constexpr const char* name = "FeedForward";
  static constexpr bool works_in_place = true;

  /// The activation is the gate's, or without one, up's.
  std::optional<Linear> gate;
  Linear up, down;

  FeedForward() = default;
  explicit FeedForward(Index width, const FeedForwardConfig& config = {}, const Init& init = {}) {
    detail::check_positive(name, "width", detail::checked_size(name, Shape<1>{width}));
    const Index hidden = config.hidden == 0 ? 4 * width : config.hidden;
    detail::check_positive(name, "hidden", hidden);
    if (config.gated) gate = Linear(width, hidden, {config.bias, config.activation}, init.part(0));
    up = Linear(width, hidden, {config.bias, config.gated ? Activation::none : config.activation}, init.part(1));
    down = Linear(hidden, width, {config.bias}, init.part(2));
  }

  static void members(auto& self, auto&& visit) {
    visit("gate", self.gate);
    visit("up", self.up);
    visit("down", self.down);
  }

  Index inputs() const { return up.inputs(); }
  Index outputs() const { return down.outputs(); }

  /// out = layer(x) + residual.
  template <class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& out, const detail::Tokens<T>& x, const Threading& threading,
                                 const detail::AnyView& residual = {}) const {
    const detail::Activations<T> hidden(x.shape(), up.outputs());
    if (gate) {
      const std::array both{gate->projection(name, x.shape(2), up.outputs()),
                            up.projection(name, x.shape(2), up.outputs())};
      detail::project<Accumulator<T>>({both, gate->activation, true}, *hidden, x, {}, threading);
    } else {
      up.run(*hidden, x, threading);
    }
    down.run(out, *hidden, threading, residual);
  }
};

}  // namespace attile
