// The losses, clipping and AdamW as their formulas, in double. Include it by name: it is slow to compile.
#pragma once

#include <cmath>

#include "attile/tensor/element.hpp"

namespace attile::reference {

/// One token's loss, and its gradient with respect to the logits.
struct TokenLoss {
  double value;
  Eigen::ArrayXd gradient;
};

inline Eigen::ArrayXd log_softmax(const Eigen::ArrayXd& logits) {
  const Eigen::ArrayXd shifted = logits - logits.maxCoeff();
  return shifted - std::log(shifted.exp().sum());
}

/// -sum(wanted * log(softmax)), where `wanted` is the target with a share spread over all the classes.
inline TokenLoss cross_entropy(const Eigen::ArrayXd& logits, Index target, double label_smoothing = 0) {
  Eigen::ArrayXd wanted = Eigen::ArrayXd::Constant(logits.size(), label_smoothing / double(logits.size()));
  wanted(target) += 1 - label_smoothing;
  const Eigen::ArrayXd log_p = log_softmax(logits);
  return {-(wanted * log_p).sum(), log_p.exp() - wanted};
}

/// temperature^2 * KL(teacher || student). The factor keeps the gradient's size as the temperature changes.
inline TokenLoss distillation_loss(const Eigen::ArrayXd& logits, const Eigen::ArrayXd& teacher, double temperature) {
  const Eigen::ArrayXd log_p = log_softmax(teacher / temperature), log_q = log_softmax(logits / temperature);
  return {temperature * temperature * (log_p.exp() * (log_p - log_q)).sum(), temperature * (log_q.exp() - log_p.exp())};
}

/// `gradient` holds all the model's parameters, end to end.
inline Eigen::ArrayXd clipped(const Eigen::ArrayXd& gradient, double max_norm) {
  return gradient * std::min(1.0, max_norm / (gradient.matrix().norm() + 1e-6));
}

struct AdamW {
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0.01;
  Eigen::ArrayXd means = {}, squares = {};
  double steps = 0;

  void step(Eigen::ArrayXd& weights, const Eigen::ArrayXd& gradient, double learning_rate) {
    if (steps++ == 0) means = squares = Eigen::ArrayXd::Zero(weights.size());
    means = beta1 * means + (1 - beta1) * gradient;
    squares = beta2 * squares + (1 - beta2) * gradient.square();
    // The averages started at zero, which these divisions make up for.
    const Eigen::ArrayXd mean = means / (1 - std::pow(beta1, steps)), square = squares / (1 - std::pow(beta2, steps));
    weights -= learning_rate * (weight_decay * weights + mean / (square.sqrt() + epsilon));
  }
};

}  // namespace attile::reference
