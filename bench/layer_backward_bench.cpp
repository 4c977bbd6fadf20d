// A Transformer's forward and backward passes: their share of the machine's limit, and what checkpoints trade.
#include <attile/layers/backward.hpp>

#include "support/machine.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using attile::Index;

template <class T>
void add_pass(const std::string& name, const attile::TransformerConfig& config, Index batch, Index tokens,
              bool checkpoint) {
  add("layer_backward/" + name + (checkpoint ? "/checkpoints" : ""), [=](benchmark::State& state) {
    const attile::Transformer model(config);
    attile::Transformer gradients = attile::make_gradients(model);
    attile::Tensor<Index, 2> ids({batch, tokens});
    for (Index i = 0; i < ids.size(); ++i) ids.data()[i] = 7 * i % config.vocabulary;
    attile::Tape<attile::Transformer, T> tape;
    const attile::Pass pass{.dropout = 0.1, .checkpoint = checkpoint};
    const double seconds = measure(
        state, [&] { tape.backward(model, tape.forward(model, ids, ids, pass), gradients); }, 3);
    // Each weight meets each token in three products. Attention's own, and those run again, are not counted.
    const double operations = 6 * static_cast<double>(attile::count_parameters(model) * ids.size());
    state.counters["GFLOP/s"] = operations / seconds / 1e9;
    state.counters["%_of_FMA"] = 100 * operations / seconds / fma_peak();
    state.counters["saved_MB"] = static_cast<double>(tape.bytes()) / 1e6;
  });
}

const Registration layer_backward_benchmarks([] {
  const attile::TransformerConfig small{64, 2, 2, {{.heads = 4}}, {}, 64}, base{.vocabulary = 8000};
  add_pass<float>("small/f32", small, 64, 16, false);
  for (const bool checkpoint : {false, true}) {
    add_pass<float>("base/f32", base, 16, 64, checkpoint);
    add_pass<attile::bf16>("base/bf16", base, 16, 64, checkpoint);
  }
});

}  // namespace
}  // namespace bench
