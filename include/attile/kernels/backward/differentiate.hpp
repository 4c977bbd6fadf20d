// One task of the backward pass. It walks the same panels, blocks and tiles as the forward one, with five products:
//
//   S[key][row]   = K . Q            again, then the same score steps; P = exp(S - maximum) / sum
//   dP[key][row]  = V . dO           dS = P * (dP - delta), where delta = dO . O
//   dV[key][dim] += P . dO           dims in the lanes, broadcasting the tile
//   dK[key][dim] += dS . Q           likewise
//   dQ[dim][row] += K . dS           rows in the lanes, as the forward pass weighs V
#pragma once

#include "attile/kernels/attention/panels.hpp"
#include "attile/kernels/backward/loops.hpp"
#include "attile/kernels/backward/task.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
class Differentiator {
 public:
  /// Scratch for a task of up to this many rows.
  static Index bytes(Index rows, Index dim, Index value_dim) {
    return BackwardWorkspace<Real>(rows, dim, value_dim, nullptr).arena.used() +
           Workspace<Real>::bytes(rows, dim, value_dim);
  }

  Differentiator(const BackwardJob& job, const BackwardTask<Real>& task, const Loops<Real>& loops,
                 const BackwardLoops<Real>& backward_loops, std::byte* scratch)
      : job_(job),
        task_(task),
        loops_(loops),
        backward_(backward_loops),
        dim_(job.k.dim()),
        value_dim_(job.v.dim()),
        memory_(task.rows().size(), dim_, value_dim_, scratch),
        context_(job, task, loops, scratch + memory_.arena.used()),
        rows_(context_.rows),
        panels_(context_),
        keys_(job.k, task, loops, memory_.keys) {}

  void run() {
    if (task_.has_first_keys) std::fill_n(task_.sums.d_q, task_.panels.size() * panel_size(), Real(0));
    if (context_.upcoming != context_.no_block) {
      read_rows();
      if (task_.sums.sink_terms) write_sink_terms();
    }
    while (context_.next_block()) {
      const KeySet seen = task_.sequence->pattern.seen_by_some(rows_.queries_of({0, rows_.count}), context_.block);
      keys_.look_ahead(task_, context_.block, seen, nullptr);  // the context has requested these already
      keys_.advance();
      panels_.for_each_tile(
          [this](Panel<Real>& panel, Range rows, Range keys, bool is_bare) { run_tile(panel, rows, keys, is_bare); });
    }
    if (task_.has_last_keys) write_d_q();
  }

 private:
  Index panel_size() const { return whole_vectors(dim_) * panels_.width; }
  Real* d_q_of(const Panel<Real>& panel) { return task_.sums.d_q + (&panel - panels_.begin()) * panel_size(); }

  static RowList part_of(const RowList& rows, Index first, Index count) {
    return {rows.starts + first, count, rows.columns, rows.step, rows.type};
  }

  Real saved(const AnyView& array, Index row) const {
    const Placement at = task_.sequence->queries;
    return *reinterpret_cast<const Real*>(array.row(at.batch, rows_.head[row], at.token + rows_.query[row]));
  }

  const float* sink_of(Index row) const {
    return job_.options->sinks.empty() ? nullptr : job_.options->sinks.data() + rows_.head[row];
  }

  void read_rows() {
    const Placement at = task_.sequence->queries;
    const Index lanes = panels_.lanes;
    const Index count = loops_.rows.padded(rows_.count);
    for (Index row = 0; row < count; ++row) {
      const Real maximum = saved(job_.maximum, row);
      memory_.shift[row] = detail::is_minus_infinity(maximum) ? 0 : maximum;
      memory_.factor[row] = row < rows_.count ? normalizer(maximum, saved(job_.sum, row), sink_of(row)) : 0;
    }

    const RowList q = rows_.in(job_.q, at);
    panels_.read(q, &Panel<Real>::queries);
    for (Index row = 0; row < count; row += lanes) {
      Real* const reals = operand_rows(memory_.q_rows, row, dim_);
      loops_.rows.read(part_of(q, row, lanes), reals, whole_vectors(dim_));
      finish_operand(reals, memory_.q_rows, row, dim_);
    }

    const Index step = whole_vectors(value_dim_);
    const RowList out = rows_.in(job_.out, at);
    std::byte* out_starts[max_task_panels * max_panel_rows];
    std::copy_n(out.starts, count, out_starts);
    const RowList d_out = rows_.in(job_.d_out, at);
    for (const Panel<Real>& panel : panels_) {
      for (Index row = panel.rows.begin; row < panel.rows.end; row += lanes) {
        Real* const reals = operand_rows(memory_.d_out_rows, row, value_dim_);
        loops_.rows.read(part_of(d_out, row, lanes), reals, step);
        loops_.rows.read({out_starts + row, lanes, value_dim_, out.step, out.type}, memory_.halves, step);
        backward_.row_dots(reals, memory_.halves, step, lanes, value_dim_, memory_.delta + row);
        const Real* dense = finish_operand(reals, memory_.d_out_rows, row, value_dim_);
        loops_.rows.transpose(dense, step, lanes, (value_dim_ + panels_.halve) >> panels_.halve,
                              panel.value_side + (row - panel.rows.begin), panels_.width);
      }
    }
  }

