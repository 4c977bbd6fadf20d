// Sequences that begin with the same pages read them once: their queries go through the prefix together, as one
// sequence's would, and that state is merged with each one's own over the rest of its keys.
#pragma once

#include "attile/attention/run.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Whether a key that comes before every query has the same score whichever sequence and position asks.
inline bool treats_past_keys_alike(const Options& options, const Extents& extents) {
  return extents.window_of(options) == Window{} && options.prefix_lengths.empty() && options.key_starts.empty() &&
         !options.mask && !options.block_mask && !options.bias && options.alibi_slopes.empty() && !options.score_rule &&
         options.dropout.probability == 0;
}

/// For each sequence, how many keys it takes from a prefix, how many sequences follow it in its group, and how many
/// queries the grouped sequences before it have; the last list has one more entry, for all of them.
struct PrefixGroups {
  Index* keys;
  Index* followers;
  Index* first_token;
};

/// Groups neighbours in the batch. False if no group is worth it.
inline bool find_prefix_groups(const kernels::Job& job, const Extents& extents, const PrefixGroups& groups) {
  constexpr Index min_keys = 256;    // fewer are in the cache anyway
  constexpr Index max_queries = 16;  // more are bound by arithmetic
  const Index page_tokens = job.k.rows.shape[2];
  const View<const std::int32_t, 2>& pages = job.k.table->pages;
  const auto pages_before_queries = [&](Index sequence) {
    const Pattern pattern(*job.options, extents, sequence);
    // The table of a sequence with no queries was not checked, and may hold anything.
    const bool joins = pattern.queries() > 0 && pattern.queries() <= max_queries && !job.k.table->has_dropped(sequence);
    return joins ? std::clamp<Index>(pattern.position(0), 0, pattern.keys().end) / page_tokens : 0;
  };
  groups.first_token[0] = 0;
  for (Index first = 0, end = 0; first < extents.sequences; first = end) {
    Index shared = pages_before_queries(first);
    for (end = first + 1; end < extents.sequences; ++end) {
      const Index most = std::min(shared, pages_before_queries(end));
      Index same = 0;
      while (same < most && pages(end, same) == pages(first, same)) ++same;
      // A newcomer must save more than it costs those already in.
      if (same * page_tokens < min_keys || same * (end - first) <= shared * (end - first - 1)) break;
      shared = same;
    }
    std::fill(groups.keys + first, groups.keys + end, end - first > 1 ? shared * page_tokens : 0);
    groups.followers[first] = end - first - 1;
    for (Index sequence = first; sequence < end; ++sequence) {
      groups.first_token[sequence + 1] =
          groups.first_token[sequence] + (end - first > 1 ? Pattern(*job.options, extents, sequence).queries() : 0);
    }
  }
  return groups.first_token[extents.sequences] > 0;
}

/// run_attention over pages.
template <class Real, class Stored>
void run_sharing_prefixes(kernels::Job job, Extents extents) {
  const Options& options = *job.options;
  const Index heads = job.q.shape[1];
  const Index dim = job.q.shape[3];
  const Scratch group_memory((3 * extents.sequences + 1) * Index{sizeof(Index)});
  auto* const counts = reinterpret_cast<Index*>(group_memory.data());
  const PrefixGroups groups{counts, counts + extents.sequences, counts + 2 * extents.sequences};
  const bool shares = extents.sequences > 1 && !job.q.empty() && job.q.has_dense_rows() &&
                      treats_past_keys_alike(options, extents) && find_prefix_groups(job, extents, groups);

  // The grouped sequences' queries and states lie end to end, so that a group is one run of tokens.
  const Index all_tokens = shares ? groups.first_token[extents.sequences] : 0;
  const Index value_dim = job.v.dim();
  const Index row_bytes = dim * job.q.element_bytes;
  // Taken even if empty, so that run_attention finds the same warm buffers after it either way.
  const Scratch memory(heads * all_tokens * (row_bytes + (value_dim + 2) * Index{sizeof(Real)}));
  if (!shares) return run_attention<Real, Stored>(job, extents);
  auto* const reals = reinterpret_cast<Real*>(memory.data());
  const View<Real, 3> states(reals, {heads, all_tokens, value_dim + 2});  // weighted values, maximum, sum
  AnyView q = job.q;
  q.data = reinterpret_cast<std::byte*>(reals + states.size());
  q.strides = {0, all_tokens * row_bytes, row_bytes, q.element_bytes};

  const Options plain{.scale = job.scale,
                      .softcap = options.softcap,
                      .clip = options.clip,
                      .products = options.products,
                      .threads = options.threads,
                      .executor = options.executor};
  for (Index sequence = 0, packed_token = 0; sequence < extents.sequences; ++sequence) {
    const kernels::Placement at =
        options.packed ? kernels::Placement{0, packed_token} : kernels::Placement{sequence, 0};
    packed_token += entry(options.query_lengths, sequence, 0);
    const Index first_token = groups.first_token[sequence];
    for_each_index(Shape<2>{heads, groups.first_token[sequence + 1] - first_token}, [&](const Shape<2>& row) {
      std::memcpy(q.row(0, row[0], first_token + row[1]), job.q.row(at.batch, row[0], at.token + row[1]),
                  static_cast<std::size_t>(row_bytes));
    });
  }
  for (Index first = 0; first < extents.sequences;) {
    const Index end = first + groups.followers[first] + 1;
    if (groups.keys[first] > 0) {
      const Index first_token = groups.first_token[first];
      const Index token = groups.first_token[end];
      AnyView rows = q;
      rows.data = q.row(0, 0, first_token);
      rows.shape = {1, heads, token - first_token, dim};
      const View<Real, 3> part = states.slice(1, first_token, token);
      kernels::PageTable table{job.k.table->pages.slice(0, first, first + 1), nullptr, job.k.table->addresses};
      kernels::Job prefix = make_job(part.slice(2, 0, value_dim), rows, job.k, job.v, plain);
      prefix.k.table = prefix.v.table = &table;
      prefix.result = kernels::Result::state;
      prefix.maximum = part.slice(2, value_dim, value_dim + 1);
      prefix.sum = part.slice(2, value_dim + 1, value_dim + 2);
      run_attention<Real, Stored>(prefix, {1, heads, rows.shape[2], groups.keys[first], groups.keys + first});
    }
    first = end;
  }
  job.prefix_states = states;
  job.prefix_tokens = groups.first_token;
  extents.prefix_keys = groups.keys;
  run_attention<Real, Stored>(job, extents);
}

}  // namespace attile::detail::inline ATTILE_BUILD
