// Walks one task's tokens: a chunk at a time, or for very few of them, one at a time.
//
// With S the state before a chunk, and each decay taken between the two things that it joins:
//
//   U = rate * (V - K S - lower(K K^T) U)     the delta rule, solved row by row; otherwise rate * V
//   O = Q S + lower(Q K^T) U
//   S = S + K^T U
//
// The value dims are in the lanes, so Q and K are only broadcast, and every full product is the micro-kernel's. The
// states stay in the cache for the whole sequence, and Q, K, V and O each pass through memory once.
#pragma once

#include <cmath>

#include "attile/kernels/recurrence/operands.hpp"

namespace attile::detail {

template <class Real>
class RecurrenceScan : RecurrenceOperands<Real> {
  using Base = RecurrenceOperands<Real>;
  using Base::copies_, Base::job_, Base::keys_, Base::loops_, Base::queries_, Base::query_heads_, Base::scratch_,
      Base::task_;

 public:
  RecurrenceScan(const RecurrenceLoops<Real>& loops, const PlaneCopies<Real>& copies, const RecurrenceJob& job,
                 const RecurrenceTask& task, Arena& arena)
      : Base(loops, copies, job, task, arena),
        lanes_(loops.rows->lanes),
        depth_(std::max<Index>(job.dim(), 1)),
        probe_heads_(query_heads_ + job.delta),
        prefetcher_(scratch_.runs, RecurrenceScratch<Real>::prefetch_runs(job)) {
    for (Real* row : {gates_.rates, gates_.from_start, gates_.to_end}) std::fill_n(row, chunk_tokens, Real(1));
    // A product has a depth of at least 1, so no dims at all are one dim of zeros.
    if (job.dim() == 0) std::fill_n(scratch_.probes, (query_heads_ + 1) * chunk_tokens * scratch_.dim_step, Real(0));
  }

  void run() {
    this->begin();
    // A lone column is dense whatever its strides, so the whole state decides, however threads have cut it.
    if (job_.causal && keys_ <= most_steps && job_.state && copies_.is_direct(Plane::of(job_.state, 0, 0))) {
      for (Index token = 0; token < keys_; ++token) step(token);
    } else {
      load_states();
      for (Index first = 0; first < keys_; first += chunk_tokens) chunk(first, std::min(chunk_tokens, keys_ - first));
      for (Index first = 0; first < queries_ && !job_.causal; first += chunk_tokens)
        read_last_state(first, std::min(chunk_tokens, queries_ - first));
      if (job_.state) store_states();
    }
    this->end();
  }

 private:
  /// Up to this many tokens, steps cost less than one chunk and the copies of its state.
  static constexpr Index most_steps = 3;
  static constexpr Index steps_for_each_tick = 16;

  /// Some columns of a state, dense in scratch.
  struct Panel {
    Real* state;
    Index first, vectors, width;
  };

  template <class Visit>
  void for_each_panel(Index state, const Visit& visit) const {
    const Index all = ceil_div(task_.columns, lanes_);
    Real* const start = scratch_.states + state * scratch_.dim_step * scratch_.step;
    for (Index done = 0, vectors = 0; done < all; done += vectors) {
      vectors = kernels::next_panel_vectors(loops_.isa, all - done);
      visit(Panel{start + done * lanes_ * scratch_.dim_step, done * lanes_, vectors, vectors * lanes_});
    }
  }
  Plane stored(Index state, const Panel& panel) const {
    return this->state_plane(state).block(0, panel.first, job_.dim(), panel.width);
  }

  void load_states() const {
    if (!job_.state || job_.dim() == 0) {
      std::fill_n(scratch_.states, task_.states * scratch_.dim_step * scratch_.step, Real(0));
      return;
    }
    for (Index state = 0; state < task_.states; ++state)
      for_each_panel(state, [&](const Panel& panel) { copies_.read(stored(state, panel), panel.state, panel.width); });
  }
  void store_states() const {
    for (Index state = 0; state < task_.states; ++state)
      for_each_panel(state, [&](const Panel& panel) { copies_.write(panel.state, panel.width, stored(state, panel)); });
  }

