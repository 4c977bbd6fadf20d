// What a layer with attention may be given beside its input: a cache of earlier tokens, a source to attend to, and
// an observer.
#pragma once

#include "attile/cache/attend.hpp"
#include "attile/layers/observer.hpp"
#include "attile/layers/stack_cache.hpp"

namespace attile {

/// Borrows a KVCache or a StackCache. A program that never makes one compiles no kernel for caches.
class CacheRef {
 public:
  CacheRef() = default;
  template <class Cache = KVCache, class Real = float>
  ATTILE_FOR_THIS_BUILD CacheRef(KVCache& cache)
      : layers_(&cache, 1), append_(append_to<Cache>), attend_(attend_in<Real>) {}
  template <class Cache = KVCache, class Real = float>
  ATTILE_FOR_THIS_BUILD CacheRef(StackCache& cache)
      : layers_(cache.layers), append_(append_to<Cache>), attend_(attend_in<Real>) {}

  explicit operator bool() const { return append_ != nullptr; }
  std::span<KVCache> layers() const { return layers_; }

  // KVCache::append and attention_into, on views whose element type is known at run time.
  void append(std::size_t layer, List<SequenceId> ids, const detail::AnyView& k, const detail::AnyView& v,
              const AppendOptions& options) const {
    append_(layers_[layer], ids, k, v, options);
  }
  void attend(const detail::AnyView& out, const detail::AnyView& q, std::size_t layer, List<SequenceId> ids,
              const Options& options) const {
    attend_(out, q, layers_[layer], ids, options);
  }

 private:
  template <class T>
  static View<const T, 4> typed(const detail::AnyView& view) {
    Shape<4> strides = view.strides;
    for (Index& stride : strides) stride /= Index{sizeof(T)};
    return {reinterpret_cast<const T*>(view.data), view.shape, strides};
  }
  template <class Cache>
  ATTILE_FOR_THIS_BUILD static void append_to(Cache& cache, List<SequenceId> ids, const detail::AnyView& k,
                                              const detail::AnyView& v, const AppendOptions& options) {
    if (k.type == ElementType::bfloat16) return cache.append(ids, typed<bf16>(k), typed<bf16>(v), options);
    if (k.type == ElementType::float16) return cache.append(ids, typed<f16>(k), typed<f16>(v), options);
    cache.append(ids, typed<float>(k), typed<float>(v), options);
  }
  template <class Real>
  ATTILE_FOR_THIS_BUILD static void attend_in(const detail::AnyView& out, const detail::AnyView& q,
                                              const KVCache& cache, List<SequenceId> ids, const Options& options) {
    const detail::CacheCall<Real> call("MultiHeadAttention", q, cache, ids, options);
    call.run(call.job(out));
  }

  std::span<KVCache> layers_;
  void (*append_)(KVCache&, List<SequenceId>, const detail::AnyView&, const detail::AnyView&,
                  const AppendOptions&) = nullptr;
  void (*attend_)(const detail::AnyView&, const detail::AnyView&, const KVCache&, List<SequenceId>,
                  const Options&) = nullptr;
};

/// A source's keys and values for each layer that attends to it, made once by project_source().
template <Element T>
struct ProjectedSource {
  Tensor<T, 4> keys_and_values;  ///< [layers, batch, tokens, 2 * kv_heads * head_dim]
};

/// Borrows what cross-attention reads: a named [(batch,) tokens, width] array, or a ProjectedSource.
class Source {
 public:
  Source() = default;
  template <Viewable X>
  requires Element<ScalarOf<X>> &&(rank_of<X> == 2 || rank_of<X> == 3)
      Source(X&& source)  // NOLINT(bugprone-forwarding-reference-overload): a Source is not Viewable
      : view_(view_of(source)) {}
  template <Element T>
  Source(const ProjectedSource<T>& source) : view_(source.keys_and_values.view()), is_projected_(true) {}
  template <Element T>
  Source(const ProjectedSource<T>&& temporary) = delete;

  explicit operator bool() const { return static_cast<bool>(view_); }
  bool is_projected() const { return is_projected_; }
  /// [layers or 1, batch, tokens, width]
  const detail::AnyView& any_view() const { return view_; }

 private:
  detail::AnyView view_;
  bool is_projected_ = false;
};

struct Context {
  /// Self-attention appends the new tokens' keys and values here, and attends to all that it then holds.
  CacheRef cache = {};
  /// The cache's id for each sequence of x.
  std::vector<SequenceId> sequences = {};
  Source source = {};
  /// The options of a decoder's cross-attention: the source's lengths or mask. Unless these say otherwise, the
  /// queries lie as they do for self-attention, and the threads are the same.
  Options cross = {};
  /// Is shown each attention, after it has run.
  Observer* observer = nullptr;
};

namespace detail {

/// For one layer of the context's cache. `starts` is the left padding of x.
inline Watch watch_of(const Context& context, std::span<const Index> starts = {}, std::size_t layer = 0) {
  return {context.observer,
          {.kind = context.source ? AttentionKind::decoder : AttentionKind::self,
           .cache = context.cache ? &context.cache.layers()[layer] : nullptr,
           .sequences = context.sequences,
           .query_starts = starts}};
}

}  // namespace detail

}  // namespace attile
