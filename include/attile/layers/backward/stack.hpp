// A stack of layers in training, with or without checkpoints.
#pragma once

#include "attile/layers/backward/block.hpp"
#include "attile/layers/backward/position_bias.hpp"
#include "attile/layers/stack.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Every layer's input is kept. With checkpoints, all the layers share one layer's memory for the rest.
template <class T>
class SavedStack {
 public:
  void forward(const Stack& stack, const View<T, 3>& out, const Tokens<T>& x, const TrainingCall<T>& call) {
    const std::size_t depth = stack.depth();
    layers_.resize(std::max(layers_.size(), call.pass.checkpoint ? 1 : depth));
    x_ = x;
    outputs_.clear();
    while (outputs_.size() < depth) {
      outputs_.push_back(outputs_.size() + 1 == depth && !stack.final_norm ? out : call.keep(x.shape(), x.shape(2)));
    }
    shared_from_ = call.store->mark();
    stack.with_bias(out, *call.options, *call.context, [&](const Options& biased) {
      for (std::size_t i = 0; i < depth; ++i) run_layer(stack, i, outputs_[i], call.with(biased));
    });
    if (stack.final_norm) final_norm_.forward(*stack.final_norm, out, outputs_.back(), call);
  }

  /// d_x may be d_out.
  void backward(const Stack& stack, Stack& gradients, const View<T, 3>& d_x, Tokens<T> d_out,
                const TrainingCall<T>& call) {
    if (stack.final_norm) {
      final_norm_.backward(*stack.final_norm, *gradients.final_norm, d_x, d_out, call);
      d_out = d_x;
    }
    stack.with_bias(d_x, *call.options, *call.context, [&](const Options& biased) {
      const DiagonalGradients<Accumulator<T>> d_bias(stack.relative_bias, biased);
      TrainingCall<T> each = call.with(biased);
      each.extras = d_bias.extras();
      for (std::size_t i = stack.depth(); i-- > 0; d_out = d_x) {
        if (call.pass.checkpoint && i != latest_) run_layer(stack, i, *Activations<T>(d_x.shape(), d_x.shape(2)), each);
        saved(i, call).backward(stack.layers[i], gradients.layers[i], d_x, d_out, each.part(Index(i)));
        d_bias.add_to(gradients.relative_bias);
      }
    });
  }

 private:
  SavedBlock<T>& saved(std::size_t i, const TrainingCall<T>& call) { return layers_[call.pass.checkpoint ? 0 : i]; }

  void run_layer(const Stack& stack, std::size_t i, const View<T, 3>& out, const TrainingCall<T>& call) {
    if (call.pass.checkpoint) call.store->rewind(shared_from_);
    saved(i, call).forward(stack.layers[i], out, i == 0 ? x_ : Tokens<T>(outputs_[i - 1]), call.part(Index(i)));
    latest_ = i;
  }

  Tokens<T> x_;
  std::vector<View<T, 3>> outputs_;
  std::vector<SavedBlock<T>> layers_;
  SavedNorm<T> final_norm_;
  std::size_t shared_from_ = 0;  // in the store
  std::size_t latest_ = 0;       // the layer that ran last, which need not run again
};

}  // namespace attile::detail::inline ATTILE_BUILD
