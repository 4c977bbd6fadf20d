// The one recurrence behind every kind of linear attention. For each token, a head's state S, [dim, value_dim], goes:
//
//   S = diag(exp(log_decay)) S
//   u = rate * (v - S^T k)             or without `delta`, rate * v
//   S = S + k u^T
//   out = scale * S^T q + skip * v     with `normalize`, divided by q . (the sum of the keys) + epsilon
#pragma once

#include "attile/kernels/plane.hpp"
#include "attile/kernels/prefetcher.hpp"
#include "attile/kernels/recurrence/feature_map.hpp"
#include "attile/kernels/tile_shapes.hpp"

namespace attile::detail {

/// The work between the tokens of a chunk grows with its length, and the work on the state does not. This many is
/// enough to keep the micro-kernel busy, and lets a column of a chunk stay in registers.
inline constexpr Index chunk_tokens = 16;

/// Checked arguments. Several heads of q may read one state, or several states may share a head of q and k.
struct RecurrenceJob {
  AnyView out = {}, q = {}, k = {}, v = {};  ///< [batch, heads, tokens, dim or value_dim]
  AnyView log_decay = {};                    ///< [batch, v's heads, tokens, dim or 1]; axes of size 1 broadcast
  AnyView rate = {};                         ///< [batch, v's heads, tokens, 1], likewise
  AnyView decay_factors = {};                ///< [1, 1, 1, v's heads]: multiplies log_decay, or stands for it
  AnyView skips = {};                        ///< [1, 1, 1, v's heads]
  AnyView state = {};                        ///< [batch, v's heads, dim, value_dim], read and then written
  AnyView key_sums = {};                     ///< [batch, k's heads, 1, dim], written
  AnyView past_key_sums = {};                ///< a copy to read, as several tasks may need what one of them replaces
  const Index* query_lengths = nullptr;
  const Index* key_lengths = nullptr;
  FeatureMap feature_map = FeatureMap::identity;
  bool delta = false;
  bool causal = true;      ///< if not, every query reads the last state; only without gates
  bool normalize = false;  ///< only without gates
  double scale = 1, epsilon = 0;

  Index dim() const { return k.shape[3]; }
  Index queries_for_a_key() const { return q.shape[1] / k.shape[1]; }
  Index states_for_a_key() const { return v.shape[1] / k.shape[1]; }
  bool decays() const { return log_decay || decay_factors; }
  bool decays_by_dim() const { return log_decay.shape[3] > 1; }
};

/// Some columns of some states that share a head of k, over a whole sequence. No sum runs across columns or states,
/// so the bits do not depend on how they are shared out.
struct RecurrenceTask {
  Index sequence, key_head;
  Index first_state, states;
  Index first_column, columns;
};

/// A task's scratch. The probes are the rows that are multiplied by a state: a chunk of each query head, and then the
/// chunk's keys, which only the delta rule needs there.
template <class Real>
struct RecurrenceScratch {
  /// A run for each token of k, v and the decays, and of q and out for each query head.
  static Index prefetch_runs(const RecurrenceJob& job) { return (3 + 2 * job.queries_for_a_key()) * chunk_tokens; }

  RecurrenceScratch(Arena& arena, const RecurrenceJob& job, Index state_count, Index columns)
      : dim_step(round_up(std::max<Index>(job.dim(), 1), kernels::max_lanes)),
        step(round_up(columns, kernels::max_lanes)) {
    const Index query_rows = job.queries_for_a_key() * chunk_tokens, probe_rows = query_rows + chunk_tokens;
    const Index by_dim = job.decays_by_dim() ? dim_step : 0;
    probes = arena.take<Real>(probe_rows * dim_step);
    keys = probes ? probes + query_rows * dim_step : nullptr;
    keys_in_lanes = arena.take<Real>(dim_step * chunk_tokens);
    key_sums = arena.take<Real>(dim_step);
    scores = arena.take<Real>(probe_rows * chunk_tokens);
    weights = arena.take<Real>(probe_rows * chunk_tokens);
    factors = arena.take<Real>(query_rows);
    dim_decays = arena.take<Real>(chunk_tokens * by_dim);
    dim_totals = arena.take<Real>(by_dim);
    decayed_probes = arena.take<Real>(probe_rows * by_dim);
    decayed_keys = arena.take<Real>(chunk_tokens * by_dim);
    values = arena.take<Real>(chunk_tokens * step);
    updates = arena.take<Real>(chunk_tokens * step);
    reads = arena.take<Real>(probe_rows * step);
    runs = arena.take<kernels::Prefetcher::Run>(prefetch_runs(job));
    states = arena.take<Real>(state_count * dim_step * step);
  }

  Index dim_step, step;
  Real *probes, *keys;                  ///< [probes, dim_step], after the feature map
  Real* keys_in_lanes;                  ///< [dim_step, chunk]
  Real* key_sums;                       ///< [dim_step]
  Real *scores, *weights;               ///< [probes, chunk]: probe . key, before and after the decay between them
  Real* factors;                        ///< what each row of the output is multiplied by
  Real *dim_decays, *dim_totals;        ///< each token's decays, and the whole chunk's
  Real *decayed_probes, *decayed_keys;  ///< from the start of the chunk, and to its end
  Real *values, *updates;               ///< [chunk, step]: v and u
  Real* reads;                          ///< [probes, step]: probes times the state, and then the output
  kernels::Prefetcher::Run* runs;
  Real* states;  ///< each is a row of panels, [dim_step, the panel's width]
};

}  // namespace attile::detail
