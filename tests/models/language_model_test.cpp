#include "models/checkpoints.hpp"

namespace attile::test {
namespace {

void expect_as_transformers(const LanguageModel& model, const Expected& expected) {
  if (model.encoder) {
    const auto encoded = model.encode(expected.ids());
    const auto hidden = model.hidden(expected.ids("target"), {}, {.source = encoded});
    EXPECT_TRUE(matches(encoded, expected["encoded"]));
    EXPECT_TRUE(matches(model.logits(hidden), expected["logits"]));
  } else {
    const auto hidden = model.hidden(expected.ids());
    EXPECT_TRUE(matches(hidden, expected["hidden"]));
    EXPECT_TRUE(matches(model.logits(hidden), expected["logits"]));
  }
  for (const Index chunk : {1, 4, 512}) {
    const GenerateOptions options{.max_tokens = 24, .end_ids = Ids{}, .session = {.chunk_tokens = chunk}};
    EXPECT_EQ(generate(model, expected.ids(), options).tokens, expected.ids("greedy")) << "chunks of " << chunk;
  }
}

TEST(LanguageModel, MatchesTransformers) {
  for (const char* name : {"gpt2", "gpt2_untied", "t5", "flan_t5", "llama", "llama_sharded", "mistral", "qwen2"}) {
    SCOPED_TRACE(name);
    const LanguageModel model = load_language_model(checkpoint(name));
    for_each_backend([&] { expect_as_transformers(model, Expected(name)); });
  }
}

using RopeConfig = EditedCheckpoint;

TEST_F(RopeConfig, EachScalingMatchesTransformers) {
  const std::string folder = copy_of("llama");
  for (const std::string name : {"linear", "dynamic", "yarn", "llama3"}) {
    SCOPED_TRACE(name);
    put("config.json", contents(name + ".json"));
    expect_as_transformers(load_llama(folder), Expected("llama", name));
  }
}

TEST(LanguageModel, RunsPackedSequencesAsIfAlone) {
  for (const char* name : {"gpt2", "llama"}) {
    const LanguageModel model = load_language_model(checkpoint(name));
    const auto both = model.hidden({1, 2, 3, 4, 5}, {.key_lengths = {2, 3}, .packed = true});
    EXPECT_TRUE(matches(both.slice(0, 2, 5), model.hidden({3, 4, 5})));
  }
}

TEST(LanguageModel, KeepsTheWeightsInTheTypeAskedFor) {
  EXPECT_EQ(load_llama(checkpoint("llama")).words.weight.precision(), Precision::bfloat16);
  const Expected expected("gpt2");
  for (const auto& [precision, step] : {std::pair{Precision::bfloat16, 0x1p-8}, std::pair{Precision::float16, 0x1p-11},
                                        std::pair{Precision::int8, 0x1p-7}}) {
    const LanguageModel model = load_gpt2(checkpoint("gpt2"), {.weights = precision});
    EXPECT_EQ(model.decoder.layers[1].attention.key.weight.precision(), precision);
    EXPECT_EQ(model.positions->weight.precision(), Precision::float32);
    const auto hidden = model.hidden(expected.ids());
    EXPECT_TRUE(is_close(hidden, expected["hidden"], {.absolute = 8 * step * largest(hidden)}));
  }
}

TEST(LanguageModel, NoIdsGiveNoRows) {
  for (const char* name : {"gpt2", "llama"}) {
    const LanguageModel model = load_language_model(checkpoint(name));
    EXPECT_EQ(model.logits(model.hidden({})).shape(), (Shape<2>{0, 37})) << name;
  }
  EXPECT_EQ(load_t5(checkpoint("t5")).encode({}).shape(), (Shape<2>{0, 16}));
}

TEST(LanguageModel, RefusesBadInput) {
  const LanguageModel model = load_llama(checkpoint("llama"));
  EXPECT_TRUE(is_refused([&] { model.hidden({37}); }, {"id 37"}));
  EXPECT_TRUE(is_refused([&] { model.hidden(Ids(65)); }, {"65 tokens", "limit of 64"}));
  EXPECT_TRUE(is_refused([&] { model.encode({1}); }, {"no encoder"}));
  EXPECT_TRUE(is_refused([&] { load_t5(checkpoint("t5")).hidden({1}); }, {"source"}));
}

}  // namespace
}  // namespace attile::test
