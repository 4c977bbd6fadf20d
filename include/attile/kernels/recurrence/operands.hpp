// Moves one task's operands between the caller's memory and scratch.
#pragma once

#include "attile/kernels/recurrence/loops.hpp"
#include "attile/kernels/rowwise.hpp"

namespace attile::detail {

template <class Real>
class RecurrenceOperands {
 protected:
  using Rows = ScratchRows<Real>;

  RecurrenceOperands(const RecurrenceLoops<Real>& loops, const PlaneCopies<Real>& copies, const RecurrenceJob& job,
                     const RecurrenceTask& task, Arena& arena)
      : loops_(loops),
        copies_(copies),
        job_(job),
        task_(task),
        scratch_(arena, job, task.states, task.columns),
        query_heads_(job.queries_for_a_key()),
        queries_(job.query_lengths ? job.query_lengths[task.sequence] : job.q.shape[2]),
        keys_(job.key_lengths ? job.key_lengths[task.sequence] : job.k.shape[2]) {}

  // Real tokens from `first` on, at most a chunk of them. `state` counts the task's own, and `head` its query heads.
  Plane query_plane(Index head, Index first) const {
    return tokens(job_.q, task_.key_head * query_heads_ + head, first, queries_);
  }
  Plane key_plane(Index first) const { return tokens(job_.k, task_.key_head, first, keys_); }
  Plane value_plane(Index state, Index first) const {
    return own_columns(tokens(job_.v, task_.first_state + state, first, keys_));
  }
  Plane decay_plane(Index state, Index first) const {
    return tokens(job_.log_decay, task_.first_state + state, first, keys_);
  }
  Plane out_plane(Index state, Index head, Index first) const {
    return own_columns(tokens(job_.out, (task_.first_state + state) * query_heads_ + head, first, queries_));
  }
  Plane state_plane(Index state) const {
    return own_columns(Plane::of(job_.state, task_.sequence, task_.first_state + state));
  }

  /// A query head's rows in scratch, or the keys' after the last of those.
  Rows probe_rows(Index head, Index count) const {
    return {scratch_.probes + head * chunk_tokens * scratch_.dim_step, count, job_.dim(), scratch_.dim_step};
  }
  Rows key_rows(Index count) const { return probe_rows(query_heads_, count); }

  void load_keys(Index first, Index count) const { load_probes(key_plane(first), key_rows(count)); }

  /// With the factors of their outputs. Causal queries come after their keys are loaded, and before count_keys.
  void load_queries(Index first, Index count) const {
    for (Index head = 0; head < query_heads_; ++head) {
      load_probes(query_plane(head, first), probe_rows(head, count));
      if (!job_.normalize) continue;
      loops_.normalizers(probe_rows(head, count), job_.causal ? scratch_.keys : nullptr, scratch_.key_sums,
                         static_cast<Real>(job_.epsilon), scratch_.factors + head * chunk_tokens);
    }
  }
  void count_keys(Index count) const {
    if (job_.normalize) loops_.add_keys(key_rows(count), scratch_.key_sums);
  }

  void load_values(Index state, Index first, Index count) const {
    read(value_plane(state, first), count, scratch_.values, scratch_.step);
  }

  /// The rates, and the decays: as logarithms if there is one for each token, and else in scratch.
  void load_gates(Index state, Index first, Index count, ChunkGates<Real>& gates) const {
    const Index head = task_.first_state + state;
    if (job_.rate) read_gate(job_.rate, head, first, count, gates.rates);
    if (job_.decays_by_dim()) {
      read(decay_plane(state, first), count, scratch_.dim_decays, scratch_.dim_step);
      loops_.exponentiate({scratch_.dim_decays, count, job_.dim(), scratch_.dim_step}, scratch_.dim_totals);
    } else if (job_.decays()) {
      std::fill_n(gates.log_decays, chunk_tokens, Real(1));
      if (job_.log_decay) read_gate(job_.log_decay, head, first, count, gates.log_decays);
      const Real factor = job_.decay_factors ? of_head(job_.decay_factors, state) : 1;
      for (Real& log_decay : gates.log_decays) log_decay *= factor;
      std::fill(gates.log_decays + count, gates.log_decays + chunk_tokens, Real(0));
    }
  }

  Real of_head(const AnyView& list, Index state) const {
    Real value = 0;
    read_elements(list.data + (task_.first_state + state) * list.strides[3], list.type, 0, 1, &value);
    return value;
  }

  /// From where the reads were.
  void store_output(Index state, Index first, Index count) const {
    for (Index head = 0; head < query_heads_; ++head) {
      const Plane out = out_plane(state, head, first).block(0, 0, count, task_.columns);
      copies_.write(scratch_.reads + head * chunk_tokens * scratch_.step, scratch_.step, out);
    }
  }

  void begin() const {
    std::fill_n(scratch_.factors, query_heads_ * chunk_tokens, static_cast<Real>(job_.scale));
    if (job_.past_key_sums) {
      copies_.read(Plane::of(job_.past_key_sums, task_.sequence, task_.key_head), scratch_.key_sums, 0);
    } else if (job_.normalize) {
      std::fill_n(scratch_.key_sums, scratch_.dim_step, Real(0));
    }
  }

  /// Stores the sum of the keys, and zeros for the padding's output.
  void end() const {
    if (job_.key_sums && task_.first_column == 0 && task_.first_state % job_.states_for_a_key() == 0) {
      copies_.write(scratch_.key_sums, 0, Plane::of(job_.key_sums, task_.sequence, task_.key_head));
    }
    const Index padding = job_.out.shape[2] - queries_;
    if (padding == 0) return;
    std::fill_n(scratch_.reads, scratch_.step, Real(0));
    for (Index head = 0; head < task_.states * query_heads_; ++head) {
      const Plane out = Plane::of(job_.out, task_.sequence, task_.first_state * query_heads_ + head);
      copies_.write(scratch_.reads, 0, out.block(queries_, task_.first_column, padding, task_.columns));
    }
  }

  const RecurrenceLoops<Real>& loops_;
  const PlaneCopies<Real> copies_;
  const RecurrenceJob& job_;
  const RecurrenceTask task_;
  const RecurrenceScratch<Real> scratch_;
  const Index query_heads_;
  const Index queries_, keys_;  ///< the real ones

 private:
  Plane tokens(const AnyView& view, Index head, Index first, Index end) const {
    Plane plane = Plane::of(view, task_.sequence, head);
    plane.data = plane.row(first);
    plane.rows = std::min(chunk_tokens, end - first);
    return plane;
  }
  Plane own_columns(const Plane& plane) const { return plane.block(0, task_.first_column, plane.rows, task_.columns); }

  void read(const Plane& plane, Index count, Real* to, Index step) const {
    copies_.read(plane.block(0, 0, count, plane.columns), to, step);
  }
  void load_probes(const Plane& plane, const Rows& to) const {
    read(plane, to.rows, to.data, to.step);
    if (job_.feature_map != FeatureMap::identity) loops_.map_features(job_.feature_map, to);
  }
  void read_gate(const AnyView& gate, Index head, Index first, Index count, Real* to) const {
    read_elements(gate.row(task_.sequence, head, first), gate.type, gate.strides[2], count, to);
  }
};

}  // namespace attile::detail
