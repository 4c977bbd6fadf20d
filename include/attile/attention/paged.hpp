// Attention over a PagedView. q is [sequences, heads, queries, dim], or with Options::packed a batch of 1.
// Queries are the newest tokens of their sequences, unless query_offsets says otherwise.
#pragma once

#include "attile/attention/paged_view.hpp"
#include "attile/attention/shared_prefix.hpp"
#include "attile/attention/state.hpp"

namespace attile {
namespace detail {

/// The shape that paged keys or values would have in one piece, for checks.
inline AnyView as_if_unpaged(AnyView pool, std::span<const Index> lengths) {
  pool.shape[0] = Index(lengths.size());
  pool.shape[2] = lengths.empty() ? 0 : *std::max_element(lengths.begin(), lengths.end());
  return pool;
}

/// Calls visit(sequence, pages) for each run of pages that some query may read.
template <class Visit>
void for_pages_in_reach(const Options& options, const Extents& extents, Index page_tokens, const Visit& visit) {
  for (Index sequence = 0; sequence < extents.sequences; ++sequence) {
    const Pattern pattern(options, extents, sequence);
    const Range queries{0, pattern.queries()};
    if (queries.empty()) continue;
    for (const Range keys : {pattern.kept_run(queries), pattern.sliding_run(queries)}) {
      if (!keys.empty()) visit(sequence, Range{keys.begin / page_tokens, ceil_div(keys.end, page_tokens)});
    }
  }
}

/// A checked call over a PagedView.
template <class Q, class T>
class PagedCall {
 public:
  PagedCall(const char* function, const Q& q, const PagedView<T>& paged, const Options& options)
      : queries_(q), paged_(paged), table_{paged.block_table}, options_(options) {
    static_assert(rank_of<Q> == 4, "over pages, q is [sequences, heads, queries, dim]");
    static_assert(Reads<ScalarOf<Q>, T>, "q must have the pages' type, or be float over bf16 or f16 pages");
    const auto [pages, kv_heads, page_tokens, dim] = paged.keys.shape();
    const auto [sequences, slots] = paged.block_table.shape();
    if (with_columns(paged.values.shape(), dim) != paged.keys.shape() || page_tokens == 0 ||
        Index(paged.lengths.size()) != sequences) {
      fail(function, {"keys ", paged.keys.shape(), ", values ", paged.values.shape(), ", block_table ",
                      paged.block_table.shape(), " and ", paged.lengths.size(), " lengths are not one paged view"});
    }
    for (const Index length : paged.lengths) {
      if (length < 0 || length > max_tokens || ceil_div(length, page_tokens) > slots) {
        fail(function, {"a length of ", length, " does not fit ", slots, " pages of ", page_tokens, " tokens"});
      }
    }
    extents_ = check_attention(function, queries_.view(), as_if_unpaged(paged.keys, paged.lengths),
                               as_if_unpaged(paged.values, paged.lengths), options, paged.lengths.data());
    for_pages_in_reach(options, extents_, page_tokens, [&](Index sequence, Range reach) {
      for (Index slot = reach.begin; slot < reach.end; ++slot) {
        const Index page = paged.block_table(sequence, slot);
        if (page >= 0 && page < paged.keys.shape(0)) continue;
        fail(function, {"block_table(", sequence, ", ", slot, ") is ", page, ", but keys are ", paged.keys.shape()});
      }
    });
  }

  View<const ScalarOf<Q>, 4> q() const { return queries_.view(); }
  Shape<4> out_shape() const { return with_columns(q().shape(), paged_.values.shape(3)); }
  kernels::Job job(const AnyView& out) const {
    return make_job(out, q(), {paged_.keys, &table_}, {paged_.values, &table_}, options_);
  }
  const Extents& extents() const { return extents_; }

 private:
  Input<Q> queries_;
  const PagedView<T>& paged_;
  kernels::PageTable table_;
  const Options& options_;
  Extents extents_;
};

}  // namespace detail

inline namespace ATTILE_BUILD {

template <Array Q, class T>
Tensor<ScalarOf<Q>, 4> attention(const Q& q, const PagedView<T>& paged, const Options& options = {}) {
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  const detail::PagedCall<Q, T> call("attention", q, paged, options);
  Tensor<ScalarOf<Q>, 4> out(call.out_shape(), uninitialized);
  detail::run_sharing_prefixes<Accumulator<T>, T>(call.job(out.view()), call.extents());
  return out;
}

template <Viewable Out, Array Q, class T>
void attention_into(Out&& out, const Q& q, const PagedView<T>& paged, const Options& options = {}) {
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  const View<ScalarOf<Q>, 4> result = view_of(out);
  const detail::PagedCall<Q, T> call("attention_into", q, paged, options);
  detail::check_output("attention_into", result, call.q(), paged.keys, paged.values, options);
  detail::check_apart("attention_into", result, "block_table", paged.block_table);
  detail::run_sharing_prefixes<Accumulator<T>, T>(call.job(result), call.extents());
}

template <Array Q, class T>
State<Accumulator<T>> attention_state(const Q& q, const PagedView<T>& paged, const Options& options = {}) {
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  const detail::PagedCall<Q, T> call("attention_state", q, paged, options);
  kernels::Job job = call.job({});
  State<Accumulator<T>> state = detail::make_state_for<Accumulator<T>>(job);
  detail::run_sharing_prefixes<Accumulator<T>, T>(job, call.extents());
  return state;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
