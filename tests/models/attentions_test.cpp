#include "attile/inspect/capture.hpp"
#include "models/checkpoints.hpp"

namespace attile::test {
namespace {

void expect_output_attentions(const Capture& capture, const std::string& name) {
  const Safetensors expected(checkpoint(name) / "attentions.safetensors");
  EXPECT_EQ(capture.layers().size(), expected.arrays().size());
  for (const LayerWeights* layer : capture.layers()) {
    const std::string key = name_of(layer->kind()) + ('.' + std::to_string(layer->layer()));
    EXPECT_TRUE(matches(layer->weights(), expected[key].load<float, 3>())) << key;
  }
}

TEST(Attentions, BertMatchesTransformers) {
  const Bert model = load_bert(checkpoint("bert"));
  const Expected given("bert");
  for_each_backend([&] {
    Capture capture;
    EXPECT_TRUE(same_bits(model.hidden(given.ids(), given.ids("types"), {}, &capture),
                          model.hidden(given.ids(), given.ids("types"))));
    expect_output_attentions(capture, "bert");
  });
}

TEST(Attentions, LanguageModelsMatchTransformersWholeAndThroughACache) {
  for (const std::string name : {"gpt2", "t5", "mistral"}) {
    SCOPED_TRACE(name);
    const LanguageModel model = load_language_model(checkpoint(name));
    const Expected given(name);
    const Ids source = model.encoder ? given.ids() : Ids{}, ids = given.ids(model.encoder ? "target" : "ids");

    Capture whole;
    const auto encoded = model.encoder ? model.encode(source, {}, &whole) : Tensor<float, 2>();
    model.hidden(ids, {}, {.source = model.encoder ? Source(encoded) : Source(), .observer = &whole});
    expect_output_attentions(whole, name);

    for (const Index chunk : {1, 4}) {
      Capture steps;
      Session watched(model, {.chunk_tokens = chunk, .observer = &steps}, source),
          plain(model, {.chunk_tokens = chunk}, source);
      const std::span<const float> logits = watched.feed(ids);
      EXPECT_TRUE(std::equal(logits.begin(), logits.end(), plain.feed(ids).begin()));
      expect_output_attentions(steps, name);
    }
  }
}

}  // namespace
}  // namespace attile::test
