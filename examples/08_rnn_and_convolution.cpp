// Attention beside the two layers that it replaced.
//
// All three let a token learn from earlier ones. A recurrent network hands one state down the line, a convolution
// reads a few neighbours, and attention reads everyone directly. That short path is what its quadratic time buys.
#include <chrono>

#include "lesson.hpp"

namespace {

constexpr Index tokens = 33, width = 16, taps = 3;

/// Each layer takes [tokens, width] to the same, and adds to `steps` those that it must take one after another.
struct Layer {
  std::string name;
  Matrix (*run)(const Matrix& X, Index& steps);
};

const Matrix& weight(Index index) {
  static const std::array all{random_projection(width, 1), random_projection(width, 2), random_projection(width, 3)};
  return all.at(std::size_t(index));
}

/// h[t] = tanh(x[t] U + h[t - 1] W)
Matrix recurrent(const Matrix& X, Index& steps) {
  Matrix H = X * weight(0);
  H.row(0) = H.row(0).array().tanh();
  for (Index t = 1; t < X.rows(); ++t, ++steps) {
    H.row(t) = (H.row(t) + H.row(t - 1).lazyProduct(weight(1))).array().tanh();
  }
  return H;
}

/// y[t] = tanh(x[t] W0 + x[t - 1] W1 + x[t - 2] W2), for every t at once.
Matrix convolution(const Matrix& X, Index& steps) {
  Matrix Y = Matrix::Zero(X.rows(), width);
  for (Index back = 0; back < taps; ++back) Y.bottomRows(X.rows() - back) += X.topRows(X.rows() - back) * weight(back);
  ++steps;
  return Y.array().tanh();
}

/// y[t] = a weighted mean of x[0] ... x[t], for every t at once. To keep it short, K and V are X itself.
Matrix attention(const Matrix& X, Index& steps) {
  ++steps;
  return attile::attention(X * weight(0), X, X, {.causal = true, .threads = 1});
}

/// Dyes the first token with NaN, which stains all that is computed from it, and stacks layers until the last has it.
Index path_length(const Layer& layer, Matrix X) {
  Index steps = 0;
  X(0, 0) = std::nan("");
  while (!X.bottomRows(1).hasNaN() && steps < 2 * tokens) X = layer.run(X, steps);
  return steps;
}

/// [tokens, width]: the gradient of the sum of the last output row, found by nudging each input both ways.
Matrix gradient(const Layer& layer, const Matrix& X) {
  const auto nudged = [&](Index element, double by) {
    Matrix input = X;
    input(element) += by;
    Index steps = 0;
    return layer.run(input, steps).bottomRows(1).sum();
  };
  Matrix slopes(X.rows(), X.cols());
  for (Index i = 0; i < X.size(); ++i) slopes(i) = (nudged(i, 1e-4) - nudged(i, -1e-4)) / 2e-4;
  return slopes;
}

/// The same gradient for attention, from the library's backward pass.
Matrix attention_gradient(const Matrix& X) {
  const Matrix Q = X * weight(0);
  attile::SavedState<double> saved;
  const Matrix Y = attile::attention(Q, X, X, {.causal = true}, saved);
  Matrix d_Y = Matrix::Zero(tokens, width);
  d_Y.bottomRows(1).fill(1);
  const auto d = attile::attention_backward(d_Y, Q, X, X, Y, saved, {.causal = true});
  return d.q * weight(0).transpose() + d.k + d.v;
}

/// The best of three runs.
double milliseconds(const Layer& layer, Index length) {
  const Matrix X = random_matrix(length, width, 5);
  std::chrono::duration<double, std::milli> best = std::chrono::hours(1);
  for (Index run = 0, steps = 0; run < 3; ++run) {
    const auto start = std::chrono::steady_clock::now();
    layer.run(X, steps);
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

}  // namespace

int main() {
  const Layer rnn{"RNN", recurrent}, conv{"convolution", convolution}, attend{"attention", attention};
  const Matrix X = random_matrix(tokens, width, 4);

  heading("Path length: the steps that it takes for the first of " + std::to_string(tokens) +
          " tokens to reach the last");
  const Table paths{rnn.name, conv.name, attend.name};
  const std::array steps{path_length(rnn, X), path_length(conv, X), path_length(attend, X)};
  paths.row(steps[0], steps[1], steps[2]);
  std::cout << '\n';
  check("an RNN takes a step for each token, a convolution a layer for each few, and attention a single step",
        steps[0] == tokens - 1 && steps[1] == (tokens - 1) / (taps - 1) && steps[2] == 1);

  heading("Gradient reach: how much one layer's last output moves with the token that is so far back");
  const Table reach{"distance", rnn.name, conv.name, attend.name};
  const std::array slopes{gradient(rnn, X), gradient(conv, X), gradient(attend, X)};
  const auto size = [&](std::size_t layer, Index distance) { return slopes[layer].row(tokens - 1 - distance).norm(); };
  for (const Index distance : {1, 2, 4, 8, 16, 32})
    reach.row(distance, size(0, distance), size(1, distance), size(2, distance));
  std::cout << '\n';
  check("the RNN's fades with distance, so it hardly learns from far tokens", size(0, tokens - 1) < 1e-4 * size(0, 1));
  check("the convolution's ends at its edge", size(1, taps - 1) > 0 && size(1, taps) == 0);
  check("attention's goes by content, not by distance", size(2, tokens - 1) > 0.01 * size(2, 1));
  check("attile::attention_backward gives the same gradient", same(attention_gradient(X), slopes[2], 1e-6));

  heading("Time for one layer, in milliseconds on one thread. Compare how the columns grow");
  const Table times{"tokens", rnn.name, conv.name, attend.name};
  for (Index length = 64; length <= 4096; length *= 4) {
    times.row(length, milliseconds(rnn, length), milliseconds(conv, length), milliseconds(attend, length));
  }
  std::cout
      << "\nAttention's work grows with the square of the tokens, and the others' in proportion. But its rows, like\n"
         "the convolution's, can all be worked out at once, while each of the RNN's waits for the one before.\n";
}
