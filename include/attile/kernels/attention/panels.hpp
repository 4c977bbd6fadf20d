// A task's rows in vector lanes: its panels, their transposed queries, and the tiles that each has in a block.
#pragma once

#include "attile/kernels/attention/context.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
struct Panel {
  Range rows;        ///< counted from the task's first, in whole vectors
  Range reach;       ///< holds every key that a row sees
  Range bare;        ///< as Context::bare_keys
  Real* queries;     ///< [dim][width]
  Real* value_side;  ///< [value dim][width]: the weighted values, or going backward the output's gradient
  bool has_sums;     ///< weighted values are not cleared if the first tile can overwrite them all
};

template <class Real>
class Panels {
 public:
  ATTILE_NOINLINE explicit Panels(Context<Real>& context)
      : lanes(context.loops.lanes()),
        width(tile_shape(context.loops.isa).vectors * lanes),
        halve(context.loops.paired ? 1 : 0),
        context_(context),
        loops_(context.loops),
        dim_(context.job.k.dim()),
        step_bytes_(tile_shape(loops_.isa).rows * size_in_bytes(loops_.stored) << halve),
        lane_shift_(std::countr_zero(static_cast<unsigned>(lanes))),
        count_(context.task.panels.size()) {
    const auto& [pattern, layout, q, k, out] = *context.task.sequence;
    const Workspace<Real>& memory = context.memory;
    const Index first = context.task.panels.begin;
    for (Index i = 0, row = 0; i < count_; ++i) {
      const Range rows{row, loops_.rows.padded(layout.first_row(first + i + 1) - layout.first_row(first))};
      const Range queries = context.rows.queries_of(rows);
      const Range sliding = pattern.sliding_run(queries);
      begin()[i] = {rows,
                    {pattern.kept_run(queries).empty() ? sliding.begin : 0, sliding.end},
                    context.bare_keys(rows),
                    memory.lane_queries + i * width * whole_vectors(dim_),
                    memory.lane_sums + i * width * whole_vectors(context.job.v.dim()),
                    false};
      row = rows.end;
    }
  }

  Panel<Real>* begin() { return storage_.items; }
  Panel<Real>* end() { return storage_.items + count_; }
  Index vectors_in(Range rows) const { return rows.size() >> lane_shift_; }

  /// Transposes rows into one of each panel's arrays. If paired, they are dense bf16.
  ATTILE_NOINLINE void read(const RowList& from, Real* Panel<Real>::*array) {
    for (const Panel<Real>& panel : *this) {
      for (Index row = panel.rows.begin; row < panel.rows.end; row += lanes) {
        Real* to = panel.*array + (row - panel.rows.begin);
        if (loops_.paired || (from.type == element_type_of<Real> && from.is_dense())) {
          loops_.rows.rows_to_lanes(from.starts + row, (from.columns + halve) >> halve, to, width, nullptr);
        } else {
          Real* const staged = context_.memory.row_queries;
          loops_.rows.read({from.starts + row, lanes, from.columns, from.step, from.type}, staged,
                           whole_vectors(from.columns));
          loops_.rows.transpose(staged, whole_vectors(from.columns), lanes, from.columns, to, width);
        }
      }
    }
  }

  /// Calls visit(panel, rows, keys, is_bare) for each tile of the current block that a row sees any of.
  /// In a bare tile every score is q.k and none is hidden; for any other, the context's Visibility is up to date.
  template <class Visit>
  void for_each_tile(const Visit& visit) {
    const Index block = context_.block;
    const Range keys = context_.task.sequence->pattern.keys().within({block, block + block_keys});
    // A pair that is half past either end of the keys takes the long way.
    const bool has_whole_pairs = ((keys.begin | keys.end) & halve) == 0;
    for (Panel<Real>& panel : *this) {
      if (panel.bare.begin <= keys.begin && keys.end <= panel.bare.end && has_whole_pairs &&
          !context_.values.unclean()) {
        visit(panel, panel.rows, Range{keys.begin - block, keys.end - block}, true);
      } else if (reaches(panel, keys) && context_.visibility.find(panel.rows, true, block)) {
        if (context_.visibility.has_arrays()) {
          const bool is_last = &panel + 1 == end();
          context_.queue_arrays((is_last ? begin() : &panel + 1)->rows, is_last ? context_.upcoming : block);
        }
        for_each_stair(panel, visit);
      }
    }
  }

