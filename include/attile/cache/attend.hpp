// Attention over a KVCache: append the step's keys and values, then attend with its queries.
//
// q is [sequences, heads, queries, dim], or with Options::packed a batch of 1; for one sequence the first axis, or the
// first two, may be left out. It is float, bf16 or f16, whatever the cache's storage.
#pragma once

#include "attile/attention/paged.hpp"
#include "attile/cache/kv_cache.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// A checked call, with the paged view of the sequences that it names.
template <class Real>
class CacheCall {
 public:
  CacheCall(const char* function, const AnyView& q, const KVCache& cache, std::span<const SequenceId> ids,
            const Options& options)
      : book_(book_of(cache)),
        q_(q),
        options_(options),
        sequences_(Index(ids.size())),
        slots_(most_pages(function, ids)),
        memory_(sequences_ * (Index{sizeof(Index) + sizeof(Range)} + slots_ * Index{sizeof(Page)}) + 3 * cache_line) {
    Arena arena(memory_.data());
    auto* const lengths = arena.take<Index>(sequences_);
    auto* const dropped = arena.take<Range>(sequences_);
    auto* const pages = arena.take<Page>(sequences_ * slots_);
    for (Index i = 0; i < sequences_; ++i) {
      const CachedSequence& sequence = book_.at(function, ids.data()[i]);
      lengths[i] = sequence.length;
      dropped[i] = sequence.dropped;
      std::copy(sequence.pages.begin(), sequence.pages.end(), pages + i * slots_);
    }
    table_ = {{pages, {sequences_, slots_}}, dropped, book_.pool.addresses()};
    const std::span<const Index> held(lengths, ids.size());
    extents_ = check_attention(function, q, as_if_unpaged(source(book_.layout.keys).rows, held),
                               as_if_unpaged(source(book_.layout.values).rows, held), options, lengths);
    if (options.window == Window{}) extents_.window = &book_.options.window;
    const Index page_tokens = book_.options.page_tokens;
    for_pages_in_reach(options, extents_, page_tokens, [&](Index i, Range reach) {
      if (reach.within(dropped[i]).empty()) return;
      fail(function, {"the queries of sequence ", static_cast<Index>(ids.data()[i]), " need some of tokens ",
                      dropped[i].begin * page_tokens, " to ", dropped[i].end * page_tokens - 1,
                      ", which have slid out of the cache"});
    });
  }

  kernels::Job job(const AnyView& out) const {
    return make_job(out, q_, source(book_.layout.keys), source(book_.layout.values), options_);
  }

  void run(const kernels::Job& job) const {
    const Storage storage = book_.options.storage;
    if (storage == Storage::float16) return run_sharing_prefixes<Real, f16>(job, extents_);
    // Either half type brings the loops that read half queries.
    if (storage == Storage::bfloat16 || q_.type != ElementType::float32)
      return run_sharing_prefixes<Real, bf16>(job, extents_);
    run_sharing_prefixes<Real, Real>(job, extents_);
  }

 private:
  /// Rounded up to a power of two, so that growing sequences seldom need a larger table.
  Index most_pages(const char* function, std::span<const SequenceId> ids) const {
    std::size_t most = 0;
    for (const SequenceId id : ids) most = std::max(most, book_.at(function, id).pages.size());
    return Index(std::bit_ceil(most));
  }

  kernels::TokenSource source(const PageHalf& half) const {
    kernels::TokenSource tokens{{}, &table_, half.offset, nullptr, half.int8};
    AnyView& rows = tokens.rows;
    rows.type = half.type();
    rows.element_bytes = size_in_bytes(rows.type);
    rows.shape = {book_.pool.size(), book_.options.kv_heads, book_.options.page_tokens, half.dim};
    rows.strides = {0, half.head_step, half.row_bytes, rows.element_bytes};
    if (half.storage == Storage::int8) tokens.int8_loops = kernels::cache_loops<Real>(active_isa()).int8;
    return tokens;
  }

  const PageBook& book_;
  AnyView q_;
  const Options& options_;
  Index sequences_, slots_;
  Scratch memory_;
  kernels::PageTable table_;
  Extents extents_;
};

template <class Q>
concept CacheQueries =
    Array<Q> && Element<ScalarOf<Q>> && !std::same_as<ScalarOf<Q>, double> && rank_of<Q> >= 2 && rank_of<Q> <= 4;

}  // namespace attile::detail::inline ATTILE_BUILD

namespace attile::inline ATTILE_BUILD {

template <detail::CacheQueries Q>
auto attention(const Q& q, const KVCache& cache, List<SequenceId> ids, const Options& options = {}) {
  const detail::Input<Q> queries(q);
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  const detail::CacheCall<Accumulator<ScalarOf<Q>>> call("attention", queries.view(), cache, ids, options);
  auto out = detail::make_like<Q>(detail::with_columns(queries.view().shape(), cache.options().value_dim));
  call.run(call.job(view_of(out)));
  return out;
}

template <Viewable Out, detail::CacheQueries Q>
void attention_into(Out&& out, const Q& q, const KVCache& cache, List<SequenceId> ids, const Options& options = {}) {
  const View<ScalarOf<Q>, rank_of<Q>> result = view_of(out);
  const detail::Input<Q> queries(q);
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  const detail::CacheCall<Accumulator<ScalarOf<Q>>> call("attention_into", queries.view(), cache, ids, options);
  detail::AnyView values;  // a shape alone: the pages are the cache's own, so nothing overlaps them
  values.shape = {Index(ids.size()), cache.options().kv_heads, 0, cache.options().value_dim};
  detail::check_output("attention_into", result, queries.view(), {}, values, options);
  call.run(call.job(result));
}

template <detail::CacheQueries Q>
State<float> attention_state(const Q& q, const KVCache& cache, List<SequenceId> ids, const Options& options = {}) {
  const detail::Input<Q> queries(q);
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  const detail::CacheCall<Accumulator<ScalarOf<Q>>> call("attention_state", queries.view(), cache, ids, options);
  kernels::Job job = call.job({});
  auto state = detail::make_state_for<Accumulator<ScalarOf<Q>>>(job);
  call.run(job);
  return state;
}

}  // namespace attile::inline ATTILE_BUILD
