// Writes the pages that viewer_test.py opens, into the current folder.
#include <fstream>

#include "attile/attention/weights.hpp"
#include "attile/inspect/heat_map.hpp"
#include "attile/inspect/page.hpp"
#include "attile/tensor/random.hpp"

namespace {

using namespace attile;
using Labels = std::vector<std::string>;

/// viewer_test.py has how each must be shown.
const Labels awkward{"</script>",
                     "a<b",
                     "<!--",
                     "<script>",
                     "猫",
                     "🐈",
                     "\xFF\xE7\x8C",
                     "\x1B[31m\n",
                     std::string(1, '\0'),
                     "${x}{{y}}%s$&",
                     "\"\\'`",
                     "&amp;",
                     "<img src=x onerror=alert(1)>",
                     "]]>",
                     "\xE2\x80\xA8",
                     " two  spaces"};

void save(const char* name, const std::vector<LayerWeights>& layers, const PageOptions& options = {}) {
  std::vector<const LayerWeights*> pointers;
  pointers.reserve(layers.size());
  for (const LayerWeights& layer : layers) pointers.push_back(&layer);
  save_attention_page(name, pointers, options);
}

/// Row i of head h gives 0.75 to key i + h + layer, and 0.25 to the next, both wrapping round.
Tensor<float, 3> shifted(Index layer, Index queries, Index keys) {
  Tensor<float, 3> weights({4, queries, keys});
  for (Index head = 0; head < 4; ++head) {
    for (Index row = 0; row < queries; ++row) {
      weights(head, row, (row + head + layer) % keys) = 0.75F;
      weights(head, row, (row + head + layer + 1) % keys) = 0.25F;
    }
  }
  return weights;
}

void save_small() {
  const Index source = std::ssize(awkward), target = 3;
  std::vector<LayerWeights> layers;
  for (Index layer = 0; layer < 3; ++layer) {
    layers.emplace_back(shifted(layer, source, source), false, AttentionKind::self, layer);
    layers.emplace_back(shifted(layer, target, target), false, AttentionKind::decoder, layer);
    layers.emplace_back(shifted(layer, target, source), false, AttentionKind::cross, layer);
  }
  const std::string title = "</title></script><b>";
  save("small.html", layers, {title, awkward, {"un", "deux", "trois"}});
  const Tensor<float, 3> weights = shifted(0, source, source);
  std::ofstream("small.svg") << svg_heat_map(weights[0], {title, awkward, awkward});
}

/// Weights of i / 1000, which need every width of code, then NaN; and a layer with no rows.
void save_ramp() {
  Tensor<float, 2> ramp({6, 167});
  for (Index i = 0; i < ramp.size(); ++i) ramp.data()[i] = static_cast<float>(i) / 1000;
  ramp(5, 166) = std::numeric_limits<float>::quiet_NaN();
  save("ramp.html", {LayerWeights(ramp, false, AttentionKind::cross),
                     LayerWeights(Tensor<float, 2>({0, 5}), false, AttentionKind::cross, 1)});
}

/// As large as BERT-base at 512 tokens.
void save_large() {
  const auto q = randn<float>({12, 512, 16}, 1), k = randn<float>({12, 512, 16}, 2);
  std::vector<LayerWeights> layers;
  for (Index layer = 0; layer < 12; ++layer) {
    layers.emplace_back(attention_weights(q, k, {.scale = 0.1 * double(layer)}), false, AttentionKind::self, layer);
  }
  save("large.html", layers);
}

}  // namespace

int main() {
  save_small();
  save_ramp();
  save_large();
}
