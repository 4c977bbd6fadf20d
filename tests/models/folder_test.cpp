#include "models/checkpoints.hpp"

namespace attile::test {
namespace {

using Folders = EditedCheckpoint;

TEST_F(Folders, WhatIsNotSupportedIsNamed) {
  const std::vector<std::array<std::string, 3>> cases{
      {"llama", R"({"model_type": "gemma"})", "gemma"},
      {"llama", R"({"architectures": ["LlamaForSequenceClassification"]})", "LlamaForSequenceClassification"},
      {"llama", R"({"attn_logit_softcapping": 30})", "attn_logit_softcapping"},
      {"llama", R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {"llama", R"({"hidden_act": "relu2"})", "relu2"},
      {"llama", R"({"rope_scaling": {"type": "longrope"}})", "longrope"},
      {"llama", R"({"rope_parameters": {"mrope_section": [1]}})", "mrope_section"},
      {"llama", R"({"rope_parameters": {"rope_type": "linear"}})", R"("factor" is missing)"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"llama", R"({"rope_interleaved": true})", "rope_interleaved"},
      {"llama", R"({"sliding_window": 4})", "sliding_window"},
      {"llama", R"({"is_causal": false})", "is_causal"},
      {"llama", R"({"num_key_value_heads": 3})", "num_key_value_heads"},
      {"llama", R"({"hidden_size": "16"})", "hidden_size"},
      {"llama", R"({"hidden_size": -16})", "hidden_size"},
      {"llama", R"({"num_hidden_layers": 100000000})", "num_hidden_layers"},
      {"llama", R"({"num_hidden_layers": 1})", "model.layers.1."},
      {"llama", R"({"num_hidden_layers": 3})", "model.layers.2."},
      {"llama", R"({"vocab_size": 100000000})", "it is [37, 16], but must be [100000000, 16]"},
      {"llama", R"({"tie_word_embeddings": false})", "lm_head.weight"},
      {"llama", R"({"attention_bias": true})", "q_proj.bias"},
      {"qwen2", R"({"layer_types": ["full_attention", "linear_attention"]})", "linear_attention"},
      {"gpt2", R"({"add_cross_attention": true})", "add_cross_attention"},
      {"gpt2", R"({"pruned_heads": {"0": [1]}})", "pruned_heads"},
      {"gpt2", R"({"n_head": 3})", "n_head"},
      {"flan_t5", R"({"feed_forward_proj": "gated-mish"})", "gated-mish"},
      {"bert", R"({"position_embedding_type": "relative_key"})", "relative_key"},
      {"bert", R"({"is_decoder": true})", "is_decoder"},
      {"bert", R"({"model_type": "roberta"})", "roberta"}};
  for (const auto& [name, patch, cause] : cases) {
    const std::string folder = copy_of(name, patch);
    const bool is_bert = name == "bert";
    EXPECT_TRUE(fails_with(cause, [&] { is_bert ? void(load_bert(folder)) : void(load_language_model(folder)); }));
  }
}

TEST_F(Folders, AnUnknownKeyLoadsOnceItIsNamed) {
  const std::string folder = copy_of("llama", R"({"trained_on": "poems", "_notes": 1, "output_past": true})");
  EXPECT_TRUE(fails_with("trained_on", [&] { load_llama(folder); }));
  EXPECT_EQ(load_llama(folder, {.ignore = {"trained_on"}}).decoder.depth(), 2U);
}

TEST_F(Folders, AConfigSavedOnWindowsLoads) {
  const std::string folder = copy_of("llama");
  put("config.json", "\xEF\xBB\xBF" + contents("config.json") + "\r\n");
  EXPECT_TRUE(matches(load_llama(folder).hidden(Expected("llama").ids()), Expected("llama")["hidden"]));
}

TEST_F(Folders, QwenWindowsFollowTheOlderKeysToo) {
  const Expected expected("qwen2");
  EXPECT_TRUE(
      matches(load_llama(copy_of("qwen2", R"({"layer_types": null})")).hidden(expected.ids()), expected["hidden"]));
  const LanguageModel full = load_llama(copy_of("qwen2", R"({"layer_types": null, "use_sliding_window": false})"));
  EXPECT_EQ(full.decoder.layers[1].attention.config().window, Window{});
}

TEST_F(Folders, EndIdsComeFromEitherConfig) {
  const std::string folder = copy_of("llama", R"({"eos_token_id": 7})");
  put("generation_config.json", R"({"eos_token_id": [3, 4]})");
  EXPECT_EQ(load_llama(folder).end_ids, (Ids{3, 4}));
  std::filesystem::remove(path("generation_config.json"));
  EXPECT_EQ(load_llama(folder).end_ids, Ids{7});
}

TEST_F(Folders, AMissingEndIdIsTheArchitecturesOwn) {
  for (const auto& [name, usual] :
       std::map<std::string, Ids>{{"gpt2", {50256}}, {"t5", {1}}, {"llama", {2}}, {"qwen2", {}}}) {
    const std::string folder = copy_of(name, R"({"eos_token_id": null})");  // which removes the key
    std::filesystem::remove(path("generation_config.json"));
    EXPECT_EQ(load_language_model(folder).end_ids, usual) << name;
    put("config.json", R"({"eos_token_id": null,)" + contents("config.json").substr(1));
    EXPECT_EQ(load_language_model(folder).end_ids, Ids{}) << name;
  }
}

TEST_F(Folders, EveryTensorIsAccountedFor) {
  const auto load = [&] { load_t5(path("")); };
  copy_of("t5");
  edit_weights("", {{"adapter.weight", zeros<float>({2, 2})}});
  EXPECT_TRUE(fails_with(R"("adapter.weight": it is unexpected)", load));
  edit_weights("adapter.weight", {{"decoder.embed_tokens.weight", zeros<float>({37, 16})}});
  EXPECT_TRUE(fails_with(R"(tied to "shared.weight", but differs)", load));
  copy_of("t5");
  edit_weights("decoder.final_layer_norm.weight");
  EXPECT_TRUE(fails_with("no tensor \"decoder.final_layer_norm.weight", load));

  SafetensorsWriter writer;
  const auto integers = zeros<std::int8_t>({37, 16});
  writer.add("shared.weight", integers);
  writer.save(path("model.safetensors"));
  Embedding words(37, 16, uninitialized);
  EXPECT_TRUE(fails_with("it holds int8", [&] { StateDict(path("")).read(words.weight, "shared.weight"); }));
}

TEST_F(Folders, TiedWeightsAreKeptOnceUnderEitherName) {
  const std::string folder = copy_of("llama");
  const Tensor<float, 2> table = load_llama(folder).words.weight.values();
  for (const char* removed : {"", "model.embed_tokens.weight"}) {
    edit_weights(removed, {{"lm_head.weight", table}});
    const LanguageModel model = load_llama(folder);
    EXPECT_FALSE(model.head);
    EXPECT_TRUE(same_bits(model.words.weight.values(), table));
  }
}

TEST_F(Folders, ACheckpointReplacedWhileItLoadsIsNotMixedWithTheNewOne) {
  const auto save = [&](float value) {
    const auto large = full<float>({1024, 600}, value);  // enough that its pages are released
    SafetensorsWriter writer;
    for (const char* name : {"a", "b"}) writer.add(name, large);
    writer.save(path("model.safetensors"));
  };
  save(1);
  StateDict state(path(""));
  save(2);
  const auto old = full<float>({1024, 600}, 1);
  for (const char* name : {"a", "b", "a"}) EXPECT_TRUE(same_bits(state.tensor<float, 2>(name), old)) << name;
}

TEST_F(Folders, UnalignedWeightsLoad) {
  const std::string folder = copy_of("gpt2"), file = contents("model.safetensors");
  const std::size_t length = detail::from_little_endian(file.substr(0, 8));
  put("model.safetensors",
      detail::to_little_endian(length + 1, 8) + file.substr(8, length) + ' ' + file.substr(8 + length));
  EXPECT_TRUE(matches(load_gpt2(folder).hidden(Expected("gpt2").ids()), Expected("gpt2")["hidden"]));
}

}  // namespace
}  // namespace attile::test
