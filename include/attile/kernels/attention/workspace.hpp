// A task's scratch memory: a few tiles, whatever the number of keys.
#pragma once

#include "attile/kernels/attention/task.hpp"
#include "attile/kernels/prefetcher.hpp"

namespace attile::kernels {

// Sizes allow for the widest instruction set.
inline constexpr Index max_panel_vectors = 3;
inline constexpr Index max_panel_rows = max_panel_vectors * max_lanes;
inline constexpr Index max_task_panels = 16;

/// A tile's keys, and room for a transpose to run a vector past them.
inline constexpr Index tile_keys = block_keys + max_lanes;

/// Rounds up to whole vectors of any instruction set.
constexpr Index whole_vectors(Index count) { return (count + max_lanes - 1) & -max_lanes; }

/// An array that is not initialised, which for a small task would take longer than using it.
template <class T, Index Size>
union Unwritten {
  Unwritten() {}  // NOLINT(modernize-use-equals-default): that would be deleted
  T items[Size];
};

template <class Real>
struct Workspace {
  /// Room for one block of keys or values.
  struct Block {
    Real* converted;  ///< as read from odd strides or an encoding
    Real* staged;     ///< as the micro-kernel takes it
    Real* cleaned;    ///< rows as they were, before their NaN and inf were replaced by zeros
  };

  static constexpr Index prefetch_runs = 8 * block_keys;

  ATTILE_NOINLINE Workspace(Index rows, Index dim, Index value_dim, std::byte* memory) : arena(memory) {
    rows = whole_vectors(rows) + max_panel_rows;  // panels are read and laid out whole, even narrow ones
    dim = whole_vectors(dim);
    value_dim = whole_vectors(value_dim);
    query = arena.take<std::int32_t>(rows);
    head = arena.take<std::int32_t>(rows);
    starts = arena.take<std::byte*>(rows);
    factors = arena.take<Real>(rows);
    scores = arena.take<Real>(tile_keys * max_panel_rows);
    lane_queries = arena.take<Real>(rows * dim);
    lane_sums = arena.take<Real>(rows * value_dim);
    states = take_states(rows, value_dim);
    row_queries = arena.take<Real>(max_lanes * std::max(dim, value_dim));
    row_parts = arena.take<Real>(max_lanes * value_dim + 2 * max_lanes);
    total = take_states(rows, value_dim);
    keys = {arena.take<Real>(tile_keys * dim), arena.take<Real>(tile_keys * dim), nullptr};
    values = {arena.take<Real>(tile_keys * value_dim), arena.take<Real>(tile_keys * value_dim),
              arena.take<Real>(tile_keys * value_dim)};
    runs = arena.take<Prefetcher::Run>(3 * prefetch_runs);
    slopes = arena.take<Real>(rows);
    dropout_keys = {arena.take<std::uint32_t>(rows), arena.take<std::uint32_t>(rows)};
    bias = arena.take<Real>(max_panel_rows * tile_keys);
    rule_scores = arena.take<Real>(max_lanes * tile_keys);
  }

  States<Real> take_states(Index rows, Index step) {
    return {arena.take<Real>(rows), arena.take<Real>(rows), arena.take<Real>(rows * step), step};
  }

  /// How many panels a task may have, so that their queries and sums stay in the L2 cache.
  static Index panels_for(Index panel_rows, Index dim, Index value_dim) {
    const Index panel_bytes = panel_rows * (whole_vectors(dim) + whole_vectors(value_dim) + 1) * Index{sizeof(Real)};
    return std::clamp<Index>((Index{256} << 10) / panel_bytes, 2, max_task_panels);
  }

  /// Enough for a task with up to this many rows in lanes. The floor keeps it from ever being more for smaller dims.
  static Index bytes(Index lane_rows, Index dim, Index value_dim) {
    const Index rows = lane_rows + RowLayout::max_few_rows;
    constexpr Index floor = Index{1792} << 10;  // more than any task with over two panels needs
    return std::max(Workspace(rows, dim, value_dim, nullptr).arena.used(), floor);
  }

  detail::Arena arena;
  std::int32_t *query, *head;  ///< of each row
  std::byte** starts;          ///< of each row, in Q and later in the output
  Real* factors;
  Real* scores;
  Real *lane_queries, *row_queries, *row_parts;
  Real* lane_sums;             ///< [panel][value dim][rows of the panel]
  States<Real> states, total;  ///< over the current span of keys, and over those before it
  Block keys, values;
  Prefetcher::Run* runs;
  Real* slopes;
  std::array<std::uint32_t*, 2> dropout_keys;
  Real *bias, *rule_scores;
};

}  // namespace attile::kernels
