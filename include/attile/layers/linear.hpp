// Linear: activation(x W^T + bias).
#pragma once

#include "attile/layers/layer.hpp"
#include "attile/ops/project.hpp"

namespace attile {

struct LinearConfig {
  bool bias = true;
  Activation activation = Activation::none;
};

class Linear : public detail::TokenLayer<Linear> {
 public:
  static constexpr const char* name = "Linear";
  static constexpr bool works_in_place = false;

  Parameter weight;  ///< [outputs, inputs]
  Parameter bias;    ///< [outputs], or absent
  Activation activation = Activation::none;

  Linear() = default;
  /// Xavier's uniform weights, and a bias of zeros.
  Linear(Index inputs, Index outputs, const LinearConfig& config = {}, const Init& init = {})
      : activation(config.activation) {
    detail::check_positive(name, "inputs", inputs);
    detail::check_positive(name, "outputs", outputs);
    weight = Parameter::matrix(outputs, inputs, std::sqrt(6 / (double(inputs) + double(outputs))), init);
    if (config.bias) bias = Parameter::vector(outputs, 0, init);
  }

  static void members(auto& self, auto&& visit) {
    visit("weight", self.weight);
    visit("bias", self.bias);
  }

  Index inputs() const { return weight.columns(); }
  Index outputs() const { return weight.rows(); }

  /// The parameters for the kernel, which must have these sizes: any member may have been replaced.
  detail::Projection projection(const char* function, Index input_width, Index output_width) const {
    return projection(function, weight, bias, input_width, output_width);
  }
  static detail::Projection projection(const char* function, const Parameter& matrix, const Parameter& shifts,
                                       Index input_width, Index output_width) {
    const Shape<2> needed{output_width, input_width};
    if (!matrix || matrix.shape() != needed) {
      detail::fail(function, {"a weight is ", matrix.shape(), ", but must be ", needed});
    }
    if (shifts && (shifts.rank() != 1 || shifts.columns() != output_width)) {
      detail::fail(function, {"a bias is ", shifts.shape(), ", but its weight is ", needed});
    }
    return {matrix.plane(function), matrix.scales_plane(), shifts.plane(function)};
  }

  /// out = layer(x) + residual, which may be out itself.
  template <class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& out, const detail::Tokens<T>& x, const Threading& threading,
                                 const detail::AnyView& residual = {}) const {
    const detail::Projection only = projection(name, x.shape(2), out.shape(2));
    detail::project<Accumulator<T>>({{&only, 1}, activation}, out, x, residual, threading);
  }
};

}  // namespace attile
