// The frame of the benchmark of every long-sequence variant. Each family adds its cases from a file of its own.
#pragma once

#include <attile/tensor/random.hpp>
#include <map>
#include <memory>

#include "support/timing.hpp"

namespace bench {

using attile::Index;

/// Every case is one float sequence with these heads, or a layer of their total width.
inline constexpr Index variant_heads = 4;
inline constexpr Index variant_dim = 64;

/// One variant at one length, ready to run.
struct Case {
  /// One forward pass over all the tokens. It keeps its arrays alive.
  Call run;
  /// What the PyTorch forms get: the inputs by name, and "out", which `run` writes. None for a case without such forms.
  std::map<std::string, attile::View<const float, 4>> arrays = {};
  /// The pairs of a query and a key that a fixed pattern shows in one head; 0 for any other variant.
  double pairs = 0;
};

/// Standard normal q, k and v, and room for the output: each [1, variant_heads, tokens, variant_dim].
struct Sequence {
  attile::Tensor<float, 4> q, k, v, out;

  explicit Sequence(Index tokens);
  std::map<std::string, attile::View<const float, 4>> arrays() const {
    return {{"q", q}, {"k", k}, {"v", v}, {"out", out}};
  }
};

/// Registers <family>/<name>/<tokens>, from 1,024 to 131,072 tokens. Call it from a Registration.
void add_variant(const std::string& family, const std::string& name, const std::function<Case(Index tokens)>& make);

}  // namespace bench
