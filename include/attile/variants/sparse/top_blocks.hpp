// Dynamic block sparsity: each block of queries sees its own block of keys, and the others that suit it best. A pair
// of blocks is judged by its mean score, which is the product of its mean query and its mean key.
#pragma once

#include "attile/ops/matmul.hpp"
#include "attile/variants/sparse/attention.hpp"

namespace attile {

/// The query heads that share a K/V head choose together.
struct TopBlocks {
  Index block = 64;  ///< in tokens
  Index count = 14;  ///< of blocks that are chosen; under a causal mask, from the earlier ones
  /// So many opening blocks are always seen. Trained models put much weight on the first token, which a mean hides.
  Index first = 1;
};

namespace detail::sparse {

template <>
inline constexpr bool depends_on_content<TopBlocks> = true;

inline namespace ATTILE_BUILD {

inline void check_pattern(const TopBlocks& pattern, const Call& call) {
  call.check("TopBlocks::block", pattern.block, 1);
  call.check("TopBlocks::count", pattern.count, 0);
  call.check("TopBlocks::first", pattern.first, 0);
}

/// [kv_heads, blocks, dim], from the block of the first row on. The rows are at these positions.
inline Tensor<float, 3> block_means(const Call& call, const AnyView& rows, Range positions, Index size) {
  const Index first = positions.begin / size, blocks = ceil_div(positions.end, size) - first;
  const Index group = rows.shape[1] / call.kv_heads(), dim = rows.shape[3];
  Tensor<float, 3> means({call.kv_heads(), blocks, dim});
  const double work = 32 * double(rows.shape[1] * rows.shape[2]) * double(dim);
  Team team(call.threading(), dim * Index{sizeof(float)});
  team.run(call.kv_heads() * blocks, work, [&](Index task, std::byte* spare) {
    const Index block = first + task % blocks;
    const Range own = positions.within({block * size, (block + 1) * size});
    auto* const row = reinterpret_cast<float*>(spare);
    for_each_index(Shape<2>{group, own.size()}, [&](const Shape<2>& at) {
      read_elements(rows.row(0, task / blocks * group + at[0], own.begin - positions.begin + at[1]), rows.type,
                    rows.strides[3], dim, row);
      scale_and_add(means.data() + task * dim, 1.0F, row, 1 / float(group * own.size()), dim);
    });
  });
  return means;
}

/// The `count` best of some blocks, but for `own`. The earlier wins a tie, and NaN always wins.
inline std::vector<Index> best_blocks(const float* scores, float sign, Range blocks, Index own, Index count) {
  std::vector<std::pair<float, Index>> ranked;
  ranked.reserve(static_cast<std::size_t>(blocks.end));
  for (Index block = blocks.begin; block < blocks.end; ++block) {
    const float rank = -sign * scores[block];
    if (block != own) ranked.emplace_back(is_nan(rank) ? minus_infinity<float>() : rank, block);
  }
  std::vector<Index> best(std::min(static_cast<std::size_t>(count), ranked.size()));
  std::partial_sort(ranked.begin(), ranked.begin() + std::ssize(best), ranked.end());
  for (std::size_t i = 0; i < best.size(); ++i) best[i] = ranked[i].second;
  return best;
}

inline Parts parts_of(const TopBlocks& pattern, const Sequence& sequence) {
  const Call& call = sequence.call;
  const Index size = pattern.block, origin = sequence.queries.begin / size;
  const Tensor<float, 3> queries = block_means(call, sequence.query_rows(call.q), sequence.queries, size);
  const Tensor<float, 3> keys = block_means(call, sequence.key_rows(call.k), {0, sequence.tokens}, size);
  const Index rows = queries.shape(1), blocks = keys.shape(1);
  const double scale = scale_of(call.options, 1);
  const float sign = float(scale > 0) - float(scale < 0);

  // Scores are made for a strip of query blocks at a time, so that their memory grows only with the keys.
  constexpr Index strip = 32;
  const Index strips = ceil_div(rows, strip);
  const double work = 256 * double(call.kv_heads() * rows) * double(blocks);
  std::vector<std::vector<Index>> chosen(static_cast<std::size_t>(call.kv_heads() * rows));
  Team team(call.threading(), strip * blocks * Index{sizeof(float)});
  team.run(call.kv_heads() * strips, work, [&](Index task, std::byte* spare) {
    const Index head = task / strips, top = task % strips * strip, bottom = std::min(top + strip, rows);
    const View<float, 2> scores(reinterpret_cast<float*>(spare),
                                {bottom - top, call.options.causal ? origin + bottom : blocks});
    matmul_into(scores, queries[head].slice(0, top, bottom), keys[head].slice(0, 0, scores.shape(1)).transpose(), {1});
    for (Index row = top; row < bottom; ++row) {
      const Range rivals{pattern.first, call.options.causal ? origin + row : blocks};
      chosen.data()[head * rows + row] = best_blocks(&scores(row - top, 0), sign, rivals, origin + row, pattern.count);
    }
  });

  Parts parts(static_cast<std::size_t>(call.kv_heads()));
  team.run(call.kv_heads(), work, [&](Index head, std::byte* /*spare*/) {
    const auto paint = [&](Index block, const auto& show) {
      show({0, pattern.first * size});
      show({block * size, (block + 1) * size});
      for (const Index other : chosen.data()[head * rows + block - origin]) show({other * size, (other + 1) * size});
    };
    parts.data()[head] = {.queries = Tokens::run(sequence.queries),
                          .keys = Tokens::run({0, sequence.tokens}),
                          .mask = painted_by_block(sequence.queries, sequence.tokens, size, paint),
                          .kv_head = head};
  });
  return parts;
}

}  // namespace ATTILE_BUILD
}  // namespace detail::sparse
}  // namespace attile
