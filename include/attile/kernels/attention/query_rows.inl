// Which query and head each row of a task is, and where it lies in the caller's arrays.

/// Rows count from the task's first. Spare lanes of the last vector repeat the last row; their results are dropped.
template <class Real>
class QueryRows {
 public:
  QueryRows(const Job& job, const Task<Real>& task, const Workspace<Real>& memory)
      : query(memory.query), head(memory.head), starts_(memory.starts) {
    const Range rows = task.rows();
    count = rows.size();
    heads = {task.kv_head * job.group, (task.kv_head + 1) * job.group};
    if (job.group == 1) {
      for (Index row = 0; row < count; row += lanes<Real>) {
        const Words<Real> last = Words<Real>{} + static_cast<std::uint32_t>(rows.end - 1);
        const Words<Real> queries = lane_indices<Real>() + static_cast<std::uint32_t>(rows.begin + row);
        const Words<Real> clamped = queries < last ? queries : last;
        const Words<Real> same_head = Words<Real>{} + static_cast<std::uint32_t>(heads.begin);
        std::memcpy(memory.query + row, &clamped, sizeof clamped);
        std::memcpy(memory.head + row, &same_head, sizeof same_head);
      }
      return;
    }
    Index next_query = rows.begin / job.group;
    Index next_head = heads.begin + rows.begin % job.group;
    for (Index row = 0; row < padded<Real>(count); ++row) {
      memory.query[row] = static_cast<std::int32_t>(next_query);
      memory.head[row] = static_cast<std::int32_t>(next_head);
      if (row + 1 < count && ++next_head == heads.end) {
        next_head = heads.begin;
        ++next_query;
      }
    }
  }

  Range queries_of(Range rows) const { return {query[rows.begin], Index{query[rows.end - 1]} + 1}; }

  /// The rows in a [batch, heads, queries, columns] array. The list lasts until the next is made.
  ATTILE_NOINLINE RowList in(const AnyView& array, Placement at) const {
    std::byte* const base = array.row(at.batch, 0, at.token);
    const Index head_step = array.strides[1];
    const Index query_step = array.strides[2];
    std::byte** const starts = starts_;
    for (Index row = 0, end = padded<Real>(count); row < end; ++row)
      starts[row] = base + head[row] * head_step + query[row] * query_step;
    return {starts, count, array.shape[3], array.strides[3], array.type};
  }

  Index count;
  Range heads;
  const std::int32_t* query;
  const std::int32_t* head;

 private:
  std::byte** starts_;
};
