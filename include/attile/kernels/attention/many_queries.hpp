// Attention with the queries in the vector lanes.
//
// Q is transposed once, a panel of a few vectors at a time. For each block of keys and each panel:
//
//   S[key][row] = K[key][:] . Q[:][row]         the micro-kernel, broadcasting K where it lies
//   P[key][row] = exp(S - maximum[row])         down the columns, so with no sum across lanes
//   O[dim][row] = O * keep + V[:][dim] . P      the micro-kernel, broadcasting V
//
// S and P are one tile that never leaves L1, and K and V are read from memory once for all of a task's panels.
#pragma once

#include "attile/kernels/attention/context.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
class ManyQueries {
 public:
  explicit ManyQueries(Context<Real>& context)
      : context_(context),
        loops_(context.loops),
        memory_(context.memory),
        panels_(context.task.panels),
        dim_(context.job.k.dim()),
        value_dim_(context.job.v.dim()),
        lanes_(loops_.lanes()),
        lane_shift_(std::countr_zero(static_cast<unsigned>(lanes_))),
        width_(tile_shape(loops_.isa).vectors * lanes_) {}

  ATTILE_NOINLINE void read_queries(const RowList& q) const {
    for (Index panel = panels_.begin; panel < panels_.end; ++panel) {
      const Range rows = context_.rows_of(panel);
      for (Index row = rows.begin; row < rows.end; row += lanes_) {
        Real* to = queries_of(panel) + (row - rows.begin);
        if (loops_.paired || (q.type == element_type_of<Real> && q.is_dense())) {
          loops_.rows.rows_to_lanes(q.starts + row, depth(), to, width_, nullptr);
        } else {
          loops_.rows.read({q.starts + row, lanes_, dim_, q.step, q.type}, memory_.row_queries, padded_dim(dim_));
          loops_.rows.transpose(memory_.row_queries, padded_dim(dim_), lanes_, dim_, to, width_);
        }
      }
    }
  }

  /// Maxima and sums are kept in `states`, and the weighted values apart, until finish().
  void start(const States<Real>& states) {
    states_ = states;
    started_ = 0;
  }

  ATTILE_NOINLINE void attend_block() {
    for (Index panel = panels_.begin; panel < panels_.end; ++panel) {
      const Range rows = context_.rows_of(panel);
      if (!context_.visibility.find(rows, context_.block)) continue;
      if (context_.visibility.is_uniform()) {
        attend_tile(panel, rows, rows, context_.visibility.seen_by(rows));
      } else {
        attend_stairs(panel, rows);
      }
    }
  }

  ATTILE_NOINLINE void finish() const {
    for (Index panel = panels_.begin; panel < panels_.end; ++panel) {
      const Range rows = context_.rows_of(panel);
      if (!has_started(panel)) clear(panel);
      loops_.rows.lanes_to_rows(sums_of(panel), width_, rows.size(), value_dim_, states_.from_row(rows.begin).weighted,
                                states_.step);
    }
  }

  /// q.k for `rows`, which start at `lane` of a panel, and the shortest run of keys that holds `keys`.
  ATTILE_NOINLINE Tile<Real> multiply_keys(Index panel, Index lane, Range rows, KeySet keys,
                                           Real* largest = nullptr) const {
    const Range span = context_.span_of(keys);
    Real* const scores = memory_.scores + span.begin * width_;
    if (dim_ == 0) {
      std::fill_n(scores, span.size() * width_, Real(0));
    } else {
      const auto k = loops_.paired ? context_.keys.dim_pairs() : context_.keys.reals();
      loops_.multiply(
          {span.size(), depth(), k.at(span.begin), k.step, 1, scores, width_, nullptr, largest, prefetcher()},
          {queries_of(panel) + lane, width_}, rows.size() >> lane_shift_);
    }
    return {memory_.scores, width_, true, rows, context_.block, span};
  }

 private:
  Index depth() const { return loops_.paired ? dim_ / 2 : dim_; }
  Real* queries_of(Index panel) const {
    return memory_.lane_queries + (panel - panels_.begin) * width_ * padded_dim(dim_);
  }
  Real* sums_of(Index panel) const {
    return memory_.lane_sums + (panel - panels_.begin) * width_ * padded_dim(value_dim_);
  }

