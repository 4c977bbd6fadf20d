// The Compressive Transformer (Rae et al., 2020): a Transformer-XL whose oldest tokens are not dropped, but compressed
// into a second memory, several to a slot.
#pragma once

#include "attile/variants/memory/transformer_xl.hpp"

namespace attile {

enum class Compression : std::uint8_t {
  mean,
  max,
  convolution,  ///< learned, with a kernel and a stride of the rate
};

struct CompressiveConfig {
  TransformerXLConfig transformer = {};
  /// How many compressed slots each layer keeps.
  Index slots = 512;
  /// How many tokens make one slot.
  Index rate = 4;
  Compression compression = Compression::convolution;
};

class CompressiveTransformer {
 public:
  static constexpr const char* name = "CompressiveTransformer";

  TransformerXL transformer;
  /// For each layer, from a slot's tokens side by side, oldest first. Pooling has none.
  std::vector<Linear> convolutions;

  CompressiveTransformer() = default;
  explicit CompressiveTransformer(Index width, const CompressiveConfig& config = {}, const Init& init = {})
      : config_(config) {
    detail::check_positive(name, "rate", config.rate);
    if (config.slots < 0) detail::fail(name, {"slots is ", config.slots, ", but must not be negative"});
    transformer = TransformerXL(width, config.transformer, init.part(0));
    for (Index i = 0; i < config.transformer.layers && config.compression == Compression::convolution; ++i) {
      convolutions.emplace_back(detail::checked_size(name, Shape<2>{config.rate, width}), width, LinearConfig{},
                                init.part(1).part(i));
    }
  }

  static void members(auto& self, auto&& visit) {
    TransformerXL::members(self.transformer, visit);
    visit("convolutions", self.convolutions);
  }

  const CompressiveConfig& config() const { return config_; }

  /// As for TransformerXL. Tokens that do not yet fill a slot stay in the first memory until they do.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, SegmentMemory<ScalarOf<X>>& memory, const Threading& threading = {},
                                        Observer* observer = nullptr) const {
    using T = ScalarOf<X>;
    const Index before = memory.compressed;
    Index after = 0;
    const auto keep = [&](std::size_t layer, const Tensor<T, 3>& all) {
      const Index surplus = std::max<Index>(all.shape(1) - before - transformer.memory_tokens, 0);
      const Index staying = before + surplus / config_.rate * config_.rate;
      const Tensor<T, 3> fresh = compress(layer, all.slice(1, before, staying), threading);
      const Tensor<T, 3> compressed = detail::join_tokens(all.slice(1, 0, before), fresh.view());
      after = std::min(compressed.shape(1), config_.slots);
      return detail::join_tokens(detail::last_tokens(compressed, after), all.slice(1, staying, all.shape(1)));
    };
    auto out = transformer.run_segment(name, x, memory, threading, observer, keep);
    memory.compressed = after;
    return out;
  }

 private:
  /// [batch, slots * rate, width] -> [batch, slots, width]
  template <class T>
  ATTILE_FOR_THIS_BUILD Tensor<T, 3> compress(std::size_t layer, const View<const T, 3>& old,
                                              const Threading& threading) const {
    const Index rate = config_.rate, batch = old.shape(0), slots = old.shape(1) / rate, width = old.shape(2);
    if (config_.compression == Compression::convolution) {
      if (layer >= convolutions.size()) detail::fail(name, {"layer ", layer, " has no convolution"});
      Tensor<T, 3> out({batch, slots, width}, uninitialized);
      convolutions[layer].forward_into(out, old.reshape({batch, slots, rate * width}), threading);
      return out;
    }
    using Real = Accumulator<T>;
    const View<const T, 4> groups = old.reshape({batch, slots, rate, width});
    Tensor<Real, 3> pooled(groups.select(2, 0));
    for (Index i = 1; i < rate && slots > 0; ++i) {
      const Tensor<Real, 3> next(groups.select(2, i));
      if (config_.compression == Compression::max) {
        const auto larger = [](Real a, Real b) {
          return b > a || detail::is_nan(b) ? b : a;
        };  // Eigen's may drop a NaN
        pooled.array() = pooled.array().binaryExpr(next.array(), larger);
      } else {
        pooled.array() += next.array();
      }
    }
    if (config_.compression == Compression::mean) pooled.array() /= Real(rate);
    return pooled.template cast<T>();
  }

  CompressiveConfig config_;
};

}  // namespace attile
