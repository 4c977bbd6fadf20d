// From the formula to tiles: how attention runs without its [queries, keys] matrix.
//
// The softmax seems to need a whole row of scores before it can give one weight. But the division by the sum can wait
// until the end, and a maximum that proves too low can be corrected. So the keys can come a few at a time. This is
// FlashAttention, and it is what attile's kernels do.
#include "lesson.hpp"

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// All that one query must remember of the keys that it has seen.
struct Running {
  double maximum = -infinity;  // the largest score
  double sum = 0;              // of exp(score - maximum)
  Matrix weighted;             // [1, dim]: the sum of exp(score - maximum) * value

  explicit Running(Index dim) : weighted(Matrix::Zero(1, dim)) {}

  /// Takes in [1, n] scores and their [n, dim] values. Returns the factor by which the earlier terms shrank.
  double add(const Matrix& scores, const Matrix& values) {
    const double higher = std::max(maximum, scores.maxCoeff());
    const double shrink = std::exp(maximum - higher);  // exp(s - old) * exp(old - new) = exp(s - new)
    const Matrix terms = (scores.array() - higher).exp();
    maximum = higher;
    sum = shrink * sum + terms.sum();
    weighted = shrink * weighted + terms * values;
    return shrink;
  }

  Matrix output() const { return weighted / sum; }
};

/// Causal attention in tiles of [size, size] scores. Each tile is made, used and dropped while its rows of Q, K and V
/// are in the CPU's cache. Those above the diagonal are wholly hidden, and are never made.
Matrix in_tiles(const Matrix& Q, const Matrix& K, const Matrix& V, Index size, Matrix& order) {
  Matrix output(Q.rows(), V.cols());
  for (Index query = 0, step = 0; query < Q.rows(); query += size) {
    std::vector<Running> rows(std::size_t(size), Running(V.cols()));
    for (Index key = 0; key <= query; key += size) {
      Matrix tile = Q.middleRows(query, size) * K.middleRows(key, size).transpose() / std::sqrt(Q.cols());
      if (key == query) tile.triangularView<Eigen::StrictlyUpper>().setConstant(-infinity);
      for (Index i = 0; i < size; ++i) rows[std::size_t(i)].add(tile.row(i), V.middleRows(key, size));
      order(query / size, key / size) = double(++step);
    }
    for (Index i = 0; i < size; ++i) output.row(query + i) = rows[std::size_t(i)].output();
  }
  return output;
}

}  // namespace

int main() {
  heading("The formula, for one query. Each value is a single number here");
  const Matrix scores{{1, 3, 2, 5, 4, 0}}, values = Matrix{{7, 2, 9, 4, 8, 1}}.transpose();
  const Matrix formula = softmax(scores) * values;
  show("scores", scores);
  show("values, transposed", values.transpose());
  show("weights = softmax(scores)", softmax(scores));
  std::cout << "output = weights values = " << formula(0) << "\n\n";
  const Matrix large = scores.array() + 1000;
  std::cout << "exp(" << Index(large(0)) << ") is " << std::exp(large(0))
            << ", so a softmax first subtracts the row's maximum from every score.\n\n";
  check("adding the same number to every score changes no weight", same(softmax(large), softmax(scores)));

  heading("Online: one key at a time. Each new maximum shrinks what came before");
  const Table trace{"score", "value", "maximum", "shrink by", "sum", "weighted", "weighted / sum"};
  Running row(1);
  for (Index key = 0; key < scores.cols(); ++key) {
    const double shrink = row.add(scores.col(key), values.row(key));
    trace.row(scores(key), values(key), row.maximum, shrink, row.sum, row.weighted(0), row.output()(0));
  }
  std::cout << '\n';
  check("after the last key it is the formula's output, with nothing approximated", same(row.output(), formula));

  heading("Tiles: the same step, for some queries and some keys at a time");
  const Index tokens = 384, dim = 16, size = 64;
  const Matrix Q = random_matrix(tokens, dim, 1), K = random_matrix(tokens, dim, 2), V = random_matrix(tokens, dim, 3);
  Matrix order = Matrix::Zero(tokens / size, tokens / size);
  const Matrix tiled = in_tiles(Q, K, V, size, order);
  show("the order of the tiles: queries go down, keys across, and a causal mask skips the rest", order);
  const Table cost{"tokens", "scores held by the formula", "by tiles"};
  for (const Index length : {tokens, 100 * tokens}) cost.row(length, length * length, size * size);
  std::cout << '\n';
  check("attile::attention gives the same", same(attile::attention(Q, K, V, {.causal = true}), tiled));

  heading("The running state is public, so that threads or machines can share out the keys and merge their results");
  const Index half = tokens / 2;
  const attile::State<double> merged = merge(attile::attention_state(Q.row(0), K.topRows(half), V.topRows(half)),
                                             attile::attention_state(Q.row(0), K.bottomRows(half), V.bottomRows(half)));
  Running whole(dim);
  whole.add(Q.topRows(1) * K.transpose() / std::sqrt(dim), V);
  const Table states{"", "maximum", "sum"};
  states.row("by hand", whole.maximum, whole.sum);
  states.row("merged", merged.maximum(0, 0, 0), merged.sum(0, 0, 0));
  std::cout << '\n';
  const attile::Tensor<double, 4> output = merged.output();
  check("merging attile's states over each half gives the whole", same(output[0][0].matrix(), whole.output()));
}
