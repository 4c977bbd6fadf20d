#include "support/layer.hpp"

extern "C" [[gnu::visibility("default")]] void ATTILE_CALLER(bench::Layer<>& layer, bool causal) {
  attile::attention_into(layer.out, layer.q, layer.k, layer.v, {.causal = causal});
}
