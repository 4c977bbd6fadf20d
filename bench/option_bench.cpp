// What an option costs: `ratio` is the time with it over the time without.
#include <attile/attention/integer_products.hpp>
#include <cstdlib>

#include "support/layer.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

void add_option_cost(const std::string& name, void (*set)(attile::Options&, const LayerShape&)) {
  for (const LayerShape& shape :
       {LayerShape{"bert-512", 2, 12, 12, 512, 512, 64}, LayerShape{"gpt2-1024", 1, 12, 12, 1024, 1024, 64, true},
        LayerShape{"llama-2048", 1, 16, 4, 2048, 2048, 128, true}}) {
    add("option/" + name + "/" + shape.name, [=](benchmark::State& state) {
      Layer<> layer(shape);
      const attile::Options without{.causal = shape.causal};
      attile::Options with = without;
      set(with, shape);
      compare(
          state, [&] { layer.run(without); }, [&] { layer.run(with); });
    });
  }
}

const Registration option_benchmarks([] {
  add_option_cost("shared_bias", [](attile::Options& options, const LayerShape& shape) {
    options.bias = attile::randn<float>({1, 1, shape.queries, shape.keys}, 4);
  });
  add_option_cost("bias_for_each_head", [](attile::Options& options, const LayerShape& shape) {
    options.bias = attile::randn<float>({1, shape.heads, shape.queries, shape.keys}, 4);
  });
  add_option_cost("peaked_scores", [](attile::Options& options, const LayerShape& /*shape*/) { options.scale = 8; });
  add_option_cost("score_rule", [](attile::Options& options, const LayerShape& /*shape*/) {
    options.score_rule = [](float score, int, int, int query, int key) {
      return score - static_cast<float>(std::abs(query - key)) / 64;
    };
  });
  add_option_cost("int16_products", [](attile::Options& options, const LayerShape& /*shape*/) {
    options.products = attile::int16_products();
  });

  // The same visible pairs, said another way: hidden tiles must be skipped.
  add("option/dense_causal_mask_over_causal/1024", [](benchmark::State& state) {
    Layer<> layer({"", 1, 12, 12, 1024, 1024});
    const attile::Options masked{.mask = attile::causal_mask(1024)};
    compare(
        state, [&] { layer.run({.causal = true}); }, [&] { layer.run(masked); });
  });
  add("option/block_mask_over_window/131072", [](benchmark::State& state) {
    constexpr Index tokens = 131072;
    constexpr Index block = 128;
    Layer<> layer({"", 1, 1, 1, tokens, tokens});
    attile::Tensor<bool, 2> blocks({tokens / block, tokens / block});
    for (Index i = 0; i < blocks.shape(0); ++i) blocks(i, 0) = blocks(i, i) = true;
    const attile::Options window{.window = attile::Window::last(block).keeping_first(block)};
    const attile::Options masked{.block_mask = attile::BlockMask::from_blocks(blocks, block, tokens, tokens)};
    compare(
        state, [&] { layer.run(window); }, [&] { layer.run(masked); });
  });
  add("option/nan_in_padding/512", [](benchmark::State& state) {
    const LayerShape shape{"", 2, 12, 12, 512, 512};
    Layer<> clean(shape);
    Layer<> dirty(shape);
    const attile::Options padded{.mask = attile::padding_mask({300, 300}, 512)};
    const auto nan = attile::full<float>({2, 12, 212, 64}, std::numeric_limits<float>::quiet_NaN());
    attile::copy(dirty.k.slice(2, 300, 512), nan);
    attile::copy(dirty.v.slice(2, 300, 512), nan);
    compare(
        state, [&] { clean.run(padded); }, [&] { dirty.run(padded); });
  });
});

}  // namespace
}  // namespace bench
