// Everything that a RoPE call can be asked to do.
#pragma once

#include "attile/kernels/elements.hpp"
#include "attile/positions/frequencies.hpp"
#include "attile/positions/positions.hpp"
#include "attile/runtime/executor.hpp"

namespace attile {

/// The caller's cosines or sines, of any element type: [positions, pairs], looked up by position, or
/// [batch, tokens, pairs], with a row for each token. It borrows a named array and keeps a temporary Tensor alive.
class RopeTable : public detail::DenseOption {
 public:
  RopeTable() = default;
  template <Viewable X>
  requires Element<ScalarOf<X>> &&(rank_of<X> == 2 || rank_of<X> == 3)
      RopeTable(X&& table)  // NOLINT(bugprone-forwarding-reference-overload): a RopeTable is not Viewable
      : DenseOption(view_of(table)), by_position_(rank_of<X> == 2) {}
  template <Element T, std::size_t Rank>
  requires(Rank == 2 || Rank == 3) RopeTable(Tensor<T, Rank>&& table)
      : DenseOption(std::move(table)), by_position_(Rank == 2) {}

  bool by_position() const { return by_position_; }
  double operator()(Index sequence, Index row, Index pair) const {
    const detail::AnyView& view = any_view();
    double value = 0;
    detail::read_elements(view.row(0, sequence, row) + pair * view.strides[3], view.type, 0, 1, &value);
    return value;
  }

 private:
  bool by_position_ = false;
};

/// Pair i of the token at position p turns by the angle p * base^(-2i / rotary_dim).
struct RopeOptions {
  /// Pairs are dims (2i, 2i + 1), as in GPT-J. By default they are (i, i + rotary_dim / 2), as in Transformers' Llama.
  bool interleaved = false;
  /// How many leading dims turn; 0 for all.
  Index rotary_dim = 0;
  /// A checkpoint's rope_theta.
  double base = 10000;
  RopeScaling scaling = {};

  /// The position of token 0, of either sign: one value, or one for each sequence.
  std::vector<Index> offsets = {};
  /// In place of offsets, every token's position.
  Positions positions = {};
  /// In place of base and scaling, the caller's own tables.
  RopeTable cos = {};
  RopeTable sin = {};

  /// Turn the other way. This is the transpose, which takes the result's gradient to x's; it undoes the rotation
  /// unless YaRN's attention factor or the caller's tables also change lengths.
  bool inverse = false;

  /// At most this many threads; 0 for the default.
  int threads = 0;
  /// The host's pool. With one, ours never starts.
  Executor* executor = nullptr;
};

}  // namespace attile