  // A panel's sums are not cleared if its first tile can overwrite them all.
  bool has_started(Index panel) const { return (started_ >> (panel - panels_.begin) & 1U) != 0; }
  void clear(Index panel) const { std::fill_n(sums_of(panel), width_ * value_dim_, Real(0)); }

  /// At this pace one panel's two products request a block of K and V, and as much again.
  Prefetcher* prefetcher() const {
    Prefetcher& queue = context_.prefetcher();
    queue.set_lines_for_each_tick(12);
    return &queue;
  }

  /// At a causal or window edge, each vector of rows sees other keys. Each run of keys that the same vectors see
  /// is a tile of its own, which wastes a triangle for each vector and not one for the whole panel.
  ATTILE_NOINLINE void attend_stairs(Index panel, Range rows) {
    constexpr Index max_vectors = 3;
    const Index vectors = rows.size() >> lane_shift_;
    Seen seen[max_vectors];
    for (Index i = 0; i < vectors; ++i)
      seen[i] = context_.visibility.seen_by({rows.begin + i * lanes_, rows.begin + (i + 1) * lanes_});
    Range run;  // of vectors
    Seen in_run;
    for (KeySet stair = detail::first_keys(std::max<Index>(lanes_, 8));; stair <<= std::max<Index>(lanes_, 8)) {
      Range seeing{vectors, 0};
      KeySet keys = 0;
      for (Index i = 0; i < vectors; ++i) {
        if (seen[i].by_some & stair) seeing = {std::min(seeing.begin, i), i + 1};
        keys |= seen[i].by_some & stair;
      }
      if (in_run.by_some && (seeing.begin != run.begin || seeing.end != run.end)) {
        for (Index i = run.begin; i < run.end; ++i) in_run.by_all &= seen[i].by_all;
        attend_tile(panel, rows, {rows.begin + run.begin * lanes_, rows.begin + run.end * lanes_},
                    std::exchange(in_run, {}));
      }
      if (!stair) return;
      run = seeing;
      in_run.by_some |= keys;
    }
  }

  ATTILE_NOINLINE void attend_tile(Index panel, Range whole, Range rows, Seen seen) {
    const Index lane = rows.begin - whole.begin;
    const States<Real> states = states_.from_row(rows.begin);
    const bool is_bare =
        context_.steps.is_plain() && dim_ > 0 && !(detail::key_set(context_.span_of(seen.by_some), 0) & ~seen.by_all);
    alignas(64) Real largest[max_panel_rows];
    if (is_bare) std::memcpy(largest, states.maximum, sizeof largest);
    const Tile<Real> tile = multiply_keys(panel, lane, rows, seen.by_some, is_bare ? largest : nullptr);
    context_.prepare(tile);

    alignas(64) Real keep[max_panel_rows];
    const bool drops = context_.steps.has_dropout();
    loops_.softmax_columns(tile, context_.steps.unit(), is_bare ? largest : nullptr, states, keep, !drops);
    if (drops) context_.steps.drop(tile);
    if (drops && loops_.paired) loops_.pair_up(tile);

    const bool overwrites = !has_started(panel) && rows.size() == whole.size();
    if (!has_started(panel) && !overwrites) clear(panel);
    started_ |= 1U << (panel - panels_.begin);
    Real* const sums = sums_of(panel) + lane;
    const int halve = loops_.paired ? 1 : 0;
    const auto v = loops_.paired ? context_.values.key_pairs() : context_.values.reals();
    loops_.multiply({value_dim_, (tile.keys.size() + halve) >> halve, v.at(tile.keys.begin >> halve), 1, v.step, sums,
                     width_, overwrites ? nullptr : keep, nullptr, prefetcher()},
                    {tile.scores + tile.keys.begin * width_, width_ << halve}, rows.size() >> lane_shift_);
    if (context_.values.unclean()) context_.restore_values(tile, sums, 1, width_);
  }

  Context<Real>& context_;
  const Loops<Real>& loops_;
  const Workspace<Real>& memory_;
  Range panels_;
  Index dim_, value_dim_, lanes_;
  int lane_shift_;
  Index width_;  // a whole panel's rows
  States<Real> states_{};
  unsigned started_ = 0;  // a bit for each of the task's panels
};

}  // namespace attile::kernels::inline ATTILE_BUILD
