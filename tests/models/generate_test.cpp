#include "models/checkpoints.hpp"

namespace attile::test {
namespace {

View<const float, 1> as_view(std::span<const float> logits) { return {logits.data(), {std::ssize(logits)}}; }

TEST(Session, GivesEachPrefixsLogitsHoweverItIsFed) {
  for (const char* name : {"gpt2", "mistral", "qwen2"}) {
    const LanguageModel model = load_language_model(checkpoint(name));
    const Ids ids = Expected(name).ids();
    const auto logits = Expected(name)["logits"];
    Session session(model, {.chunk_tokens = 3});
    for (const std::size_t count : {8U, 1U, 3U, 9U}) {
      EXPECT_TRUE(is_refused([&] { session.feed({1, 2, 3, 4, 37}); }, {"id 37"}));
      EXPECT_TRUE(is_refused([&] { session.feed(Ids(70)); }, {"limit"}));
      const auto next = session.feed({ids.data() + session.length(), count});
      EXPECT_TRUE(matches(as_view(next), logits[session.length() - 1])) << name;
    }
  }
}

TEST(Session, UsesTheCacheStorageAskedFor) {
  const LanguageModel model = load_llama(checkpoint("llama"));
  const auto logits = Expected("llama")["logits"];
  for (const Storage storage : {Storage::bfloat16, Storage::float16, Storage::int8}) {
    Session session(model, {.cache = storage});
    const auto next = as_view(session.feed(Expected("llama").ids()));
    EXPECT_TRUE(is_close(next, logits[20], {.absolute = 8 * 0x1p-8 * largest(logits)}));
    EXPECT_FALSE(matches(next, logits[20]));
  }
}

TEST(Session, PrefillsInBfloat16IfAsked) {
  const LanguageModel model = load_llama(checkpoint("llama"));
  const auto logits = Expected("llama")["logits"];
  for_each_backend([&] {
    Session session(model, {.cache = Storage::bfloat16, .chunk_tokens = 8, .bfloat16_prefill = true});
    const auto next = as_view(session.feed(Expected("llama").ids()));
    EXPECT_EQ(session.length(), 21);
    EXPECT_TRUE(is_close(next, logits[20], {.absolute = 8 * 0x1p-8 * largest(logits)}));
    EXPECT_FALSE(matches(next, as_view(Session(model, {.cache = Storage::bfloat16}).feed(Expected("llama").ids()))));
  });
}

TEST(Session, ExitsAtTheFirstConfidentLayer) {
  const LanguageModel model = load_llama(checkpoint("llama"));
  LanguageModel shallow = model;
  shallow.decoder.layers.pop_back();
  const auto early_state = shallow.hidden({5}), late_state = model.hidden({5});
  const auto early = shallow.logits(early_state), late = model.logits(late_state);
  const double confidence = largest(softmax(early));

  for (const EarlyExit exit : {EarlyExit{0.99 * confidence}, EarlyExit{1.01 * confidence}, EarlyExit{0, 2}}) {
    const bool exits = exit.threshold < confidence && exit.first_layer == 1;
    Session session(model, {.early_exit = exit});
    EXPECT_TRUE(matches(as_view(session.feed({5})), (exits ? early : late)[0]));
    EXPECT_EQ(session.layers_run(), exits ? 1 : 2);
    session.feed({6, 7});  // the skipped layer's cache has kept up
    EXPECT_EQ(session.layers_run(), 2);
  }
  EXPECT_EQ(generate(model, {5}, {.max_tokens = 9, .session = {.early_exit = EarlyExit{0}}}).tokens,
            generate(shallow, {5}, {.max_tokens = 9}).tokens);
}

TEST(Generate, StopsForEachReason) {
  LanguageModel model = load_gpt2(checkpoint("gpt2"));
  const Ids prompt = Expected("gpt2").ids(), greedy = Expected("gpt2").ids("greedy");
  model.end_ids = {greedy[0]};
  const Generation ended = generate(model, prompt);
  EXPECT_EQ(ended.stop, Stop::end_token);
  EXPECT_EQ(ended.tokens, Ids{greedy[0]});

  model.end_ids = {};
  EXPECT_EQ(generate(model, prompt, {.max_tokens = 3}).stop, Stop::max_tokens);
  EXPECT_EQ(generate(model, prompt, {.max_tokens = 0}).tokens, Ids{});
  const Generation full = generate(model, prompt);
  EXPECT_EQ(full.stop, Stop::context_full);
  EXPECT_EQ(full.tokens.size(), 48 - prompt.size() + 1);

  Ids streamed;
  const Generation stopped = generate(model, prompt, {}, [&](Index token) {
    streamed.push_back(token);
    return streamed.size() < 5;
  });
  EXPECT_EQ(stopped.stop, Stop::callback);
  EXPECT_EQ(stopped.tokens, streamed);
  EXPECT_EQ(streamed, Ids(greedy.begin(), greedy.begin() + 5));
}

TEST(Generate, ASeedFixesTheSample) {
  const LanguageModel model = load_t5(checkpoint("t5"));
  const auto sample = [&](std::uint64_t seed) {
    return generate(model, {4, 5}, {.sampling = {.temperature = 1, .seed = seed}, .end_ids = Ids{}}).tokens;
  };
  EXPECT_EQ(sample(1), sample(1));
  EXPECT_NE(sample(1), sample(2));
}

TEST(Generate, RefusesBadOptions) {
  const LanguageModel model = load_llama(checkpoint("llama"));
  EXPECT_TRUE(is_refused([&] { generate(model, {}); }, {"prompt is empty"}));
  EXPECT_TRUE(is_refused([&] { generate(model, Ids(65)); }, {"limit of 64"}));
  const std::vector<std::pair<GenerateOptions, const char*>> cases{
      {{.max_tokens = -1}, "max_tokens"},
      {{.sampling = {.temperature = -1}}, "temperature"},
      {{.sampling = {.temperature = 1, .top_k = -1}}, "top_k"},
      {{.sampling = {.temperature = 1, .top_p = 0}}, "top_p"},
      {{.sampling = {.top_k = 5}}, "need a temperature"},
      {{.session = {.chunk_tokens = 0}}, "chunk_tokens"},
      {{.session = {.early_exit = EarlyExit{2}}}, "threshold"}};
  for (const auto& bad : cases) EXPECT_TRUE(is_refused([&] { generate(model, {1}, bad.first); }, {bad.second}));
}

TEST(Sampler, DrawsFromTheFilteredDistribution) {
  std::vector<float> logits;
  for (const float probability : {0.1F, 0.4F, 0.0F, 0.2F, 0.3F}) logits.push_back(std::log(probability) + 50);
  const std::vector<std::pair<Sampling, std::vector<double>>> cases{
      {{}, {0, 1, 0, 0, 0}},
      {{.temperature = 1e-300}, {0, 1, 0, 0, 0}},
      {{.temperature = 1}, {0.1, 0.4, 0, 0.2, 0.3}},
      {{.temperature = 0.5}, {1 / 30., 16 / 30., 0, 4 / 30., 9 / 30.}},
      {{.temperature = 1, .top_k = 2}, {0, 4 / 7., 0, 0, 3 / 7.}},
      {{.temperature = 1, .top_k = 99}, {0.1, 0.4, 0, 0.2, 0.3}},
      {{.temperature = 1, .top_p = 0.75}, {0, 4 / 9., 0, 2 / 9., 3 / 9.}},
      {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4 / 7., 0, 0, 3 / 7.}}};
  constexpr int draws = 20000;
  for (const auto& [options, expected] : cases) {
    Sampler sample(options);
    std::vector<double> counts(logits.size());
    for (int i = 0; i < draws; ++i) ++counts.data()[sample(logits)];
    for (std::size_t id = 0; id < counts.size(); ++id) {
      EXPECT_NEAR(counts[id], draws * expected[id], 4 * std::sqrt(draws * expected[id] * (1 - expected[id])));
    }
  }
}

TEST(Sampler, TakesTheFirstOfEqualsAndRefusesNan) {
  std::vector<float> logits{1, 2, 2};
  EXPECT_EQ(Sampler()(logits), 1);
  EXPECT_EQ(Sampler({.temperature = 1, .top_k = 1})(logits), 1);
  logits[2] = std::nanf("");
  EXPECT_TRUE(is_refused([&] { Sampler()(logits); }, {"NaN"}));
}

}  // namespace
}  // namespace attile::test
