// The gradient of a large weight in mixed precision, on the bf16 dot-product instruction.
//
// Its sum runs over tokens, so both operands need their rows paired. A general product would pair each block again
// for every block that it meets; here each is paired once, and the register tiles add straight to the gradient.
#pragma once

#include "attile/kernels/linear.hpp"
#include "attile/kernels/row_gradients.hpp"
#include "attile/runtime/parallel.hpp"

namespace attile::detail::inline ATTILE_BUILD {

inline bool can_add_paired(const Plane& d_out, const Plane& x) {
  return has_bf16_dot() && d_out.holds<bf16>() && x.holds<bf16>() && d_out.has_dense_rows() && x.has_dense_rows() &&
         x.columns % 16 == 0;
}

/// d_weights += d_out^T * x. Real is float.
template <class Real>
void add_paired_product(const Plane& d_weights, const Plane& d_out, const Plane& x, const Threading& threading) {
  // A task's four panels of x, for this many tokens, take 384 KB of L2, and strips of d_out stream past them.
  constexpr Index most_tokens = 1024, strip = 16, panel = 48, task_rows = 128, task_columns = 4 * panel, band = 32;
  const auto pair_rows = kernels::gradient_loops<Real>(active_isa()).pair_rows;
  const auto multiply = kernels::linear_loops<Real>(active_isa()).multiply_pairs;
  const Index outputs = d_out.columns, inputs = x.columns;
  const Index run = round_up(ceil_div(x.rows, ceil_div(x.rows, most_tokens)), 2);
  const Index spacing = run / 2 | 1;  // in lines; odd, so that neighbours fall in different cache sets
  const Scratch memory((round_up(outputs, strip) + round_up(inputs, panel)) * spacing * Index{sizeof(Real)});
  Real *const strips = reinterpret_cast<Real*>(memory.data()), *const panels =
                                                                   strips + round_up(outputs, strip) * spacing;
  const DenseRows<Real> sums = PlaneCopies<Real>::writable(d_weights, {});
  Team team(threading);

  for (Index first = 0; first < x.rows; first += run) {
    const Index tokens = std::min(run, x.rows - first), lines = ceil_div(tokens, 2);
    team.run(ceil_div(tokens, band), 16 * double(tokens * (inputs + outputs)), [&](Index task, std::byte* /*scratch*/) {
      const Index top = task * band, height = std::min(band, tokens - top);
      pair_rows(d_out.block(first + top, 0, height, outputs), strips + top / 2 * strip, strip, spacing);
      pair_rows(x.block(first + top, 0, height, inputs), panels + top / 2 * panel, panel, spacing);
    });
    const Index down = ceil_div(outputs, task_rows), across = ceil_div(inputs, task_columns);
    team.run(down * across, double(lines * inputs * outputs), [&](Index task, std::byte* /*scratch*/) {
      const Index top = task % down * task_rows, left = task / down * task_columns;
      kernels::Prefetcher::Run runs[strip];
      kernels::Prefetcher prefetcher(runs, strip);
      for (Index row = top; row < std::min(outputs, top + task_rows); row += strip) {
        for (Index column = left; column < std::min(inputs, left + task_columns); column += panel) {
          const Plane tile = d_weights.block(row, column, strip, panel);
          prefetcher.clear();
          prefetcher.add(tile.data, tile.row_step, tile.rows, tile.columns * tile.element_bytes);
          prefetcher.spread(8, lines / 32, 32);
          multiply({tile.rows, lines, strips + row * spacing, 1, strip, sums.data + row * sums.step + column, sums.step,
                    kernels::ones<Real>.data(), nullptr, &prefetcher},
                   {panels + column * spacing, panel}, tile.columns / 16);
        }
      }
    });
  }
}

}  // namespace attile::detail::inline ATTILE_BUILD
