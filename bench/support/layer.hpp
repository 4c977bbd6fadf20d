// The inputs and output of one attention layer.
#pragma once

#include <attile/attile.hpp>

namespace bench {

using attile::Index;

struct LayerShape {
  const char* name = "";
  Index batch = 1, heads = 1, kv_heads = 1, queries = 0, keys = 0, dim = 64;
  bool causal = false;

  /// Useful work only: hidden pairs do not count.
  double operations() const {
    const Index pairs = queries * keys - (causal ? queries * (queries - 1) / 2 : 0);
    return static_cast<double>(4 * batch * heads * pairs * dim);
  }
};

template <class T = float>
struct Layer {
  attile::Tensor<T, 4> q, k, v, out;

  explicit Layer(const LayerShape& s)
      : q(attile::randn<T>({s.batch, s.heads, s.queries, s.dim}, 1)),
        k(attile::randn<T>({s.batch, s.kv_heads, s.keys, s.dim}, 2)),
        v(attile::randn<T>(k.shape(), 3)),
        out(q.shape()) {}

  void run(const attile::Options& options) { attile::attention_into(out, q, k, v, options); }
};

}  // namespace bench
