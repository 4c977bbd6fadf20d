// What an option costs: `ratio` is the time with it over the time without.
#include <cstdlib>

#include "support/layer.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

void add_option_cost(const std::string& name, void (*set)(attile::Options&, const LayerShape&)) {
  for (const LayerShape& shape :
       {LayerShape{"bert-512", 2, 12, 12, 512, 512, 64}, LayerShape{"gpt2-1024", 1, 12, 12, 1024, 1024, 64, true}}) {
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
  add_option_cost("score_rule", [](attile::Options& options, const LayerShape& /*shape*/) {
    options.score_rule = [](float score, int, int, int query, int key) {
      return score - static_cast<float>(std::abs(query - key)) / 64;
    };
  });
});

}  // namespace
}  // namespace bench
