// Random sparse calls, for tests against the twins.
#pragma once

#include <variant>

#include "attile/reference/sparse.hpp"

namespace attile::test {

/// Any of some patterns, so that each call is compiled once for all of them.
template <class... Patterns>
struct OneOf {
  std::variant<Patterns...> pattern;

  friend void check_pattern(const OneOf& one, const detail::sparse::Call& call) {
    std::visit([&](const auto& p) { detail::sparse::check_pattern(p, call); }, one.pattern);
  }
  friend detail::sparse::Parts parts_of(const OneOf& one, const detail::sparse::Sequence& sequence) {
    return std::visit([&](const auto& p) { return detail::sparse::parts_of(p, sequence); }, one.pattern);
  }
};
using AnyPattern = OneOf<Longformer, Strided, Fixed, BigBird, Chunked, TopBlocks, Lsh>;

inline constexpr Index fixed_patterns = 5;  // the first of those
inline constexpr Index all_patterns = 7;

struct SparseCase {
  AnyPattern any;
  Tensor<double, 4> q, k, v;
  Options options;

  /// The options under which dense attention is the twin.
  Options dense_options() const {
    return std::visit([&](const auto& p) { return reference::with_pattern(q, k, p, options); }, any.pattern);
  }
};

class SparseCases {
 public:
  explicit SparseCases(Index seed) : random_(static_cast<std::uint64_t>(seed)) {}

  /// With the pattern of this index. Its numbers are exact in every element type.
  SparseCase draw(Index kind, bool may_have_rule) {
    const bool is_lsh = kind == all_patterns - 1;
    const Index batch = from(1, 2), kv_heads = from(1, 2), heads = kv_heads * from(1, 2), dim = from(3, 20);
    const Index keys = one_in(4) ? from(1, 12) : from(13, 140);
    const Index queries = is_lsh || !one_in(3) ? keys : from(1, keys + 2);
    SparseCase c{pattern(kind, batch, kv_heads, keys),
                 numbers({batch, heads, queries, dim}),
                 numbers({batch, kv_heads, keys, dim}),
                 numbers({batch, kv_heads, keys, from(1, 18)}),
                 {}};
    Options& o = c.options;
    o.causal = kind == 1 || kind == 2 || one_in(2);
    if (one_in(4)) o.scale = one_in(2) ? 0.5 : -0.25;
    if (one_in(5)) o.softcap = 2;
    if (one_in(4)) o.sinks = each_head(heads, 1);
    if (may_have_rule && one_in(6))
      o.score_rule = [](auto s, int b, int h, int i, int j) { return s + float((b + 2 * h + 3 * i + 5 * j) % 7) / 4; };
    if (batch == 1 && queries == keys && one_in(3)) {
      o.packed = true;
      o.key_lengths = {keys / 3, 0, keys / 2};
      return c;
    }
    draw_lengths(o, batch, queries, keys, is_lsh);
    if (is_lsh) return c;
    const auto pairs = [&] { return numbers({one_or(batch), one_or(heads), one_or(queries), one_or(keys)}); };
    if (one_in(5)) o.alibi_slopes = each_head(heads, 1.0F / 16);
    if (one_in(5)) o.bias = pairs();
    if (one_in(5)) {
      const Tensor<double, 4> draws = pairs();
      Tensor<bool, 4> mask(draws.shape());
      std::transform(draws.begin(), draws.end(), mask.begin(), [](double draw) { return draw > -1; });
      o.mask = std::move(mask);
    }
    return c;
  }

  Tensor<double, 4> numbers(const Shape<4>& shape) {
    Tensor<double, 4> x = randn<double>(shape, random_.bits());
    for (double& number : x) number = std::round(std::clamp(number, -3.9, 3.9) * 64) / 64;
    return x;
  }

 private:
  Index from(Index low, Index high) { return low + Index(random_.bits() % static_cast<std::uint64_t>(high - low + 1)); }
  bool one_in(Index count) { return from(1, count) == 1; }
  Index one_or(Index size) { return one_in(2) ? 1 : size; }
  /// Mostly small, and at times past the end.
  Index size(Index keys) { return one_in(4) ? from(1, keys + 3) : from(1, 12); }

  std::vector<Index> list(Index count, Index low, Index high) {
    std::vector<Index> values(static_cast<std::size_t>(count));
    for (Index& value : values) value = from(low, high);
    return values;
  }
  std::vector<float> each_head(Index heads, float unit) {
    std::vector<float> values;
    for (const Index value : list(heads, 0, 3)) values.push_back(float(value) * unit);
    return values;
  }

  void draw_lengths(Options& o, Index batch, Index queries, Index keys, bool needs_every_query) {
    if (one_in(2)) o.key_lengths = list(batch, keys / 2, keys);
    if (one_in(3)) o.key_starts = list(batch, 0, keys / 2);
    if (needs_every_query) return;
    if (one_in(4)) o.query_lengths = list(batch, 0, queries);
    if (one_in(5)) o.query_offsets = list(batch, -5, keys);
  }

  AnyPattern pattern(Index kind, Index batch, Index kv_heads, Index keys) {
    const Index stride = size(keys);
    switch (kind) {
      case 0: {
        Longformer p{
            stride - 1, list(one_or(kv_heads), 1, one_in(3) ? 1 : 4), {}, Longformer::Rows(one_in(2) ? 0 : from(1, 2))};
        for (Index lists = one_in(5) ? 0 : one_or(batch); lists > 0; --lists)
          p.global_tokens.push_back(list(one_in(3) ? 100 : from(0, 5), 0, one_in(3) ? 2 : keys + 2));
        return {p};
      }
      case 1: return {Strided{stride}};
      case 2: return {Fixed{stride, from(0, stride)}};
      case 3: return {BigBird{stride, from(0, 2), from(0, 2), from(0, 3), random_.bits()}};
      case 4: return {Chunked{stride}};
      case 5: return {TopBlocks{stride + 3, from(0, 4), from(0, 2)}};
      default: return {Lsh{from(1, 4), stride, one_in(2) ? 0 : Index{1} << from(1, 8), random_.bits()}};
    }
  }

  detail::Random random_;
};

}  // namespace attile::test
