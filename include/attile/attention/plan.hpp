// How a call is cut into tasks. Each sequence is planned from its own lengths alone, and whatever changes the order
// of a sum (panels, blocks, splits) is fixed by them: so its bits depend on neither the threads nor its neighbours.
#pragma once

#include <bit>

#include "attile/kernels/attention/workspace.hpp"

namespace attile::detail {

/// A sequence with fewer tasks than this has its keys split, so that one K/V head can still fill every core.
inline constexpr Index enough_tasks = 64;
/// The most rows of partial states that one sequence may have.
inline constexpr Index max_partial_rows = 768;

struct SequencePlan : kernels::Sequence {
  Range key_blocks;  ///< the blocks that the splits share out
  Index splits = 1;
  double work = 0;  ///< in multiply-adds

  // Set when the sequence joins a round of tasks.
  Index row_tasks = 0;  ///< for each K/V head and split
  Index first_task = 0, first_partial_row = 0;

  /// Row tasks count down from the last rows, since under a causal mask those take longest.
  Range panels_of(Index row_task) const {
    if (row_tasks == 1) return {0, layout.panels()};
    return {layout.panels() * (row_tasks - 1 - row_task) / row_tasks,
            layout.panels() * (row_tasks - row_task) / row_tasks};
  }

  Range keys_of(Index split) const {
    if (splits == 1) return {0, pattern.keys().end};
    const Index first = split == 0 ? 0 : key_blocks.begin + key_blocks.size() * split / splits;
    const Index last = key_blocks.begin + key_blocks.size() * (split + 1) / splits;
    return {first * block_keys, last * block_keys};
  }
};

/// Plans the sequences of a call in order.
class Planner {
 public:
  Planner(const kernels::Job& job, const Extents& extents, Isa isa, Index lanes)
      : job_(job), extents_(extents), lanes_(lanes), panel_vectors_(kernels::tile_shape(isa).vectors) {}

  Index panel_rows() const { return lanes_ * panel_vectors_; }
  bool done() const { return next_ == extents_.sequences; }
  /// With packed sequences, the first tokens after those planned.
  Index next_query() const { return next_query_; }
  Index next_key() const { return next_key_; }

  ATTILE_NOINLINE SequencePlan next() {
    SequencePlan plan;
    const Index index = next_++;
    plan.pattern = Pattern(*job_.options, extents_, index);
    const Range queries{0, plan.pattern.queries()};
    plan.layout = kernels::RowLayout(queries.end * job_.group, lanes_, panel_vectors_, job_.k.dim(),
                                     job_.result == kernels::Result::output_for_backward);
    plan.queries = plan.keys = {index, 0};
    if (job_.options->packed) {
      plan.queries = {0, std::exchange(next_query_, next_query_ + queries.end)};
      if (!job_.k.table) plan.keys = {0, std::exchange(next_key_, next_key_ + plan.pattern.keys().end)};
    }
    plan.out = plan.queries;
    if (queries.empty() || extents_.heads == 0) return plan;

    // A few rows wait for memory about as long as this many compute.
    constexpr Index memory_bound_rows = 12;
    const Index kv_heads = job_.k.rows.shape[1];
    const double work_for_a_key =
        double(std::max(plan.layout.rows(), memory_bound_rows)) * double(job_.k.dim() + job_.v.dim());
    const Range middle{queries.end / 2, queries.end / 2 + 1};
    const Index typical_keys = std::max<Index>(plan.pattern.sliding_run(middle).size(), 0) +
                               std::max<Index>(plan.pattern.kept_run(middle).size(), 0);
    const double work = work_for_a_key * double(typical_keys + kernels::max_lanes);
    constexpr double work_to_start = 4e4;  // of a K/V head, however small
    plan.work = (work + work_to_start) * double(kv_heads);

    // A split pays for a cold start and a merge, so each must be long enough to hide them.
    constexpr Index min_split_keys = 512;
    constexpr double min_split_work = 2e6;
    const Range keys = plan.pattern.sliding_run(queries);
    const Index tasks = kv_heads * std::max<Index>(plan.layout.panels(), 1);
    if (!job_.v.rows || tasks >= enough_tasks || 2 * typical_keys <= keys.size() + block_keys) return plan;
    const Index room = max_partial_rows / (kv_heads * plan.layout.rows());
    const Index most = std::max<Index>(std::min({enough_tasks / tasks, keys.size() / min_split_keys, room}), 1);
    // A power of two divides evenly among the usual numbers of threads.
    plan.splits = Index(std::bit_floor(static_cast<unsigned>(std::clamp(work / min_split_work, 1.0, double(most)))));
    // A lone task would leave a second thread idle, so it is halved much sooner.
    if (tasks == 1 && plan.splits == 1 && work >= min_split_work / 2 && keys.size() >= 3 * block_keys) plan.splits = 2;
    if (plan.splits > 1) plan.key_blocks = {keys.begin / block_keys, ceil_div(keys.end, block_keys)};
    return plan;
  }

