// Cuts a recurrence into tasks, and runs them.
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/kernels/recurrence.hpp"
#include "attile/variants/linear/check.hpp"

namespace attile::detail {

/// Each sequence and head of k is one task, unless its states would outgrow L2 or threads would idle. It is then cut
/// between its states, and after that between their columns. Each part repeats the work on q and k.
class RecurrencePlan {
 public:
  static Index most_states(const RecurrenceJob& job, Index element_bytes) {
    const Index bytes = std::max<Index>(job.dim() * job.v.shape[3] * element_bytes, 1);
    return std::clamp<Index>((256 << 10) / bytes, 1, job.states_for_a_key());
  }

  RecurrencePlan(const RecurrenceJob& job, Index most_states, Index threads)
      : key_heads_(job.k.shape[1]),
        wholes_(job.k.shape[0] * key_heads_),
        states_(job.states_for_a_key()),
        columns_(job.v.shape[3]),
        strips_(std::max<Index>(ceil_div(columns_, strip), 1)) {
    const Index fewest = ceil_div(states_, most_states);
    Index best = std::numeric_limits<Index>::max();
    for (Index parts = fewest; parts < fewest + threads; ++parts) {
      const Index down = std::min(parts, states_), across = std::min(ceil_div(parts, down), strips_);
      // The work on q and k is about that on one strip.
      const Index time =
          ceil_div(wholes_ * down * across, threads) * (1 + ceil_div(states_, down) * ceil_div(strips_, across));
      if (time >= best) continue;
      best = time;
      down_ = down;
      across_ = across;
    }
  }

  Index tasks() const { return wholes_ * down_ * across_; }

  RecurrenceTask task(Index index) const {
    const Index whole = index / (down_ * across_), row = index / across_ % down_, part = index % across_;
    const auto state = [&](Index share) { return states_ * share / down_; };
    const auto column = [&](Index share) { return std::min(columns_, strips_ * share / across_ * strip); };
    return {.sequence = whole / key_heads_,
            .key_head = whole % key_heads_,
            .first_state = whole % key_heads_ * states_ + state(row),
            .states = state(row + 1) - state(row),
            .first_column = column(part),
            .columns = column(part + 1) - column(part)};
  }

 private:
  static constexpr Index strip = kernels::max_lanes;

  Index key_heads_, wholes_, states_, columns_, strips_;
  Index down_ = 1, across_ = 1;
};

/// Multiply-adds, for Team. Moving an element of a state counts as 6, which is all that one token does.
inline double work_of(const RecurrenceJob& job) {
  const auto size = [](Index count) { return static_cast<double>(count); };
  const double products = size(job.k.shape[2]) * (1 + job.delta) + size(job.q.shape[2]) * size(job.queries_for_a_key());
  return size(job.v.shape[0]) * size(job.v.shape[1]) * size(job.dim()) * size(job.v.shape[3]) * (6 + products);
}

inline namespace ATTILE_BUILD {

/// Already checked.
template <class Real>
void run_recurrence(RecurrenceJob job, const Threading& threading) {
  if (job.out.empty() && job.state.empty() && job.key_sums.empty()) return;
  const Isa isa = active_isa();
  const Index most_states = RecurrencePlan::most_states(job, sizeof(Real));
  Arena sizing;
  const RecurrenceScratch<Real> unused(sizing, job, most_states, job.v.shape[3]);
  Team team(threading, sizing.used());

  const Shape<4>& sums = job.key_sums.shape;
  const Scratch past(sums[0] * sums[1] * unused.dim_step * Index{sizeof(Real)});
  if (!job.key_sums.empty()) {
    const Index step = unused.dim_step;
    const View<Real, 4> copy(reinterpret_cast<Real*>(past.data()), sums, {sums[1] * step, step, 0, 1});
    for (Index i = 0; i < sums[0]; ++i) {
      kernels::plane_copies<Real>(isa).read(Plane::of(swap_axes(job.key_sums, 1, 2), i, 0), &copy(i, 0, 0, 0), step);
    }
    job.past_key_sums = copy;
  }

  const double work = work_of(job);
  const RecurrencePlan plan(job, most_states, team.threads_for(work));
  team.run(plan.tasks(), work, [&](Index index, std::byte* scratch) {
    kernels::run_recurrence_task<Real>(isa, job, plan.task(index), scratch);
  });
}

/// Stands for `out` in a call that returns its output.
struct NewOutput {};

/// What every public call does. describe(call) sets all but q, k, v and the output.
template <class Out, class Q, class K, class V, class Describe>
auto recur(const RecurrenceNames& names, Out&& out, const Q& q, const K& k, const V& v, const Describe& describe) {
  check_types<Q, K, V>();
  const Input<Q> queries(q);
  const Input<K> keys(k);
  const Input<V> values(v);
  const FloatModeScope mode(Subnormals::kept);
  RecurrenceCall call(names, rank_of<Q>, queries.view(), keys.view(), values.view());
  describe(call);
  const auto run = [&](const View<ScalarOf<Q>, rank_of<Q>>& to) {  // writable, and of q's type and rank
    call.set_output(to);
    run_recurrence<Accumulator<ScalarOf<Q>>>(call.job, call.threading);
  };
  if constexpr (std::is_same_v<Out, NewOutput>) {
    auto result = make_like<Q>(call.out_shape<rank_of<Q>>());
    run(view_of(result));
    return result;
  } else {
    run(view_of(out));
  }
}

}  // namespace ATTILE_BUILD
}  // namespace attile::detail
