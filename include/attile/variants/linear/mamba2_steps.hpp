// What lies between a Mamba-2 mixer's two projections, on a block of tokens. It is made of other layers' row loops.
#pragma once

#include "attile/layers/parameter.hpp"
#include "attile/tensor/heads.hpp"
#include "attile/variants/linear/mamba2_config.hpp"
#include "attile/variants/linear/run.hpp"

namespace attile::detail::inline ATTILE_BUILD {

template <class Real>
class Mamba2Steps {
 public:
  /// Checks the layer's vectors, any of which may have been replaced, and takes copies that are padded for the loops.
  template <class Layer>
  Mamba2Steps(const Layer& layer, const Threading& threading)
      : config_(layer.config()),
        threading_(threading),
        step_(round_up(config_.channels(), 16) + 16),
        memory_((config_.taps + 5) * step_ * Index{sizeof(Real)}) {
    Real* next = reinterpret_cast<Real*>(memory_.data());
    const auto take = [&](const char* name, const Parameter& vector, Index size) {
      if (vector.shape() != Shape<2>{1, size})
        fail(Layer::name, {name, " is ", vector.shape(), ", but must be [", size, "]"});
      kernels::plane_copies<Real>(isa_).read(vector.plane(Layer::name), next, 0);
      return std::exchange(next, next + step_);
    };
    if (std::ssize(layer.taps) != config_.taps)
      fail(Layer::name, {"there are ", layer.taps.size(), " taps, but must be ", config_.taps});
    taps_ = next;
    for (const Parameter& tap : layer.taps) take("a tap", tap, config_.channels());
    if (layer.convolution_bias) bias_ = take("convolution_bias", layer.convolution_bias, config_.channels());
    step_bias_ = take("step_bias", layer.step_bias, config_.heads);
    skip_ = take("skip", layer.skip, config_.heads);
    norm_ = take("norm_weight", layer.norm_weight, config_.inner_width());
    a_ = take("log_minus_a", layer.log_minus_a, config_.heads);
    for (Index head = 0; head < config_.heads; ++head) a_[head] = -std::exp(a_[head]);
  }

  /// Each is [batch, tokens, its width]. `lengths` counts the real tokens in this block.
  struct Block {
    View<Real, 3> projected, convolved, mixed;
    const Index* lengths;
  };

  /// From `projected` to `mixed`. The last two are the parts of a Mamba2State.
  void run(const Block& block, const View<Real, 3>& recent, const View<Real, 4>& states) const {
    for_each_token(block, [&](Index sequence, Index token) {
      convolve(block, recent, sequence, token);
      make_time_steps(&block.projected(sequence, token, config_.inner_width() + config_.channels()));
    });
    for (Index sequence = 0; sequence < recent.shape(0); ++sequence) {
      const Index length = block.lengths[sequence], kept = config_.taps - 1;
      for (Index i = 0; i < kept && length > 0; ++i)
        std::copy_n(input(block, recent, sequence, length - kept + i), config_.channels(), &recent(sequence, i, 0));
    }
    scan(block, states);
    for_each_token(block, [&](Index sequence, Index token) {
      gate_and_normalize(&block.mixed(sequence, token, 0), &block.projected(sequence, token, 0));
    });
  }

 private:
  template <class Visit>
  void for_each_token(const Block& block, const Visit& visit) const {
    constexpr Index together = 16;
    const Index batch = block.mixed.shape(0), runs = ceil_div(block.mixed.shape(1), together);
    Team(threading_).run(batch * runs, 32 * static_cast<double>(block.convolved.size()), [&](Index task, std::byte*) {
      const Index sequence = task / runs, first = task % runs * together;
      for (Index token = first; token < std::min(first + together, block.lengths[sequence]); ++token)
        visit(sequence, token);
    });
  }

  /// The convolution's input at a token, which is negative for those before the block.
  Real* input(const Block& block, const View<Real, 3>& recent, Index sequence, Index token) const {
    if (token < 0) return &recent(sequence, token + config_.taps - 1, 0);
    return &block.projected(sequence, token, config_.inner_width());
  }

  void convolve(const Block& block, const View<Real, 3>& recent, Index sequence, Index token) const {
    const DenseRows<Real> out{&block.convolved(sequence, token, 0)};
    for (Index tap = 0; tap < config_.taps; ++tap) {
      const Affine<Real> term{{input(block, recent, sequence, token + tap + 1 - config_.taps)},
                              taps_ + tap * step_,
                              tap == 0 ? bias_ : nullptr};
      finish_({1, config_.channels(), out, Activation::none, term, {}, tap == 0 ? DenseRows<Real>{} : out});
    }
    finish_({1, config_.channels(), out, Activation::silu, {out}});
  }

  /// softplus(raw + bias), clamped.
  void make_time_steps(Real* steps) const {
    for (Index head = 0; head < config_.heads; ++head) {
      const Real raw = steps[head] + step_bias_[head];
      const double step = std::max(raw, Real(0)) + std::log1p(std::exp(-std::abs(raw)));
      steps[head] = static_cast<Real>(std::clamp(step, config_.min_step, config_.max_step));
    }
  }

  void scan(const Block& block, const View<Real, 4>& states) const {
    const auto heads_of = [](const View<Real, 3>& wide, Index first, Index heads, Index dim) {
      return split_heads(wide.slice(2, first, first + heads * dim), heads);
    };
    const Mamba2Config& c = config_;
    const AnyView steps = heads_of(block.projected, c.inner_width() + c.channels(), c.heads, 1);
    run_recurrence<Real>(
        {.out = heads_of(block.mixed, 0, c.heads, c.head_dim),
         .q = heads_of(block.convolved, c.inner_width() + c.groups * c.state_size, c.groups, c.state_size),
         .k = heads_of(block.convolved, c.inner_width(), c.groups, c.state_size),
         .v = heads_of(block.convolved, 0, c.heads, c.head_dim),
         .log_decay = steps,
         .rate = steps,
         .decay_factors = View<Real, 1>(a_, {c.heads}),
         .skips = View<Real, 1>(skip_, {c.heads}),
         .state = states,
         .query_lengths = block.lengths,
         .key_lengths = block.lengths},
        threading_);
  }

  /// y = RMSNorm(y * silu(gate)), for each group.
  void gate_and_normalize(Real* y, Real* gate) const {
    finish_({1, config_.inner_width(), {y}, Activation::silu, {{gate}}, {{y}}});
    const Index width = config_.inner_width() / config_.groups;
    for (Index first = 0; first < config_.inner_width(); first += width)
      normalize_({1, width, {y + first}, {{y + first}, norm_ + first}, static_cast<Real>(config_.epsilon), false});
  }

  const Mamba2Config& config_;
  Threading threading_;
  Isa isa_ = active_isa();
  kernels::FinishKernel<Real> finish_ = kernels::finish_kernel<Real>(isa_);
  kernels::NormKernel<Real> normalize_ = kernels::norm_kernel<Real>(isa_);
  Index step_;  ///< between the copies, with room for a vector that starts at any element
  Scratch memory_;
  Real *taps_ = nullptr, *bias_ = nullptr, *step_bias_ = nullptr, *skip_ = nullptr, *norm_ = nullptr, *a_ = nullptr;
};

}  // namespace attile::detail::inline ATTILE_BUILD
