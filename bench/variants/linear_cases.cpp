// The linear family, from 1,024 to 131,072 tokens.
#include "variants/linear_cases.hpp"

namespace bench {
namespace {

const Registration linear_cases([] {
  add_variant("linear", "kernelised", [](Index tokens) { return kernelised_case({tokens}, true); });
  add_variant("linear", "kernelised_not_causal", [](Index tokens) { return kernelised_case({tokens}, false); });
  add_variant("linear", "retention", [](Index tokens) { return retention_case({tokens}); });
  add_variant("linear", "selective_scan", [](Index tokens) { return scan_case({.tokens = tokens, .key_heads = 1}); });
  add_variant("linear", "gated_delta", [](Index tokens) { return gated_delta_case({tokens}); });
  add_variant("linear", "mamba2_layer", [](Index tokens) { return mamba2_case(variant_heads * variant_dim, tokens); });
});

}  // namespace
}  // namespace bench
