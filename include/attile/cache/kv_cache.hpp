// KVCache: the keys and values of many sequences for one attention layer, in pages.
#pragma once

#include "attile/cache/page_contents.hpp"

namespace attile {

/// An argument that is a list: braces, a vector, a span or one value. It borrows them for the call.
template <class T>
class List : public std::span<const T> {
 public:
  using std::span<const T>::span;  // NOLINT(modernize-use-equals-default): it sees into the inherited ones
  List() = default;
  List(std::initializer_list<T> values) : std::span<const T>(values.begin(), values.size()) {}
  List(const T& value) : std::span<const T>(&value, 1) {}
  List(std::span<const T> values) : std::span<const T>(values) {}
};

/// How the new tokens of several sequences lie in an append's arrays.
struct AppendOptions {
  /// For each sequence, how many leading tokens are real; all by default.
  std::vector<Index> lengths = {};
  /// The sequences lie end to end in a batch of 1, as with Options::packed.
  bool packed = false;
  int threads = 0;
  Executor* executor = nullptr;
};

/// A call that throws leaves the cache as it was. Const calls, attention among them, are safe from many threads at
/// once; a change needs the cache to itself.
class KVCache {
 public:
  explicit KVCache(const CacheOptions& options) : book_(options) {}
  KVCache(KVCache&&) noexcept = default;
  KVCache& operator=(KVCache&&) noexcept = default;

  const CacheOptions& options() const { return book_.options; }

  /// A new, empty sequence.
  SequenceId add_sequence() { return book_.add({}); }
  /// A new sequence with the same tokens. The two share their pages, and a page is copied only to be appended to.
  SequenceId fork(SequenceId id) { return book_.add(book_.at("KVCache::fork", id)); }
  void remove(SequenceId id) { book_.remove("KVCache::remove", id); }
  /// Keeps the first `length` tokens. With a window, it is an error if the next query would need dropped ones.
  void truncate(SequenceId id, Index length) { book_.truncate("KVCache::truncate", id, length); }

  bool contains(SequenceId id) const { return book_.find(id) != nullptr; }
  /// Every token appended and not truncated, which is the position of the next.
  Index length(SequenceId id) const { return book_.at("KVCache::length", id).length; }
  std::vector<SequenceId> sequences() const {
    std::vector<SequenceId> ids;
    ids.reserve(book_.sequences.size());
    for (const detail::CachedSequence& sequence : book_.sequences) ids.push_back(sequence.id);
    return ids;
  }

  Index page_bytes() const { return book_.layout.bytes; }
  /// Of the pages that hold tokens, each counted once.
  Index bytes_in_use() const { return book_.pool.in_use() * page_bytes(); }
  /// Of all pages, with those kept for later appends. It never passes the memory limit.
  Index bytes_allocated() const { return book_.pool.size() * page_bytes(); }

  /// k is [sequences, kv_heads, tokens, dim] and v likewise; for one sequence the first axis, or the first two, may be
  /// left out. Any element type is converted. Throws CacheFull if the pages would pass the memory limit.
  template <Array K, Array V>
  ATTILE_FOR_THIS_BUILD void append(List<SequenceId> ids, const K& k, const V& v, const AppendOptions& options = {}) {
    static_assert(rank_of<K> >= 2 && rank_of<K> <= 4 && rank_of<V> == rank_of<K> && Element<ScalarOf<K>> &&
                  Element<ScalarOf<V>>);
    const detail::Input<K> keys(k);
    const detail::Input<V> values(v);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    store(ids, keys.view(), values.view(), options, kernels::cache_loops<Floats<K>>(active_isa()));
  }

  /// A copy of a sequence as stored, [kv_heads, length, dim], with zeros for tokens that have slid out.
  template <std::same_as<float> T = float>
  ATTILE_FOR_THIS_BUILD Tensor<float, 3> keys(SequenceId id) const {
    return detail::load_tokens(book_, book_.layout.keys, book_.at("KVCache::keys", id),
                               kernels::cache_loops<Floats<T>>(active_isa()));
  }
  template <std::same_as<float> T = float>
  ATTILE_FOR_THIS_BUILD Tensor<float, 3> values(SequenceId id) const {
    return detail::load_tokens(book_, book_.layout.values, book_.at("KVCache::values", id),
                               kernels::cache_loops<Floats<T>>(active_isa()));
  }

  /// For attile's own attention, saving and loading.
  friend const detail::PageBook& book_of(const KVCache& cache) { return cache.book_; }
  friend detail::PageBook& book_of(KVCache& cache) { return cache.book_; }

 private:
  /// float, but not until a template is used: a program with no cache does not compile its kernels.
  template <class X>
  using Floats = std::conditional_t<std::is_void_v<X>, void, float>;

  ATTILE_FOR_THIS_BUILD void store(List<SequenceId> ids, const detail::AnyView& k, const detail::AnyView& v,
                                   const AppendOptions& how, const kernels::CacheLoops& loops) {
    constexpr const char* function = "KVCache::append";
    const auto sequences = Index(ids.size());
    const Index heads = options().kv_heads;
    const Index tokens = k.shape[2];
    const Shape<4> k_shape{how.packed ? 1 : sequences, heads, tokens, options().dim};
    const Shape<4> v_shape{k_shape[0], heads, tokens, options().value_dim};
    if (k.shape != k_shape || v.shape != v_shape) {
      detail::fail(function, {"k is ", k.shape, " and v is ", v.shape, ", but this cache and ", sequences,
                              " sequences need ", k_shape, " and ", v_shape});
    }
    if (how.lengths.size() != ids.size() && (how.packed || !how.lengths.empty())) {
      detail::fail(function, {"lengths has ", how.lengths.size(), " entries for ", sequences, " sequences"});
    }
    detail::check_threading(function, {how.threads, how.executor});

    const detail::Scratch memory(2 * sequences * Index{sizeof(Index)});
    auto* const counts = reinterpret_cast<Index*>(memory.data());
    Index* const starts = counts + sequences;
    Index total = 0;
    for (Index i = 0; i < sequences; total += counts[i++]) {
      counts[i] = how.lengths.empty() ? tokens : how.lengths.data()[i];
      starts[i] = how.packed ? total : 0;
      if (counts[i] < 0 || counts[i] > tokens - starts[i]) {
        detail::fail(function, {"lengths[", i, "] is ", counts[i], ", from token ", starts[i], ", but k is ", k.shape});
      }
    }
    detail::Team team({how.threads, how.executor}, detail::staging_bytes(book_.layout));
    book_.extend(function, ids, {counts, ids.size()});

    constexpr double work_for_an_element = 16;
    const double work = work_for_an_element * double(total * heads * (options().dim + options().value_dim));
    const auto store_one_head = [&](Index task, std::byte* scratch) {
      const Index i = task / 2 / heads;
      const Index head = task / 2 % heads;
      const detail::CachedSequence& sequence = *book_.find(ids.data()[i]);
      const detail::AnyView& source = task % 2 == 0 ? k : v;
      detail::store_tokens(book_, task % 2 == 0 ? book_.layout.keys : book_.layout.values, sequence, head,
                           {sequence.length - counts[i], sequence.length}, source,
                           source.row(how.packed ? 0 : i, head, starts[i]), loops, reinterpret_cast<float*>(scratch));
    };
    try {
      team.run(sequences * heads * 2, work, store_one_head);
    } catch (...) {
      // Only starting threads can fail. The sequences are already longer, so this thread fills them instead.
      team.run(sequences * heads * 2, 0, store_one_head);
    }
  }

  detail::PageBook book_;
};

}  // namespace attile
