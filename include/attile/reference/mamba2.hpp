// Mamba-2's mixer as its formula, in double, for one sequence: x is [tokens, width].
#pragma once

#include "attile/reference/layers.hpp"
#include "attile/reference/linear.hpp"
#include "attile/tensor/heads.hpp"
#include "attile/variants/linear/mamba2.hpp"

namespace attile::reference {

inline Eigen::MatrixXd forward(const Mamba2Mixer& layer, const Eigen::MatrixXd& x) {
  const Mamba2Config& c = layer.config();
  const Index tokens = x.rows(), inner = c.inner_width(), shared = c.groups * c.state_size;
  const Eigen::MatrixXd projected = forward(layer.input, x);  // the gate, then x, b and c, then dt

  Tensor<double, 2> channels({tokens, c.channels()});
  if (layer.convolution_bias) {
    const Tensor<double, 2> bias = layer.convolution_bias.values<double>();
    copy(channels, bias.broadcast(channels.shape()));
  }
  for (Index back = c.taps; const Parameter& tap : layer.taps) {
    const Eigen::MatrixXd weights = matrix_of(tap);
    for (Index t = --back; t < tokens; ++t) {
      for (Index i = 0; i < c.channels(); ++i) channels(t, i) += weights(i) * projected(t - back, inner + i);
    }
  }
  for (double& value : channels) value = activate(value, Activation::silu);

  Tensor<double, 2> dt({c.heads, tokens}), a = layer.log_minus_a.values<double>();
  const Eigen::MatrixXd step_bias = matrix_of(layer.step_bias);
  for (Index head = 0; head < c.heads; ++head) {
    a(0, head) = -std::exp(a(0, head));
    for (Index t = 0; t < tokens; ++t) {
      const double raw = projected(t, inner + c.channels() + head) + step_bias(head);
      dt(head, t) = std::clamp(std::log1p(std::exp(raw)), c.min_step, c.max_step);
    }
  }

  Eigen::MatrixXd y = to_matrix(concat_heads(reference::selective_scan(
      split_heads(channels.slice(1, 0, inner), c.heads), dt, a,
      split_heads(channels.slice(1, inner, inner + shared), c.groups),
      split_heads(channels.slice(1, inner + shared, c.channels()), c.groups), layer.skip.values<double>())));

  const Eigen::MatrixXd weight = matrix_of(layer.norm_weight);
  const Index width = inner / c.groups;
  for (Index t = 0; t < tokens; ++t) {
    for (Index first = 0; first < inner; first += width) {
      double squares = 0;
      for (Index i = first; i < first + width; ++i) {
        y(t, i) *= activate(projected(t, i), Activation::silu);
        squares += y(t, i) * y(t, i);
      }
      for (Index i = first; i < first + width; ++i)
        y(t, i) *= weight(i) / std::sqrt(squares / double(width) + c.epsilon);
    }
  }
  return forward(layer.output, y);
}

}  // namespace attile::reference
