// Multi-head attention: split, attend, concatenate, project.
//
// One head gives each token one set of weights. Cutting the width into heads gives it several, so that it can look
// at different tokens for different reasons, with the same parameters and the same number of multiplications.
#include "lesson.hpp"

namespace {

/// Q is [tokens, heads * dim]. K and V may have fewer heads, each shared by a group of neighbouring query heads.
Matrix by_hand(const Matrix& Q, const Matrix& K, const Matrix& V, Index dim) {
  const Index heads = Q.cols() / dim, group = Q.cols() / K.cols();
  Matrix joined(Q.rows(), Q.cols());
  for (Index head = 0; head < heads; ++head) {
    const Index own = head * dim, shared = head / group * dim;
    joined.middleCols(own, dim) =
        attile::attention(Q.middleCols(own, dim), K.middleCols(shared, dim), V.middleCols(shared, dim));
  }
  return joined;
}

/// The same in one call. Splitting copies nothing: it sees [tokens, heads * dim] as [heads, tokens, dim].
Matrix by_library(const Matrix& Q, const Matrix& K, const Matrix& V, Index dim) {
  const auto split = [&](const Matrix& x) { return attile::split_heads(x, x.cols() / dim); };
  return attile::to_matrix(attile::concat_heads(attile::attention(split(Q), split(K), split(V))));
}

}  // namespace

int main() {
  const Index tokens = 4, width = 8, heads = 2, dim = width / heads;
  const Matrix X = random_matrix(tokens, width, 1);
  const Matrix Q = X * random_projection(width, 2), K = X * random_projection(width, 3);
  const Matrix V = X * random_projection(width, 4), Wo = random_projection(width, 5);

  heading("Split: each head takes its own columns of Q, K and V");
  const auto q = attile::split_heads(Q, heads), k = attile::split_heads(K, heads);  // [heads, tokens, dim]
  show("Q", Q);
  for (Index head = 0; head < heads; ++head) show("Q of head " + std::to_string(head), attile::to_matrix(q[head]));

  heading("Attend: so each head has its own weights");
  const auto weights = attile::attention_weights(q, k);  // [heads, tokens, tokens]
  for (Index head = 0; head < heads; ++head) show("weights of head " + std::to_string(head), weights[head].matrix());

  heading("Concatenate, and project, which lets the heads' findings mix");
  const Matrix joined = by_hand(Q, K, V, dim);
  show("the heads' outputs, side by side", joined);
  show("output = that times Wo", joined * Wo);
  check("split_heads, attention and concat_heads give the same", same(by_library(Q, K, V, dim), joined));

  heading("More heads are narrower heads: more patterns, each from a rougher comparison, for the same products");
  const Table table{"heads", "dim", "weights", "multiplications in Q K^T", "the first token's choice in each head"};
  for (Index count = 1; count <= width; count *= 2) {
    const auto each = attile::attention_weights(attile::split_heads(Q, count), attile::split_heads(K, count));
    std::string choices;
    for (Index head = 0, token = 0; head < count; ++head) {
      each[head][0].array().maxCoeff(&token);
      choices += ' ' + std::to_string(token);
    }
    table.row(count, width / count, each.size(), each.size() * (width / count), choices);
  }

  heading("Grouped heads: a model that generates keeps every past K and V, and sharing them shrinks that cache");
  const Table groups{"query heads", "K/V heads", "numbers kept"};
  const Index narrow = 2;
  bool agrees = true;
  for (Index shared = width / narrow; shared >= 1; shared /= 2) {
    const Matrix keys = K.leftCols(shared * narrow), values = V.leftCols(shared * narrow);
    groups.row(width / narrow, shared, keys.size() + values.size());
    agrees &= same(by_library(Q, keys, values, narrow), by_hand(Q, keys, values, narrow));
  }
  std::cout << '\n';
  check("given fewer heads of K and V, attile::attention shares them in the same way", agrees);
}
