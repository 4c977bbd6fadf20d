// Draws a problem from a seed: its shapes, its layouts and a combination of all the options.
#pragma once

#include "attile/reference/sequence.hpp"
#include "attile/tensor/random.hpp"
#include "problem.hpp"

namespace attile::test {

class Generator {
 public:
  explicit Generator(std::uint64_t seed) : random_(seed) {}

  Problem problem(const Format& format) {
    Sizes sizes{.batch = between(1, 3), .kv_heads = between(1, 2)};
    sizes.heads = sizes.kv_heads * one_of<Index>({1, 1, 2, 3, 7});
    const Index most_rows = one_of<Index>({4, 14, 60, 220});
    sizes.queries = between(1, detail::ceil_div(most_rows * sizes.kv_heads, sizes.heads));
    sizes.keys = between(1, one_of<Index>({8, 70, 200, most_rows < 20 ? 1400 : 300}));
    sizes.dim = chance(0.3) ? one_of<Index>({16, 32, 64}) : between(1, 40);
    sizes.value_dim = chance(0.5) ? sizes.dim : between(1, 40);
    const bool packed = chance(0.2);
    Problem p(
        format,
        {packed ? 1 : sizes.batch, sizes.heads, sizes.kv_heads, sizes.queries, sizes.keys, sizes.dim, sizes.value_dim},
        {}, random_.bits());
    for (Layout* input : {&p.q_layout, &p.k_layout, &p.v_layout}) *input = layout(true);
    p.out_layout = layout(false);

    density_ = one_of({0.1, 0.3, 0.7});
    const Shape<4> pairs = choose_lengths(p, packed, sizes.batch);
    choose_pattern(p, pairs);
    choose_scores(p, pairs);
    return p;
  }

  /// Up to three places to cut the keys, past those that a window keeps. Slices may be empty.
  std::vector<Index> cuts(const Problem& p) {
    Index lowest = 0;
    if (p.options.window.first() > 0) {
      for (const Index start : p.options.key_starts) lowest = std::max(lowest, start);
      lowest = std::min(p.sizes.keys, lowest + p.options.window.first());
    }
    std::vector<Index> places = several(between(1, 3), lowest, p.sizes.keys);
    std::sort(places.begin(), places.end());
    return places;
  }

  Layout layout(bool may_repeat) {
    Layout result{.touches_end = chance(0.5)};
    if (chance(0.4)) return result;
    result.order = one_of<Shape<4>>({{0, 1, 2, 3}, {0, 2, 1, 3}, {2, 0, 1, 3}, {0, 1, 3, 2}, {3, 2, 1, 0}});
    for (Index& gap : result.gaps) gap = chance(0.2) ? between(1, 3) : 0;
    for (Index& sign : result.signs) sign = chance(0.8) ? 1 : one_of<Index>({-1, -1, may_repeat ? 0 : -1});
    return result;
  }

  const std::string& chosen() const { return chosen_; }

 private:
  Index between(Index low, Index high) { return low + Index(random_.bits() % std::uint64_t(high - low + 1)); }
  bool chance(double probability) { return random_.uniform() < probability; }
  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[between(0, Index(values.size()) - 1)];
  }
  std::vector<Index> several(Index count, Index low, Index high) {
    std::vector<Index> values(static_cast<std::size_t>(count));
    for (Index& value : values) value = between(low, high);
    return values;
  }
  std::vector<float> for_each_head(const Problem& p, double low, double high) {
    const auto values = uniform<float>({p.sizes.heads}, random_.bits(), low, high);
    return {values.begin(), values.end()};
  }
  bool uses(const char* option) {
    if (!chance(density_)) return false;
    chosen_.append(" ").append(option);
    return true;
  }

  Shape<4> broadcastable(Shape<4> shape) {
    for (std::size_t axis = 0; axis < 4; ++axis) {
      if (chance(axis < 2 ? 0.5 : 0.15)) shape[axis] = 1;
    }
    return shape;
  }

  /// Scattered, or a band with whole tiles hidden and visible.
  Tensor<bool, 4> mask(const Shape<4>& shape) {
    const double share = one_of({0.05, 0.5, 0.98});
    if (chance(0.5)) return mask_from(shape, [&](Index, Index, Index, Index) { return chance(share); });
    const Index first = between(-shape[2], shape[3] / 2), width = between(1, 2 * shape[3] + 1);
    return mask_from(
        shape, [&](Index b, Index h, Index i, Index j) { return j - i - b >= first && j - i + h < first + width; });
  }

