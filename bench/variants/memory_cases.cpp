// The memory and depth layers. Each takes the sequence in segments, and is one whole layer, with its projections.
#include <attile/variants/memory.hpp>

#include "variants/cases.hpp"

namespace bench {
namespace {

using Segment = attile::View<const float, 2>;
constexpr Index layer_width = variant_heads * variant_dim, segment_tokens = 512;

/// start() gives the function that takes one segment after another.
template <class Start>
void add_in_segments(const std::string& name, const Start& start) {
  add_variant("memory", name, [start](Index tokens) {
    const auto x = std::make_shared<const attile::Tensor<float, 2>>(attile::randn<float>({tokens, layer_width}, 1));
    return Case{.run = [start, x, tokens] {
      auto step = start();
      for (Index first = 0; first < tokens; first += segment_tokens) {
        benchmark::DoNotOptimize(step(x->slice(0, first, std::min(first + segment_tokens, tokens))));
      }
    }};
  });
}

template <class Model, class Memory>
void add_with_memory(const std::string& name, const Model& model, const Memory& empty) {
  add_in_segments(
      name, [model, empty] { return [&, memory = empty](const Segment& x) mutable { return model(x, memory); }; });
}

const Registration memory_cases([] {
  using namespace attile;
  const TransformerXLConfig xl{.layers = 1, .memory = segment_tokens};
  add_with_memory("transformer_xl", TransformerXL(layer_width, xl), SegmentMemory<float>());
  add_with_memory("compressive", CompressiveTransformer(layer_width, {xl}), SegmentMemory<float>());
  const ExternalMemory external(layer_width, {.slots = 64, .heads = variant_heads, .dim = variant_dim});
  add_with_memory("external", external, external.make_memory());
  // It adds depth and no reach, so each segment stands alone.
  add_in_segments("universal", [model = UniversalTransformer(layer_width, {.max_steps = 3})] {
    return [&](const Segment& x) { return model(x); };
  });
});

}  // namespace
}  // namespace bench
