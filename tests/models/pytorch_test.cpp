#include "models/checkpoints.hpp"

namespace attile::test {
namespace {

static_assert(!std::is_constructible_v<TorchSettings, Index, NormOrder, Activation>, "no setting is guessed");

TEST(PyTorch, AttentionMatches) {
  StateDict state(checkpoint("torch.safetensors"));
  for (const std::string name : {"self", "cross"}) {
    const auto expected = [&](const char* part) { return state.tensor<float, 2>("expected." + name + part); };
    const auto source = expected(".source");
    EXPECT_TRUE(
        matches(load_torch_attention(state, name, 2)(expected(".x"), {}, {.source = source}), expected(".out")));
  }
  EXPECT_TRUE(is_refused([&] { load_torch_attention(state, "self", 3); }, {"3 heads"}));
  EXPECT_TRUE(is_refused([&] { load_torch_attention(state, "self", 0); }, {"heads is 0"}));
}

TEST(PyTorch, TransformerMatches) {
  StateDict state(checkpoint("torch.safetensors"));
  const auto agrees = [&](const std::string& name, const TorchSettings& settings) {
    const auto expected = [&](const char* part) { return state.tensor<float, 2>("expected." + name + part); };
    return matches(load_torch_transformer(state, name, settings)(expected(".source"), expected(".x")),
                   expected(".out"));
  };
  EXPECT_TRUE(agrees("post", {2, NormOrder::after, Activation::relu, 1e-5}));
  EXPECT_TRUE(agrees("pre", {2, NormOrder::first, Activation::gelu, 0.01}));
  EXPECT_FALSE(agrees("pre", {2, NormOrder::first, Activation::gelu, 1e-5}));
}

using TorchFiles = InFolder;

TEST_F(TorchFiles, ALearnedKeyBiasIsRefused) {
  const auto fused = zeros<float>({12, 4}), square = zeros<float>({4, 4});
  SafetensorsWriter writer;
  writer.add("in_proj_weight", fused);
  writer.add("out_proj.weight", square);
  writer.add("bias_k", square);
  writer.save(path("model.safetensors"));
  StateDict state(path(""));
  EXPECT_TRUE(fails_with("bias_k", [&] { load_torch_attention(state, "", 2); }));
}

}  // namespace
}  // namespace attile::test
