// Attention does not know the order of its tokens. Here are five ways to tell it, and what each does once the input
// is longer than any that the model was trained on.
#include <numbers>

#include "lesson.hpp"

namespace {

constexpr Index tokens = 12, dim = 32;
constexpr Index trained = 128, far = 1024;  // the longest input in training, and a position well past it

/// In radians for each position. The first pair of columns is fast, and the last slow, like the hands of a clock.
double frequency(Index pair) { return std::pow(10000, -2 * double(pair) / dim); }

/// [dim, dim]: turns each pair of a row's columns by `steps` times the pair's frequency.
Matrix rotation(Index steps) {
  Matrix R = Matrix::Zero(dim, dim);
  for (Index pair = 0; pair < dim / 2; ++pair) {
    const double cos = std::cos(double(steps) * frequency(pair)), sin = std::sin(double(steps) * frequency(pair));
    R.block<2, 2>(2 * pair, 2 * pair) << cos, sin, -sin, cos;
  }
  return R;
}

Matrix self_attention(const Matrix& x) { return attile::attention(x, x, x); }

void blind() {
  heading("With no positions, attention sees a bag of words");
  const Matrix X = random_matrix(3, 4, 1), reversed = X.colwise().reverse();
  show("the output", self_attention(X), {"cat", "chases", "mouse"});
  show("the output with the words reversed", self_attention(reversed), {"mouse", "chases", "cat"});
  const auto blind_to_order = [&](const Matrix& added) {
    return same(self_attention(reversed + added), self_attention(X + added).colwise().reverse());
  };
  check("each word gets the same row, whoever chases whom", blind_to_order(Matrix::Zero(3, 4)));
  check("but not once each place adds a vector of its own", !blind_to_order(random_matrix(3, 4, 2)));
}

void sinusoidal() {
  heading("Sinusoidal (the first Transformer): add a sine and a cosine of the position, at each of many frequencies");
  const Matrix table = attile::to_matrix(attile::sinusoidal_encoding<double>(far + tokens, dim));
  const Matrix sines = table(Eigen::seqN(0, 3 * tokens), Eigen::seqN(0, 8, 2));
  picture("the first sines, from fast to slow (down), at each position (across)", sines.transpose());
  std::cout << "One pair of columns is a point on a circle, and each step turns it by the same angle:\n";
  const Table circle{"position", "sin", "cos", "angle"};
  for (Index p = 0; p < 4; ++p) circle.row(p, table(p, 4), table(p, 5), std::atan2(table(p, 4), table(p, 5)));
  Index slow = 0;
  for (Index pair = 0; pair < dim / 2; ++pair) slow += trained * frequency(pair) < 2 * std::numbers::pi ? 1 : 0;
  std::cout << "\nPast the trained length: there is a row for any position. But within " << trained << " positions "
            << slow << " of the " << dim / 2 << " pairs\nnever finish a turn, so later rows are new to the model.\n\n";
  check("a shift is a rotation: one matrix takes every row to the row that is so many later",
        same(table.topRows(tokens) * rotation(far).transpose(), table.middleRows(far, tokens)));
}

void learned() {
  heading("Learned (BERT, GPT-2): add a row of parameters for each position");
  const Matrix X = random_matrix(tokens, dim, 1), table = random_matrix(trained, dim, 2);
  picture("the first rows, before any training", table.topRows(4));
  bool refused = false;
  try {
    attile::add_positions(X, table, {.offsets = {far}});
  } catch (const std::invalid_argument& error) {
    std::cout << "Past the trained length: there is no row.\n" << error.what() << "\n\n";
    refused = true;
  }
  check("token i gets row i", same(attile::add_positions(X, table), X + table.topRows(tokens)));
  check("a position past the table is refused", refused);
}

void relative() {
  heading("Relative (T5): add to each score a learned number, one for each bucket of distances");
  const Index buckets = 32;
  const attile::RelativeBiasOptions backwards{.bidirectional = false, .max_distance = trained};
  const Matrix table = Eigen::VectorXd::LinSpaced(buckets, 0, buckets - 1);  // one head, whose bias is the bucket
  const auto bias = attile::relative_bias(table, tokens, 3 * tokens, backwards);
  picture("the bucket of the newest queries (down) and each key (across)", attile::to_matrix(bias.view()[0][0]));
  const auto bucket = [&](Index distance) { return attile::relative_bucket(-distance, buckets, backwards); };
  const Table widths{"distance", "bucket"};
  for (const Index distance : {1, 2, 32, 33, 64}) widths.row(distance, bucket(distance));
  std::cout << "\nPast the trained length: a distance of " << far << " is in bucket " << bucket(far)
            << ". Nothing is new, but far keys cannot be told apart.\n\n";
  check("all far keys share the last bucket", bucket(trained) == buckets - 1 && bucket(far) == buckets - 1);
}

void rotary() {
  heading(
      "RoPE (Llama): add nothing, and turn each query and key by its position, so a score sees only the difference");
  const Matrix x = random_matrix(1, dim, 1), repeated = x.replicate(far + tokens, 1);  // one token at every position
  const Matrix turned = attile::rope(repeated, {.interleaved = true});
  const auto scores = [&](Index p) -> Matrix {
    return turned.middleRows(p, tokens) * turned.middleRows(p, tokens).transpose();
  };
  picture("the token's score against itself, at each pair of positions", scores(0));

  const Index factor = far / trained;
  const Matrix slowed = attile::rope(repeated, {.interleaved = true, .scaling = attile::RopeScaling::linear(factor)});
  std::cout << "Past the trained length: slow pairs reach new angles, so scaling slows them all, here by " << factor
            << ".\nFar keys then score as nearer ones did in training, and neighbours are harder to tell apart:\n";
  const Table reach{"distance", "score", "when scaled"};
  for (const Index p : {Index{0}, Index{1}, factor, trained, far}) {
    reach.row(p, turned.row(p).dot(turned.row(0)), slowed.row(p).dot(slowed.row(0)));
  }
  std::cout << '\n';
  check("attile::rope is the rotation of the sinusoids", same(turned.row(far), x * rotation(far)));
  check("moving every token by the same distance changes no score", same(scores(far), scores(0)));
  check("scaling turns the far position by the angles of the trained length",
        same(slowed.row(far), turned.row(trained)));
}

void alibi() {
  heading("ALiBi (BLOOM): subtract from each score the distance times a slope, which differs between heads");
  const std::vector<float> slopes = attile::alibi_slopes(8);
  const auto weights = [](Index queries, Index keys, float slope) -> Matrix {  // Q and K are 0: only the bias counts
    return attile::attention_weights(Matrix::Zero(queries, dim), Matrix::Zero(keys, dim),
                                     {.causal = true, .alibi_slopes = {slope}});
  };
  picture("one head's weights, for the newest queries (down) and each key (across)",
          weights(tokens, 3 * tokens, slopes[2]));
  std::cout << "Past the trained length: far keys fade. Given " << far << " keys, the steep heads do not notice:\n";
  const Table fading{"slope", "weight on keys farther than any in training"};
  for (const float slope : slopes) fading.row(slope, weights(1, far, slope).leftCols(far - trained).sum());
  std::cout << '\n';
  const Matrix row = weights(1, trained, slopes[0]);
  check("each step back multiplies a weight by exp(-slope)",
        same(row.leftCols(trained - 1), row.rightCols(trained - 1) * std::exp(-double{slopes[0]})));
  check("to a steep head, a long input looks like a trained one",
        same(weights(1, far, slopes[0]).rightCols(trained), row));
}

}  // namespace

int main() {
  blind();
  sinusoidal();
  learned();
  relative();
  rotary();
  alibi();
}
