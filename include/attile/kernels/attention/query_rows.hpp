// Which query and head each row of a task is, and where it lies in the caller's arrays.
#pragma once

#include "attile/kernels/attention/loops.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

/// Rows count from the task's first. Spare lanes of the last vector repeat the last row; their results are dropped.
template <class Real>
class QueryRows {
 public:
  ATTILE_NOINLINE QueryRows(const Job& job, const Task<Real>& task, const Loops<Real>& loops,
                            const Workspace<Real>& memory)
      : count(task.rows().size()),
        heads{task.kv_head * job.group, (task.kv_head + 1) * job.group},
        query(memory.query),
        head(memory.head),
        loops_(loops),
        starts_(memory.starts) {
    const Index first = task.rows().begin;
    std::int32_t* const queries = memory.query;
    std::int32_t* const row_heads = memory.head;
    const auto first_head = static_cast<std::int32_t>(heads.begin);
    const auto end_head = static_cast<std::int32_t>(heads.end);
    auto next_query = static_cast<std::int32_t>(first == 0 ? 0 : first / job.group);
    auto next_head = static_cast<std::int32_t>(first_head + first - next_query * job.group);
    Index row = 0;
    for (; job.group == 1 && row + 4 < count; row += 4, next_query += 4) {  // which -O2 makes vectors
      for (int i = 0; i < 4; ++i) queries[row + i] = next_query + i;
      for (int i = 0; i < 4; ++i) row_heads[row + i] = first_head;
    }
    for (const Index end = loops.rows.padded(count); row < end; ++row) {
      queries[row] = next_query;
      row_heads[row] = next_head;
      if (row + 1 < count && ++next_head == end_head) {
        next_head = first_head;
        ++next_query;
      }
    }
  }

  Range queries_of(Range rows) const { return {query[rows.begin], Index{query[rows.end - 1]} + 1}; }

  /// Holds the heads of these rows.
  Range heads_of(Range rows) const {
    return query[rows.begin] == query[rows.end - 1] ? Range{head[rows.begin], Index{head[rows.end - 1]} + 1} : heads;
  }

  /// Where some rows start in an array of [heads, queries] at `base`. `starts` has room for a vector more.
  ATTILE_NOINLINE void locate(Range rows, const AnyView& array, std::byte* base, std::byte** starts) const {
    const Index head_step = array.strides[1];
    const Index query_step = array.strides[2];
    Index row = rows.begin;
    if (heads.size() == 1) {
      row = std::min(rows.end, count);
      loops_.rows.point(starts, base + heads.begin * head_step + query[rows.begin] * query_step, query_step,
                        row - rows.begin);
    }
    for (const Index end = std::min(rows.end, count); row < end; ++row)
      starts[row - rows.begin] = base + head[row] * head_step + query[row] * query_step;
    if (row < rows.end)
      loops_.rows.point(starts + (row - rows.begin), base + head[row] * head_step + query[row] * query_step, 0,
                        rows.end - row);
  }

  /// The rows from `first` on, in a [batch, heads, queries, columns] array. The list lasts until the next is made.
  ATTILE_NOINLINE RowList in(const AnyView& array, Placement at, Index first = 0) const {
    locate({first, loops_.rows.padded(count)}, array, array.row(at.batch, 0, at.token), starts_);
    return {starts_, count - first, array.shape[3], array.strides[3], array.type};
  }

  const Index count;
  const Range heads;
  const std::int32_t* const query;
  const std::int32_t* const head;

 private:
  const Loops<Real>& loops_;
  std::byte** starts_;
};

}  // namespace attile::kernels::inline ATTILE_BUILD
