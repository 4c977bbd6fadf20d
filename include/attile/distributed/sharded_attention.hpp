// Decoding across ranks: each holds the same q and a slice of the keys and values, and all get the whole output.
//
// There is one partition for all sequences, or one for each. The Options are the whole call's, the same on every rank
// but for the threads. Every rank must call, and if one throws, all do and nothing is written.
#pragma once

#include "attile/cache/attend.hpp"
#include "attile/distributed/output.hpp"
#include "attile/distributed/sharded_run.hpp"

namespace attile::detail::ranks::inline ATTILE_BUILD {

template <class Q, Array K, Array V, class MakeOut>
void sharded_attention(const char* function, const Communicator& communicator, List<Partition> partitions, const Q& q,
                       const K& k, const V& v, const Options& options, const MakeOut& make_out) {
  check_types<Q, K, V>();
  using Real = Accumulator<ScalarOf<Q>>;
  const Input<K> keys(k);
  const Input<V> values(v);
  const Shard shard{keys.view(), values.view(), options.window, {}};
  ShardedCall<Real> call(function, communicator, partitions, q, shard, options);
  const auto check_shard = [&] {
    Index most = 0;
    for (Index i = 0; i < std::ssize(partitions); ++i) most = std::max(most, call.count(i));
    if (shard.k.shape[2] == most && shard.v.shape[2] == most) return;
    fail(function, {"k is ", shard.k.shape, " and v is ", shard.v.shape, ", but the partition gives rank ",
                    communicator.rank(), " a slice of ", most, " tokens"});
  };
  call.run(check_shard, make_out, [&](const Partial<Real>& state, const Options& part) {
    attend_part<Real, ScalarOf<K>>(function, state, q, shard.k, shard.v, part);
  });
}

template <class Q, class MakeOut>
void sharded_attention(const char* function, const Communicator& communicator, List<Partition> partitions, const Q& q,
                       const KVCache& cache, List<SequenceId> ids, const Options& options, const MakeOut& make_out) {
  using Real = Accumulator<ScalarOf<Q>>;
  const CacheOptions& held = cache.options();
  Shard shard{{}, {}, options.window == Window{} ? held.window : options.window, held.storage};
  Index most = 0;
  for (const SequenceId id : ids) most = std::max(most, cache.contains(id) ? cache.length(id) : 0);
  shard.k.shape = {std::ssize(ids), held.kv_heads, most, held.dim};  // shapes alone: nothing overlaps the pages
  shard.v.shape = with_columns(shard.k.shape, held.value_dim);
  ShardedCall<Real> call(function, communicator, partitions, q, shard, options);
  const auto check_shard = [&] {
    for (Index i = 0; i < std::ssize(ids); ++i) {
      const Index length = cache.length(ids.data()[i]);
      if (length == call.count(i)) continue;
      fail(function, {"the cache holds ", length, " tokens of sequence ", static_cast<Index>(ids.data()[i]),
                      ", but the partition gives rank ", communicator.rank(), " a slice of ", call.count(i)});
    }
  };
  call.run(check_shard, make_out, [&](const Partial<Real>& state, const Options& part) {
    const CacheCall<Real> over_cache(function, q, cache, ids, part);
    over_cache.run(state.receiving(over_cache.job({})));
  });
}

}  // namespace attile::detail::ranks::inline ATTILE_BUILD

namespace attile::distributed::inline ATTILE_BUILD {

/// k and v are this rank's slices, with as many tokens as its longest. Returns what attention() would over all keys.
template <Array Q, Array K, Array V>
auto sharded_attention(const Communicator& communicator, List<Partition> partitions, const Q& q, const K& k, const V& v,
                       const Options& options = {}) {
  return detail::ranks::returning_like(q, [&](const auto& queries, const auto& make_out) {
    detail::ranks::sharded_attention("sharded_attention", communicator, partitions, queries, k, v, options, make_out);
  });
}

template <Viewable Out, Array Q, Array K, Array V>
void sharded_attention_into(Out&& out, const Communicator& communicator, List<Partition> partitions, const Q& q,
                            const K& k, const V& v, const Options& options = {}) {
  detail::ranks::writing_to(out, q, [&](const auto& queries, const auto& make_out) {
    detail::ranks::sharded_attention("sharded_attention_into", communicator, partitions, queries, k, v, options,
                                     make_out);
  });
}

/// The same over this rank's cache, which holds its slice of each sequence. The ids are its own.
template <detail::CacheQueries Q>
auto sharded_attention(const Communicator& communicator, List<Partition> partitions, const Q& q, const KVCache& cache,
                       List<SequenceId> ids, const Options& options = {}) {
  return detail::ranks::returning_like(q, [&](const auto& queries, const auto& make_out) {
    detail::ranks::sharded_attention("sharded_attention", communicator, partitions, queries, cache, ids, options,
                                     make_out);
  });
}

template <Viewable Out, detail::CacheQueries Q>
void sharded_attention_into(Out&& out, const Communicator& communicator, List<Partition> partitions, const Q& q,
                            const KVCache& cache, List<SequenceId> ids, const Options& options = {}) {
  detail::ranks::writing_to(out, q, [&](const auto& queries, const auto& make_out) {
    detail::ranks::sharded_attention("sharded_attention_into", communicator, partitions, queries, cache, ids, options,
                                     make_out);
  });
}

}  // namespace attile::distributed::inline ATTILE_BUILD
