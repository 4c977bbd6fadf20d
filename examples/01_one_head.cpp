// One head of attention, by hand:  softmax(Q K^T / sqrt(d)) V.
//
// Each word asks a question (its query), offers a label (its key) and carries a message (its value). It leaves with
// a mix of the messages, weighted by how well each label answers its question.
#include "lesson.hpp"

int main() {
  // A model learns X and the three W. These are chosen to be easy to follow.
  heading("The input: a row of numbers for each word");
  const Words words{"cat", "chases", "mouse"};
  const Matrix X{
      {1, 0, 1, 0},
      {0, 1, 0, 0},
      {1, 0, 0, 1},
  };
  show("X: its columns mean noun, verb, big and small", X, words);

  heading("Project: give each word a query, a key and a value");
  const Words features{"noun", "verb", "big", "small"};
  const Matrix Wq{{0, 4, 0, 0}, {4, 0, 2, 0}, {0, 0, 0, 0}, {0, 0, 0, 0}};
  const Matrix Wk = Matrix::Identity(4, 4);
  const Matrix Wv = Eigen::Vector4d(1, 1, 2, 2).asDiagonal();
  show("Wq: a noun asks for a verb, and a verb for a noun, best of all a big one", Wq, features);
  show("Wk: a word's label is what it is", Wk, features);
  show("Wv: its message stresses size", Wv, features);
  const Matrix Q = X * Wq, K = X * Wk, V = X * Wv;  // [words, 4] x [4, d] -> [words, d]
  show("Q = X Wq", Q, words);
  show("K = X Wk", K, words);
  show("V = X Wv", V, words);

  heading("Compare every query with every key");
  const Matrix products = Q * K.transpose();  // [words, d] x [d, words] -> [words, words]
  show("Q K^T: how well cat, chases and mouse answer each row's question", products, words);
  const Matrix scores = products / std::sqrt(Q.cols());  // the next example shows why
  show("scores = Q K^T / sqrt(d)", scores, words);

  heading("Softmax: turn each row into shares of a whole");
  Matrix weights = scores.array().exp();
  show("exp(scores)", weights, words);
  for (auto row : weights.rowwise()) row /= row.sum();
  show("weights = each row over its sum", weights, words);

  heading("Mix the values by those shares");
  const Matrix output = weights * V;  // [words, words] x [words, d] -> [words, d]
  show("output = weights V", output, words);
  std::cout << "\"chases\" came in with no size. It gave " << weights(1, 0) << " of its attention to \"cat\", "
            << "and leaves with " << output(1, 2) << " of big and " << output(1, 3) << " of small.\n\n";

  check("\"chases\" looks most at \"cat\"", weights(1, 0) > std::max(weights(1, 1), weights(1, 2)));
  check("attile::attention_weights(Q, K) gives the same weights", same(attile::attention_weights(Q, K), weights));
  check("attile::attention(Q, K, V) gives the same output", same(attile::attention(Q, K, V), output));
}
