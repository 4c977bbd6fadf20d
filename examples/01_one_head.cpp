// One head of attention, by hand:  softmax(Q K^T / sqrt(d)) V.
//
// Each word asks a question (its query), offers a label (its key) and carries a message (its value). It leaves with
// a mix of the messages, weighted by how well each label answers its question.
#include "lesson.hpp"

int main() {
  // A row for each word. A model learns X and the three W; these are chosen to be easy to follow.
  const Matrix X{
      // noun verb big small
      {1, 0, 1, 0},  // cat
      {0, 1, 0, 0},  // chases
      {1, 0, 0, 1},  // mouse
  };
  // Nouns ask for a verb, and verbs for a noun, best of all a big one.
  const Matrix Wq{{0, 4, 0, 0}, {4, 0, 2, 0}, {0, 0, 0, 0}, {0, 0, 0, 0}};
  // Each word's label is what it is.
  const Matrix Wk = Matrix::Identity(4, 4);
  // The message stresses size.
  const Matrix Wv = Eigen::Vector4d(1, 1, 2, 2).asDiagonal();
  show("X: cat, chases, mouse", X);
  show("Wq", Wq);
  show("Wk", Wk);
  show("Wv", Wv);

  // 1. Project: [words, 4] x [4, d] -> [words, d].
  const Matrix Q = X * Wq, K = X * Wk, V = X * Wv;
  show("Q = X Wq", Q);
  show("K = X Wk", K);
  show("V = X Wv", V);

  // 2. Compare every query with every key: [words, d] x [d, words] -> [words, words].
  const Matrix products = Q * K.transpose();
  show("Q K^T: row i is how well each word answers word i", products);

  // 3. Scale. The next example shows why.
  const Matrix scores = products / std::sqrt(Q.cols());
  show("scores = Q K^T / sqrt(d)", scores);

  // 4. Softmax: make each row positive, with a sum of 1.
  Matrix weights = scores.array().exp();
  for (auto row : weights.rowwise()) row /= row.sum();
  show("weights = softmax(scores)", weights);

  // 5. Mix the values: [words, words] x [words, d] -> [words, d].
  const Matrix output = weights * V;
  show("output = weights V", output);

  Index favourite = 0;
  weights.row(1).maxCoeff(&favourite);
  check("\"chases\" looks most at \"cat\"", favourite == 0);
  check("attile::attention_weights(Q, K) gives the same weights", same(attile::attention_weights(Q, K), weights));
  check("attile::attention(Q, K, V) gives the same output", same(attile::attention(Q, K, V), output));
}
