// Each layer as its formula, in double, for one sequence: x is [tokens, width]. These check nothing.
#pragma once

#include <cmath>
#include <numbers>

#include "attile/layers/transformer.hpp"
#include "attile/reference/attention.hpp"
#include "attile/reference/positions.hpp"

namespace attile::reference {

inline double activate(double x, Activation activation) {
  switch (activation) {
    case Activation::relu: return x < 0 ? 0 : x;
    case Activation::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::silu: return x / (1 + std::exp(-x));
    default: return x;
  }
}

inline Eigen::MatrixXd matrix_of(const Parameter& parameter) { return to_matrix(parameter.values<double>()); }

inline Eigen::MatrixXd forward(const Linear& layer, const Eigen::MatrixXd& x) {
  Eigen::MatrixXd y = x.lazyProduct(matrix_of(layer.weight).transpose());
  if (layer.bias) y += matrix_of(layer.bias).replicate(x.rows(), 1);
  return y.unaryExpr([&](double value) { return activate(value, layer.activation); });
}

inline Eigen::MatrixXd forward(const Norm& layer, Eigen::MatrixXd x) {
  const Eigen::MatrixXd weight = matrix_of(layer.weight);
  // Summed wider, or a long row's chain of doubles would round more than the kernel that it checks.
  const auto mean = [](const Eigen::RowVectorXd& row) { return static_cast<double>(row.cast<long double>().mean()); };
  for (auto token : x.rowwise()) {
    if (layer.config().kind == NormKind::layer) token.array() -= mean(token);
    token = token.cwiseProduct(weight) / std::sqrt(mean(token.cwiseAbs2()) + layer.config().epsilon);
  }
  if (layer.bias) x += matrix_of(layer.bias).replicate(x.rows(), 1);
  return x;
}

inline Eigen::MatrixXd forward(const FeedForward& layer, const Eigen::MatrixXd& x) {
  Eigen::MatrixXd hidden = forward(layer.up, x);
  if (layer.gate) hidden.array() *= forward(*layer.gate, x).array();
  return forward(layer.down, hidden);
}

/// Self-attention; or, with a source, cross-attention.
inline Eigen::MatrixXd forward(const MultiHeadAttention& layer, const Eigen::MatrixXd& x, Options options = {},
                               const Eigen::MatrixXd* source = nullptr) {
  const AttentionConfig& config = layer.config();
  const auto in_heads = [](const Eigen::MatrixXd& wide, Index heads) {
    return Tensor<double, 3>(split_heads(wide, heads));
  };
  auto q = in_heads(forward(layer.query, x), config.heads);
  auto k = in_heads(forward(layer.key, source ? *source : x), config.kv_heads);
  const auto v = in_heads(forward(layer.value, source ? *source : x), config.kv_heads);
  if (!options.scale) options.scale = config.scale;
  if (!source) {
    options.causal = options.causal || config.causal;
    if (options.window == Window{}) options.window = config.window;
    if (config.alibi && options.alibi_slopes.empty()) options.alibi_slopes = alibi_slopes(config.heads);
    if (config.rope) {
      q = reference::rope(q, *config.rope);
      k = reference::rope(k, *config.rope);
    }
  }
  return forward(layer.output, to_matrix(concat_heads(reference::attention(q, k, v, options))));
}

inline Eigen::MatrixXd forward(const Block& layer, Eigen::MatrixXd x, const Options& options = {},
                               const Eigen::MatrixXd* source = nullptr) {
  const auto add = [&](const Norm& norm, const auto& f) {
    x += f(layer.norm_first ? forward(norm, x) : x);
    if (!layer.norm_first) x = forward(norm, x);
  };
  add(layer.attention_norm, [&](const Eigen::MatrixXd& input) { return forward(layer.attention, input, options); });
  if (layer.cross_attention) {
    add(layer.cross_attention_norm,
        [&](const Eigen::MatrixXd& input) { return forward(*layer.cross_attention, input, {}, source); });
  }
  add(layer.feed_forward_norm, [&](const Eigen::MatrixXd& input) { return forward(layer.feed_forward, input); });
  return x;
}

inline Eigen::MatrixXd forward(const Stack& stack, Eigen::MatrixXd x, Options options = {},
                               const Eigen::MatrixXd* source = nullptr) {
  if (const auto& bias = stack.relative_bias) {
    options.bias = reference::relative_bias(bias->weight.values<double>(), x.rows(), x.rows(), bias->options());
  }
  for (const Block& layer : stack.layers) x = forward(layer, x, options, source);
  return stack.final_norm ? forward(*stack.final_norm, x) : x;
}

inline Eigen::MatrixXd forward(const Transformer& model, const Eigen::MatrixXd& source, const Eigen::MatrixXd& target) {
  const Eigen::MatrixXd memory = forward(model.encoder, source);
  return forward(model.decoder, target, {}, &memory);
}

}  // namespace attile::reference
