// The KV cache: generating a token without redoing the past.
//
// Under a causal mask, a new token changes no earlier row. So keep every key and value, and work out only the newest
// query's row: step t then costs t scores in place of t * t / 2, and n steps cost O(n^2) in place of O(n^3).
#include "lesson.hpp"

namespace {

/// The newest row of attention, from one query and all the keys and values so far.
Matrix newest_row(const Matrix& query, const Matrix& K, const Matrix& V) {
  const Matrix terms = (query * K.transpose() / std::sqrt(K.cols())).array().exp();
  return terms / terms.sum() * V;
}

/// A cache holds floats or smaller, so it agrees with doubles only to rounding.
bool near(const Eigen::MatrixXf& a, const Matrix& b, double error = 1e-5) {
  return a.cast<double>().isApprox(b, error);
}

}  // namespace

int main() {
  const Index tokens = 12, dim = 8, last = tokens - 1;
  const Matrix Q = random_matrix(tokens, dim, 1), K = random_matrix(tokens, dim, 2), V = random_matrix(tokens, dim, 3);
  const Eigen::MatrixXf queries = Q.cast<float>();

  std::cout << "BY HAND: the cache is K and V, one row longer at each step.\n\n";
  Matrix by_hand(tokens, dim);
  Index scores_with = 0, scores_without = 0;
  for (Index t = 0; t < tokens; ++t) {
    by_hand.row(t) = newest_row(Q.row(t), K.topRows(t + 1), V.topRows(t + 1));
    scores_with += t + 1;
    scores_without += (t + 1) * (t + 2) / 2;
  }
  show("one row a step", by_hand);
  std::cout << "That took " << scores_with << " scores. Starting again at each step takes " << scores_without << ".\n";
  check("it is causal attention over all the tokens", same(attile::attention(Q, K, V, {.causal = true}), by_hand));

  // Append the step's key and value, then attend with its query.
  const auto generate = [&](attile::KVCache& cache, attile::SequenceId id) {
    Eigen::MatrixXf out(tokens, dim);
    for (Index t = 0; t < tokens; ++t) {
      cache.append(id, K.middleRows(t, 1), V.middleRows(t, 1));
      out.row(t) = attile::attention(queries.middleRows(t, 1), cache, id);
    }
    return out;
  };

  std::cout << "PAGES: a KVCache grows a page at a time, here of 4 tokens, so nothing in it ever moves.\n\n";
  attile::KVCache cache({.kv_heads = 1, .dim = dim, .page_tokens = 4});
  const attile::SequenceId story = cache.add_sequence();
  check("a KVCache gives the same rows", near(generate(cache, story), by_hand));

  // A fork shares its parent's pages, until one of the two writes to a page.
  const attile::SequenceId other_ending = cache.fork(story);
  check("a fork adds no page to the 3", cache.bytes_in_use() == 3 * cache.page_bytes());
  cache.truncate(other_ending, last);
  cache.append(other_ending, -K.bottomRows(1), -V.bottomRows(1));
  check("changing its last token copies one", cache.bytes_in_use() == 4 * cache.page_bytes());
  check("and the parent is as it was", near(attile::attention(queries.bottomRows(1), cache, story), by_hand.row(last)));

  std::cout << "LESS MEMORY: forget old tokens, or keep fewer bits.\n\n";
  const attile::Window window = attile::Window::last(4);
  attile::KVCache sliding({.kv_heads = 1, .dim = dim, .window = window, .page_tokens = 4});
  check("a sliding cache gives windowed attention",
        near(generate(sliding, sliding.add_sequence()), attile::attention(Q, K, V, {.window = window})));
  check("and has kept only the last page", sliding.bytes_in_use() == sliding.page_bytes());

  attile::KVCache small({.kv_heads = 1, .dim = dim, .storage = attile::Storage::int8});
  check("8 bits a number is right to 1%", near(generate(small, small.add_sequence()), by_hand, 0.01));
}
