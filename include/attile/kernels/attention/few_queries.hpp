// Attention for a few rows, as in decoding, where reading K and V is most of the cost.
//
// The dims are in the vector lanes for both products, and the keys for the softmax between them. K and V are read
// once for all the rows, where they lie, and each product requests its next block from memory as it goes.
#pragma once

#include "attile/kernels/attention/context.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
class FewQueries {
 public:
  explicit FewQueries(Context<Real>& context)
      : context_(context),
        loops_(context.loops),
        memory_(context.memory),
        rows_{context.lane_rows, context.rows.count},
        dim_(context.job.k.dim()) {
    if (!rows_.empty()) bare_ = context.bare_keys(rows_);
  }

  Range rows() const { return rows_; }

  ATTILE_NOINLINE void read_queries(const RowList& q) const {
    const Index step = whole_vectors(dim_);
    const RowList few{q.starts + rows_.begin, rows_.size(), dim_, q.step, q.type};
    if (loops_.paired) {
      loops_.copy_rows(few, reinterpret_cast<std::byte*>(memory_.row_queries), step * Index{sizeof(Real)});
    } else {
      loops_.rows.read(few, memory_.row_queries, step);
    }
    std::fill_n(memory_.row_queries + rows_.size() * step, step, Real(0));  // the spare row of Dots
  }

  void start(const States<Real>& states) {
    states_ = states.from_row(rows_.begin);
    std::fill_n(states_.weighted, rows_.size() * states_.step, Real(0));
  }

  ATTILE_NOINLINE void attend_block() {
    BlockSource<Real>& values = context_.values;
    const Index block = context_.block;
    const bool is_bare = bare_.begin <= block && block + block_keys <= bare_.end && !values.unclean();
    const KeySet keys = is_bare ? ~KeySet{0} : context_.visibility.find(rows_, false, block);
    if (!keys) return;
    const Tile<Real> tile = multiply_keys(keys);
    if (!is_bare) values.clean(context_.apply_steps(tile));
    Real keep[RowLayout::max_few_rows];
    loops_.softmax_rows(tile, context_.steps.unit(), states_, keep);
    if (context_.steps.has_dropout()) context_.steps.drop(tile);
    if (loops_.paired) loops_.pair_up(tile);
    weigh(tile, keep);
    if (values.unclean()) context_.restore_values(tile, loops_.paired, states_.weighted, states_.step, 1);
  }

  /// q.k for the shortest run of keys that holds `keys`.
  Tile<Real> multiply_keys(KeySet keys) const {
    BlockSource<Real>& source = context_.keys;
    const Range span = context_.span_of(keys);
    const Dots<Real> dots{rows_.size(), memory_.row_queries, whole_vectors(dim_), dim_, memory_.scores};
    for_each_run(source, span, false, [&](const KeyRun& run, bool encoded, RowPrefetcher& prefetcher) {
      if (!encoded) {
        loops_.dot_products(dots, run, prefetcher);
      } else if constexpr (std::is_same_v<Real, float>) {
        context_.job.k.int8_loops->dot_products(dots, run, context_.job.k.int8, prefetcher);
      }
    });
    return {memory_.scores, tile_keys, false, rows_, context_.block, span};
  }

 private:
  /// Calls visit(run, encoded, prefetcher) for each run of these keys.
  template <class Visit>
  void for_each_run(BlockSource<Real>& source, Range keys, bool whole_loads, const Visit& visit) const {
    // For more rows, decoding a block once costs less than reading its scales and outliers for each.
    const bool encoded = source.is_encoded() && context_.task.sequence->layout.rows() <= 2;
    if (!encoded) source.prepare_runs(whole_loads);
    for (Index index = 0; !keys.empty(); ++index) {
      const KeyRun run = source.run_at(keys);
      keys.begin = run.keys.end;
      RowPrefetcher prefetcher = source.prefetcher(index);
      visit(run, encoded, prefetcher);
    }
  }

  void weigh(const Tile<Real>& tile, const Real* keep) const {
    BlockSource<Real>& source = context_.values;
    const Index dim = std::max(source.dim(), source.load_elements());
    Weighing<Real> weighing{rows_.size(), tile.scores, dim, keep, states_.weighted, states_.step, memory_.row_parts};
    for_each_run(source, tile.keys, true, [&](const KeyRun& run, bool encoded, RowPrefetcher& prefetcher) {
      if (!encoded) {
        loops_.weigh_values(weighing, run, prefetcher);
      } else if constexpr (std::is_same_v<Real, float>) {
        context_.job.v.int8_loops->weigh_values(weighing, run, context_.job.v.int8, prefetcher);
      }
      weighing.keep = ones<Real>.data();
    });
  }

  Context<Real>& context_;
  const Loops<Real>& loops_;
  const Workspace<Real>& memory_;
  Range rows_, bare_;
  Index dim_;
  States<Real> states_{};
};

}  // namespace attile::kernels::inline ATTILE_BUILD
