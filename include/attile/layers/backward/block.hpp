// An encoder's or decoder's layer in training.
#pragma once

#include "attile/layers/backward/feed_forward.hpp"
#include "attile/layers/backward/multi_head_attention.hpp"
#include "attile/layers/backward/norm.hpp"
#include "attile/layers/block.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// x + dropout(f(norm(x))), or norm(x + dropout(f(x))).
template <class T, class Layer, class Saved>
class SavedBranch {
 public:
  void forward(const Layer& layer, const Norm& norm, bool norm_first, const View<T, 3>& out, const Tokens<T>& x,
               const TrainingCall<T>& call) {
    const View<T, 3> between = call.keep(x.shape(), x.shape(2));
    if (norm_first) norm_.forward(norm, between, x, call);
    inner_.forward(layer, norm_first ? out : between, norm_first ? Tokens<T>(between) : x, call.part(0),
                   {x, call.dropout()});
    if (!norm_first) norm_.forward(norm, out, between, call);
  }

  /// d_x may be d_out.
  void backward(const Layer& layer, Layer& gradients, const Norm& norm, Norm& norm_gradients, bool norm_first,
                const View<T, 3>& d_x, const Tokens<T>& d_out, const TrainingCall<T>& call) const {
    const Activations<T> spare(d_x.shape(), d_x.shape(2));
    if (!norm_first) norm_.backward(norm, norm_gradients, d_x, d_out, call);
    Tokens<T> d_branch = norm_first ? d_out : Tokens<T>(d_x);
    if (call.pass.dropout > 0) {
      drop<Accumulator<T>>(*spare, d_branch, {}, call.dropout(), call.threading());
      d_branch = *spare;
    }
    inner_.backward(layer, gradients, norm_first ? *spare : d_x, d_branch, call.part(0),
                    norm_first ? Write::over : Write::add);
    if (norm_first) norm_.backward(norm, norm_gradients, d_x, *spare, call, d_out);
  }

 private:
  Saved inner_;
  SavedNorm<T> norm_;
};

template <class T>
class SavedBlock {
 public:
  void forward(const Block& layer, const View<T, 3>& out, const Tokens<T>& x, const TrainingCall<T>& call) {
    layer.check_source(*call.context);
    View<T, 3> hidden = call.keep(x.shape(), x.shape(2));
    attention_.forward(layer.attention, layer.attention_norm, layer.norm_first, hidden, x, for_self(call));
    if (layer.cross_attention) {
      const Spare<Options> cross;
      const Tokens<T> before = std::exchange(hidden, call.keep(x.shape(), x.shape(2)));
      cross_attention_.forward(*layer.cross_attention, layer.cross_attention_norm, layer.norm_first, hidden, before,
                               for_cross(call, *cross));
    }
    feed_forward_.forward(layer.feed_forward, layer.feed_forward_norm, layer.norm_first, out, hidden, call.part(2));
  }

  /// d_x may be d_out.
  void backward(const Block& layer, Block& gradients, const View<T, 3>& d_x, const Tokens<T>& d_out,
                const TrainingCall<T>& call) const {
    feed_forward_.backward(layer.feed_forward, gradients.feed_forward, layer.feed_forward_norm,
                           gradients.feed_forward_norm, layer.norm_first, d_x, d_out, call.part(2));
    if (layer.cross_attention) {
      const Spare<Options> cross;
      cross_attention_.backward(*layer.cross_attention, *gradients.cross_attention, layer.cross_attention_norm,
                                gradients.cross_attention_norm, layer.norm_first, d_x, d_x, for_cross(call, *cross));
    }
    attention_.backward(layer.attention, gradients.attention, layer.attention_norm, gradients.attention_norm,
                        layer.norm_first, d_x, d_x, for_self(call));
  }

 private:
  TrainingCall<T> for_self(const TrainingCall<T>& call) const {
    TrainingCall<T> own = call.part(0);
    own.context = &no_source_;
    return own;
  }
  static TrainingCall<T> for_cross(const TrainingCall<T>& call, Options& options) {
    Block::complete_cross(options, *call.options, *call.context);
    TrainingCall<T> cross = call.part(1).with(options);
    cross.extras = {};
    return cross;
  }

  SavedBranch<T, MultiHeadAttention, SavedAttention<T>> attention_, cross_attention_;
  SavedBranch<T, FeedForward, SavedFeedForward<T>> feed_forward_;
  Context no_source_;
};

}  // namespace attile::detail::inline ATTILE_BUILD
