// Tape: a layer's forward pass for training, what that saves, and the backward pass.
//
//   Encoder gradients = make_gradients(encoder);
//   Tape<Encoder> tape;
//   auto y = tape.forward(encoder, x, {.dropout = 0.1, .seed = step}, {.key_lengths = lengths});
//   auto d_x = tape.backward(encoder, d_y, gradients);
#pragma once

#include "attile/layers/backward/recording.hpp"
#include "attile/layers/backward/stack.hpp"

namespace attile {
namespace detail::inline ATTILE_BUILD {

// Only declared: they name the class that saves for a layer, or for one derived from it.
template <class T>
SavedLinear<T> saved_for(const Linear&);
template <class T>
SavedNorm<T> saved_for(const Norm&);
template <class T>
SavedFeedForward<T> saved_for(const FeedForward&);
template <class T>
SavedAttention<T> saved_for(const MultiHeadAttention&);
template <class T>
SavedBlock<T> saved_for(const Block&);
template <class T>
SavedStack<T> saved_for(const Stack&);

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// T is the type of the activations; bf16 over float weights is mixed precision. The views that a tape gives are of
/// its own memory, and are the caller's to read or overwrite until the next forward(). Once it has seen the largest
/// shapes, it allocates nothing.
template <class Layer, Element T = float>
class Tape : public detail::Recording<T> {
 public:
  /// As layer(x, options, context), with no cache. x and the source are copied, and rows past their lengths are read
  /// as zeros. What the options borrow, and the layer's weights, must stay as they are until backward().
  template <Array X>
  View<T, rank_of<X>> forward(const Layer& layer, const X& x, const Pass& pass = {}, const Options& options = {},
                              const Context& context = {}) {
    static_assert(std::same_as<ScalarOf<X>, T>, "attile::Tape: x must have the tape's element type");
    const detail::Input<X> input(x);
    return detail::as_rank<rank_of<X>>(record(layer, input.view().template with_rank<3>(), pass, options, context));
  }

  /// Adds to `gradients`, and gives x's. Rows of d_out past the lengths are read as zeros.
  template <Array DOut>
  View<T, rank_of<DOut>> backward(const Layer& layer, const DOut& d_out, Layer& gradients) {
    static_assert(std::same_as<ScalarOf<DOut>, T>, "attile::Tape: d_out must have the tape's element type");
    const detail::Input<DOut> input(d_out);
    const detail::Tokens<T> given = input.view().template with_rank<3>();
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    this->start_backward(layer, given.shape(), gradients);
    detail::TrainingCall<T> call = this->call(options_, context_);
    const detail::Activations<T> upstream(given.shape(), given.shape(2));
    real_queries().copy(*upstream, given, call.threading());
    call.d_source = d_source_;
    std::fill_n(d_source_.data(), d_source_.size(), T(0));
    saved_.backward(layer, gradients, d_x_, *upstream, call);
    return detail::as_rank<rank_of<DOut>>(d_x_);
  }

  /// After backward(), the gradient of Context::source: [batch, tokens, width].
  View<T, 3> d_source() const { return d_source_; }

 private:
  static constexpr bool is_attention = std::derived_from<Layer, MultiHeadAttention>;
  static constexpr bool attends = requires(const Layer& layer) { layer.depth(); };

  View<T, 3> record(const Layer& layer, const detail::Tokens<T>& x, const Pass& pass, const Options& options,
                    const Context& context) {
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    this->start(layer, pass);
    detail::check_trainable(options);
    detail::check_trainable(context.cross);
    if (context.cache || context.source.is_projected() || (context.source && !attends)) {
      detail::fail(detail::tape_forward, {"training takes no cache or projected source, and only attention a source"});
    }
    Shape<2> widths{};
    if constexpr (attends) {
      widths = {layer.width(), layer.width()};
    } else {
      widths = {layer.inputs(), layer.outputs()};
    }
    detail::check_width(detail::tape_forward, "x", x.shape(), widths[0]);
    options_ = options;
    context_ = context;
    detail::TrainingCall<T> call = this->call(options_, context_);
    call.watch = is_attention ? detail::watch_of(context_) : detail::watch_of(context_, options_.key_starts);
    const View<T, 3> kept = real_queries().copy(this->keep(x.shape()), x, call.threading());
    d_source_ = {};
    if (context.source) keep_source(x.shape(0), call.threading());
    d_x_ = this->keep(x.shape());
    const View<T, 3> out = call.keep(x.shape(), widths[1]);
    saved_.forward(layer, out, kept, call);
    this->finish(&layer, out.shape());
    return out;
  }

  /// Outside a packed batch, cross-attention's key_lengths say nothing of its queries.
  detail::RealTokens real_queries() const {
    const bool crosses = is_attention && context_.source && !options_.packed;
    return {crosses ? options_.query_lengths : detail::lengths_of(options_), options_.packed};
  }

  void keep_source(Index batch, const Threading& threading) {
    const detail::AnyView& from = context_.source.any_view();
    const Shape<3> shape{from.shape[1], from.shape[2], from.shape[3]};
    if (from.type != element_type_of<T> || shape[0] != batch) {
      detail::fail(detail::tape_forward, {"source is ", shape, ", but must have x's element type and batch, ", batch});
    }
    constexpr Index size = sizeof(T);
    const detail::Tokens<T> source(reinterpret_cast<const T*>(from.data), shape,
                                   {from.strides[1] / size, from.strides[2] / size, from.strides[3] / size});
    const Options& cross = is_attention ? options_ : context_.cross;
    const bool packed = cross.packed || options_.packed;
    const detail::RealTokens keys{packed && cross.key_lengths.empty() ? cross.query_lengths : cross.key_lengths,
                                  packed};
    context_.source = keys.copy(this->keep(shape), source, threading);
    d_source_ = this->keep(shape);
  }

  decltype(detail::saved_for<T>(std::declval<const Layer&>())) saved_;
  Options options_;
  Context context_;
  View<T, 3> d_x_, d_source_;
};

}  // namespace ATTILE_BUILD
}  // namespace attile
