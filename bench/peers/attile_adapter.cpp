// attile as a contender, through its public interface alone. prepare() makes views and options, and for a decode step
// fills the KVCache that earlier steps would have left.
#include <attile/attile.hpp>
#include <cstdlib>
#include <functional>
#include <memory>
#include <numeric>

#include "adapter.h"

namespace {

using attile::Index;
using Call = std::function<void()>;

/// The dense or the relative form of the bias or of its gradient, whichever the problem has.
template <class T>
attile::View<T, 4> bias_view(const Problem& p, T* dense, T* relative) {
  const attile::Shape<4> shape{1, p.heads, p.queries, p.keys};
  if (!relative) return {dense, shape};
  return {relative + p.queries - 1, shape, {0, p.queries + p.keys - 1, -1, 1}};
}

attile::Options options_for(const Problem& p) {
  attile::Options options{
      .causal = p.causal != 0, .softcap = static_cast<double>(p.softcap), .threads = static_cast<int>(p.threads)};
  if (p.window) options.window = attile::Window::last(p.window + 1);
  if (p.key_lengths) options.key_lengths.assign(p.key_lengths, p.key_lengths + p.batch);
  options.packed = p.packed != 0;
  if (p.alibi_slopes) options.alibi_slopes.assign(p.alibi_slopes, p.alibi_slopes + p.heads);
  if (p.dense_bias) options.bias = bias_view(p, p.dense_bias, p.relative_bias);
  options.dropout.probability = p.dropout;
  if (p.rule_slope != 0) {
    options.score_rule = [slope = static_cast<float>(p.rule_slope)](float score, int, int, int query, int key) {
      return score - slope * static_cast<float>(std::abs(query - key));
    };
  }
  return options;
}

attile::Storage storage_for(NumberType type) {
  if (type == NumberType::f32) return attile::Storage::float32;
  return type == NumberType::bf16 ? attile::Storage::bfloat16 : attile::Storage::float16;
}

template <class T>
Call call_for(const Problem& p) {
  const auto shape = [&](Index heads, Index tokens) -> attile::Shape<4> {
    if (p.packed) return {1, heads, std::accumulate(p.key_lengths, p.key_lengths + p.batch, Index{0}), p.dim};
    return {p.batch, heads, tokens, p.dim};
  };
  const auto like_q = [&]<class Element>(Element* data) {
    return attile::View<Element, 4>(data, shape(p.heads, p.queries),
                                    {p.q_strides[0], p.q_strides[1], p.q_strides[2], 1});
  };
  const auto like_k = [&]<class Element>(Element* data) {
    return attile::View<Element, 4>(data, shape(p.kv_heads, p.keys),
                                    {p.kv_strides[0], p.kv_strides[1], p.kv_strides[2], 1});
  };
  const auto q = like_q(static_cast<const T*>(p.q));
  const auto k = like_k(static_cast<const T*>(p.k)), v = like_k(static_cast<const T*>(p.v));
  const auto out = like_q(static_cast<T*>(p.out));
  const attile::Options options = options_for(p);
  if constexpr (!std::is_same_v<T, double>) {
    if (p.backward) {
      const auto d_out = like_q(static_cast<const T*>(p.d_out));
      const auto d_q = like_q(static_cast<T*>(p.d_q));
      const auto d_k = like_k(static_cast<T*>(p.d_k)), d_v = like_k(static_cast<T*>(p.d_v));
      attile::ExtraGradients<float> extras;
      if (p.d_dense_bias) extras.bias = bias_view(p, p.d_dense_bias, p.d_relative_bias);
      return [=, saved = attile::SavedState<float>()]() mutable {
        attile::attention_into(out, q, k, v, options, saved);
        attile::attention_backward_into(d_q, d_k, d_v, d_out, q, k, v, out, saved, options, extras);
      };
    }
    if (p.cached) {
      const auto cache = std::make_shared<attile::KVCache>(
          attile::CacheOptions{.kv_heads = p.kv_heads, .dim = p.dim, .storage = storage_for(p.type)});
      for (Index i = 0; i < p.batch; ++i)
        cache->append(cache->add_sequence(), k[i], v[i], {.threads = options.threads});
      return [=, ids = cache->sequences()] { attile::attention_into(out, q, *cache, ids, options); };
    }
  }
  return [=] { attile::attention_into(out, q, k, v, options); };
}

}  // namespace

void* prepare(const Problem* problem) {
  if (problem->type == NumberType::bf16) return new Call(call_for<attile::bf16>(*problem));
  if (problem->type == NumberType::f16) return new Call(call_for<attile::f16>(*problem));
  if (problem->type == NumberType::f64) return new Call(call_for<double>(*problem));
  return new Call(call_for<float>(*problem));
}

void run(void* prepared) { (*static_cast<Call*>(prepared))(); }

void release(void* prepared) { delete static_cast<Call*>(prepared); }

const char* version() {
#ifdef __clang__
  return "by clang " __clang_version__;
#else
  return "by g++ " __VERSION__;
#endif
}
