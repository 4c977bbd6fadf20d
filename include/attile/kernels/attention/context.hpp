// The parts that the kernels of one task share, and its walk over the blocks of keys.
#pragma once

#include "attile/kernels/attention/block_source.hpp"
#include "attile/kernels/attention/score_steps.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
class Context {
 public:
  static constexpr Index no_block = std::numeric_limits<Index>::max();

  ATTILE_NOINLINE Context(const Job& for_job, const Task<Real>& for_task, const Loops<Real>& for_loops,
                          std::byte* scratch)
      : job(for_job),
        task(for_task),
        loops(for_loops),
        memory(task.rows().size(), job.k.dim(), job.v.dim(), scratch),
        rows(job, task, loops, memory),
        visibility(job, task, loops, rows, memory),
        steps(job, task, loops, rows, visibility, memory),
        keys(job.k, task, loops, memory.keys),
        values(job.v, task, loops, memory.values),

        queries_(rows.queries_of({0, rows.count})),
        for_next_tile_(memory.runs + 2 * memory.prefetch_runs, memory.prefetch_runs),
        for_next_block_(memory.runs, memory.prefetch_runs),
        for_next_task_(memory.runs + memory.prefetch_runs, memory.prefetch_runs) {
    const Sequence& sequence = *task.sequence;
    lane_rows = std::min(rows.count, sequence.layout.lane_rows() - task.rows().begin);
    runs_ = {sequence.pattern.kept_run(queries_).within(task.keys),
             sequence.pattern.sliding_run(queries_).within(task.keys)};
    look_ahead(0);
    if (task.next && lane_rows > 0) queue_next_task(*task.next);
  }

  /// Moves to the next block in which the pattern and the block mask show any row a key. False if there is none.
  bool next_block() {
    if (upcoming == no_block) return false;
    block = upcoming;
    keys.advance();
    values.advance();
    look_ahead(block + block_keys);
    return true;
  }

  /// What to request from memory now: the next tile's mask and bias, the next block, or else this task's output and
  /// the next task's start.
  Prefetcher& prefetcher() {
    if (!for_next_tile_.is_idle()) return for_next_tile_;
    return for_next_block_.is_idle() ? for_next_task_ : for_next_block_;
  }

  /// Queues the mask and bias of the next tile, and no further: their rows often fall into the same few cache sets.
  ATTILE_NOINLINE void queue_arrays(Range tile_rows, Index tile_block) {
    for_next_tile_.clear();
    const Index count = std::min(block_keys, task.sequence->pattern.keys().end - tile_block);
    for (const AnyView* array : {&job.options->bias.any_view(), &job.options->mask.any_view()}) {
      if (!*array || array->strides[3] != array->element_bytes || count <= 0) continue;
      AnyView part = *array;
      part.data += tile_block * part.element_bytes;
      part.shape[3] = count;
      queue_rows(for_next_tile_, part, {task.sequence->pattern.sequence(), 0}, rows.heads_of(tile_rows),
                 rows.queries_of(tile_rows));
    }
  }

  /// The keys that all of these rows see, and whose scores are just q.k.
  Range bare_keys(Range some) const {
    const bool is_bare = steps.is_plain() && !visibility.has_arrays() && job.k.dim() > 0;
    return is_bare ? task.sequence->pattern.common_run(rows.queries_of(some)) : Range{};
  }

  /// The shortest run of keys that holds these and can be multiplied.
  Range span_of(KeySet seen) const {
    const Range span = detail::span_of(seen);
    return {span.begin & (loops.paired ? -2 : -1), span.end};
  }

  /// Applies the score steps. Returns the keys that a product over the tile reads and some row must not see.
  KeySet apply_steps(const Tile<Real>& tile) {
    const KeySet spare_half = loops.paired && tile.keys.end % 2 != 0 ? KeySet{3} << (tile.keys.end - 1) : 0;
    return steps.apply(tile) | spare_half;
  }

