// Where each token sits: counted from an offset, or listed.
#pragma once

#include <vector>

#include "attile/pattern/dense.hpp"

namespace attile {

/// A position for each token: [tokens], or [batch, tokens]. It borrows a named array and keeps a temporary alive.
class Positions : public detail::DenseOption {
 public:
  Positions() = default;
  template <Viewable X>
  requires std::same_as<ScalarOf<X>, Index> &&(rank_of<X> == 1 || rank_of<X> == 2)
      Positions(X&& positions)  // NOLINT(bugprone-forwarding-reference-overload): Positions is not Viewable
      : DenseOption(as_rows(positions)) {}
  template <std::size_t Rank>
  requires(Rank == 1 || Rank == 2) Positions(Tensor<Index, Rank>&& positions) : DenseOption(std::move(positions)) {}
  Positions(const std::vector<Index>& positions) : Positions(Tensor<Index, 1>(positions)) {}
  Positions(std::initializer_list<Index> positions) : Positions(Tensor<Index, 1>({std::ssize(positions)}, positions)) {}

  Index operator()(Index sequence, Index token) const { return element<Index>(0, 0, sequence, token); }

 private:
  /// An Eigen vector is one sequence, even if it is a column.
  template <class X>
  static detail::AnyView as_rows(const X& positions) {
    if constexpr (detail::EigenDense<X>) {
      if (X::IsVectorAtCompileTime) return view_of(positions).reshape({positions.size()});
    }
    return view_of(positions);
  }
};

namespace detail {

/// The checked positions of one call's [batch, tokens].
class TokenPositions {
 public:
  /// Up to here, a double holds an angle to a thousandth of a radian.
  static constexpr Index limit = Index{1} << 40;

  TokenPositions(const char* function, const std::vector<Index>& offsets, const Positions& listed, Index batch,
                 Index tokens)
      : function_(function), offsets_(offsets), listed_(listed) {
    if (offsets.size() > 1 && std::ssize(offsets) != batch) {
      fail(function,
           {"offsets has ", offsets.size(), " values, but needs 1, or one for each of ", batch, " sequences"});
    }
    if (listed) {
      const Shape<2> shape{listed.shape()[2], listed.shape()[3]};
      if (!offsets.empty()) fail(function, {"give offsets or positions, not both"});
      if ((shape[0] != 1 && shape[0] != batch) || shape[1] != tokens) {
        fail(function, {"positions is ", shape, ", but x has ", batch, " sequences of ", tokens, " tokens"});
      }
    }
    for (Index sequence = 0; sequence < batch && tokens > 0; ++sequence) {
      include((*this)(sequence, 0));  // first, so that counting on from it cannot overflow
      for (Index token = listed ? 1 : tokens - 1; token < tokens; ++token) include((*this)(sequence, token));
    }
  }

  Index operator()(Index sequence, Index token) const {
    if (listed_) return listed_(sequence, token);
    return offsets_.empty() ? token : token + offsets_[offsets_.size() > 1 ? static_cast<std::size_t>(sequence) : 0];
  }

  /// One more than the highest position.
  Index length() const { return highest_ + 1; }

  void check_within(const char* table, Index rows) const {
    if (lowest_ < 0 || highest_ >= rows) {
      fail(function_, {"position ", lowest_ < 0 ? lowest_ : highest_, " is outside ", table, ", which has rows for ",
                       rows, " positions"});
    }
  }

 private:
  void include(Index position) {
    if (position < -limit || position > limit)
      fail(function_, {"position ", position, " is past the limit of ", limit});
    lowest_ = std::min(lowest_, position);
    highest_ = std::max(highest_, position);
  }

  const char* function_;
  const std::vector<Index>& offsets_;
  const Positions& listed_;
  Index lowest_ = 0, highest_ = -1;
};

}  // namespace detail
}  // namespace attile
