#include "models/checkpoints.hpp"

namespace attile::test {
namespace {

TEST(Bert, MatchesTransformers) {
  for (const std::string name : {"bert", "bert_bare"}) {
    const Bert model = load_bert(checkpoint(name));
    const Expected expected(name);
    ASSERT_EQ(model.head.has_value(), name == "bert");
    for_each_backend([&] {
      const auto hidden = model.hidden(expected.ids(), expected.ids("types"));
      EXPECT_TRUE(matches(hidden, expected["hidden"])) << name;
      EXPECT_TRUE(!model.head || matches(model.logits(hidden), expected["logits"]));
    });
  }
}

std::vector<Ids> mixed_sentences(Index count) {
  detail::Random random(1);
  std::vector<Ids> sentences(static_cast<std::size_t>(count));
  for (Ids& ids : sentences) {
    ids.resize(1 + random.bits() % 48);
    for (Index& id : ids) id = Index(random.bits() % 37);
  }
  return sentences;
}

TEST(Bert, EmbedsEachSentenceAsIfAloneOnAnyThreads) {
  const Bert model = load_bert(checkpoint("bert"));
  for (const Index count : {0, 3, 200}) {  // no batch, one, and enough for a thread to take whole ones
    const std::vector<Ids> sentences = mixed_sentences(count);
    Tensor<float, 2> means({count, 16});
    for (Index i = 0; i < count; ++i) {
      const auto hidden = model.hidden(sentences.data()[i]);
      for (Index j = 0; j < hidden.shape(0); ++j) means[i].array() += hidden[j].array() / float(hidden.shape(0));
    }
    EXPECT_TRUE(matches(model.embed(sentences), means));
    EXPECT_TRUE(same_bits(model.embed(sentences, {.threads = 2}), model.embed(sentences, {.threads = 1})));
  }
}

TEST(Bert, NoIdsGiveNoRows) {
  const Bert model = load_bert(checkpoint("bert"));
  EXPECT_EQ(model.logits(model.hidden({})).shape(), (Shape<2>{0, 37}));
}

TEST(Bert, RefusesBadInput) {
  const Bert model = load_bert(checkpoint("bert_bare"));
  EXPECT_TRUE(is_refused([&] { model.hidden({1, 37}); }, {"id 37", "37 rows"}));
  EXPECT_TRUE(is_refused([&] { model.hidden({1, 2}, {0, 2}); }, {"id 2", "2 rows"}));
  EXPECT_TRUE(is_refused([&] { model.hidden({1, 2}, {0}); }, {"types has 1", "2 ids"}));
  EXPECT_TRUE(is_refused([&] { model.hidden(Ids(49)); }, {"position 48"}));
  EXPECT_TRUE(is_refused([&] { model.embed({Ids{1}, Ids{}}); }, {"sentence 1 has 0"}));
  EXPECT_TRUE(is_refused([&] { model.embed({Ids(49)}); }, {"49 tokens", "48"}));
  EXPECT_TRUE(is_refused([&] { model.embed({Ids{-1}}); }, {"id -1"}));
  EXPECT_TRUE(is_refused([&] { model.logits(model.hidden({1})); }, {"no masked-word head"}));
}

using BertPooling = EditedCheckpoint;

TEST_F(BertPooling, FollowsTheFolder) {
  const std::string folder = copy_of("bert_bare");
  std::filesystem::create_directory(path("pool"));
  put("modules.json", R"([{"type": "a.Transformer"}, {"type": "a.Pooling", "path": "pool"}, {"type": "a.Normalize"}])");
  put("pool/config.json", R"({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false})");
  const Bert model = load_bert(folder);
  const auto hidden = model.hidden({3, 4, 5});
  EXPECT_TRUE(matches(model.embed({Ids{3, 4, 5}}), hidden.matrix().topRows(1).normalized().eval()));

  put("pool/config.json", R"({"pooling_mode_max_tokens": true})");
  EXPECT_TRUE(fails_with("pooling_mode_max_tokens", [&] { load_bert(folder); }));
  put("modules.json", R"([{"type": "a.Dense"}])");
  EXPECT_TRUE(fails_with("a.Dense", [&] { load_bert(folder); }));
}

}  // namespace
}  // namespace attile::test
