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

#include <span>

#include "attile/kernels/attention/context.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
class ManyQueries {
 public:
  struct Panel {
    Range rows;     ///< counted from the task's first, in whole vectors
    Range reach;    ///< holds every key that a row sees
    Range common;   ///< keys that every row sees, and whose scores are just q.k
    Real* queries;  ///< [dim][width]
    Real* sums;     ///< [value dim][width]
    bool has_sums;  ///< they are not cleared if the first tile can overwrite them all
  };

  ATTILE_NOINLINE explicit ManyQueries(Context<Real>& context)
      : context_(context),
        loops_(context.loops),
        memory_(context.memory),
        dim_(context.job.k.dim()),
        value_dim_(context.job.v.dim()),
        lanes_(loops_.lanes()),
        lane_shift_(std::countr_zero(static_cast<unsigned>(lanes_))),
        halve_(loops_.paired ? 1 : 0),
        width_(tile_shape(loops_.isa).vectors * lanes_),
        count_(context.task.panels.size()) {
    const auto& [pattern, layout, q, k, out] = *context.task.sequence;
    const Index first = context.task.panels.begin;
    const bool is_bare = context.steps.is_plain() && !context.visibility.has_arrays() && dim_ > 0;
    for (Index i = 0, begin = 0; i < count_; ++i) {
      const Range rows{begin, loops_.rows.padded(layout.first_row(first + i + 1) - layout.first_row(first))};
      const Range queries = context.rows.queries_of(rows);
      const Range sliding = pattern.sliding_run(queries);
      panel(i) = {rows,
                  {pattern.kept_run(queries).empty() ? sliding.begin : 0, sliding.end},
                  is_bare ? pattern.common_run(queries) : Range{},
                  memory_.lane_queries + i * width_ * padded_dim(dim_),
                  memory_.lane_sums + i * width_ * padded_dim(value_dim_),
                  false};
      begin = rows.end;
    }
  }

  std::span<Panel> panels() { return {&panel(0), static_cast<std::size_t>(count_)}; }

  ATTILE_NOINLINE void read_queries(const RowList& q) {
    for (const Panel& panel : panels()) {
      for (Index row = panel.rows.begin; row < panel.rows.end; row += lanes_) {
        Real* to = panel.queries + (row - panel.rows.begin);
        if (loops_.paired || (q.type == element_type_of<Real> && q.is_dense())) {
          loops_.rows.rows_to_lanes(q.starts + row, dim_ >> halve_, to, width_, nullptr, nullptr);
        } else {
          loops_.rows.read({q.starts + row, lanes_, dim_, q.step, q.type}, memory_.row_queries, padded_dim(dim_));
          loops_.rows.transpose(memory_.row_queries, padded_dim(dim_), lanes_, dim_, to, width_);
        }
      }
    }
  }

  /// Maxima and sums are kept in `states`, and the weighted values apart, until write_sums().
  void start(const States<Real>& states) {
    states_ = states;
    for (Panel& panel : panels()) panel.has_sums = false;
  }

  ATTILE_NOINLINE void attend_block() {
    const Index block = context_.block;
    const Range keys = context_.task.sequence->pattern.keys().within({block, block + block_keys});
    // A pair that is half past either end of the keys takes the long way.
    const bool has_whole_pairs = ((keys.begin | keys.end) & halve_) == 0;
    for (Panel& panel : panels()) {
      if (panel.common.begin <= keys.begin && keys.end <= panel.common.end && has_whole_pairs &&
          !context_.values.unclean()) {
        attend_tile(panel, panel.rows, {keys.begin - block, keys.end - block}, true);
      } else if (!panel.reach.within(keys).empty() && context_.visibility.find(panel.rows, true, block)) {
        if (context_.visibility.has_arrays()) {
          const bool is_last = &panel == &panels().back();
          context_.queue_arrays((is_last ? panels().front() : (&panel)[1]).rows, is_last ? context_.upcoming : block);
        }
        attend_stairs(panel);
      }
    }
  }

  /// to[row * step + dim] = the weighted values, times factors[row] if given, for whole vectors of rows.
  ATTILE_NOINLINE void write_sums(Range rows, Real* to, Index step, const Real* factors = nullptr) {
    for (Panel& panel : panels()) {
      const Range part = rows.within(panel.rows);
      if (part.empty()) continue;
      if (!panel.has_sums) clear(panel);
      loops_.rows.lanes_to_rows(panel.sums + (part.begin - panel.rows.begin), width_, part.size(), value_dim_,
                                to + part.begin * step, step, factors ? factors + part.begin : nullptr);
    }
  }

