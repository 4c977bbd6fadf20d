// The whole Transformer in training: from ids to logits and back, or between embedded arrays.
#pragma once

#include "attile/layers/backward/embedding.hpp"
#include "attile/layers/backward/tape.hpp"
#include "attile/layers/transformer.hpp"

namespace attile::inline ATTILE_BUILD {

template <Element T>
class Tape<Transformer, T> : public detail::Recording<T> {
 public:
  /// Given ids, as model.logits(...): padding holds any id in the table. Given embedded arrays, as model(...).
  template <Array S, Array X>
  auto forward(const Transformer& model, const S& source, const X& target, const Pass& pass = {},
               const Options& source_options = {}, const Options& target_options = {}, Observer* observer = nullptr) {
    static_assert(std::same_as<ScalarOf<S>, ScalarOf<X>> && (TokenIds<X> || std::same_as<ScalarOf<X>, T>),
                  "attile::Tape: source and target must both be ids, or both have the tape's element type");
    const detail::Input<S> sources(source);
    const detail::Input<X> targets(target);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    this->start(model, pass);
    from_ids_ = TokenIds<X>;
    constexpr std::size_t rank = TokenIds<X> ? 2 : 3;
    prepare(source_, source_options, 0);
    prepare(target_, target_options, 1);
    take(model, source_, sources.view().template with_rank<rank>());
    take(model, target_, targets.view().template with_rank<rank>());
    return detail::as_rank<rank_of<X> + 3 - rank>(run(model, observer));
  }

  /// Adds to `gradients`. The gradient of logits is read where it lies, and must be zero on padding.
  template <Array DOut>
  void backward(const Transformer& model, const DOut& d_out, Transformer& gradients) {
    static_assert(std::same_as<ScalarOf<DOut>, T>, "attile::Tape: d_out must have the tape's element type");
    const detail::Input<DOut> input(d_out);
    run_back(model, input.view().template with_rank<3>(), gradients);
  }

  /// After backward(), the gradients of the embedded arrays: [batch, tokens, width].
  View<T, 3> d_source() const { return source_.d_x; }
  View<T, 3> d_target() const { return target_.d_x; }

 private:
  /// The encoder's half, or the decoder's.
  struct Side {
    Options options;
    Context context;
    Index part = 0;
    View<Index, 2> ids;
    View<T, 3> x, out, d_x;
    detail::SavedStack<T> saved;

    detail::RealTokens real() const { return {detail::lengths_of(options), options.packed}; }
  };

  detail::TrainingCall<T> call_for(const Side& side) { return this->call(side.options, side.context).part(side.part); }
  /// The stack's layers have the parts from 0 up.
  Dropout embedding_dropout(const Side& side) { return call_for(side).part(-1).dropout(); }

  static void prepare(Side& side, const Options& options, Index part) {
    detail::check_trainable(options);
    side.options = options;
    side.part = part;
  }

  void take(const Transformer& model, Side& side, const detail::Tokens<T>& x) {
    detail::check_width(detail::tape_forward, side.part == 0 ? "source" : "target", x.shape(), model.encoder.width());
    side.x = side.real().copy(this->keep(x.shape()), x, detail::threading_of(side.options));
  }

  /// Transformer::embed, with a table of sinusoids that is kept, and then dropout.
  void take(const Transformer& model, Side& side, const View<const Index, 2>& ids) {
    const auto [batch, tokens] = ids.shape();
    const Index width = model.encoder.width();
    const Threading threading = detail::threading_of(side.options);
    side.ids = this->template keep<Index>({1, batch, tokens})[0];
    detail::copy_elements(side.ids, ids);
    side.x = this->keep({batch, tokens, width});
    model.words().forward_into(side.x, side.ids, threading);

    const detail::Activations<Index> positions({1, batch, 0}, tokens);
    Index* const first = (*positions).data();
    detail::Sequences(Transformer::name, batch, tokens, side.options, side.context).write_positions(first);
    const Index rows = ids.empty() ? 0 : *std::max_element(first, first + ids.size()) + 1;
    if (sinusoids_.shape(0) < rows || sinusoids_.shape(1) != width) sinusoids_ = sinusoidal_encoding<T>(rows, width);
    add_positions_into(side.x, side.x, sinusoids_,
                       {.positions = (*positions)[0], .threads = threading.threads, .executor = threading.executor});
    const Dropout dropout = embedding_dropout(side);
    if (dropout.probability > 0) detail::drop<Accumulator<T>>(side.x, side.x, {}, dropout, threading);
  }

  View<T, 3> run(const Transformer& model, Observer* observer) {
    if (source_.x.shape(0) != target_.x.shape(0)) {
      detail::fail(detail::tape_forward, {"source is ", source_.x.shape(), " and target is ", target_.x.shape(),
                                          ", but their batches must be equal"});
    }
    for (Side* side : {&source_, &target_}) {
      side->out = this->keep(side->x.shape());
      side->d_x = this->keep(side->x.shape());
    }
    View<T, 3> result = target_.out;
    if (from_ids_) result = this->keep(detail::with_width(result.shape(), model.words().rows()));
    const auto run_side = [&](const Stack& stack, Side& side) {
      side.context.observer = observer;
      detail::TrainingCall<T> call = call_for(side);
      call.watch = detail::watch_of(side.context, side.options.key_starts);
      side.saved.forward(stack, side.out, side.x, call);
    };
    run_side(model.encoder, source_);
    target_.context.source = source_.out;
    Transformer::see_source(target_.context.cross, source_.options);
    run_side(model.decoder, target_);
    if (from_ids_) {
      detail::linear_forward(
          {Linear::projection(Transformer::name, model.words().weight, {}, target_.out.shape(2), result.shape(2))},
          result, target_.out, detail::threading_of(target_.options));
    }
    this->finish(&model, result.shape());
    return result;
  }

  void run_back(const Transformer& model, const detail::Tokens<T>& d_out, Transformer& gradients) {
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    this->start_backward(model, d_out.shape(), gradients);
    detail::TrainingCall<T> call = call_for(target_);
    if (from_ids_) {
      logits_backward(target_.d_x, model.words(), target_.out, d_out, *gradients.embedding, call.threading());
    } else {
      target_.real().copy(target_.d_x, d_out, call.threading());
    }
    call.d_source = source_.d_x;
    std::fill_n(source_.d_x.data(), source_.d_x.size(), T(0));
    target_.saved.backward(model.decoder, gradients.decoder, target_.d_x, target_.d_x, call);
    source_.saved.backward(model.encoder, gradients.encoder, source_.d_x, source_.d_x, call_for(source_));
    if (!from_ids_) return;
    for (const Side* side : {&source_, &target_}) {
      const Threading threading = detail::threading_of(side->options);
      const Dropout dropout = embedding_dropout(*side);
      if (dropout.probability > 0) detail::drop<Accumulator<T>>(side->d_x, side->d_x, {}, dropout, threading);
      embedding_backward(model.words(), side->ids, side->d_x, *gradients.embedding, threading);
    }
  }

  Side source_, target_;
  bool from_ids_ = false;
  Tensor<T, 2> sinusoids_;
};

}  // namespace attile::inline ATTILE_BUILD
