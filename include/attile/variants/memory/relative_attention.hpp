// Transformer-XL's attention (Dai et al., 2019). Query i scores key j <= i as
//
//   ((q[i] + u) . k[j] + (q[i] + v) . r[i - j]) / sqrt(head_dim),     r[d] = position(the sinusoids of distance d)
//
// The first term is plain attention. The second is its bias, made for one block of queries and keys at a time.
#pragma once

#include "attile/attention/state.hpp"
#include "attile/layers/multi_head_attention.hpp"
#include "attile/ops/matmul.hpp"
#include "attile/positions/absolute.hpp"
#include "attile/tensor/copy.hpp"

namespace attile {

class RelativeAttention {
 public:
  static constexpr const char* name = "RelativeAttention";

  Linear query, key, value, position, output;
  Parameter content_bias, position_bias;  ///< u and v: [heads * head_dim]

  RelativeAttention() = default;
  /// `heads` and `head_dim` default as in AttentionConfig.
  explicit RelativeAttention(Index width, Index heads = 0, Index head_dim = 0, const Init& init = {}) {
    MultiHeadAttention plain(width, {.heads = heads, .head_dim = head_dim, .bias = false}, init);
    heads_ = plain.config().heads;
    query = std::move(plain.query);
    key = std::move(plain.key);
    value = std::move(plain.value);
    output = std::move(plain.output);
    position = Linear(width, query.outputs(), {.bias = false}, init.part(4));
    content_bias = position_bias = Parameter::vector(query.outputs(), 0, init);
  }

  static void members(auto& self, auto&& visit) {
    visit("query", self.query);
    visit("key", self.key);
    visit("value", self.value);
    visit("position", self.position);
    visit("output", self.output);
    visit("content_bias", self.content_bias);
    visit("position_bias", self.position_bias);
  }

  Index width() const { return query.inputs(); }
  Index heads() const { return heads_; }

  /// x is [(batch,) tokens, width], and its first `memory` tokens are only attended to. Returns the rows of the rest.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, Index memory = 0, const Threading& threading = {},
                                        Observer* observer = nullptr) const {
    const detail::Input<X> input(x);
    auto shape = input.view().shape();
    detail::check_width(name, "x", shape, width());
    Index& tokens = shape[rank_of<X> - 2];
    if (memory < 0 || memory > tokens) detail::fail(name, {"memory is ", memory, " tokens, but x is ", shape});
    tokens -= memory;
    auto out = detail::make_like<X>(shape);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    detail::check_threading(name, threading);
    run(view_of(out).template with_rank<3>(), input.view().template with_rank<3>(), threading, {}, observer);
    return out;
  }

  /// out = the attention of x's last tokens, as many as out has, + residual.
  template <class T>
  ATTILE_FOR_THIS_BUILD void run(const View<T, 3>& out, const detail::Tokens<T>& x, const Threading& threading,
                                 const detail::AnyView& residual = {}, Observer* observer = nullptr) const {
    using Real = Accumulator<T>;
    const Index keys = x.shape(1), queries = out.shape(1);
    const Tensor<T, 3> q = query(x.slice(1, keys - queries, keys), threading);
    const Tensor<T, 3> k = key(x, threading), v = value(x, threading);
    const Tensor<T, 3> for_content = shifted(q, content_bias, threading);
    const Tensor<T, 3> for_position = shifted(q, position_bias, threading);

    const Tensor<Real, 2> sinusoids = sinusoidal_encoding<Real>(keys, width(), {.interleaved = false});
    Tensor<Real, 2> r = position(sinusoids.reverse(0), threading);
    r.array() /= std::sqrt(Real(q.shape(2)) / Real(heads_));

    Tensor<T, 3> attended({x.shape(0), queries, v.shape(2)}, uninitialized);
    for (Index i = 0; i < x.shape(0); ++i) {
      const auto heads_of = [&](const Tensor<T, 3>& wide) { return split_heads(wide[i], heads_); };
      const Heads<T> all{heads_of(for_content), heads_of(for_position), heads_of(k), heads_of(v),
                         split_heads(r, heads_)};
      for (Index first = 0; first < queries; first += block_queries) {
        const Index end = std::min(first + block_queries, queries);
        const Tensor<T, 4> rows = attend(all, first, end, threading).template output<T>();
        copy(split_heads(attended[i], heads_).slice(1, first, end), rows[0]);
      }
    }
    if (observer) show(*observer, for_content, for_position, k, r, attended, threading);
    output.run(out, attended.view(), threading, residual);
  }

