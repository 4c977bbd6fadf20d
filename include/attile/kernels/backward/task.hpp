// What the planner hands to the backward kernel.
#pragma once

#include "attile/kernels/attention/workspace.hpp"

namespace attile::kernels {

/// A forward Job, whose `out`, `maximum` and `sum` are now read, and the gradients.
struct BackwardJob : Job {
  AnyView d_out, d_q, d_k, d_v;
  AnyView d_bias = {}, d_sinks = {};  ///< in the type of the sums; none if they are not wanted

  /// Whether the pairs at each distance share one element of d_bias.
  bool has_relative_d_bias() const { return d_bias.strides[2] != 0 && d_bias.strides[2] == -d_bias.strides[3]; }
};

/// Where the scores' gradients of one sequence are added: element (head, query, key).
template <class Real>
struct BiasSums {
  Real* origin = nullptr;
  Index head_step = 0, query_step = 0, key_step = 0;
};

/// The running sums of one sequence and K/V head.
template <class Real>
struct GradientSums {
  Real* d_k;  ///< [keys][padded dim]
  Real* d_v;  ///< [keys][padded value dim]
  Real* d_q;  ///< [panels][padded dim][width], from the task's first panel
  BiasSums<Real> d_bias = {};
  Real* sink_terms = nullptr;  ///< the whole call's [batch][heads][queries], if wanted
};

/// Some panels against some blocks of keys. A panel's tasks must run in the order of their keys, and a block's in
/// the order of their panels; then the sums are the same however the work was cut.
template <class Real>
struct BackwardTask : Task<Real> {
  GradientSums<Real> sums;
  bool has_first_keys, has_last_keys;
};

/// What the backward kernel needs beside a Workspace.
template <class Real>
struct BackwardWorkspace {
  BackwardWorkspace(Index rows, Index dim, Index value_dim, std::byte* memory) : arena(memory) {
    rows = whole_vectors(rows) + max_panel_rows;
    dim = whole_vectors(dim);
    value_dim = whole_vectors(value_dim);
    q_rows = arena.take<Real>(rows * dim);
    d_out_rows = arena.take<Real>(rows * value_dim);
    for (Real** array : {&shift, &factor, &delta}) *array = arena.take<Real>(rows);
    for (Real** tile : {&gradients, &kept, &slopes, &row_pairs}) *tile = arena.take<Real>(tile_keys * max_panel_rows);
    for (Real** block : {&keys.converted, &keys.staged, &keys.cleaned}) *block = arena.take<Real>(tile_keys * dim);
    for (Real** vector : {&staged, &halves}) *vector = arena.take<Real>(max_lanes * std::max(dim, value_dim));
  }

  /// How many panels a task may have: it holds about twice what a forward one does for each.
  static Index panels_for(Index panel_rows, Index dim, Index value_dim) {
    return Workspace<Real>::panels_for(panel_rows, 3 * dim / 2, 3 * value_dim / 2);
  }

  detail::Arena arena;
  Real *q_rows, *d_out_rows;     ///< padded rows, or if paired each two rows interleaved
  Real *shift, *factor, *delta;  ///< of each row: weight = exp(score - shift) * factor, and delta = d_out . out
  Real *gradients, *kept, *slopes, *row_pairs;  ///< tiles
  typename Workspace<Real>::Block keys;
  Real *staged, *halves;  ///< a vector's worth of rows each
};

}  // namespace attile::kernels
