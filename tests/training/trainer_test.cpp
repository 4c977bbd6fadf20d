#include <gmock/gmock.h>

#include "attile/inspect/capture.hpp"
#include "training/small_run.hpp"

namespace attile::test {
namespace {

TEST(Batch, ShiftsTheTargetsAndPadsOrPacks) {
  const std::vector<Example> examples{{{5}, {1, 6, 7, 2}}, {{8, 9}, {1, 2}}};
  const Batch padded(examples, BatchLayout::padded), packed(examples);
  EXPECT_TRUE(is_close(padded.source(), Tensor<Index, 2>({2, 2}, {5, 0, 8, 9}), exact));
  EXPECT_TRUE(is_close(padded.target(), Tensor<Index, 2>({2, 3}, {1, 6, 7, 1, 0, 0}), exact));
  EXPECT_TRUE(is_close(padded.labels(), Tensor<Index, 2>({2, 3}, {6, 7, 2, 2, no_target, no_target}), exact));
  EXPECT_TRUE(is_close(packed.source(), Tensor<Index, 2>({1, 3}, {5, 8, 9}), exact));
  EXPECT_TRUE(is_close(packed.labels(), Tensor<Index, 2>({1, 4}, {6, 7, 2, 2}), exact));
  EXPECT_THAT(packed.target_options().key_lengths, testing::ElementsAre(3, 1));
  EXPECT_TRUE(is_refused([] { Batch(std::vector<Example>{}); }, {"no examples"}));
  EXPECT_TRUE(is_refused([] { Batch(std::vector<Example>{{{1}, {1}}}); }, {"example 0", "1 target tokens"}));
}

TEST(Trainer, FourSmallBatchesEqualOneLargeOne) {
  RandomState random{1};
  const std::vector<Example> examples = reversals(random, 12);
  for (const BatchLayout layout : {BatchLayout::padded, BatchLayout::packed}) {
    Transformer whole(small_config(), 1);
    convert_parameters(whole, Precision::float64);
    Transformer parts = whole;
    // Adam is blind to a gradient's scale unless epsilon is large.
    const TrainerOptions options{.learning_rate = 0.1, .optimizer = {.epsilon = 1}, .label_smoothing = 0.1};
    Trainer<double> at_once(whole, options), in_parts(parts, options);
    for (int step = 0; step < 2; ++step) {
      at_once.accumulate(Batch(examples, BatchLayout::padded));
      std::size_t first = 0;
      for (const std::size_t size : {1U, 6U, 2U, 3U}) {
        in_parts.accumulate(Batch(std::span(examples).subspan(std::exchange(first, first + size), size), layout));
      }
      EXPECT_TRUE(is_close(flattened(in_parts.gradients()), flattened(at_once.gradients())));
      const StepReport expected = at_once.step(), report = in_parts.step();
      EXPECT_EQ(report.loss.count, expected.loss.count);
      EXPECT_NEAR(report.loss.mean(), expected.loss.mean(), 1e-14);
      EXPECT_TRUE(is_close(flattened(parts), flattened(whole)));
    }
  }
}

TEST(Trainer, NeitherThreadsNorCheckpointingChangeABit) {
  const auto run = [](const Threading& threading, bool checkpoint = false, std::uint64_t seed = 0) {
    Transformer model(small_config(64), 1);
    Trainer trainer(
        model,
        {.optimizer = {.max_norm = 1}, .dropout = 0.1, .checkpoint = checkpoint, .seed = seed, .threading = threading});
    RandomState random;
    for (int step = 0; step < 2; ++step) EXPECT_TRUE(trainer.step(Batch(reversals(random, 16, 40))).applied());
    return flattened(model);
  };
  const Tensor<double, 1> expected = run({.threads = 1});
  BackwardsExecutor executor(5);
  EXPECT_TRUE(same_bits(run({.threads = 2}), expected));
  EXPECT_TRUE(same_bits(run({.executor = &executor}), expected));
  EXPECT_TRUE(same_bits(run({}, true), expected));
  EXPECT_FALSE(same_bits(run({}, false, 1), expected));
}

TEST(Trainer, DrawsNewDropoutForEachBatch) {
  Transformer model(small_config(), 1);
  Trainer trainer(model, {.dropout = 0.1});
  const Batch batch(reversals(trainer.random(), 4));
  EXPECT_NE(trainer.accumulate(batch).sum, trainer.accumulate(batch).sum);
}

TEST(Trainer, ABadBatchLeavesNoTrace) {
  Transformer model(small_config(), 1), twin = model;
  Trainer trainer(model, {.learning_rate = warmup_schedule(16, 10)}),
      undisturbed(twin, {.learning_rate = warmup_schedule(16, 10)});
  RandomState random;
  const Batch batch(reversals(random, 4));
  ASSERT_TRUE(trainer.step(batch).applied() && undisturbed.step(batch).applied());

  trainer.accumulate(batch);
  trainer.accumulate(batch, full<float>({1, batch.labels().size(), small_vocabulary}, std::nanf("")), {});
  EXPECT_THAT(trainer.step().problem, testing::HasSubstr("\"embedding.weight\" is not finite"));
  EXPECT_EQ(trainer.steps(), 1);
  EXPECT_THROW(std::ignore = trainer.step(), std::logic_error);

  trainer.accumulate(batch);
  EXPECT_TRUE(is_refused([&] { trainer.accumulate(Batch(std::vector<Example>{{{13}, {0, 1}}})); }, {"13"}));
  EXPECT_TRUE(is_refused([&] { trainer.accumulate(Batch(std::vector<Example>{{{1}, {0, 13}}})); }, {"is 13"}));
  ASSERT_TRUE(trainer.step().applied() && undisturbed.step(batch).applied());
  EXPECT_TRUE(same_bits(flattened(model), flattened(twin)));
  EXPECT_TRUE(same_bits(flattened(trainer.optimizer().state), flattened(undisturbed.optimizer().state)));
}

TEST(Trainer, ABadRateLeavesNoBatchWaiting) {
  Transformer model(small_config());
  double rate = -1;
  Trainer<float> trainer(model, {.learning_rate = [&rate](Index /*step*/) { return rate; }});
  const Batch batch(std::vector<Example>{{{1, 2}, {3, 4, 5}}});
  EXPECT_THROW(static_cast<void>(trainer.step(batch)), std::invalid_argument);
  rate = 1e-3;
  EXPECT_EQ(trainer.step(batch).loss.count, 2);
  rate = 1e39;
  EXPECT_THROW(static_cast<void>(trainer.step(batch)), std::invalid_argument);
  EXPECT_EQ(trainer.steps(), 1);
}

TEST(Trainer, RefusesBadSettingsAtOnce) {
  Transformer model(small_config(), 1);
  EXPECT_TRUE(is_refused([&] { Trainer(model, {.label_smoothing = -1}); }, {"Trainer", "label_smoothing is -1"}));
  EXPECT_TRUE(is_refused([&] { Trainer(model, {.dropout = 1}); }, {"Trainer", "dropout"}));
  model.embedding.reset();
  EXPECT_TRUE(is_refused([&] { Trainer{model}; }, {"needs a vocabulary"}));
}

TEST(Trainer, AStudentLearnsFromATeachersLogitsAlone) {
  Transformer teacher(small_config(), 1), student(small_config(8), 2);
  Trainer teaching(teacher, {.learning_rate = 0.01}), learning(student, {.learning_rate = 0.01});
  const Batch batch(reversals(teaching.random(), 4, 4));
  for (int step = 0; step < 100; ++step) ASSERT_TRUE(teaching.step(batch).applied());
  const auto logits = teacher.logits(batch.source(), batch.target(), batch.source_options(), batch.target_options());
  EXPECT_GT(learning.evaluate(batch).mean(), 2);
  for (int step = 0; step < 200; ++step) {
    learning.accumulate(batch, logits, {.temperature = 2});
    ASSERT_TRUE(learning.step().applied());
  }
  EXPECT_LT(learning.evaluate(batch).mean(), 0.2);
}

TEST(Trainer, ShowsAnObserverEachAttentionAndLearnsTheSame) {
  Transformer model(small_config(), 1), unobserved = model;
  RandomState random{1};
  const Batch batch(reversals(random, 3));
  const TrainerOptions options{.checkpoint = true};
  Trainer trainer(model, options), plain(unobserved, options);
  Capture evaluated, trained;
  trainer.evaluate(batch, &evaluated);
  EXPECT_EQ(trainer.step(batch, &trained).loss.count, plain.step(batch).loss.count);
  EXPECT_TRUE(same_bits(flattened(model), flattened(unobserved)));
  ASSERT_EQ(trained.layers(2).size(), 5);
  for (const LayerWeights* layer : trained.layers(2)) {
    EXPECT_TRUE(is_close(layer->weights(), evaluated.at(layer->layer(), layer->kind(), 2).weights(), {0, 1e-5}));
  }
}

}  // namespace
}  // namespace attile::test