  void step(Index token) {
    this->load_keys(token, 1);
    this->load_queries(token, 1);
    this->count_keys(1);
    for (Index state = 0; state < task_.states; ++state) {
      load_head(state, token, 1);
      const bool by_dim = job_.decays_by_dim();
      const Real decay = job_.decays() && !by_dim ? std::exp(gates_.log_decays[0]) : 1;
      const DenseRows<Real> rows = copies_.writable(this->state_plane(state), {});
      loops_.step({.state = {rows.data, job_.dim(), task_.columns, rows.step},
                   .key = scratch_.keys,
                   .value = scratch_.values,
                   .decays = by_dim ? scratch_.dim_decays : &decay,
                   .decay_step = by_dim,
                   .rate = gates_.rates[0],
                   .delta = job_.delta,
                   .queries = {scratch_.probes, query_heads_, job_.dim(), chunk_tokens * scratch_.dim_step},
                   .out = {scratch_.reads, query_heads_, task_.columns, chunk_tokens * scratch_.step},
                   .factors = scratch_.factors,
                   .skip = job_.skips ? &skip_ : nullptr});
      this->store_output(state, token, 1);
    }
  }

  void load_head(Index state, Index first, Index count) {
    this->load_values(state, first, count);
    this->load_gates(state, first, count, gates_);
    if (job_.skips) skip_ = this->of_head(job_.skips, state);
  }

  void chunk(Index first, Index count) {
    this->load_keys(first, count);
    if (job_.causal) this->load_queries(first, count);
    if (job_.causal && !job_.decays_by_dim()) score(count);
    this->count_keys(count);
    for (Index state = 0; state < task_.states; ++state) {
      prefetch(state, first + chunk_tokens, true, job_.causal);
      load_head(state, first, count);
      if (job_.decays()) decay(count);
      for_each_panel(state, [&](const Panel& panel) { advance(panel, count); });
      if (job_.causal) this->store_output(state, first, count);
    }
  }

  /// Every probe . every key, once for all the task's states.
  void score(Index count) {
    for (Index first = 0; first < chunk_tokens; first += lanes_) {
      const Index row = std::min(first, count - 1);  // lanes past the last key only need to hold something
      loops_.rows->transpose(scratch_.keys + row * scratch_.dim_step, scratch_.dim_step, count - row, depth_,
                             scratch_.keys_in_lanes + first, chunk_tokens);
    }
    for (Index first = 0, vectors = 0; first < count; first += vectors * lanes_) {
      vectors = kernels::next_panel_vectors(loops_.isa, ceil_div(count - first, lanes_));
      loops_.multiply({probe_heads_ * chunk_tokens, depth_, scratch_.probes, scratch_.dim_step, 1,
                       scratch_.scores + first, chunk_tokens},
                      {scratch_.keys_in_lanes + first, chunk_tokens}, vectors);
    }
  }

  /// The weights, and all else that follows from one state's decays.
  void decay(Index count) {
    if (!job_.decays_by_dim()) {
      loops_.decay_by_head(gates_, scratch_.scores, probe_heads_ * chunk_tokens, scratch_.weights);
      // Its error is repeated in every chunk, so it gets the most exact exp.
      std::fill(std::begin(kept_), std::end(kept_), std::exp(gates_.log_total));
      return;
    }
    loops_.decay_keys(this->key_rows(count), scratch_.dim_decays, scratch_.decayed_keys);
    for (Index head = 0; head < probe_heads_; ++head) {
      loops_.decay_probes(this->probe_rows(head, count), scratch_.keys, scratch_.dim_decays,
                          scratch_.decayed_probes + head * chunk_tokens * scratch_.dim_step,
                          scratch_.weights + head * chunk_tokens * chunk_tokens);
    }
  }

