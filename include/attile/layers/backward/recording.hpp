// What every Tape shares: its memory, the checks of its two calls, and its copies of their arrays.
#pragma once

#include "attile/layers/backward/gradients.hpp"
#include "attile/layers/backward/pass.hpp"
#include "attile/ops/activate.hpp"

namespace attile::detail::inline ATTILE_BUILD {

inline constexpr const char* tape_forward = "Tape::forward";
inline constexpr const char* tape_backward = "Tape::backward";

inline void check_trainable(const Options& options) {
  check_threading(tape_forward, threading_of(options));
  if (options.score_rule) fail(tape_forward, {"the slope of a score_rule is not known, so it cannot be trained"});
  if (options.dropout.probability != 0) fail(tape_forward, {"give Pass::attention_dropout, not Options::dropout"});
}

/// Where an array's real tokens end. With no lengths, all are real.
struct RealTokens {
  const std::vector<Index>& lengths;
  bool packed;

  /// Copies them, and writes zeros for the padding, since a weight's gradient sums over every row.
  template <class T>
  View<T, 3> copy(const View<T, 3>& to, const Tokens<T>& from, const Threading& threading) const {
    const Index batch = to.shape(0), tokens = to.shape(1), width = to.shape(2);
    if (!lengths.empty() && batch != (packed ? 1 : std::ssize(lengths))) {
      fail(tape_forward, {lengths.size(), packed ? " packed" : "", " lengths do not fit an array of ", to.shape()});
    }
    activate_into(to, from, Activation::none, threading);
    for (Index i = 0, end = 0; i < std::ssize(lengths); ++i) {
      const Index length = lengths.data()[i], start = packed ? end : 0;
      if (length < 0 || length > tokens - start) {
        fail(tape_forward, {"sequence ", i, " has length ", length, ", which does not fit an array of ", to.shape()});
      }
      end = start + length;
      if (packed && i + 1 < std::ssize(lengths)) continue;
      std::fill_n(to.data() + ((packed ? 0 : i) * tokens + end) * width, (tokens - end) * width, T(0));
    }
    return to;
  }
};

/// [batch, tokens, width] with or without its batch.
template <std::size_t Rank, class T>
View<T, Rank> as_rank(const View<T, 3>& view) {
  static_assert(Rank == 2 || Rank == 3, "attile::Tape: an array must be [tokens, width] or [batch, tokens, width]");
  if constexpr (Rank == 3) {
    return view;
  } else {
    return view[0];
  }
}

template <Element T>
class Recording {
  static_assert(!std::is_same_v<T, f16>, "attile: f16 gradients underflow without loss scaling; train in bf16");

 public:
  Recording() = default;
  /// It cannot be copied, since what it saves points into its own memory.
  Recording(Recording&&) noexcept = default;
  Recording& operator=(Recording&&) noexcept = default;

  /// The memory that it holds for activations.
  Index bytes() const { return store_.bytes(); }

 protected:
  /// Forgets the last forward pass. The next counts once it has been through finish().
  template <class Layer>
  void start(const Layer& layer, const Pass& pass) {
    layer_ = nullptr;
    check_probability(tape_forward, "dropout", pass.dropout);
    check_probability(tape_forward, "attention_dropout", pass.attention_dropout.value_or(0));
    shapes_.note(tape_forward, layer);
    store_.rewind(0);
    pass_ = pass;
  }
  void finish(const void* layer, const Shape<3>& out) {
    layer_ = layer;
    out_ = out;
  }

  /// A backward pass uses up the forward one. A second would be of that pass again, and not of an earlier one.
  template <class Layer>
  void start_backward(const Layer& layer, const Shape<3>& d_out, const Layer& gradients) {
    if (!layer_ || store_.empty())
      fail(tape_backward, {"no forward pass is waiting: a tape holds one, and backward uses it up"});
    if (layer_ != &layer) fail(tape_backward, {"the last forward pass was of another layer"});
    if (d_out != out_) fail(tape_backward, {"d_out is ", d_out, ", but forward gave ", out_});
    shapes_.check(tape_backward, layer, gradients);
    layer_ = nullptr;
  }

  TrainingCall<T> call(const Options& options, const Context& context) { return {&store_, pass_, &options, &context}; }
  template <class U = T>
  View<U, 3> keep(const Shape<3>& shape) {
    return store_.take<U>(shape, shape[2]);
  }

 private:
  ActivationStore store_;
  ParameterShapes<Accumulator<T>> shapes_;
  Pass pass_;
  const void* layer_ = nullptr;
  Shape<3> out_{};
};

}  // namespace attile::detail::inline ATTILE_BUILD
