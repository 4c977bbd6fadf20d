// The leaf loops of the recurrence, as a table for each instruction set. Rows in scratch are padded to whole vectors.
#pragma once

#include "attile/kernels/plane_copies.hpp"
#include "attile/kernels/recurrence/task.hpp"

namespace attile::detail {

/// Rows in scratch.
template <class Real>
struct ScratchRows {
  Real* data;
  Index rows, columns, step;

  Real* row(Index index) const { return data + index * step; }
};

/// One head's gates over a chunk, and the decays that follow from them.
template <class Real>
struct alignas(64) ChunkGates {
  Real log_decays[chunk_tokens], rates[chunk_tokens];
  Real from_start[chunk_tokens];  ///< from before the first token to each
  Real to_end[chunk_tokens];      ///< from each token to the last
  Real log_total;
};

/// Some columns of a whole chunk. Row i of a result depends on no later row, so those may hold anything.
template <class Real>
struct Triangle {
  Index columns, step;
  const ChunkGates<Real>* gates;
  const Real* weights;  ///< [chunk, chunk]
  const Real* values;
  Real* updates;
  Real* reads;
};

/// One token, on a state in the caller's memory.
template <class Real>
struct TokenStep {
  ScratchRows<Real> state;  ///< not padded
  const Real *key, *value;
  const Real* decays;
  Index decay_step;  ///< 0 where all the dims have one decay
  Real rate;
  bool delta;
  ScratchRows<Real> queries, out;  ///< a row for each query head
  const Real* factors;             ///< chunk_tokens apart
  const Real* skip;                ///< may be null
};

/// chunk.inl, tokens.inl and step.inl say what each does.
template <class Real>
struct RecurrenceLoops {
  using Rows = ScratchRows<Real>;

  Isa isa;
  const kernels::RowLoops<Real>* rows;
  void (*multiply)(const kernels::Product<Real>&, kernels::Lines<Real>, Index vectors);
  void (*map_features)(FeatureMap, const Rows&);
  void (*scale_rows)(const Rows& from, const Real* factors, Real* to);
  void (*normalizers)(const Rows& queries, const Real* keys, const Real* key_sums, Real epsilon, Real* factors);
  void (*add_keys)(const Rows& keys, Real* key_sums);
  void (*decay_by_head)(ChunkGates<Real>&, const Real* scores, Index rows, Real* weights);
  void (*exponentiate)(const Rows& log_decays, Real* totals);
  void (*decay_keys)(const Rows& keys, const Real* decays, Real* decayed);
  void (*decay_probes)(const Rows& probes, const Real* keys, const Real* decays, Real* decayed, Real* weights);
  void (*solve)(const Triangle<Real>&);
  void (*answer)(const Triangle<Real>&, const Real* factors, const Real* skip);
  void (*step)(const TokenStep<Real>&);
};

}  // namespace attile::detail

#define ATTILE_KERNEL_SOURCE "attile/kernels/recurrence/loops.inl"
#include "attile/kernels/for_each_isa.inl"