  /// A sink is a key with no value, so its dP is 0, and its dS is minus its weight times delta.
  void write_sink_terms() const {
    const Placement at = task_.sequence->queries;
    for (Index row = 0; row < rows_.count; ++row) {
      const Real sum = saved(job_.sum, row);
      if (sum == 0) continue;  // it sees nothing, so its d_out may hold anything
      const Rescaling<Real> by(saved(job_.maximum, row), *sink_of(row));
      const Index line = (at.batch * job_.q.shape[1] + rows_.head[row]) * job_.q.shape[2];
      task_.sums.sink_terms[line + at.token + rows_.query[row]] =
          -memory_.delta[row] * (by.second / (sum * by.first + by.second));
    }
  }

  /// Where a vector's worth of Q's or dO's rows are first read to, as Real.
  Real* operand_rows(Real* operand, Index row, Index dim) const {
    return loops_.paired ? memory_.staged : operand + row * whole_vectors(dim);
  }

  /// Makes those rows the B of a product over rows. Returns them as dense rows of the type that is multiplied.
  const Real* finish_operand(Real* reals, Real* operand, Index row, Index dim) const {
    const Index lanes = panels_.lanes;
    const Index step = whole_vectors(dim);
    const Index row_bytes = step * Index{sizeof(Real)};
    std::byte* starts[2 * max_lanes];
    loops_.rows.point(starts, reinterpret_cast<std::byte*>(reals), row_bytes, lanes);
    // A row's NaN must reach the keys that it sees and no others, so it travels in the row's weights instead.
    const auto is_unclean = [&](KeySet some) {
      return loops_.any_not_finite(starts, some, dim * Index{sizeof(Real)}, element_type_of<Real>);
    };
    for (Index i = is_unclean(detail::first_keys(lanes)) ? 0 : lanes; i < lanes; ++i) {
      if (!is_unclean(KeySet{1} << i)) continue;
      detail::zero_not_finite(starts[i], dim * Index{sizeof(Real)}, element_type_of<Real>);
      memory_.factor[row + i] = detail::from_bits<Real>(~std::uint64_t{0});
    }
    if (!loops_.paired) return reals;
    loops_.rows.point(starts, reinterpret_cast<std::byte*>(memory_.halves), row_bytes, lanes);
    const RowList halves{starts, lanes, step, sizeof(bf16), ElementType::bfloat16};
    loops_.rows.write(reals, step, ones<Real>.data(), halves);
    loops_.interleave_rows(halves, operand + row / 2 * step, step);
    return memory_.halves;
  }

  ATTILE_NOINLINE void run_tile(Panel<Real>& panel, Range rows, Range keys, bool is_bare) {
    const Index lane = rows.begin - panel.rows.begin;
    const ScoreSteps<Real>& steps = context_.steps;
    const Tile<Real> weights = panels_.scores(panel, rows, keys);
    const auto like_weights = [&](Real* tile) {
      return Tile<Real>{tile, weights.step, true, rows, weights.block, keys};
    };
    const Tile<Real> gradients = like_weights(memory_.gradients);
    if (steps.has_cap())
      backward_.cap_slopes(weights, static_cast<Real>(job_.scale), steps.softcap(), steps.clip(), memory_.slopes);
    if (!is_bare) keys_.clean(context_.apply_steps(weights));
    panels_.multiply(context_.values, panel.value_side + lane, gradients);
    if (steps.has_dropout()) {
      for (Index key = keys.begin; key < keys.end; ++key)
        std::memcpy(memory_.kept + key * weights.step, ones<Real>.data(), max_panel_rows * sizeof(Real));
      steps.drop(like_weights(memory_.kept));
    }
    backward_.softmax_gradient(
        weights,
        {steps.unit(), memory_.shift + rows.begin, memory_.factor + rows.begin, memory_.delta + rows.begin,
         steps.has_dropout() ? memory_.kept : nullptr, memory_.gradients},
        is_bare);
    if (task_.sums.d_bias.origin) add_to_bias(gradients);
    if (steps.has_cap()) backward_.multiply_each(gradients, memory_.slopes);

    add_over_rows(weights, memory_.d_out_rows, value_dim_, task_.sums.d_v);
    add_over_rows(gradients, memory_.q_rows, dim_, task_.sums.d_k);
    if (loops_.paired) loops_.pair_up(gradients);
    panels_.weigh(keys_, gradients, d_q_of(panel) + lane, ones<Real>.data());
  }

