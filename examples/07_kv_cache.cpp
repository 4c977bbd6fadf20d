// The KV cache: generating a token without redoing the past.
//
// Under a causal mask, a new token changes no earlier row. So keep every key and value, and work out only the newest
// query's row: step t then costs t scores in place of t * t / 2, and n steps cost O(n^2) in place of O(n^3).
#include "lesson.hpp"

namespace {

/// The newest row of attention, from one query and all the keys and values so far.
Matrix newest_row(const Matrix& query, const Matrix& K, const Matrix& V) {
  return softmax(query * K.transpose() / std::sqrt(K.cols())) * V;  // [1, t] x [t, dim]
}

/// A cache holds floats or smaller, so it agrees with doubles only to rounding.
bool near(const Eigen::MatrixXf& a, const Matrix& b) { return same(a.cast<double>(), b, 1e-5); }

}  // namespace

int main() {
  const Index tokens = 12, dim = 64, last = tokens - 1;
  const Matrix Q = random_matrix(tokens, dim, 1), K = random_matrix(tokens, dim, 2), V = random_matrix(tokens, dim, 3);
  const Eigen::MatrixXf queries = Q.cast<float>();

  heading("By hand: the cache is K and V, one row longer at each step");
  const Table work{"tokens", "numbers kept", "scores so far", "if each step began again"};
  Matrix by_hand(tokens, dim);
  Index scores_with = 0, scores_without = 0;
  for (Index t = 0; t < tokens; ++t) {
    by_hand.row(t) = newest_row(Q.row(t), K.topRows(t + 1), V.topRows(t + 1));
    scores_with += t + 1;
    scores_without += (t + 1) * (t + 2) / 2;
    work.row(t + 1, 2 * (t + 1) * dim, scores_with, scores_without);
  }
  std::cout << '\n';
  check("one row a step is causal attention over all the tokens",
        same(attile::attention(Q, K, V, {.causal = true}), by_hand));

  // Append the step's key and value, then attend with its query.
  const auto generate = [&](attile::KVCache& cache, attile::SequenceId id) {
    Eigen::MatrixXf out(tokens, dim);
    for (Index t = 0; t < tokens; ++t) {
      cache.append(id, K.middleRows(t, 1), V.middleRows(t, 1));
      out.row(t) = attile::attention(queries.middleRows(t, 1), cache, id);
    }
    return out;
  };

  heading("Pages: a KVCache grows a page at a time, so nothing in it ever moves, and sequences can share pages");
  attile::KVCache cache({.kv_heads = 1, .dim = dim, .page_tokens = 4});
  const Table book{"after", "tokens", "pages"};
  const auto pages_after = [&](std::string_view step) {
    Index held = 0;
    for (const attile::SequenceId id : cache.sequences()) held += cache.length(id);
    const Index pages = cache.bytes_in_use() / cache.page_bytes();
    book.row(step, held, pages);
    return pages;
  };
  const attile::SequenceId story = cache.add_sequence();
  const Eigen::MatrixXf rows = generate(cache, story);
  const Index alone = pages_after("a story");
  const attile::SequenceId other = cache.fork(story);
  const Index forked = pages_after("a fork");
  cache.truncate(other, last);
  cache.append(other, -K.bottomRows(1), -V.bottomRows(1));
  const Index changed = pages_after("a new end");
  std::cout << '\n';
  check("a KVCache gives the same rows", near(rows, by_hand));
  check("a fork copies nothing, and a new end copies the last page alone", forked == alone && changed == alone + 1);
  check("the story is as it was", near(attile::attention(queries.bottomRows(1), cache, story), by_hand.row(last)));

  heading("Less memory: forget old tokens, or keep fewer bits");
  const attile::Window window = attile::Window::last(4);
  const Table savings{"cache", "bytes", "change in the output"};
  const auto try_cache = [&](std::string_view name, const attile::CacheOptions& options) {
    attile::KVCache other_cache(options);
    Matrix out = generate(other_cache, other_cache.add_sequence()).cast<double>();
    savings.row(name, other_cache.bytes_in_use(), (out - by_hand).norm() / by_hand.norm());
    return out;
  };
  try_cache("float", {.kv_heads = 1, .dim = dim, .page_tokens = 4});
  try_cache("bfloat16", {.kv_heads = 1, .dim = dim, .storage = attile::Storage::bfloat16, .page_tokens = 4});
  const Matrix small =
      try_cache("int8", {.kv_heads = 1, .dim = dim, .storage = attile::Storage::int8, .page_tokens = 4});
  const Matrix sliding = try_cache("sliding", {.kv_heads = 1, .dim = dim, .window = window, .page_tokens = 4});
  std::cout << '\n';
  check("fewer bits change the output a little", same(small, by_hand, 0.01));
  check("a sliding cache is another model: it gives windowed attention",
        same(sliding, attile::attention(Q, K, V, {.window = window}), 1e-5));
}
