// Cross-attention: words look at a picture.
//
// Nothing in the formula says that queries and keys come from the same sequence. They need not be as many, as wide, or
// even the same kind of thing: projections bring both to one dim. Here each word finds its pattern in an image, and
// leaves knowing where it is. Captioning and text-to-image models join text and pixels in this way.
#include "lesson.hpp"

namespace {

constexpr Index side = 4, down = 4, across = 8;  // a patch is side x side pixels, and the image down x across patches
constexpr Index pixels = side * side, patterns = 4;

/// [side, side] of +1 and -1: stripes, bars, checks or tiles.
Matrix pattern(Index kind) {
  return Matrix::NullaryExpr(side, side, [&](Index y, Index x) {
    const std::array<Index, patterns> phase{y, x, x + y, x / 2 + y / 2};
    return phase.at(std::size_t(kind)) % 2 == 0 ? 1.0 : -1.0;
  });
}

/// [patches, pixels + 2]: an image becomes tokens. Each is a patch's pixels in a line, and then its row and column.
Matrix patches_of(const Matrix& image) {
  Matrix patches(down * across, pixels + 2);
  for (Index row = 0; row < down; ++row) {
    for (Index column = 0; column < across; ++column) {
      const Matrix patch = image.block(row * side, column * side, side, side);
      patches.row(row * across + column) << patch.reshaped().transpose(), double(row), double(column);
    }
  }
  return patches;
}

}  // namespace

int main() {
  heading("The two sequences");
  const Words words{"stripes", "bars", "checks", "tiles"};
  const Matrix text = Matrix::Identity(patterns, patterns);  // [words, text width]
  const Matrix corners{{0, 0}, {2, 3}, {1, 6}};              // of three squares of 2 x 2 patches; there are no tiles
  Matrix image = 0.1 * random_matrix(down * side, across * side, 1);
  for (Index kind = 0; kind < corners.rows(); ++kind) {
    image.block(Index(corners(kind, 0)) * side, Index(corners(kind, 1)) * side, 2 * side, 2 * side) +=
        pattern(kind).replicate(2, 2);
  }
  const Matrix patches = patches_of(image);
  show("the text", text, words);
  picture("the image", image);
  std::cout << "Cut into patches, it is " << patches.rows() << " tokens of width " << patches.cols() << ".\n";

  heading("Queries come from the text; keys and values come from the image");
  // A model learns these. A word asks for its pattern, a key says how much of each pattern a patch holds, and a value
  // says where the patch is.
  const Matrix Wq = 16 * Matrix::Identity(patterns, patterns);
  Matrix Wk = Matrix::Zero(pixels + 2, patterns), Wv = Matrix::Zero(pixels + 2, 2);
  for (Index kind = 0; kind < patterns; ++kind) Wk.col(kind).head(pixels) = pattern(kind).reshaped() / pixels;
  Wv.bottomRows(2).setIdentity();
  const Matrix Q = text * Wq, K = patches * Wk, V = patches * Wv;
  const Matrix weights = softmax(Q * K.transpose() / std::sqrt(Q.cols()));
  const Matrix output = weights * V;
  const Table shapes{"", "rows", "columns", "a row for each"};
  shapes.row("Q", Q.rows(), Q.cols(), "word");
  shapes.row("K", K.rows(), K.cols(), "patch");
  shapes.row("V", V.rows(), V.cols(), "patch");
  shapes.row("weights", weights.rows(), weights.cols(), "word");
  shapes.row("output", output.rows(), output.cols(), "word");

  heading("Each word's row of weights, folded back into the shape of the image");
  for (Index word = 0; word < corners.rows(); ++word) {
    picture(words[std::size_t(word)], weights.row(word).reshaped(across, down).transpose());
  }
  show("output: the row and column of patches at which each word found itself", output, words);
  std::cout << "There are no tiles, but weights must add up. That word spreads them, with at most "
            << weights.row(3).maxCoeff() << " on a patch,\nand is told the middle of the image. ";

  // A sink is one more score in the softmax, with no value.
  const Matrix with_sink = attile::attention_weights(Q, K, {.sinks = {6}});
  std::cout << "A sink gives it somewhere else to look.\n\n";
  show("with a sink: each word's total weight on the image", with_sink.rowwise().sum(), words);

  check("each word that is there finds the middle of its square", same(output.topRows(3), corners.array() + 0.5, 0.01));
  check("with a sink, the absent word alone looks mostly away",
        with_sink.row(3).sum() < 0.5 && with_sink.topRows(3).rowwise().sum().minCoeff() > 0.5);
  check("attile::attention(Q, K, V) is cross-attention too, with no option", same(attile::attention(Q, K, V), output));
}
