// LayerNorm and RMSNorm in training. They save nothing but their input.
#pragma once

#include "attile/layers/backward/pass.hpp"
#include "attile/layers/norm.hpp"

namespace attile::detail::inline ATTILE_BUILD {

template <class T>
class SavedNorm {
 public:
  void forward(const Norm& layer, const View<T, 3>& out, const Tokens<T>& x, const TrainingCall<T>& call) {
    x_ = x;
    layer.run(out, x, call.threading());
  }

  /// d_x gets `d_residual` added, and may be it or d_out.
  void backward(const Norm& layer, Norm& gradients, const View<T, 3>& d_x, const Tokens<T>& d_out,
                const TrainingCall<T>& call, const AnyView& d_residual = {}) const {
    normalize_backward<Accumulator<T>>(d_x, gradients.weight.plane(Norm::name), gradients.bias.plane(Norm::name), d_out,
                                       x_, d_residual, layer.weight.plane(Norm::name), layer.config().epsilon,
                                       layer.config().kind == NormKind::layer, call.threading());
  }

 private:
  Tokens<T> x_;
};

}  // namespace attile::detail::inline ATTILE_BUILD