  /// q.k for some vectors of a panel's rows. If given, `largest` is raised to the largest of each row.
  ATTILE_NOINLINE Tile<Real> multiply_keys(const Panel& panel, Range rows, Range keys, Real* largest = nullptr) const {
    Real* const scores = memory_.scores + keys.begin * width_;
    if (dim_ == 0) std::fill_n(scores, keys.size() * width_, Real(0));
    const auto k = loops_.paired ? context_.keys.dim_pairs() : context_.keys.reals();
    // A long dim is summed in parts, since the error of one chain grows with its length.
    constexpr Index max_chain = 128;
    for (Index first = 0, depth = dim_ >> halve_; first < depth; first += max_chain) {
      const Index steps = std::min(max_chain, depth - first);
      loops_.multiply({keys.size(), steps, k.at(keys.begin) + first, k.step, 1, scores, width_,
                       first ? ones<Real>.data() : nullptr, first + steps == depth ? largest : nullptr, prefetcher()},
                      {panel.queries + first * width_ + (rows.begin - panel.rows.begin), width_},
                      rows.size() >> lane_shift_);
    }
    return {memory_.scores, width_, true, rows, context_.block, keys};
  }

 private:
  Panel& panel(Index i) { return storage_.panels[i]; }

  void clear(Panel& panel) const {
    std::fill_n(panel.sums, width_ * value_dim_, Real(0));
    panel.has_sums = true;
  }

  /// At this pace one tile's two products request a block of K and V, and as much again.
  Prefetcher* prefetcher() const {
    Prefetcher& queue = context_.prefetcher();
    queue.set_pace(16 * detail::cache_line, 16);
    return queue.is_idle() ? nullptr : &queue;
  }

  /// At a causal or window edge, each vector of rows sees other keys. Each run of keys that the same vectors see
  /// is a tile of its own, which wastes a triangle for each vector and not one for the whole panel.
  ATTILE_NOINLINE void attend_stairs(Panel& panel) {
    const Index vectors = panel.rows.size() >> lane_shift_;
    const Index stair_keys = std::max<Index>(lanes_, 8);
    Range run;  // of vectors
    KeySet run_keys = 0;
    for (KeySet stair = detail::first_keys(stair_keys);; stair <<= stair_keys) {
      Range seeing{vectors, 0};
      KeySet keys = 0;
      for (Index i = 0; i < vectors; ++i) {
        const KeySet seen = context_.visibility.seen_by_group_at(panel.rows.begin + i * lanes_).by_some & stair;
        if (seen) seeing = {std::min(seeing.begin, i), i + 1};
        keys |= seen;
      }
      if (run_keys && (seeing.begin != run.begin || seeing.end != run.end)) {
        const Range rows{panel.rows.begin + run.begin * lanes_, panel.rows.begin + run.end * lanes_};
        attend_tile(panel, rows, context_.span_of(std::exchange(run_keys, 0)), false);
      }
      if (!stair) return;
      run = seeing;
      run_keys |= keys;
    }
  }

  /// In a bare tile every score is q.k and none is hidden, so the product can find the maxima on its way.
  ATTILE_NOINLINE void attend_tile(Panel& panel, Range rows, Range keys, bool is_bare) {
    const States<Real> states = states_.from_row(rows.begin);
    alignas(64) Real largest[max_panel_rows];
    if (is_bare) std::memcpy(largest, states.maximum, sizeof largest);
    const Tile<Real> tile = multiply_keys(panel, rows, keys, is_bare ? largest : nullptr);
    if (!is_bare) context_.prepare(tile);

    alignas(64) Real keep[max_panel_rows];
    const bool drops = context_.steps.has_dropout();
    const bool is_rough = loops_.paired && !drops && !context_.job.sum;
    loops_.softmax_columns(tile, context_.steps.unit(), is_bare ? largest : nullptr, states, keep, is_rough);
    if (drops) context_.steps.drop(tile);
    if (loops_.paired && !is_rough) loops_.pair_up(tile);

    const bool overwrites = !panel.has_sums && rows.size() == panel.rows.size();
    if (!panel.has_sums && !overwrites) clear(panel);
    panel.has_sums = true;
    Real* const sums = panel.sums + (rows.begin - panel.rows.begin);
    const auto v = loops_.paired ? context_.values.key_pairs(nullptr) : context_.values.reals();
    loops_.multiply({value_dim_, (keys.size() + halve_) >> halve_, v.at(keys.begin >> halve_), 1, v.step, sums, width_,
                     overwrites ? nullptr : keep, nullptr, prefetcher()},
                    {tile.scores + keys.begin * width_, width_ << halve_}, rows.size() >> lane_shift_);
    if (context_.values.unclean()) context_.restore_values(tile, sums, 1, width_);
  }

  Context<Real>& context_;
  const Loops<Real>& loops_;
  const Workspace<Real>& memory_;
  Index dim_, value_dim_, lanes_;
  int lane_shift_, halve_;  // the second is 1 where two keys or dims are one element
  Index width_;             // a whole panel's rows
  Index count_;
  union Storage {  // left unwritten past `count_`
    Storage() {}
    Panel panels[max_task_panels];
  } storage_;
  States<Real> states_{};
};

}  // namespace attile::kernels::inline ATTILE_BUILD
