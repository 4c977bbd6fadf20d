// Attention does not know the order of its tokens. Here are five ways to tell it, and how far each one reaches.
#include "lesson.hpp"

namespace {

constexpr Index tokens = 12, dim = 32;
constexpr Index trained = 64, far = 1000;  // a length seen in training, and a position long past it

/// Turns each pair of columns of row p by p times the pair's frequency. The first pair is fast, and the last slow.
Matrix turned(Matrix x, const std::function<Index(Index)>& position_of_row) {
  for (Index row = 0; row < x.rows(); ++row) {
    for (Index i = 0; i < dim; i += 2) {
      const double angle = double(position_of_row(row)) * std::pow(10000, -double(i) / dim);
      x.block<1, 2>(row, i) *= Eigen::Matrix2d{{std::cos(angle), std::sin(angle)}, {-std::sin(angle), std::cos(angle)}};
    }
  }
  return x;
}

Matrix self_attention(const Matrix& x) { return attile::attention(x, x, x); }

/// A table of sines and cosines, added to the tokens (the 2017 Transformer).
void sinusoidal(const Matrix& X) {
  const Matrix table = attile::to_matrix(attile::sinusoidal_encoding<double>(tokens, dim));
  picture("SINUSOIDAL: a row for each position", table);
  const Matrix forwards = self_attention(attile::add_positions(X, table));
  const Matrix backwards = self_attention(attile::add_positions(X.colwise().reverse(), table));
  check("with the table added, order matters", !same(backwards, forwards.colwise().reverse()));

  const Matrix later = attile::to_matrix(attile::sinusoidal_encoding<double>(tokens, dim, {.offset = far}));
  check("a shift is one rotation of every row, so the table never ends, though far rows are new to the model",
        same(turned(table, [](Index) { return -far; }), later));
}

/// A table of parameters, added to the tokens (BERT, GPT-2).
void learned(const Matrix& X) {
  const Matrix table = random_matrix(trained, dim, 2);
  picture("LEARNED: a row for each position, here before any training", table.topRows(4));
  check("token i gets row i", same(attile::add_positions(X, table), X + table.topRows(tokens)));
  bool refused = false;
  try {
    attile::add_positions(X, table, {.offsets = {far}});
  } catch (const std::invalid_argument& error) {
    std::cout << error.what() << '\n';
    refused = true;
  }
  check("past the trained length there is no row", refused);
}

/// A learned number for each bucket of distances, added to the scores (T5).
void relative() {
  const Index buckets = 32;
  const Matrix table = Eigen::VectorXd::LinSpaced(buckets, 0, buckets - 1);  // one head, whose bias is the bucket
  const auto bias = attile::relative_bias(table, tokens, 5 * tokens, {.bidirectional = false});
  picture("RELATIVE: the bucket of each query and key, wider with distance", attile::to_matrix(bias.view()[0][0]));
  check("all far keys share the last bucket, so nothing is new but they cannot be told apart",
        attile::relative_bucket(-far, buckets, {.bidirectional = false}) == buckets - 1);
}

/// Queries and keys turn with their position, so that a score sees only the difference (Llama).
void rotary(const Matrix& X) {
  check("rope turns each pair", same(attile::rope(X, {.interleaved = true}), turned(X, [](Index row) { return row; })));
  const Matrix repeated = X.row(0).replicate(tokens, 1);
  const auto scores = [&](const attile::RopeOptions& options) -> Matrix {
    const Matrix q = attile::rope(repeated, options);
    return q * q.transpose();
  };
  picture("ROPE: scores of one token against itself at each pair of positions", scores({}));
  check("scores depend on distance alone", same(scores({.offsets = {far}}), scores({})));
  const Matrix slowed = scores({.scaling = attile::RopeScaling::linear(2)});
  check("longer distances make angles new to the model, so scaling slows them: here 10 apart looks like 5",
        std::abs(slowed(10, 0) - scores({})(5, 0)) < 1e-9);
}

/// Each head subtracts slope * distance from its scores (BLOOM).
void alibi() {
  const float slope = attile::alibi_slopes(8)[1];
  const auto weights = [&](Index queries, Index keys) -> Matrix {  // Q and K are zero, so only the bias counts
    return attile::attention_weights(Matrix::Zero(queries, dim), Matrix::Zero(keys, dim),
                                     {.causal = true, .alibi_slopes = {slope}});
  };
  picture("ALIBI: one head's weights", weights(tokens, 5 * tokens));
  const Matrix near = weights(1, trained), distant = weights(1, far);
  check("each step back multiplies a weight by exp(-slope)",
        same(near.leftCols(trained - 1), near.rightCols(trained - 1) * std::exp(-double{slope})));
  check("far keys fade, so a longer input looks like a trained one", (distant.rightCols(trained) - near).norm() < 1e-6);
}

}  // namespace

int main() {
  const Matrix X = random_matrix(tokens, dim, 1);
  check("with no positions, reversing the tokens only reverses the output",
        same(self_attention(X.colwise().reverse()), self_attention(X).colwise().reverse()));
  sinusoidal(X);
  learned(X);
  relative();
  rotary(X);
  alibi();
}
