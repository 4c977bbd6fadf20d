// The memory and depth layers as their papers' equations, in double, for one sequence: x is [tokens, width].
// These check nothing.
#pragma once

#include "attile/reference/layers.hpp"
#include "attile/variants/memory.hpp"

namespace attile::reference {
namespace formula {

inline Eigen::MatrixXd stacked(const Eigen::MatrixXd& top, const Eigen::MatrixXd& bottom) {
  Eigen::MatrixXd both(top.rows() + bottom.rows(), bottom.cols());
  for (Index i = 0; i < both.rows(); ++i) both.row(i) = i < top.rows() ? top.row(i) : bottom.row(i - top.rows());
  return both;
}

inline Eigen::MatrixXd newest(const Eigen::MatrixXd& x, Index count) { return x.bottomRows(std::min(count, x.rows())); }

inline Eigen::VectorXd normalized_exp(const Eigen::VectorXd& logits) {
  const Eigen::VectorXd terms = logits.unaryExpr([top = logits.maxCoeff()](double x) { return std::exp(x - top); });
  return terms / terms.sum();
}

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// A Neural Turing Machine's content addressing: each token's weights over one head's slots, [tokens, slots].
inline Eigen::MatrixXd content_weights(const Linear& key, const Linear& strength, const Eigen::MatrixXd& x,
                                       const Eigen::MatrixXd& bank, Index head) {
  const Eigen::MatrixXd keys = forward(key, x).middleCols(head * bank.cols(), bank.cols()),
                        logits = forward(strength, x);
  Eigen::MatrixXd weights(x.rows(), bank.rows());
  for (Index t = 0; t < x.rows(); ++t) {
    const double beta = std::log1p(std::exp(logits(t, head)));
    Eigen::VectorXd scores(bank.rows());
    for (Index slot = 0; slot < bank.rows(); ++slot) {
      const double lengths = std::max(keys.row(t).norm(), 1e-8) * std::max(bank.row(slot).norm(), 1e-8);
      scores(slot) = beta * keys.row(t).dot(bank.row(slot)) / lengths;
    }
    weights.row(t) = normalized_exp(scores);
  }
  return weights;
}

/// One head's weights by Transformer-XL's four terms: each query of x over the keys of the memory and x up to its own.
inline Eigen::MatrixXd relative_weights(const RelativeAttention& layer, const Eigen::MatrixXd& x,
                                        const Eigen::MatrixXd& memory, Index head) {
  const Eigen::MatrixXd extended = stacked(memory, x);
  const Eigen::MatrixXd sinusoids =
      to_matrix(reference::sinusoidal_encoding<double>(extended.rows(), x.cols(), {.interleaved = false}));
  const Eigen::MatrixXd q = forward(layer.query, x), k = forward(layer.key, extended);
  const Eigen::MatrixXd r = forward(layer.position, sinusoids);
  const Eigen::MatrixXd u = matrix_of(layer.content_bias), v = matrix_of(layer.position_bias);
  const Index dim = q.cols() / layer.heads();
  Eigen::MatrixXd weights = Eigen::MatrixXd::Zero(x.rows(), extended.rows());
  const auto row = [&](const Eigen::MatrixXd& wide, Index i) { return wide.row(i).segment(head * dim, dim); };
  for (Index i = 0; i < x.rows(); ++i) {
    const Index at = memory.rows() + i;
    Eigen::VectorXd scores(at + 1);
    for (Index j = 0; j <= at; ++j) {
      scores(j) = row(q, i).dot(row(k, j)) + row(q, i).dot(row(r, at - j)) + row(u, 0).dot(row(k, j)) +
                  row(v, 0).dot(row(r, at - j));
    }
    weights.row(i).head(at + 1) = normalized_exp(scores / std::sqrt(double(dim)));
  }
  return weights;
}

}  // namespace formula

inline Eigen::MatrixXd forward(const RelativeAttention& layer, const Eigen::MatrixXd& x,
                               const Eigen::MatrixXd& memory) {
  const Eigen::MatrixXd values = forward(layer.value, formula::stacked(memory, x));
  const Index dim = values.cols() / layer.heads();
  Eigen::MatrixXd attended(x.rows(), values.cols());
  for (Index head = 0; head < layer.heads(); ++head) {
    attended.middleCols(head * dim, dim) =
        formula::relative_weights(layer, x, memory, head).lazyProduct(values.middleCols(head * dim, dim));
  }
  return forward(layer.output, attended);
}

inline Eigen::MatrixXd forward(const RelativeBlock& layer, const Eigen::MatrixXd& x, const Eigen::MatrixXd& memory) {
  const Eigen::MatrixXd attended = forward(layer.attention_norm, x + forward(layer.attention, x, memory));
  return forward(layer.feed_forward_norm, attended + forward(layer.feed_forward, attended));
}

/// A whole sequence, `segment` tokens at a time, from an empty memory.
inline Eigen::MatrixXd forward(const TransformerXL& model, Eigen::MatrixXd x, Index segment) {
  for (const RelativeBlock& layer : model.layers) {
    const Eigen::MatrixXd input = x;
    for (Index first = 0; first < x.rows(); first += segment) {
      const Index count = std::min(segment, x.rows() - first);
      x.middleRows(first, count) =
          forward(layer, input.middleRows(first, count), formula::newest(input.topRows(first), model.memory_tokens));
    }
  }
  return x;
}

/// One compressed slot from `rate` tokens.
inline Eigen::MatrixXd compress(const CompressiveTransformer& model, std::size_t layer, const Eigen::MatrixXd& tokens) {
  if (model.config().compression == Compression::mean) return tokens.colwise().mean();
  if (model.config().compression == Compression::max) return tokens.colwise().maxCoeff();
  Eigen::MatrixXd side_by_side(1, tokens.size());
  for (Index i = 0; i < tokens.rows(); ++i) side_by_side.middleCols(i * tokens.cols(), tokens.cols()) = tokens.row(i);
  return forward(model.convolutions[layer], side_by_side);
}

inline Eigen::MatrixXd forward(const CompressiveTransformer& model, Eigen::MatrixXd x, Index segment) {
  const Index rate = model.config().rate;
  for (std::size_t layer = 0; layer < model.transformer.layers.size(); ++layer) {
    Eigen::MatrixXd compressed(0, x.cols()), memory(0, x.cols());
    for (Index first = 0; first < x.rows(); first += segment) {
      const Eigen::MatrixXd input = x.middleRows(first, std::min(segment, x.rows() - first));
      x.middleRows(first, input.rows()) =
          forward(model.transformer.layers[layer], input, formula::stacked(compressed, memory));
      memory = formula::stacked(memory, input);
      while (memory.rows() - rate >= model.transformer.memory_tokens) {
        compressed = formula::stacked(compressed, compress(model, layer, memory.topRows(rate)));
        memory = formula::newest(memory, memory.rows() - rate);
      }
      compressed = formula::newest(compressed, model.config().slots);
    }
  }
  return x;
}

/// Each segment reads the memory, which starts as the layer's initial one, and then erases from it and adds to it.
inline Eigen::MatrixXd forward(const ExternalMemory& layer, const Eigen::MatrixXd& x, Index segment) {
  const Index heads = layer.config().heads, dim = layer.config().dim;
  Eigen::MatrixXd reads(x.rows(), heads * dim);
  for (Index head = 0; head < heads; ++head) {
    Eigen::MatrixXd bank = matrix_of(layer.initial).middleCols(head * dim, dim);
    for (Index first = 0; first < x.rows(); first += segment) {
      const Eigen::MatrixXd tokens = x.middleRows(first, std::min(segment, x.rows() - first));
      reads.block(first, head * dim, tokens.rows(), dim) =
          formula::content_weights(layer.read_key, layer.read_strength, tokens, bank, head).lazyProduct(bank);
      const Eigen::MatrixXd w = formula::content_weights(layer.write_key, layer.write_strength, tokens, bank, head);
      const Eigen::MatrixXd erase = forward(layer.erase, tokens), add = forward(layer.add, tokens);
      detail::for_each_index(Shape<2>{bank.rows(), dim}, [&](const Shape<2>& at) {
        const Index slot = at[0], column = head * dim + at[1];
        double& cell = bank(slot, at[1]);
        for (Index t = 0; t < tokens.rows(); ++t) cell *= 1 - w(t, slot) * formula::sigmoid(erase(t, column));
        for (Index t = 0; t < tokens.rows(); ++t) cell += w(t, slot) * add(t, column);
      });
    }
  }
  return forward(layer.output, reads);
}

/// Every step is run first, and each token's output is then read off its own probabilities.
inline Pondered<Eigen::MatrixXd> forward(const UniversalTransformer& model, const Eigen::MatrixXd& x,
                                         const Options& options = {}, const Eigen::MatrixXd* source = nullptr) {
  const Index tokens = x.rows(), max_steps = model.config().max_steps;
  const Eigen::MatrixXd sinusoids =
      to_matrix(reference::sinusoidal_encoding<double>(std::max(tokens, max_steps), x.cols()));
  std::vector<Eigen::MatrixXd> states{x}, logits;
  for (Index step = 0; step < max_steps; ++step) {
    const Eigen::MatrixXd input = states.back() + sinusoids.topRows(tokens) + sinusoids.row(step).replicate(tokens, 1);
    logits.push_back(forward(model.halting, input));
    states.push_back(forward(model.layer, input, options, source));
  }

  Pondered<Eigen::MatrixXd> result{Eigen::MatrixXd::Zero(tokens, x.cols()), zeros<Index>({1, tokens}),
                                   zeros<double>({1, tokens})};
  for (Index i = 0; i < tokens; ++i) {
    double so_far = 0;
    for (std::size_t step = 0; step < logits.size() && so_far <= model.config().threshold; ++step) {
      const double p = formula::sigmoid(logits[step](i, 0));
      const bool halts = so_far + p > model.config().threshold;
      const double weight = halts ? 1 - so_far : p;
      result.output.row(i) = weight * states[step + 1].row(i) + (1 - weight) * result.output.row(i);
      result.remainders(0, i) = halts ? weight : 0;
      ++result.steps(0, i);
      so_far += p;
    }
  }
  return result;
}

}  // namespace attile::reference