  /// After that product: gives the values' NaN and inf to the rows that see them.
  ATTILE_COLD ATTILE_NOINLINE void restore_values(const Tile<Real>& tile, bool is_paired, Real* sums, Index row_step,
                                                  Index dim_step) {
    for (Index row = tile.rows.begin; row < tile.rows.end; ++row, sums += row_step) {
      KeySet seen = *visibility.sets_from(row) & values.unclean() & detail::key_set(tile.keys, 0);
      for (; seen; seen &= seen - 1) {
        const int key = std::countr_zero(seen);
        values.restore(key, tile.weight(row, key, is_paired), sums, dim_step);
      }
    }
  }

  const Job& job;
  const Task<Real>& task;
  const Loops<Real>& loops;
  const Workspace<Real> memory;
  const QueryRows<Real> rows;
  Visibility<Real> visibility;
  ScoreSteps<Real> steps;
  BlockSource<Real> keys, values;
  Index lane_rows = 0;  ///< how many rows go into vector lanes; the others are the few
  Index block = 0, upcoming = no_block;

 private:
  ATTILE_NOINLINE void look_ahead(Index from) {
    for_next_block_.clear();
    if (runs_[1].begin <= from && from + block_keys <= runs_[1].end && !job.options->block_mask) {
      return locate(task, upcoming = from, ~KeySet{0});
    }
    upcoming = no_block;
    for (const Range run : runs_) {
      Range rest = run.within({from, run.end});
      if (const BlockMask& mask = job.options->block_mask; mask && !rest.empty()) {
        const Index shown =
            mask.next_key_block(task.sequence->pattern.sequence(), rows.heads, queries_, rest.begin / block_keys);
        rest.begin = std::max(rest.begin, shown * block_keys);
      }
      if (!rest.empty()) upcoming = std::min(upcoming, rest.begin & -block_keys);
    }
    if (upcoming != no_block) return locate(task, upcoming, task.sequence->pattern.seen_by_some(queries_, upcoming));
    if (task.is_in_cache) return;
    const Range next_keys = task.next && lane_rows == 0 ? keys_of(*task.next) : Range{};
    const Index first = next_keys.begin & -block_keys;
    locate(task.next ? *task.next : task, first, detail::key_set(next_keys, first));
  }

  void locate(const Task<Real>& reader, Index first, KeySet seen) {
    Prefetcher* const queue = lane_rows > 0 && !task.is_in_cache ? &for_next_block_ : nullptr;
    keys.look_ahead(reader, first, seen, queue);
    if (job.v.rows) values.look_ahead(reader, first, seen, queue);
  }

  Range queries_of(const Task<Real>& other) const {
    return {other.rows().begin / job.group, detail::ceil_div(other.rows().end, job.group)};
  }
  ATTILE_NOINLINE Range keys_of(const Task<Real>& other) const {
    return other.sequence->pattern.sliding_run(queries_of(other)).within(other.keys);
  }

  ATTILE_NOINLINE void queue_rows(Prefetcher& queue, const AnyView& array, Placement at, Range heads,
                                  Range queries) const {
    heads.end = std::min(heads.end, heads.begin + (array.strides[1] == 0 ? 1 : max_panel_rows));
    for (Index head = heads.begin; head < heads.end && array.has_dense_rows(); ++head) {
      queue.add(array.row(at.batch, head, at.token + queries.begin), array.strides[2], queries.size(),
                array.shape[3] * array.element_bytes);
    }
  }

  ATTILE_NOINLINE void queue_next_task(const Task<Real>& next) {
    if (!task.partial) queue_rows(for_next_task_, job.out, task.sequence->out, rows.heads, queries_);
    const Sequence& sequence = *next.sequence;
    queue_rows(for_next_task_, job.q, sequence.queries, {next.kv_head * job.group, (next.kv_head + 1) * job.group},
               queries_of(next));
    const Range first = keys_of(next);
    if (first.empty()) return;
    for (const TokenSource* source : {&job.k, &job.v}) {
      const Index count = std::min({first.size(), block_keys, source->tokens_from(first.begin)});
      for_next_task_.add(source->token(sequence.keys, next.kv_head, first.begin), source->rows.strides[2], count,
                         source->dense_bytes());
    }
  }

  Range queries_;
  std::array<Range, 2> runs_;
  Prefetcher for_next_tile_, for_next_block_, for_next_task_;
};

}  // namespace attile::kernels::inline ATTILE_BUILD
