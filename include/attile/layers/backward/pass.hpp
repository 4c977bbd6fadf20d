// What one training pass is asked to do, and what it hands down from layer to layer.
//
// Each layer has a class Saved...<T>, which remembers where its forward pass left things, and has two calls on
// contiguous [batch, tokens, width]. Neither checks what Tape has, and x must stay as it is between them:
//
//   forward(layer, out, x, call)
//   backward(layer, gradients, d_x, d_out, call)
#pragma once

#include "attile/attention/backward.hpp"
#include "attile/layers/sequence_layer.hpp"
#include "attile/ops/dropout.hpp"
#include "attile/ops/gradients.hpp"

namespace attile {

struct Pass {
  /// Of each residual branch, and of a Transformer's embedded tokens.
  double dropout = 0;
  /// Of the attention weights; by default, the same.
  std::optional<double> attention_dropout = {};
  /// The whole random state: equal seeds drop the same elements. Give each batch its own.
  std::uint64_t seed = 0;
  /// A stack keeps only its layers' inputs, and backward runs each layer again. It changes no bit.
  bool checkpoint = false;
};

namespace detail {

/// The memory of saved activations. The n-th array of every pass lies in one buffer, which only grows.
class ActivationStore {
 public:
  template <class T>
  View<T, 3> take(const Shape<3>& like, Index width) {
    const Shape<3> shape = with_width(like, width);
    const Index bytes = checked_size("Tape", shape) * Index{sizeof(T)};
    if (next_ == buffers_.size()) buffers_.emplace_back();
    Buffer& buffer = buffers_[next_++];
    if (buffer.size() < bytes) buffer = Buffer({bytes}, uninitialized);
    return {reinterpret_cast<T*>(buffer.data()), shape};
  }

  bool empty() const { return buffers_.empty(); }
  std::size_t mark() const { return next_; }
  /// What was taken since the mark will be dealt out again.
  void rewind(std::size_t mark) { next_ = mark; }

  Index bytes() const {
    Index total = 0;
    for (const Buffer& buffer : buffers_) total += buffer.size();
    return total;
  }

 private:
  using Buffer = Tensor<std::uint8_t, 1>;
  std::vector<Buffer> buffers_;
  std::size_t next_ = 0;
};

/// Backward gets the same one as forward did, with `d_source` and `extras` filled in, and no `watch`.
template <class T>
struct TrainingCall {
  ActivationStore* store;
  Pass pass;
  const Options* options;
  const Context* context;
  View<T, 3> d_source = {};  ///< added to by each cross-attention
  ExtraGradients<Accumulator<T>> extras = {};
  Watch watch = {};

  Threading threading() const { return threading_of(*options); }
  View<T, 3> keep(const Shape<3>& like, Index width) const { return store->take<T>(like, width); }
  Dropout dropout() const { return {pass.dropout, pass.seed}; }

  /// With unrelated draws for each of a layer's parts.
  TrainingCall part(Index index) const {
    TrainingCall call = *this;
    call.pass.seed = *Init(pass.seed).part(index).seed();
    return call;
  }
  TrainingCall with(const Options& others) const {
    TrainingCall call = *this;
    call.options = &others;
    return call;
  }
};

/// How a residual branch ends: out = dropout(its result) + x. By default there is neither.
struct Residual {
  AnyView x = {};
  Dropout dropout = {};
};

}  // namespace detail
}  // namespace attile
