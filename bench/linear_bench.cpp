// Linear's share of the machine's limits, and the rates of the norms and activations.
#include <attile/layers.hpp>

#include "support/machine.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using attile::Index;
using attile::Precision;

/// A model's step finds its weights in memory, so each call here uses the next of many copies.
void add_linear(const std::string& type, Precision precision, Index inputs, Index outputs, Index tokens) {
  const std::string size = std::to_string(inputs) + "x" + std::to_string(outputs);
  add("linear/" + type + "/" + size + "/" + std::to_string(tokens), [=](benchmark::State& state) {
    attile::Linear layer(inputs, outputs);
    layer.weight.convert(precision);
    const auto bytes = static_cast<double>(layer.weight.bytes());
    const std::vector<attile::Linear> copies(static_cast<std::size_t>(std::ceil((1 << 29) / bytes)), layer);
    const auto x = attile::randn<float>({tokens, inputs}, 1);
    auto out = layer(x);
    std::size_t next = 0;
    const double seconds = measure(
        state, [&] { copies[next++ % copies.size()].forward_into(out, x); }, 4);
    const double operations = 2.0 * static_cast<double>(tokens * inputs * outputs);
    state.counters["GFLOP/s"] = operations / seconds / 1e9;
    state.counters["%_of_FMA"] = 100 * operations / seconds / fma_peak();
    state.counters["GB/s"] = bytes / seconds / 1e9;
    state.counters["%_of_memory"] = 100 * bytes / seconds / memory_read_rate();
  });
}

/// The cost of fusing an activation, as a ratio to the same product without one.
void add_fused(const std::string& name, attile::Activation activation) {
  add("fused/" + name, [=](benchmark::State& state) {
    const attile::Linear plain(384, 1536), fused(384, 1536, {.activation = activation});
    const auto x = attile::randn<float>({512, 384}, 1);
    auto out = plain(x);
    compare(
        state, [&] { plain.forward_into(out, x); }, [&] { fused.forward_into(out, x); }, 4);
  });
}

template <class Pass>
void add_pass(const std::string& name, const Pass& pass) {
  add("rowwise/" + name, [=](benchmark::State& state) {
    const auto x = attile::randn<float>({512, 768}, 1);
    auto out = x;
    state.counters["G_elements/s"] = static_cast<double>(x.size()) /
                                     measure(
                                         state, [&] { pass(out, x); }, 4) /
                                     1e9;
  });
}

const Registration linear_benchmarks([] {
  for (const auto& [inputs, outputs] : std::initializer_list<std::pair<Index, Index>>{
           {384, 1536}, {576, 1536}, {768, 3072}, {4096, 4096}, {576, 49152}}) {
    for (const Index tokens : {1, 4, 8, 16, 32, 64, 128, 512})
      add_linear("f32", Precision::float32, inputs, outputs, tokens);
    for (const Index tokens : {1, 128}) {
      add_linear("bf16", Precision::bfloat16, inputs, outputs, tokens);
      add_linear("f16", Precision::float16, inputs, outputs, tokens);
      add_linear("int8", Precision::int8, inputs, outputs, tokens);
    }
  }
  for (const auto& named : {std::pair{"gelu", attile::Activation::gelu}, std::pair{"silu", attile::Activation::silu}}) {
    add_fused(named.first, named.second);
    add_pass(named.first, [named](auto& out, const auto& x) { attile::activate_into(out, x, named.second); });
  }
  add_pass("layer_norm", [norm = attile::LayerNorm(768)](auto& out, const auto& x) { norm.forward_into(out, x); });
  add_pass("rms_norm", [norm = attile::RMSNorm(768)](auto& out, const auto& x) { norm.forward_into(out, x); });
});

}  // namespace
}  // namespace bench
