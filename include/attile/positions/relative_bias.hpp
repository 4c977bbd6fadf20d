// T5's relative bias: a learned number for each head and bucket of distances, added to the scores.
#pragma once

#include <cmath>
#include <optional>

#include "attile/positions/positions.hpp"

namespace attile {

struct RelativeBiasOptions {
  /// Keys after the query get half the buckets (an encoder), or all share bucket 0 (a decoder).
  bool bidirectional = true;
  /// Distances from here on share the last bucket.
  Index max_distance = 128;
  /// The position of query 0. By default, as in attention, the last query sits at the last key.
  std::optional<Index> query_offset = {};
};

/// The bucket of `relative`, the key's position minus the query's. Half of a side's buckets hold one distance each,
/// and the rest widen geometrically up to max_distance.
inline Index relative_bucket(Index relative, Index buckets, const RelativeBiasOptions& options = {}) {
  const Index side = options.bidirectional ? buckets / 2 : buckets;
  const Index exact = side / 2;
  if (exact < 1 || options.max_distance <= exact) {
    detail::fail("relative_bucket",
                 {buckets, " buckets leave ", exact, " for single distances, which must be at least ",
                  "1 and below max_distance ", options.max_distance});
  }
  relative = std::clamp(relative, -options.max_distance, options.bidirectional ? options.max_distance : 0);
  const Index first = relative > 0 ? side : 0;
  const Index distance = std::abs(relative);
  if (distance < exact) return first + distance;
  const auto octaves = [&](Index to) { return std::log2(static_cast<double>(to) / static_cast<double>(exact)); };
  const double wide = octaves(distance) / octaves(options.max_distance) * static_cast<double>(side - exact);
  return first + std::min(exact + static_cast<Index>(wide + 1e-9), side - 1);  // an exact edge must not round down
}

/// A [1, heads, queries, keys] bias that stores one number for each diagonal. Name it, and set Options::bias to it.
template <Element T>
class RelativeBias {
 public:
  /// Zeros, such as attention_backward takes for the bias's gradient.
  RelativeBias(Index heads, Index queries, Index keys) : shape_{1, heads, queries, keys} {
    detail::checked_size("relative_bias", shape_);
    diagonals_ = Tensor<T, 2>({heads, queries + keys});
  }
  RelativeBias(const View<const T, 2>& table, Index queries, Index keys, const RelativeBiasOptions& options)
      : RelativeBias(table.shape(1), queries, keys) {
    for_each_diagonal("relative_bias", table.shape(0), options, [&](Index head, Index diagonal, Index bucket) {
      diagonals_(head, diagonal) = table(bucket, head);
    });
  }

  /// For a bias's gradient: that of the [buckets, heads] table from which these options made the bias.
  Tensor<T, 2> summed_by_bucket(Index buckets, const RelativeBiasOptions& options = {}) const {
    Tensor<double, 2> sums({buckets, shape_[1]});
    for_each_diagonal("RelativeBias::summed_by_bucket", buckets, options,
                      [&](Index head, Index diagonal, Index bucket) {
                        sums(bucket, head) += element_cast<double>(diagonals_(head, diagonal));
                      });
    return sums.template cast<T>();
  }

  /// Element (head, i, j) is diagonal queries - i + j.
  View<const T, 4> view() const& { return seen_from(diagonals_.data()); }
  View<T, 4> view() & { return seen_from(diagonals_.data()); }
  void view() const&& = delete;

 private:
  template <class Visit>
  void for_each_diagonal(const char* function, Index buckets, const RelativeBiasOptions& options,
                         const Visit& visit) const {
    const auto [batch, heads, queries, keys] = shape_;
    const Index offset = options.query_offset.value_or(std::max<Index>(keys - queries, 0));
    if (offset < -detail::TokenPositions::limit || offset > detail::TokenPositions::limit) {
      detail::fail(function, {"query_offset ", offset, " is past the limit of ", detail::TokenPositions::limit});
    }
    for (Index diagonal = 0; diagonal < queries + keys; ++diagonal) {
      const Index bucket = relative_bucket(diagonal - queries - offset, buckets, options);
      for (Index head = 0; head < heads; ++head) visit(head, diagonal, bucket);
    }
  }

  template <class Number>
  View<Number, 4> seen_from(Number* data) const {
    return {data + (diagonals_.empty() ? 0 : shape_[2]), shape_, {0, diagonals_.stride(0), -1, 1}};
  }

  Shape<4> shape_;
  Tensor<T, 2> diagonals_;  // [heads, queries + keys]
};

template <Element T>
View<const T, 4> view_of(const RelativeBias<T>& bias) {
  return bias.view();
}
template <Element T>
void view_of(const RelativeBias<T>&& temporary) = delete;

/// `table` is [buckets, heads], as in a T5 checkpoint.
template <Array Table>
RelativeBias<ScalarOf<Table>> relative_bias(const Table& table, Index queries, Index keys,
                                            const RelativeBiasOptions& options = {}) {
  static_assert(rank_of<Table> == 2, "attile::relative_bias: table must be [buckets, heads]");
  const detail::Input<Table> input(table);
  return {input.view(), queries, keys, options};
}

}  // namespace attile
