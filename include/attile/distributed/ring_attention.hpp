// Prefill across ranks: each holds a slice of q, k and v, and gets its slice of attention over the whole sequence.
//
// The arrays are as for attention(), with partition.count(rank) tokens. The Options are the whole call's, the same on
// every rank but for the threads. Every rank must call, and if one throws, all do.
#pragma once

#include "attile/distributed/output.hpp"
#include "attile/distributed/ring_run.hpp"

namespace attile::distributed {

struct RingOptions {
  /// About how much of K and V a block holds, for each thread. A rank keeps two blocks.
  Index block_bytes = Index{1} << 20;
};

}  // namespace attile::distributed

namespace attile::detail::ranks::inline ATTILE_BUILD {

/// Returns the extents of the whole sequence.
inline Extents check_ring(const Agreement& agreement, const Partition& partition, const AnyView& q, const AnyView& k,
                          const AnyView& v, const Options& options, Index block_bytes) {
  const char* const function = agreement.function();
  check_ranks(agreement, partition);
  check_can_be_split(function, options);
  const int rank = agreement.communicator().rank();
  const Index count = partition.count(rank), tokens = partition.tokens();
  if (q.shape[2] != count || k.shape[2] != count || v.shape[2] != count) {
    fail(function, {"q is ", q.shape, ", k is ", k.shape, " and v is ", v.shape, ", but the partition gives rank ",
                    rank, " a slice of ", count, " tokens"});
  }
  if (block_bytes < 1) fail(function, {"block_bytes is ", block_bytes, ", but must be at least 1"});
  return check_attention(function, with_tokens(q, tokens), with_tokens(k, tokens), with_tokens(v, tokens), options);
}

template <class Q, class K, class V, class MakeOut>
void ring_attention(Agreement agreement, const Partition& partition, const Q& q, const K& given_k, const V& given_v,
                    const Options& options, Index block_bytes, const MakeOut& make_out) {
  check_types<Q, K, V>();
  using Stored = ScalarOf<K>;
  const Input<K> keys(given_k);
  const Input<V> values(given_v);
  const View<const Stored, 4> k = keys.view().template with_rank<4>(), v = values.view().template with_rank<4>();
  const FloatModeScope mode(Subnormals::kept);

  RingCall<Stored> call{partition, options, {}, {}, q, k, v};
  Index threads = 1;
  agreement.attempt([&] {
    call.extents = check_ring(agreement, partition, q, k, v, options, block_bytes);
    call.out = make_out(v.shape(3));
    check_output(agreement.function(), call.out, q, k, v, options);
    threads = Team::size_for({options.threads, options.executor});
  });
  agreement.same_arrays(q, k, v);
  agreement.same("the partition", Digest().add(partition));
  agreement.same_options(options, options.window);
  agreement.same("block_bytes", block_bytes);
  const Index most_threads = agreement.settle(threads);
  if (call.extents.sequences == 0 || call.extents.heads == 0 || v.shape(3) == 0) return;

  std::optional<Ring<Accumulator<Stored>, Stored>> ring;
  agreement.attempt([&] { ring.emplace(agreement, call, block_bytes, most_threads); });
  agreement.settle();
  ring->run();
  agreement.settle();
}

}  // namespace attile::detail::ranks::inline ATTILE_BUILD

namespace attile::distributed::inline ATTILE_BUILD {

/// Returns this rank's rows of the output: an Eigen matrix if q is one, and otherwise a Tensor.
template <Array Q, Array K, Array V>
auto ring_attention(const Communicator& communicator, const Partition& partition, const Q& q, const K& k, const V& v,
                    const Options& options = {}, const RingOptions& ring = {}) {
  return detail::ranks::returning_like(q, [&](const auto& queries, const auto& make_out) {
    detail::ranks::ring_attention({"ring_attention", communicator}, partition, queries, k, v, options, ring.block_bytes,
                                  make_out);
  });
}

/// Writes to `out`, which must not overlap an input or itself.
template <Viewable Out, Array Q, Array K, Array V>
void ring_attention_into(Out&& out, const Communicator& communicator, const Partition& partition, const Q& q,
                         const K& k, const V& v, const Options& options = {}, const RingOptions& ring = {}) {
  detail::ranks::writing_to(out, q, [&](const auto& queries, const auto& make_out) {
    detail::ranks::ring_attention({"ring_attention_into", communicator}, partition, queries, k, v, options,
                                  ring.block_bytes, make_out);
  });
}

}  // namespace attile::distributed::inline ATTILE_BUILD
