// The feed-forward block in training.
#pragma once

#include "attile/layers/backward/linear.hpp"
#include "attile/layers/feed_forward.hpp"

namespace attile::detail::inline ATTILE_BUILD {

template <class T>
class SavedFeedForward {
 public:
  void forward(const FeedForward& layer, const View<T, 3>& out, const Tokens<T>& x, const TrainingCall<T>& call,
               const Residual& residual = {}) {
    const char* const name = FeedForward::name;
    const Threading threading = call.threading();
    const Index width = x.shape(2), hidden = layer.up.outputs();
    const Activation activation = first(layer).activation;
    const Projection opening = first(layer).projection(name, width, hidden);
    x_ = x;
    sums_ = hidden_ = call.keep(x.shape(), hidden);
    if (!layer.gate && activation == Activation::relu) {  // its slope can be read from its result
      linear_forward({opening}, hidden_, x, threading, {}, activation);
    } else {
      const View<T, 3> both = call.keep(x.shape(), layer.gate ? 2 * hidden : hidden);
      layer.gate ? linear_forward({opening, plain(name, layer.up, width, hidden)}, both, x, threading)
                 : linear_forward({opening}, both, x, threading);
      sums_ = both.slice(2, 0, hidden);
      factors_ = both.slice(2, hidden, both.shape(2));
      activate_and_gate<Accumulator<T>>(hidden_, sums_, if_gated(layer, factors_), activation, threading);
    }
    linear_forward({plain(name, layer.down, hidden, out.shape(2))}, out, hidden_, threading, residual);
  }

  /// d_x may be d_out.
  void backward(const FeedForward& layer, FeedForward& gradients, const View<T, 3>& d_x, const Tokens<T>& d_out,
                const TrainingCall<T>& call, Write write = Write::over) const {
    const Threading threading = call.threading();
    const Index hidden = hidden_.shape(2);
    const Activations<T> d_hidden(x_.shape(), hidden), d_factors(x_.shape(), layer.gate ? hidden : 0);
    linear_backward(layer.down, gradients.down, *d_hidden, Write::over, d_out, hidden_, threading);
    activate_backward<Accumulator<T>>(*d_hidden, if_gated(layer, *d_factors), *d_hidden, sums_,
                                      if_gated(layer, factors_), first(layer).activation, threading);
    linear_backward(first(layer), first(gradients), d_x, write, *d_hidden, x_, threading);
    if (layer.gate) linear_backward(layer.up, gradients.up, d_x, Write::add, *d_factors, x_, threading);
  }

 private:
  /// The projection that has the activation.
  static auto& first(auto& layer) { return layer.gate ? *layer.gate : layer.up; }
  static AnyView if_gated(const FeedForward& layer, const View<T, 3>& view) { return layer.gate ? view : AnyView(); }

  Tokens<T> x_;
  View<T, 3> sums_, factors_, hidden_;  // hidden = activation(sums) * factors
};

}  // namespace attile::detail::inline ATTILE_BUILD
