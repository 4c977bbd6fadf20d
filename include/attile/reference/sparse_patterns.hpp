// Each sparse pattern as its paper defines it: whether the token at position i sees the one at j.
#pragma once

#include <functional>

#include "attile/variants/sparse.hpp"

namespace attile::reference::formula {

/// One K/V head of one sequence, without its padding.
struct SparseHead {
  Index sequence, kv_head;
  View<const double, 3> q;  ///< [heads of the group, queries, dim]
  View<const double, 2> k;  ///< [tokens, dim]
  Index first_query;        ///< its position
  const Options& options;

  Index tokens() const { return k.shape(0); }
};

/// Causality is applied afterwards.
using Sees = std::function<bool(Index i, Index j)>;

inline bool holds(const std::vector<Index>& list, Index value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

inline Sees sees(const Chunked& p, const SparseHead& /*h*/) {
  return [=](Index i, Index j) { return i / p.size == j / p.size; };
}

/// A1 = {i - l, ..., i} and A2 = {j : (i - j) mod l = 0}
inline Sees sees(const Strided& p, const SparseHead& /*h*/) {
  return [=](Index i, Index j) { return j >= i - p.stride || (i - j) % p.stride == 0; };
}

/// A1 = {j : floor(j / l) = floor(i / l)} and A2 = {j : j mod l is one of the last c}
inline Sees sees(const Fixed& p, const SparseHead& /*h*/) {
  return [=](Index i, Index j) { return j / p.stride == i / p.stride || j % p.stride >= p.stride - p.summary; };
}

inline Sees sees(const Longformer& p, const SparseHead& h) {
  const Index dilation = p.dilations.at(p.dilations.size() == 1 ? 0 : std::size_t(h.kv_head));
  std::vector<Index> global;
  if (!p.global_tokens.empty()) global = p.global_tokens.at(p.global_tokens.size() == 1 ? 0 : std::size_t(h.sequence));
  return [=](Index i, Index j) {
    if (holds(global, i)) return p.rows != Longformer::Rows::local;
    const bool in_window = (i - j) % dilation == 0 && std::abs(i - j) / dilation <= p.radius;
    return p.rows != Longformer::Rows::global && (in_window || holds(global, j));
  };
}

inline Sees sees(const BigBird& p, const SparseHead& h) {
  const Index blocks = (h.tokens() + p.block - 1) / p.block;
  std::vector<std::vector<Index>> random;
  for (Index row = 0; row < blocks; ++row) random.push_back(p.random_blocks(row, h.options.causal ? row : blocks));
  return [=](Index i, Index j) {
    const Index row = i / p.block, column = j / p.block;
    return row < p.global || column < p.global || std::abs(row - column) <= p.radius ||
           holds(random[std::size_t(row)], column);
  };
}

/// A block is seen if fewer than `count` of its rivals have a larger mean score.
inline Sees sees(const TopBlocks& p, const SparseHead& h) {
  const Index blocks = (h.tokens() + p.block - 1) / p.block;
  Tensor<double, 2> scores({blocks, blocks});  // each over its keys; a row's queries are as many throughout
  detail::for_each_index(h.q.shape(), [&](const Shape<3>& at) {
    for (Index j = 0; j < h.tokens(); ++j) {
      const Index keys = std::min(p.block, h.tokens() - j / p.block * p.block);
      scores((h.first_query + at[1]) / p.block, j / p.block) +=
          h.options.scale.value_or(1) * h.q(at) * h.k(j, at[2]) / double(keys);
    }
  });
  return [=, causal = h.options.causal](Index i, Index j) {
    const Index row = i / p.block, column = j / p.block;
    Index better = 0;
    for (Index rival = p.first; rival < (causal ? row : blocks); ++rival) {
      const double lead = scores(row, rival) - scores(row, column);
      if (rival != row && (lead > 0 || (lead == 0 && rival < column))) ++better;
    }
    return column == row || column < p.first || better < p.count;
  };
}

/// Each digit of h(x) is argmax [x R, -x R]. `directions` are the columns of one R after another.
inline Index bucket_of(View<const double, 1> x, View<const float, 2> directions, const std::vector<Index>& sizes) {
  Index bucket = 0, first = 0;
  for (const Index size : sizes) {
    std::vector<double> both(static_cast<std::size_t>(size));
    detail::for_each_index(Shape<2>{size, x.size()}, [&](const Shape<2>& at) {
      both[std::size_t(at[0])] +=
          (at[0] < size / 2 ? 1 : -1) * x(at[1]) * directions(first + at[0] % (size / 2), at[1]);
    });
    bucket = bucket * size + (std::max_element(both.begin(), both.end()) - both.begin());
    first += size / 2;
  }
  return bucket;
}

/// With s the index in the order by bucket, and chunks of m: P_i is the union over the rounds of
/// {j : h(j) = h(i), and floor(s_i / m) - 1 <= floor(s_j / m) <= floor(s_i / m)}.
inline Sees sees(const Lsh& p, const SparseHead& h) {
  const Index n = h.tokens();
  const Tensor<float, 3> directions = p.directions(n, h.k.shape(1));
  Tensor<bool, 2> joined({n, n});
  for (Index round = 0; round < p.rounds; ++round) {
    Tensor<Index, 1> bucket({n}), s({n});
    for (Index i = 0; i < n; ++i) bucket(i) = bucket_of(h.k[i], directions[round], p.hash_sizes(n));
    detail::for_each_index(joined.shape(), [&](const Shape<2>& at) {
      if (std::pair(bucket(at[1]), at[1]) < std::pair(bucket(at[0]), at[0])) ++s(at[0]);
    });
    detail::for_each_index(joined.shape(), [&](const Shape<2>& at) {
      const auto [i, j] = at;
      const Index chunks_back = s(i) / p.chunk - s(j) / p.chunk;
      if (bucket(i) == bucket(j) && (chunks_back == 0 || chunks_back == 1) && (h.options.causal ? j < i : j != i))
        joined(at) = true;
    });
  }
  for (Index i = 0; i < n; ++i) joined(i, i) = std::count(&joined(i, 0), &joined(i, 0) + n, true) == 0;
  return [joined](Index i, Index j) { return joined(i, j); };
}

}  // namespace attile::reference::formula