  /// Returns the shape of the weights.
  Shape<4> choose_lengths(Problem& p, bool packed, Index sequences) {
    Options& o = p.options;
    const Index queries = p.sizes.queries, keys = p.sizes.keys;
    o.packed = packed;
    if (packed) {
      chosen_ += " packed";
      o.key_lengths = several(sequences, 0, keys / sequences);
      o.query_lengths = several(sequences, 0, queries / sequences);
      if (chance(0.3)) {
        o.key_lengths = o.query_lengths = several(sequences, 0, std::min(queries, keys) / sequences);
        (chance(0.5) ? o.key_lengths : o.query_lengths).clear();
      }
    } else {
      if (uses("key_lengths")) o.key_lengths = several(sequences, chance(0.8) ? keys / 2 : 0, keys);
      if (uses("query_lengths")) o.query_lengths = several(sequences, 0, queries);
    }
    const bool left_padded = uses("key_starts");
    Shape<4> pairs{sequences, p.sizes.heads, packed ? 0 : queries, packed ? 0 : keys};
    for (const auto& s : reference::formula::sequences_of(p.q.shape(), p.k.shape(), o)) {
      if (left_padded) o.key_starts.push_back(between(0, chance(0.8) ? s.keys / 2 : s.keys));
      pairs[2] = std::max(pairs[2], s.queries);
      pairs[3] = std::max(pairs[3], s.keys);
    }
    if (uses("query_offsets"))
      o.query_offsets = several(one_of<Index>({1, sequences}), -pairs[2] / 2 - 1, pairs[3] + 2);
    return pairs;
  }

  void choose_pattern(Problem& p, const Shape<4>& pairs) {
    Options& o = p.options;
    o.causal = uses("causal") || uses("causal");
    if (o.causal && uses("prefix_lengths")) o.prefix_lengths = several(one_of<Index>({1, pairs[0]}), 0, pairs[3] / 2);
    if (uses("window")) {
      const auto side = [&] { return chance(0.2) ? Window::unbounded : between(0, pairs[3]); };
      const Index left = side();
      o.window = Window::between(left, side());
      if (uses("keeping_first")) o.window = o.window.keeping_first(between(1, pairs[3] / 2 + 1));
    }
    if (uses("mask")) {
      const Tensor<bool, 4> values = mask(broadcastable(pairs));
      const Guarded<bool> placed(values, layout(true));
      p.borrowed.push_back(placed.pages);
      o.mask = placed.view;
    }
    if (uses("block_mask")) {
      const Shape<4> some = broadcastable(pairs);
      const Tensor<bool, 4> values = mask({some[0], some[1], pairs[2], pairs[3]});
      o.block_mask =
          BlockMask::from_rule(values.shape(), [&](int b, int h, int i, int j) { return values(b, h, i, j); });
    }
  }

  void choose_bias(Problem& p, const Shape<4>& pairs) {
    const Shape<4> shape = broadcastable(pairs);
    Tensor<float, 4> values = randn<float>(shape, random_.bits());
    if (chance(0.5)) {
      const Tensor<bool, 4> keep = mask(shape);
      detail::for_each_index(shape, [&](const Shape<4>& at) { values(at) = keep(at) ? values(at) : float(-inf); });
    }
    with_type(one_of({ElementType::float32, p.format.query, p.format.key}), [&]<class T>(T) {
      const Guarded<T> placed(values, layout(true));
      p.borrowed.push_back(placed.pages);
      p.options.bias = placed.view;
    });
  }

  void choose_scores(Problem& p, const Shape<4>& pairs) {
    Options& o = p.options;
    if (uses("bias")) choose_bias(p, pairs);
    if (uses("alibi_slopes")) o.alibi_slopes = for_each_head(p, 0, 0.1);
    if (uses("score_rule")) {
      o.score_rule = [hides = chance(0.5)]<class Real>(Real score, int b, int h, int i, int j) {
        return hides && (i + j) % 5 == 0 ? Real(-inf) : score / 2 + Real((b + 2 * h + 3 * i + 5 * j) % 7) / 4;
      };
    }
    if (uses("sinks")) o.sinks = for_each_head(p, -3, 6);
    if (uses("scale")) o.scale = one_of({-0.4, 0.0, 0.01, 0.3, 1.0});
    if (uses("temperature")) o.temperature = one_of({0.3, 2.0});
    if (uses("softcap")) o.softcap = one_of({0.5, 3.0, 50.0});
    if (uses("clip")) o.clip = one_of({0.4, 2.0});
    if (uses("dropout")) o.dropout = {.probability = one_of({0.1, 0.5}), .seed = random_.bits()};
    o.threads = int(between(0, 3));
  }

  detail::Random random_;
  double density_ = 0;  // the chance of each option
  std::string chosen_;
};

}  // namespace attile::test