  /// The three equations above, for one panel, which stays in L1 between them.
  void advance(const Panel& panel, Index count) {
    const bool by_dim = job_.decays_by_dim(), by_head = job_.decays() && !by_dim;
    Real* const values = scratch_.values + panel.first;
    Real* const updates = job_.delta || job_.rate ? scratch_.updates + panel.first : values;
    const auto triangle = [&](Index head) {
      const Real* weights = (job_.decays() ? scratch_.weights : scratch_.scores) + head * chunk_tokens * chunk_tokens;
      return Triangle<Real>{panel.width, scratch_.step, &gates_, weights, values, updates, reads(head, panel)};
    };
    if (job_.causal) read_state(panel, by_dim ? scratch_.decayed_probes : scratch_.probes);
    if (job_.delta) {
      loops_.solve(triangle(query_heads_));
    } else if (job_.rate) {
      loops_.scale_rows({values, count, panel.width, scratch_.step}, gates_.rates, updates);
    }
    for (Index head = 0; head < query_heads_ && job_.causal; ++head)
      loops_.answer(triangle(head), scratch_.factors + head * chunk_tokens, job_.skips ? &skip_ : nullptr);

    if (by_head) loops_.scale_rows({updates, count, panel.width, scratch_.step}, gates_.to_end, updates);
    if (by_dim) loops_.scale_rows({panel.state, depth_, panel.width, panel.width}, scratch_.dim_totals, panel.state);
    loops_.multiply({depth_, count, by_dim ? scratch_.decayed_keys : scratch_.keys, 1, scratch_.dim_step, panel.state,
                     panel.width, by_head ? kept_ : kernels::ones<Real>.data(), nullptr, &prefetcher_},
                    {updates, scratch_.step}, panel.vectors);
  }

  Real* reads(Index head, const Panel& panel) const {
    return scratch_.reads + head * chunk_tokens * scratch_.step + panel.first;
  }
  void read_state(const Panel& panel, const Real* probes) {
    loops_.multiply({probe_heads_ * chunk_tokens, depth_, probes, scratch_.dim_step, 1, reads(0, panel), scratch_.step,
                     nullptr, nullptr, &prefetcher_},
                    {panel.state, panel.width}, panel.vectors);
  }

  /// A chunk of queries that see every key.
  void read_last_state(Index first, Index count) {
    this->load_queries(first, count);
    for (Index state = 0; state < task_.states; ++state) {
      prefetch(state, first + chunk_tokens, false, true);
      for_each_panel(state, [&](const Panel& panel) { read_state(panel, scratch_.probes); });
      loops_.scale_rows({scratch_.reads, query_heads_ * chunk_tokens, task_.columns, scratch_.step}, scratch_.factors,
                        scratch_.reads);
      this->store_output(state, first, count);
    }
  }

  /// Has the products of this chunk request the next one: what it writes to the state, or reads from it, or both.
  void prefetch(Index state, Index next, bool writes, bool reads) {
    prefetcher_.clear();
    if (next >= (writes ? keys_ : queries_)) return;
    const auto add = [&](const Plane& plane) {
      if (plane.has_dense_rows())
        prefetcher_.add(plane.data, plane.row_step, plane.rows, plane.columns * plane.element_bytes);
    };
    if (writes && state == 0) add(this->key_plane(next));
    for (Index head = 0; head < query_heads_ && reads && state == 0; ++head) add(this->query_plane(head, next));
    if (writes) add(this->value_plane(state, next));
    if (job_.decays_by_dim()) add(this->decay_plane(state, next));
    for (Index head = 0; head < query_heads_ && reads; ++head) add(this->out_plane(state, head, next));

    const kernels::TileShape tile = kernels::tile_shape(loops_.isa);
    const Index tiles = ceil_div(task_.columns, tile.vectors * lanes_) * (writes + reads * probe_heads_);
    prefetcher_.spread(8, tiles * depth_ * chunk_tokens / (tile.rows * steps_for_each_tick), steps_for_each_tick);
  }

  ChunkGates<Real> gates_{};
  alignas(64) Real kept_[3 * kernels::max_lanes] = {};  ///< the chunk's decay, for each lane of a panel
  Real skip_ = 0;
  Index lanes_, depth_;
  Index probe_heads_;  ///< the query heads, and for the delta rule, the keys
  kernels::Prefetcher prefetcher_;
};

}  // namespace attile::detail
