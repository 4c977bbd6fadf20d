// Absolute positions: a table with a row for each position, learned or sinusoidal, added to the embeddings.
#pragma once

#include "attile/positions/rope.hpp"

namespace attile {

struct SinusoidalOptions {
  /// Columns go sin, cos, sin, cos, as in the 2017 Transformer. Otherwise all the sines come first.
  bool interleaved = true;
  double base = 10000;
  /// The position of row 0.
  Index offset = 0;
};

/// Which row of the table each token gets. By default, token i gets row i.
struct PositionOptions {
  /// The position of token 0: one value, or one for each sequence.
  std::vector<Index> offsets = {};
  /// In place of offsets, every token's position.
  Positions positions = {};
  /// At most this many threads; 0 for the default.
  int threads = 0;
  /// The host's pool. With one, ours never starts.
  Executor* executor = nullptr;
};

namespace detail::inline ATTILE_BUILD {

template <class Out, class X, class Table>
void add_positions(const char* function, Out& out, const X& x, const Table& table, const PositionOptions& options) {
  static_assert(X::rank == 2 || X::rank == 3, "attile::add_positions: x must be [(batch,) tokens, width]");
  static_assert(Table::rank == 2 && Element<typename Table::Scalar>, "attile::add_positions: table must be a matrix");
  const FloatModeScope mode(Subnormals::kept);
  const Threading threading{options.threads, options.executor};
  check_threading(function, threading);
  check_like_input(function, view_of(out), x);
  if (table.shape(1) != x.shape().back()) {
    fail(function, {"table is ", table.shape(), " and x is ", x.shape(), ", but their widths must be equal"});
  }
  const Addition job{swap_axes(x, 0, 1), swap_axes(view_of(out), 0, 1), table};
  const TokenPositions positions(function, options.offsets, options.positions, job.x.shape[0], job.x.shape[2]);
  positions.check_within("table", table.shape(0));
  check_apart(function, job.out, "table", table);
  check_apart(function, job.out, "positions", options.positions.any_view());
  if (x.empty()) return;
  for_each_run(kernels::addition_kernel<typename X::Scalar>(active_isa()), job, positions, work_of_pass(job.x),
               threading);
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// [positions, width]: pair i of row p is the sine and cosine of p * base^(-2i / width).
template <Element T>
Tensor<T, 2> sinusoidal_encoding(Index positions, Index width, const SinusoidalOptions& options = {}) {
  const char* const function = "sinusoidal_encoding";
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  detail::checked_size(function, Shape<2>{positions, width});
  detail::Frequencies(function, width, options.base, {}, 0);  // checks the base

  // Turning (0, 1) backwards gives (sin, cos). An odd width drops its last cosine.
  const Index pairs = (width + 1) / 2;
  Tensor<T, 1> start({2 * pairs});
  for (Index pair = 0; pair < pairs; ++pair) start(options.interleaved ? 2 * pair + 1 : pairs + pair) = T(1);
  const double stretch = width % 2 == 0 ? 1 : 1 + 1 / static_cast<double>(width);
  Tensor<T, 2> table({positions, 2 * pairs}, uninitialized);
  detail::rope(function, table, start.broadcast(table.shape()),
               {.interleaved = options.interleaved,
                .base = std::pow(options.base, stretch),
                .offsets = {options.offset},
                .inverse = true});
  if (width % 2 == 0) return table;
  return Tensor<T, 2>(table.slice(1, 0, width));
}

/// x is [tokens, width] or [batch, tokens, width], and table [positions, width]. `out` may be x itself.
template <Writable Out, Array X, Array Table>
void add_positions_into(Out&& out, const X& x, const Table& table, const PositionOptions& options = {}) {
  const detail::Input<X> input(x);
  const detail::Input<Table> rows(table);
  detail::add_positions("add_positions_into", out, input.view(), rows.view(), options);
}

/// A Tensor, or an Eigen matrix for an Eigen x.
template <Array X, Array Table>
auto add_positions(const X& x, const Table& table, const PositionOptions& options = {}) {
  const detail::Input<X> input(x);
  const detail::Input<Table> rows(table);
  auto out = detail::make_like<X>(input.view().shape());
  detail::add_positions("add_positions", out, input.view(), rows.view(), options);
  return out;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