  /// sums[key][dim] += tile[key][:] . operand[:][dim]
  void add_over_rows(const Tile<Real>& tile, const Real* operand, Index dim, Real* sums) const {
    const int halve = panels_.halve;
    const Index step = whole_vectors(dim);
    const Index depth = (std::min(tile.rows.end, rows_.count) - tile.rows.begin + halve) >> halve;
    if (loops_.paired) backward_.pair_rows(tile, memory_.row_pairs);
    const Real* a = (loops_.paired ? memory_.row_pairs : tile.scores) + tile.keys.begin * tile.step;
    const Index all_vectors = panels_.vectors_in({0, loops_.rows.padded(dim)});
    for (Index i = 0, vectors = 0; i < all_vectors; i += vectors) {
      vectors = next_panel_vectors(loops_.isa, all_vectors - i, tile.keys.size());
      const Index column = i * panels_.lanes;
      loops_.multiply({tile.keys.size(), depth, a, tile.step, 1, sums + (tile.block + tile.keys.begin) * step + column,
                       step, ones<Real>.data(), nullptr, panels_.prefetcher()},
                      {operand + (tile.rows.begin >> halve) * step + column, step}, vectors);
    }
  }

  void add_to_bias(const Tile<Real>& tile) const {
    const BiasSums<Real>& to = task_.sums.d_bias;
    const Index keys = tile.keys.size();
    Real* const lines = context_.memory.rule_scores;
    for (Index first = tile.rows.begin; first < tile.rows.end; first += panels_.lanes) {
      loops_.rows.lanes_to_rows(tile.scores + tile.keys.begin * tile.step + (first - tile.rows.begin), tile.step,
                                panels_.lanes, keys, lines, tile_keys, nullptr);
      for (Index row = first; row < std::min(first + panels_.lanes, rows_.count); ++row) {
        const Real* line = lines + (row - first) * tile_keys;
        Real* sums = to.origin + rows_.head[row] * to.head_step + rows_.query[row] * to.query_step +
                     (tile.block + tile.keys.begin) * to.key_step;
        if (to.key_step == 1) {
          backward_.add(sums, line, keys);
        } else {
          for (Index key = 0; key < keys; ++key) sums[key * to.key_step] += line[key];
        }
      }
    }
  }

  void write_d_q() {
    const RowList d_q = rows_.in(job_.d_q, task_.sequence->queries);
    Real scales[max_lanes];
    std::fill_n(scales, max_lanes, static_cast<Real>(job_.scale));
    for (const Panel<Real>& panel : panels_) {
      for (Index row = panel.rows.begin; row < panel.rows.end; row += panels_.lanes) {
        loops_.rows.lanes_to_rows(d_q_of(panel) + (row - panel.rows.begin), panels_.width, panels_.lanes, dim_,
                                  memory_.staged, whole_vectors(dim_), nullptr);
        loops_.rows.write(memory_.staged, whole_vectors(dim_), scales,
                          part_of(d_q, row, std::min(panels_.lanes, rows_.count - row)));
      }
    }
  }

  const BackwardJob& job_;
  const BackwardTask<Real>& task_;
  const Loops<Real>& loops_;
  const BackwardLoops<Real>& backward_;
  Index dim_, value_dim_;
  const BackwardWorkspace<Real> memory_;
  Context<Real> context_;
  const QueryRows<Real>& rows_;
  Panels<Real> panels_;
  BlockSource<Real> keys_;  // for dQ, which needs them cleaned while the scores need them as they are
};

}  // namespace attile::kernels::inline ATTILE_BUILD
