// Masks: hiding the future, and hiding padding.
//
// A hidden key's score becomes minus infinity before the softmax. Its weight is then exactly zero, and the weights
// of the visible keys still sum to 1.
#include "lesson.hpp"

namespace {

using Flags = Eigen::ArrayXX<bool>;  // [queries, keys], true where a query may look

Matrix masked_weights(const Matrix& Q, const Matrix& K, const Flags& visible, const Words& words) {
  const Matrix scores = Q * K.transpose() / std::sqrt(Q.cols());
  const Matrix masked = visible.select(scores, -std::numeric_limits<double>::infinity());
  show("masked scores: a row for each query, and a column for each key", masked, words);
  Matrix weights = softmax(masked);
  show("weights", weights, words);
  return weights;
}

}  // namespace

int main() {
  const Index tokens = 5, dim = 4;
  const Matrix Q = random_matrix(tokens, dim, 1), K = random_matrix(tokens, dim, 2), V = random_matrix(tokens, dim, 3);

  heading("Causal: a model that predicts the next token must not see it");
  const Flags not_later = Flags::NullaryExpr(tokens, tokens, [](Index query, Index key) { return key <= query; });
  const Matrix causal = masked_weights(Q, K, not_later, {"the", "cat", "chases", "a", "mouse"}) * V;
  check("{.mask = keep_where(flags)} gives the same",
        same(attile::attention(Q, K, V, {.mask = attile::keep_where(not_later)}), causal));
  check("so does {.causal = true}, which needs no matrix", same(attile::attention(Q, K, V, {.causal = true}), causal));

  // The future never changes the past, so a model can generate one token at a time.
  const Matrix early = attile::attention(Q.topRows(3), K.topRows(3), V.topRows(3), {.causal = true});
  const Matrix newest = attile::attention(Q.bottomRows(1), K, V, {.causal = true});
  check("the early rows are the same without the later tokens", same(early, causal.topRows(3)));
  check("the last query, alone with all the keys, gives the last row", same(newest, causal.bottomRows(1)));

  heading("Padding: a short sequence is filled up to the length of its batch, and the filling must not count");
  const Index length = 3;
  const Flags real = Flags::NullaryExpr(tokens, tokens, [&](Index /*query*/, Index key) { return key < length; });
  const Matrix padded = masked_weights(Q, K, real, {"the", "cat", "sleeps", "<pad>", "<pad>"}) * V;
  std::cout << "No query sees the padding. Its own rows are still worked out, and mean nothing.\n\n";
  check("it is as if the padding were not there",
        same(attile::attention(Q, K.topRows(length), V.topRows(length)), padded));
  check("{.key_lengths = {length}} gives the same",
        same(attile::attention(Q, K, V, {.key_lengths = {length}}), padded));

  // Libraries disagree on what true means, so each helper says it.
  const Eigen::ArrayXi attention_mask{{1, 1, 1, 0, 0}};  // from a Hugging Face tokenizer
  check("so does real_keys(attention_mask)",
        same(attile::attention(Q, K, V, {.mask = attile::real_keys(attention_mask)}), padded));
  check("and key_padding(is_padding), as in PyTorch",
        same(attile::attention(Q, K, V, {.mask = attile::key_padding(attention_mask == 0)}), padded));

  // By hand, a weight of zero times NaN would be NaN. In attile, hidden means absent.
  Matrix junk = V;
  junk.bottomRows(tokens - length).fill(std::numeric_limits<double>::quiet_NaN());
  check("even NaN in the padding changes nothing",
        same(attile::attention(Q, K, junk, {.key_lengths = {length}}), padded));
}