 private:
  /// The bias of one block is [heads, block_queries, block_keys + block_queries - 1], at any length.
  static constexpr Index block_queries = 192, block_keys = 1024;

  /// Of one sequence, each [heads, tokens, head_dim].
  template <class T>
  struct Heads {
    View<const T, 3> for_content, for_position, k, v;
    View<const Accumulator<T>, 3> r;  ///< scaled, from the longest distance down to 0
  };

  template <class T>
  ATTILE_FOR_THIS_BUILD static Tensor<T, 3> shifted(const Tensor<T, 3>& q, const Parameter& bias,
                                                    const Threading& threading) {
    if (bias.shape() != Shape<2>{1, q.shape(2)}) {
      detail::fail(name, {"u or v is ", bias.shape(), ", but the queries are ", q.shape()});
    }
    const Tensor<Accumulator<T>, 2> row = bias.values<Accumulator<T>>();
    return add_positions(q, row.broadcast({q.shape(1), q.shape(2)}),
                         {.threads = threading.threads, .executor = threading.executor});
  }

  /// From [batch, heads, queries, distances], dense, where column 0 is the last query's distance from key 0 and each
  /// next is one less, to [batch, heads, queries, keys]. Row i finds key j at column j + (queries - 1 - i), so the
  /// shift is a row stride one short of the row. What then wraps round is hidden by the causal mask.
  template <class Real>
  static View<const Real, 4> relative_shift(const View<Real, 4>& products, Index keys) {
    const auto [batch, heads, queries, distances] = products.shape();
    return {products.data() + queries - 1,
            {batch, heads, queries, keys},
            {heads * queries * distances, queries * distances, distances - 1, 1}};
  }

  /// An observer is shown one call, so it takes the position term of the whole segment as its bias.
  template <class T>
  ATTILE_FOR_THIS_BUILD void show(Observer& observer, const Tensor<T, 3>& for_content, const Tensor<T, 3>& for_position,
                                  const Tensor<T, 3>& k, const Tensor<Accumulator<T>, 2>& r,
                                  const Tensor<T, 3>& attended, const Threading& threading) const {
    const Index batch = k.shape(0), keys = k.shape(1);
    Tensor<Accumulator<T>, 4> products({batch, heads_, for_position.shape(1), keys}, uninitialized);
    for (Index i = 0; i < batch; ++i) {
      matmul_into(products[i], split_heads(for_position[i], heads_), split_heads(r, heads_).transpose(), threading);
    }
    Options options{.causal = true, .threads = threading.threads, .executor = threading.executor};
    if (!products.empty()) options.bias = relative_shift(products.view(), keys);
    observer.observe({.layer = this,
                      .q = split_heads(for_content, heads_),
                      .k = split_heads(k, heads_),
                      .out = split_heads(attended, heads_),
                      .options = &options,
                      .keys_have_moved = true});
  }

  /// The state of queries `first` up to `end`, merged over blocks of keys from their own backwards.
  template <class T>
  ATTILE_FOR_THIS_BUILD static State<Accumulator<T>> attend(const Heads<T>& all, Index first, Index end,
                                                            const Threading& threading) {
    using Real = Accumulator<T>;
    const Index heads = all.k.shape(0), keys = all.k.shape(1), rows = end - first;
    const Index seen = keys - all.for_content.shape(1) + end;  // by the last of these queries
    State<Real> total;
    for (Index key_end = seen; key_end > 0; key_end -= block_keys) {
      const Index key_begin = std::max<Index>(key_end - block_keys, 0), columns = key_end - key_begin;
      const Index longest = keys - seen + key_begin, distances = std::min(columns + rows - 1, keys - longest);
      Tensor<Real, 3> products({heads, rows, distances}, uninitialized);
      matmul_into(products, all.for_position.slice(1, first, end),
                  all.r.slice(1, longest, longest + distances).transpose(), threading);
      State<Real> part = attention_state(
          all.for_content.slice(1, first, end), all.k.slice(1, key_begin, key_end), all.v.slice(1, key_begin, key_end),
          {.causal = true,
           .query_offsets = {seen - rows - key_begin},
           .bias = relative_shift(products.reshape({1, heads, rows, distances}), columns),
           .threads = threading.threads,
           .executor = threading.executor});
      total = key_end == seen ? std::move(part) : merge(std::move(total), part);
    }
    return total;
  }

  Index heads_ = 0;
};

}  // namespace attile