  /// tile[key][lane] = source[key] . lines[:][lane]. If given, `largest` is raised to the largest of each lane.
  ATTILE_NOINLINE void multiply(BlockSource<Real>& source, const Real* lines, const Tile<Real>& tile,
                                Real* largest = nullptr) const {
    const Range keys = tile.keys;
    Real* const to = tile.scores + keys.begin * width;
    if (source.dim() == 0) std::fill_n(to, keys.size() * width, Real(0));
    const auto a = loops_.paired ? source.dim_pairs() : source.reals();
    // A long dim is summed in parts, since the error of one chain grows with its length.
    constexpr Index max_chain = 128;
    for (Index first = 0, depth = (source.dim() + halve) >> halve; first < depth; first += max_chain) {
      const Index steps = std::min(max_chain, depth - first);
      loops_.multiply({keys.size(), steps, a.at(keys.begin) + first, a.step, 1, to, width,
                       first ? ones<Real>.data() : nullptr, first + steps == depth ? largest : nullptr, prefetcher()},
                      {lines + first * width, width}, vectors_in(tile.rows));
    }
  }

  Tile<Real> tile_of(Range rows, Range keys) const {
    return {context_.memory.scores, width, true, rows, context_.block, keys};
  }

  /// q.k for some vectors of a panel's rows.
  Tile<Real> scores(const Panel<Real>& panel, Range rows, Range keys, Real* largest = nullptr) const {
    const Tile<Real> to = tile_of(rows, keys);
    multiply(context_.keys, panel.queries + (rows.begin - panel.rows.begin), to, largest);
    return to;
  }

  /// sums[dim][lane] = sums * keep[lane] + source[:][dim] . tile[:][lane]. If paired, the tile's keys are.
  ATTILE_NOINLINE void weigh(BlockSource<Real>& source, const Tile<Real>& tile, Real* sums, const Real* keep) const {
    const auto a = loops_.paired ? source.key_pairs() : source.reals();
    loops_.multiply({source.dim(), (tile.keys.size() + halve) >> halve, a.at(tile.keys.begin >> halve), 1, a.step, sums,
                     width, keep, nullptr, prefetcher()},
                    {tile.scores + tile.keys.begin * width, width << halve}, vectors_in(tile.rows));
  }

  /// At this pace one tile's two products request a block of K and V, and as much again. Any faster, they would wait.
  Prefetcher* prefetcher() const {
    if (context_.task.is_in_cache) return nullptr;
    Prefetcher& queue = context_.prefetcher();
    constexpr Index steps = 16;
    queue.set_pace(2 * steps * step_bytes_, steps);
    return queue.is_idle() ? nullptr : &queue;
  }

  const Index lanes;
  const Index width;  ///< a whole panel's rows
  const int halve;    ///< 1 where two keys or dims are one element, and otherwise 0

 private:
  /// Under a block mask, a panel's reach moves up to the next block that it sees, so that it asks once for each.
  bool reaches(Panel<Real>& panel, Range keys) const {
    const BlockMask& blocks = context_.job.options->block_mask;
    if (blocks && !panel.reach.within(keys).empty()) {
      const Index next = blocks.next_key_block(context_.task.sequence->pattern.sequence(), context_.rows.heads,
                                               context_.rows.queries_of(panel.rows), context_.block / block_keys);
      panel.reach.begin = std::max(panel.reach.begin, next * block_keys);
    }
    return !panel.reach.within(keys).empty();
  }

  /// At a causal or window edge, each vector of rows sees other keys. Each run of keys that the same vectors see
  /// is a tile of its own, which wastes a triangle for each vector and not one for the whole panel.
  template <class Visit>
  ATTILE_NOINLINE void for_each_stair(Panel<Real>& panel, const Visit& visit) {
    const Index vectors = vectors_in(panel.rows);
    const Index stair_keys = std::max<Index>(lanes, 8);
    Range run;  // of vectors
    KeySet run_keys = 0;
    for (KeySet stair = detail::first_keys(stair_keys);; stair <<= stair_keys) {
      Range seeing{vectors, 0};
      KeySet keys = 0;
      for (Index i = 0; i < vectors; ++i) {
        const KeySet seen = context_.visibility.seen_by_group_at(panel.rows.begin + i * lanes).by_some & stair;
        if (seen) seeing = {std::min(seeing.begin, i), i + 1};
        keys |= seen;
      }
      if (run_keys && (seeing.begin != run.begin || seeing.end != run.end)) {
        const Range rows{panel.rows.begin + run.begin * lanes, panel.rows.begin + run.end * lanes};
        visit(panel, rows, context_.span_of(std::exchange(run_keys, 0)), false);
      }
      if (!stair) return;
      run = seeing;
      run_keys |= keys;
    }
  }

  Context<Real>& context_;
  const Loops<Real>& loops_;
  Index dim_;
  Index step_bytes_;  // of K or V, that one step of a register tile reads
  int lane_shift_;
  Index count_;
  Unwritten<Panel<Real>, max_task_panels> storage_;
};

}  // namespace attile::kernels::inline ATTILE_BUILD
