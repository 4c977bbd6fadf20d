// Attention for a few rows, as in decoding, where reading K and V is most of the cost.
//
// The dims are in the vector lanes for both products, and the keys for the softmax between them. K and V are read
// once for all the rows, and while one block is worked on the next is requested from memory at an even pace.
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
        dim_(context.job.k.dim()),
        stored_bytes_(loops_.lanes() * size_in_bytes(loops_.stored)),
        key_vectors_(vectors_of(loops_.paired ? dim_ / 2 : dim_)),
        value_vectors_(vectors_of(context.job.v.dim())) {
    if (!rows_.empty() && context.lane_rows == 0) set_paces();  // otherwise the panels have done the prefetching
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
    const KeySet keys = context_.visibility.find(rows_, false, context_.block);
    if (!keys) return;
    Prefetcher& prefetcher = context_.prefetcher();
    const Tile<Real> tile = multiply_keys(keys, prefetcher);
    context_.values.clean(context_.apply_steps(tile));
    prefetcher.set_pace(paces_.softmax.bytes, paces_.softmax.steps);
    loops_.softmax_rows(tile, context_.steps.unit(), states_, prefetcher);
    if (context_.steps.has_dropout()) context_.steps.drop(tile);
    rows_.size() <= max_single_rows ? weigh_each_row(tile, prefetcher) : weigh_together(tile, prefetcher);
    if (context_.values.unclean())
      context_.restore_values(tile, loops_.paired && rows_.size() > max_single_rows, states_.weighted, states_.step, 1);
  }

  /// q.k for the shortest run of keys that holds `keys`.
  Tile<Real> multiply_keys(KeySet keys, Prefetcher& prefetcher) const {
    const Range span = context_.span_of(keys);
    prefetcher.set_pace(paces_.dots.bytes, paces_.dots.steps);
    Dots<Real> dots{rows_.size(), memory_.row_queries, whole_vectors(dim_), nullptr,
                    span,         key_vectors_,        memory_.scores};
    if (transposes_keys()) {
      multiply_transposed(dots, prefetcher);
    } else if (!reads_int8(context_.keys)) {
      dots.k = context_.keys.rows(loops_.paired ? 2 * stored_bytes_ : stored_bytes_);
      loops_.dot_products(dots, prefetcher);
    } else if constexpr (std::is_same_v<Real, float>) {
      dots.k = context_.keys.rows_as_they_are();
      context_.job.k.int8_loops->dot_products(dots, context_.job.k.int8, prefetcher);
    }
    return {memory_.scores, tile_keys, false, rows_, context_.block, span};
  }

 private:
  /// Past this many rows the micro-kernel wins, although half types must first be staged for it.
  static constexpr Index max_single_rows = 2;

  struct Pace {
    Index bytes = 0, steps = 1;
  };

  /// The pace that requests so many sixteenths of a block in `loops` loops of `length` steps. Ticks cost time, and so
  /// do bursts: a tick comes as seldom as keeps it to a few lines, up to `max_steps`.
  ATTILE_NOINLINE Pace pace(Index sixteenths, Index loops, Index length, Index max_steps = 1) const {
    constexpr Index burst = 6 * detail::cache_line;
    const Index bytes = block_keys / 16 * sixteenths * (context_.job.k.dense_bytes() + context_.job.v.dense_bytes());
    Index steps = 1;
    while (steps < max_steps && 2 * steps * bytes <= burst * loops * length) steps *= 2;
    return {bytes / std::max<Index>(loops * detail::ceil_div(length, steps), 1) + 1, steps};
  }

  /// Shares out the next block among the steps of this one, about as they share the time.
  ATTILE_NOINLINE void set_paces() {
    const TileShape shape = tile_shape(loops_.isa);
    const Index rows = rows_.size();
    const auto [groups, singles] = dot_passes(loops_.isa, rows);
    const Index squares = (groups * shape.dot_rows + singles) * vectors_of(block_keys);
    if (rows <= max_single_rows) {
      const Index outlier_ticks = context_.job.k.int8_loops ? loops_.lanes() / 4 : 0;
      paces_ = {pace(8, squares, key_vectors_ + outlier_ticks),
                pace(1, rows, 1),
                {},
                pace(7, rows * ((value_vectors_ + 3) / 4), block_keys / 4)};
    } else {
      const Index tiles = detail::ceil_div(value_vectors_, shape.vectors) * detail::ceil_div(rows, shape.rows);
      paces_ = {pace(7, squares, key_vectors_, 16), pace(2, rows, 1), pace(2, 1, block_keys / 8),
                pace(loops_.paired ? 5 : 7, tiles, loops_.paired ? block_keys / 2 : block_keys, 16)};
      if (transposes_keys())
        paces_.dots = {pace(7, vectors_of(block_keys), 2 + 2 * key_vectors_).bytes,
                       std::max<Index>(loops_.lanes() / 4, 1)};
    }
  }

  Index vectors_of(Index count) const {
    return (count + loops_.lanes() - 1) >> std::countr_zero(static_cast<unsigned>(loops_.lanes()));
  }

  bool reads_int8(const BlockSource<Real>& source) const {
    return source.is_encoded() && rows_.size() <= max_single_rows;
  }

  /// Over a short dim, summing across the lanes for every row costs more than transposing the keys once.
  bool transposes_keys() const {
    return rows_.size() > tile_shape(loops_.isa).short_rows && key_vectors_ > 0 &&
           key_vectors_ <= max_transposed_vectors;
  }

  ATTILE_NOINLINE void multiply_transposed(const Dots<Real>& dots, Prefetcher& prefetcher) const {
    const Index lanes = loops_.lanes();
    const Index depth = loops_.paired ? dim_ / 2 : dim_;
    const auto k = loops_.paired ? context_.keys.dim_pairs() : context_.keys.reals();
    Real* const lines = memory_.key_lines;
    const Index first = dots.keys.begin;
    for (Index key = first; key < dots.keys.end; key += lanes) {
      loops_.rows.transpose(k.at(key), k.step, dots.keys.end - key, depth, lines + key, tile_keys);
      prefetcher.tick();
      prefetcher.tick();
    }
    for (Index key = first, vectors = 0; key < dots.keys.end; key += vectors * lanes) {
      vectors = next_panel_vectors(loops_.isa, vectors_of(dots.keys.end - key), dots.rows);
      loops_.multiply(
          {dots.rows, depth, dots.q, dots.q_step, 1, dots.scores + key, tile_keys, nullptr, nullptr, &prefetcher},
          {lines + key, tile_keys}, vectors);
    }
  }

  void weigh_each_row(const Tile<Real>& tile, Prefetcher& prefetcher) const {
    const bool encoded = reads_int8(context_.values);
    std::byte* const* v =
        (encoded ? context_.values.rows_as_they_are() : context_.values.rows(stored_bytes_)) + tile.keys.begin;
    prefetcher.set_pace(paces_.values.bytes, paces_.values.steps);
    for (Index row = 0; row < rows_.size(); ++row) {
      const Real* weights = tile.scores + row * tile_keys + tile.keys.begin;
      Real* const sums = states_.from_row(row).weighted;
      if (!encoded) {
        loops_.weigh_values(weights, v, tile.keys.size(), value_vectors_, sums, prefetcher);
      } else if constexpr (std::is_same_v<Real, float>) {
        context_.job.v.int8_loops->weigh_values(weights, v, tile.keys.size(), context_.job.v.int8, sums, prefetcher);
      }
    }
  }

  void weigh_together(const Tile<Real>& tile, Prefetcher& prefetcher) const {
    const int halve = loops_.paired ? 1 : 0;
    const Index first = tile.keys.begin >> halve;
    const Index depth = (tile.keys.size() + halve) >> halve;
    prefetcher.set_pace(paces_.pairing.bytes, paces_.pairing.steps);
    if (loops_.paired) loops_.pair_up(tile);
    const auto v = loops_.paired ? context_.values.key_pairs(&prefetcher) : context_.values.reals(true);
    prefetcher.set_pace(paces_.values.bytes, paces_.values.steps);
    for (Index i = 0, vectors = 0; i < value_vectors_; i += vectors) {
      vectors = next_panel_vectors(loops_.isa, value_vectors_ - i, rows_.size());
      const Index column = i * loops_.lanes();
      loops_.multiply({rows_.size(), depth, tile.scores + first, tile_keys, 1, states_.weighted + column, states_.step,
                       ones<Real>.data(), nullptr, &prefetcher},
                      {v.at(first) + column, v.step}, vectors);
    }
  }

  Context<Real>& context_;
  const Loops<Real>& loops_;
  const Workspace<Real>& memory_;
  Range rows_;
  Index dim_, stored_bytes_, key_vectors_, value_vectors_;
  States<Real> states_{};
  struct {
    Pace dots, softmax, pairing, values;
  } paces_{};
};

}  // namespace attile::kernels::inline ATTILE_BUILD
