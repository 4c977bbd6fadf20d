// MultiHeadAttention in training. ALiBi has nothing to learn, and RoPE's gradient is the opposite turn.
#pragma once

#include "attile/layers/backward/linear.hpp"
#include "attile/layers/multi_head_attention.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Cross-attention if the call's context has a source, which is then contiguous and of type T.
template <class T>
class SavedAttention {
 public:
  void forward(const MultiHeadAttention& layer, const View<T, 3>& out, const Tokens<T>& x, const TrainingCall<T>& call,
               const Residual& residual = {}) {
    const Threading threading = call.threading();
    const Index queries = layer.query_width(), keys = layer.key_width();
    const AnyView& from = call.context->source.any_view();
    x_ = x;
    is_self_ = !from;
    source_ =
        is_self_ ? x : Tokens<T>(reinterpret_cast<const T*>(from.data), {from.shape[1], from.shape[2], from.shape[3]});
    const Spare<Options> options;
    complete(*options, layer, call);

    const Projection query = plain(name, layer.query, x.shape(2), queries);
    const Projection key = plain(name, layer.key, source_.shape(2), keys);
    const Projection value = plain(name, layer.value, source_.shape(2), keys);
    const View<T, 3> own = call.keep(x.shape(), own_width(layer));
    const View<T, 3> others = call.keep(source_.shape(), is_self_ ? 0 : 2 * keys);
    if (is_self_) {
      linear_forward({query, key, value}, own, x, threading);
      turn(layer, own, call, false);
    } else {
      linear_forward({query}, own, x, threading);
      linear_forward({key, value}, others, source_, threading);
    }
    projected_ = split(layer, own, others);
    attended_ = call.keep(x.shape(), queries);
    attention_into(heads(layer, attended_), heads(layer, projected_.q), heads(layer, projected_.k),
                   heads(layer, projected_.v), *options, state_);
    call.watch.show(&layer, is_self_, heads(layer, projected_.q), heads(layer, projected_.k), heads(layer, attended_),
                    *options);
    linear_forward({plain(name, layer.output, queries, out.shape(2))}, out, attended_, threading, residual);
  }

  /// d_x may be d_out.
  void backward(const MultiHeadAttention& layer, MultiHeadAttention& gradients, const View<T, 3>& d_x,
                const Tokens<T>& d_out, const TrainingCall<T>& call, Write write = Write::over) const {
    const Threading threading = call.threading();
    const Spare<Options> options;
    complete(*options, layer, call);
    const Activations<T> d_attended(x_.shape(), layer.query_width()), d_own(x_.shape(), own_width(layer)),
        d_others(source_.shape(), is_self_ ? 0 : 2 * layer.key_width());
    const Projected d = split(layer, *d_own, *d_others);
    linear_backward(layer.output, gradients.output, *d_attended, Write::over, d_out, attended_, threading);
    attention_backward_into(heads(layer, d.q), heads(layer, d.k), heads(layer, d.v), heads(layer, *d_attended),
                            heads(layer, projected_.q), heads(layer, projected_.k), heads(layer, projected_.v),
                            heads(layer, attended_), state_, *options, call.extras);
    if (is_self_) turn(layer, *d_own, call, true);
    const View<T, 3>& d_source = is_self_ ? d_x : call.d_source;
    linear_backward(layer.query, gradients.query, d_x, write, d.q, x_, threading);
    linear_backward(layer.key, gradients.key, d_source, Write::add, d.k, source_, threading);
    linear_backward(layer.value, gradients.value, d_source, Write::add, d.v, source_, threading);
  }

 private:
  static constexpr const char* name = MultiHeadAttention::name;

  struct Projected {
    View<T, 3> q, k, v;
  };

  /// What is projected from x lies side by side, as does what is projected from a source.
  Index own_width(const MultiHeadAttention& layer) const {
    return layer.query_width() + (is_self_ ? 2 * layer.key_width() : 0);
  }
  Projected split(const MultiHeadAttention& layer, const View<T, 3>& own, const View<T, 3>& others) const {
    const Index queries = layer.query_width(), keys = layer.key_width();
    const View<T, 3> both = is_self_ ? own.slice(2, queries, own.shape(2)) : others;
    return {own.slice(2, 0, queries), both.slice(2, 0, keys), both.slice(2, keys, 2 * keys)};
  }
  static View<T, 4> heads(const MultiHeadAttention& layer, const View<T, 3>& wide) {
    return split_heads(wide, wide.shape(2) / layer.config().head_dim);
  }

  Sequences sequences(const TrainingCall<T>& call) const {
    return {name, x_.shape(0), x_.shape(1), *call.options, *call.context};
  }
  void complete(Options& options, const MultiHeadAttention& layer, const TrainingCall<T>& call) const {
    layer.combine(options, *call.options, is_self_);
    if (is_self_) options.query_lengths = options.key_lengths = sequences(call).lengths();
    options.dropout = {call.pass.attention_dropout.value_or(call.pass.dropout), call.pass.seed};
  }
  void turn(const MultiHeadAttention& layer, const View<T, 3>& own, const TrainingCall<T>& call, bool back) const {
    if (!layer.config().rope) return;
    const View<T, 3> turned = own.slice(2, 0, layer.query_width() + layer.key_width());
    layer.turn(heads(layer, turned), sequences(call), call.threading(), back);
  }

  bool is_self_ = true;
  Tokens<T> x_, source_;
  Projected projected_;
  View<T, 3> attended_;
  SavedState<Accumulator<T>> state_;
};

}  // namespace attile::detail::inline ATTILE_BUILD
