// Splits a Linear's product into tasks, and runs them. layers/linear.hpp is its public face.
#pragma once

#include "attile/kernels/linear_block.hpp"
#include "attile/ops/row_blocks.hpp"

namespace attile::detail {

template <class Real>
void project_plane(const LinearLoops<Real>& loops, const LinearJob& job, const Plane& out, const Plane& x,
                   const Plane& residual, const Threading& threading) {
  const Index tokens = x.rows, depth = x.columns, outputs = out.columns, lanes = loops.rows.lanes;
  // Dot products beat vectors with empty lanes. With 16 registers they are slower, and need more lanes to be empty,
  // unless the panels would first have to widen the weights. So floats on AVX2 take 1 to 6 tokens, and 9 to 11.
  const bool has_slow_dots = loops.isa != Isa::avx512 && job.projections[0].weights.holds<Real>();
  bool by_dots = tokens <= lanes * 7 / 4 &&
                 (!has_slow_dots || tokens <= lanes * 3 / 4 || (tokens > lanes && tokens < lanes * 3 / 2));
  double weight_bytes = 0, work = 0;
  for (const Projection& projection : job.projections) {
    const Plane& weights = projection.weights;
    by_dots = by_dots && (weights.element_bytes == 8) == (sizeof(Real) == 8);
    weight_bytes += static_cast<double>(weights.rows * depth * weights.element_bytes);
    work += static_cast<double>(weights.rows * depth) * static_cast<double>(tokens);
  }
  work += 4 * weight_bytes;

  // A block's tokens fill about half of L2, but are enough that streaming the weights past them costs little.
  const Index most = std::clamp<Index>((512 << 10) / (depth * Index{sizeof(Real)}) / 48 * 48, 144, 288);
  Arena sizing;
  const LinearBlock<Real> unused(loops, job, std::min(most, tokens), depth, by_dots, sizing);
  Team team(threading, sizing.used());

  // Threads share the tokens where each gets many, and else the outputs. Neither changes the order of any sum.
  const Index threads = team.threads_for(work), vectors = ceil_div(tokens, lanes), strips = ceil_div(outputs, 16);
  Index down = ceil_div(tokens, most), across = std::min(threads, strips);
  if (tokens >= threads * 128) {
    down = round_up(down, threads);
    across = 1;
  }
  team.run(down * across, work, [&](Index task, std::byte* scratch) {
    const auto token = [&](Index block) { return std::min(tokens, vectors * block / down * lanes); };
    const auto column = [&](Index share) { return std::min(outputs, strips * share / across * 16); };
    const Index top = token(task % down), height = token(task % down + 1) - top;
    Arena arena(scratch);
    LinearBlock<Real>(loops, job, height, depth, by_dots, arena)
        .run(out.block(top, 0, height, outputs), x.block(top, 0, height, depth),
             residual.block(top, 0, height, outputs), column(task / down), column(task / down + 1));
  });
}

inline namespace ATTILE_BUILD {

/// Already checked, and x has at least one column. The residual may be no view at all, or out itself.
template <class Real>
void project(const LinearJob& job, const AnyView& out, const AnyView& x, const AnyView& residual,
             const Threading& threading) {
  const LinearLoops<Real> loops = kernels::linear_loops<Real>(active_isa());
  for_each_plane<3>({out, x, residual}, [&](const std::array<Plane, 3>& planes) {
    project_plane(loops, job, planes[0], planes[1], planes[2], threading);
  });
}

}  // namespace ATTILE_BUILD
}  // namespace attile::detail
