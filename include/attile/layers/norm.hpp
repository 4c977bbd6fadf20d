// LayerNorm and RMSNorm, over the last axis.
#pragma once

#include "attile/layers/layer.hpp"
#include "attile/ops/normalize.hpp"

namespace attile {

enum class NormKind : std::uint8_t {
  layer,  ///< (x - mean) / sqrt(variance + epsilon) * weight + bias
  rms,    ///< x / sqrt(mean(x^2) + epsilon) * weight
};

struct NormConfig {
  NormKind kind = NormKind::layer;
  /// By default LayerNorm has one, and RMSNorm none.
  std::optional<bool> bias = {};
  double epsilon = 1e-5;
};

/// Either norm, chosen at run time.
class Norm : public detail::TokenLayer<Norm> {
 public:
  static constexpr const char* name = "Norm";
  static constexpr bool works_in_place = true;

  Parameter weight;  ///< [width]
  Parameter bias;    ///< [width], or absent

  Norm() = default;
  /// Weights of 1, and a bias of zeros.
  explicit Norm(Index width, const NormConfig& config = {}, const Init& init = {}) : config_(config) {
    detail::check_positive(name, "width", width);
    if (!detail::is_finite(config.epsilon) || config.epsilon < 0) {
      detail::fail(name, {"epsilon is ", config.epsilon, ", but must be finite, and 0 or more"});
    }
    weight = Parameter::vector(width, 1, init);
    if (config.bias.value_or(config.kind == NormKind::layer)) bias = Parameter::vector(width, 0, init);
  }

  static void members(auto& self, auto&& visit) {
    visit("weight", self.weight);
    visit("bias", self.bias);
  }

  const NormConfig& config() const { return config_; }
  Index inputs() const { return weight.columns(); }
  Index outputs() const { return inputs(); }

  template <class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& out, const detail::Tokens<T>& x, const Threading& threading) const {
    if (weight.rank() != 1 || inputs() != x.shape(2) || (bias && bias.shape() != weight.shape())) {
      detail::fail(name, {"weight is ", weight.shape(), " and bias is ", bias.shape(), ", but x is ", x.shape()});
    }
    detail::normalize<Accumulator<T>>(out, x, weight.plane(name), bias.plane(name), config_.epsilon,
                                      config_.kind == NormKind::layer, threading);
  }

 private:
  NormConfig config_;
};

struct LayerNorm : Norm {
  LayerNorm() = default;
  explicit LayerNorm(Index width, double epsilon = 1e-5, const Init& init = {})
      : Norm(width, {.epsilon = epsilon}, init) {}
};

struct RMSNorm : Norm {
  RMSNorm() = default;
  explicit RMSNorm(Index width, double epsilon = 1e-5, const Init& init = {})
      : Norm(width, {.kind = NormKind::rms, .epsilon = epsilon}, init) {}
};

}  // namespace attile