 private:
  const kernels::Job& job_;
  const Extents& extents_;
  Index lanes_, panel_vectors_;
  Index next_ = 0, next_query_ = 0, next_key_ = 0;
};

/// As many sequences as run in one parallel step. Rounds keep the plan's memory from growing with the batch.
template <class Real>
class Round {
 public:
  static constexpr Index max_sequences = 256;

  static Index bytes(const kernels::Job& job) { return Round(job, nullptr).arena_.used(); }

  Round(const kernels::Job& job, std::byte* memory)
      : arena_(memory),
        kv_heads_(job.k.rows.shape[1]),
        dims_(job.k.dim() + job.v.dim()),
        plans_(arena_.take<SequencePlan>(max_sequences)),
        partials_{arena_.take<Real>(partial_capacity), arena_.take<Real>(partial_capacity),
                  arena_.take<Real>(partial_capacity * kernels::whole_vectors(job.v.dim())),
                  kernels::whole_vectors(job.v.dim())} {}

  bool has_room() const { return count_ < max_sequences && partial_rows_ + max_partial_rows <= partial_capacity; }

  void add(const SequencePlan& plan) {
    if (plan.layout.rows() == 0) return;
    new (plans_ + count_++) SequencePlan(plan);
    plans_[count_ - 1].first_partial_row = partial_rows_;
    if (plan.splits > 1) partial_rows_ += kv_heads_ * plan.splits * plan.layout.rows();
    panels_ += kv_heads_ * plan.splits * plan.layout.panels();
    work_ += plan.work;
    elements_ += kv_heads_ * (plan.layout.rows() + plan.pattern.keys().size()) * dims_;
  }

  /// Groups panels into tasks: large ones read K and V less often, and many even out the threads.
  /// Returns how many there are.
  Index make_tasks(int threads, Index max_panels) {
    const Index tasks_each = std::min(2 * threads, 12);  // the more threads, the more of them wait for the last task
    const Index panels = threads == 1 ? max_panels : std::clamp<Index>(panels_ / (tasks_each * threads), 1, max_panels);
    Index tasks = 0;
    for (SequencePlan* plan = plans_; plan != plans_ + count_; ++plan) {
      plan->row_tasks = plan->layout.panels() <= panels ? 1 : ceil_div(plan->layout.panels(), panels);
      plan->first_task = tasks;
      const Index own = kv_heads_ * plan->splits * plan->row_tasks;
      tasks_for_each_ = plan == plans_ || own == tasks_for_each_ ? own : 0;
      tasks += own;
    }
    return tasks;
  }

  double work() const { return work_; }
  /// Of Q, K, V and the output.
  Index elements() const { return elements_; }
  Index partial_rows() const { return partial_rows_; }

  struct Assignment {
    kernels::Task<Real> task;
    const SequencePlan* plan;
    Index split;
  };

  /// Tasks are numbered by sequence, then K/V head, split and rows, so that neighbours read the same keys.
  ATTILE_NOINLINE Assignment assignment(Index index) const {
    const SequencePlan* plan = plans_ + (tasks_for_each_ ? index / tasks_for_each_ : 0);
    for (Index span = tasks_for_each_ ? 0 : count_; span > 1; span -= span / 2) {
      if (plan[span / 2].first_task <= index) plan += span / 2;
    }
    index -= plan->first_task;
    const auto take_digit = [&index](Index base) { return base == 1 ? 0 : std::exchange(index, index / base) % base; };
    const Index row_task = take_digit(plan->row_tasks);
    const Index split = take_digit(plan->splits);
    return {{plan, index, plan->panels_of(row_task), plan->keys_of(split)}, plan, split};
  }

  /// Where a split keeps the state of a task's rows.
  kernels::States<Real> partial(const SequencePlan& plan, const kernels::Task<Real>& task, Index split) const {
    if (plan.splits == 1) return {};
    const Index first = (task.kv_head * plan.splits + split) * plan.layout.rows();
    return partials_.from_row(plan.first_partial_row + first + task.rows().begin);
  }

 private:
  /// A round takes sequences until they have 512 such rows, so that the last always fits.
  static constexpr Index partial_capacity = max_partial_rows + 512;

  Arena arena_;
  Index kv_heads_, dims_;
  SequencePlan* plans_;
  kernels::States<Real> partials_;
  Index count_ = 0, partial_rows_ = 0, panels_ = 0, elements_ = 0;
  Index tasks_for_each_ = 0;  // of the sequences, if that is the same for all
  double work_ = 0;
};

}  // namespace attile::detail
