// How a backward call is cut into tasks.
//
// A unit is one sequence and K/V head; it owns the sums of its dK and dV. With enough units, each is one task.
// Otherwise each is a grid of query parts by key parts, run one anti-diagonal at a time: cells on it share no sums,
// and each sum gets its terms in the same order as from one thread.
#pragma once

#include "attile/attention/bias_gradient.hpp"

namespace attile::detail::inline ATTILE_BUILD {

struct Grid {
  Index query_parts = 1, key_parts = 1;
};

/// One cell of a unit's grid.
struct GridCell {
  const SequencePlan* plan;
  Index kv_head;
  Index unit;  ///< among those that run at once
  Grid grid;
  Index query_part = 0, key_part = 0;

  Range panels() const {
    const Index all = plan->layout.panels();
    return {all * query_part / grid.query_parts, all * (query_part + 1) / grid.query_parts};
  }
  Range keys() const {
    const Index end = plan->pattern.keys().end, blocks = ceil_div(end, block_keys);
    const auto start_of = [&](Index part) { return std::min(blocks * part / grid.key_parts * block_keys, end); };
    return {start_of(key_part), start_of(key_part + 1)};
  }
};

template <class Real>
class BackwardSchedule {
 public:
  /// Units that add to the same elements of a bias's gradient take turns.
  BackwardSchedule(const SequencePlan* plans, Index sequences, Index kv_heads, const BiasGradient<Real>& bias,
                   const Threading& threading)
      : plans_(plans),
        bias_(bias),
        all_{{0, sequences}, {0, kv_heads}},
        first_{{0, bias.is_shared_by_sequences() ? 1 : sequences}, {0, bias.is_shared_by_kv_heads() ? 1 : kv_heads}} {
    if (all_.count() == 0) return;
    const Index units = units_at_once();
    const Index threads = Team(threading).threads_for(work_of(all_) * double(units) / double(all_.count()));
    const bool keeps_threads_busy = units * 8 >= round_up(units, threads) * 7;
    wanted_parts_ = keeps_threads_busy ? 1 : ceil_div(std::min<Index>(6 * threads, 16) * threads, units);
    for (Index sequence = 0; sequence < sequences; ++sequence) {
      const Grid grid = grid_of(sequence);
      largest_ = {std::max(largest_.query_parts, grid.query_parts), std::max(largest_.key_parts, grid.key_parts)};
    }
  }

  Index units_at_once() const { return first_.count(); }
  bool has_grids() const { return largest_.key_parts > 1; }
  bool is_wavefront() const { return wanted_parts_ > 1 && has_grids(); }

  /// Calls run_cell(cell, scratch) for every cell, on a Team or on a model of one.
  template <class AnyTeam, class RunCell>
  void run(AnyTeam& team, const RunCell& run_cell) const {
    const Index sequences = first_.sequences.size(), heads = first_.kv_heads.size();
    for (Index sequence = 0; sequence < all_.sequences.end; sequence += sequences) {
      for (Index head = 0; head < all_.kv_heads.end; head += heads) {
        const Units units{{sequence, sequence + sequences}, {head, head + heads}};
        is_wavefront() ? run_wavefront(team, units, run_cell) : run_whole_units(team, units, run_cell);
      }
    }
  }

 private:
  struct Units {
    Range sequences, kv_heads;

    Index count() const { return sequences.size() * kv_heads.size(); }
  };

  /// In multiply-adds.
  double work_of(const Units& units) const {
    constexpr double products = 2.5;  // for each of the forward pass's
    double work = 0;
    for (Index sequence = units.sequences.begin; sequence < units.sequences.end; ++sequence)
      work += plans_[sequence].work;
    return products * work * double(units.kv_heads.size()) / double(all_.kv_heads.size());
  }

  Grid grid_of(Index sequence) const {
    if (const Index fixed = bias_.fixed_parts(sequence)) return {fixed, fixed};
    const Index panels = plans_[sequence].layout.panels(), blocks = plans_[sequence].pattern.keys().end / block_keys;
    if (panels <= 1 || blocks <= 1) return {};  // no two cells could run at once
    return {std::min(wanted_parts_, panels), std::min(wanted_parts_, blocks)};
  }

  GridCell first_cell(const Units& units, Index unit) const {
    const Index sequence = units.sequences.begin + unit / units.kv_heads.size();
    return {plans_ + sequence, units.kv_heads.begin + unit % units.kv_heads.size(), unit, grid_of(sequence)};
  }

  template <class AnyTeam, class RunCell>
  void run_wavefront(AnyTeam& team, const Units& units, const RunCell& run_cell) const {
    const double work = work_of(units);
    for (Index diagonal = 0; diagonal < largest_.query_parts + largest_.key_parts - 1; ++diagonal) {
      const Range query_parts =
          Range{diagonal - largest_.key_parts + 1, diagonal + 1}.within({0, largest_.query_parts});
      team.run(units.count() * query_parts.size(), work, [&](Index index, std::byte* scratch) {
        GridCell cell = first_cell(units, index % units.count());
        cell.query_part = query_parts.begin + index / units.count();
        cell.key_part = diagonal - cell.query_part;
        // A shorter sequence has a smaller grid.
        if (cell.query_part < cell.grid.query_parts && cell.key_part < cell.grid.key_parts) run_cell(cell, scratch);
      });
    }
  }

  template <class AnyTeam, class RunCell>
  void run_whole_units(AnyTeam& team, const Units& units, const RunCell& run_cell) const {
    team.run(units.count(), work_of(units), [&](Index unit, std::byte* scratch) {
      for (GridCell cell = first_cell(units, unit); cell.query_part < cell.grid.query_parts; ++cell.query_part) {
        for (cell.key_part = 0; cell.key_part < cell.grid.key_parts; ++cell.key_part) run_cell(cell, scratch);
      }
    });
  }

  const SequencePlan* plans_;
  const BiasGradient<Real>& bias_;
  Units all_, first_;       // the first of those that run at once
  Index wanted_parts_ = 1;  // along each side of a unit's grid, to keep the threads busy
  Grid largest_;            // the most parts that any unit has
};

}  // namespace attile::detail::inline ATTILE_BUILD
