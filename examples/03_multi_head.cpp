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
  const auto projection = [&](std::uint64_t seed) -> Matrix {
    return random_matrix(width, width, seed) / std::sqrt(width);
  };
  const Matrix X = random_matrix(tokens, width, 1);
  const Matrix Q = X * projection(2), K = X * projection(3), V = X * projection(4), Wo = projection(5);

  // 1. Split, and 2. attend: each head has its own columns, and so its own weights.
  const auto weights = attile::attention_weights(attile::split_heads(Q, heads), attile::split_heads(K, heads));
  for (Index head = 0; head < heads; ++head)
    show("the weights of head " + std::to_string(head), weights[head].matrix());

  // 3. Concatenate, and 4. project, which lets the heads' findings mix.
  const Matrix joined = by_hand(Q, K, V, dim);
  show("the heads' outputs, side by side", joined);
  show("output = joined Wo", joined * Wo);
  check("split_heads, attention and concat_heads give the same", same(by_library(Q, K, V, dim), joined));

  // More heads are narrower heads: more patterns, each from a rougher comparison.
  std::cout << "heads  dim  multiplications in Q K^T  the token that token 0 looks at most, in each head\n";
  for (Index count = 1; count <= width; count *= 2) {
    const auto each = attile::attention_weights(attile::split_heads(Q, count), attile::split_heads(K, count));
    std::cout << std::setw(5) << count << std::setw(5) << width / count << std::setw(26)
              << each.size() * (width / count) << ' ';
    for (Index head = 0, token = 0; head < count; ++head) {
      each[head][0].array().maxCoeff(&token);
      std::cout << ' ' << token;
    }
    std::cout << '\n';
  }

  // Grouped heads: a generating model must keep every past K and V, and sharing them shrinks that cache.
  const Index narrow = 2;
  std::cout << '\n';
  for (Index shared = width / narrow; shared >= 1; shared /= 2) {
    const Matrix k = K.leftCols(shared * narrow), v = V.leftCols(shared * narrow);
    std::cout << width / narrow << " query heads on " << shared << " of K and V: the cache holds "
              << k.size() + v.size() << " numbers\n";
    check("attention shares them the same way", same(by_library(Q, k, v, narrow), by_hand(Q, k, v, narrow)));
  }
}
