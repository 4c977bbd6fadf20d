#include <sys/wait.h>

#include "io/folder.hpp"
#include "io/full_disk.hpp"
#include "training/small_run.hpp"

namespace attile::test {
namespace {

/// Uses every kind of state: a schedule, dropout, and examples from the Trainer's generator.
struct SmallRun {
  Transformer model;
  Trainer<> trainer;

  explicit SmallRun(std::uint64_t seed = 1, const TransformerConfig& config = small_config(), int threads = 0)
      : model(config, seed),
        trainer(model, {.learning_rate = warmup_schedule(16, 5, 0.1),
                        .optimizer = {.max_norm = 1},
                        .dropout = 0.1,
                        .seed = seed,
                        .threading = {threads}}) {}

  void train_until(Index steps) {
    while (trainer.steps() < steps) {
      trainer.accumulate(Batch(reversals(trainer.random(), 2)));
      ASSERT_TRUE(trainer.step(Batch(reversals(trainer.random(), 3))).applied());
    }
  }
};

class SavedTraining : public InFolder {
 protected:
  std::string saved(const SmallRun& run, const std::string& name = "scratch") const {
    run.trainer.save(path(name));
    return contents(name);
  }

  /// In a child: resumes, and saves after each step. At `steps` it goes on saving, until it is killed.
  [[noreturn]] void train_for_ever(Index steps, int pipe) const noexcept {
    ::alarm(60);
    SmallRun run(1, small_config(), 1);
    if (std::filesystem::exists(path("killed"))) run.trainer.load(path("killed"));
    while (true) {
      run.train_until(std::min(steps, run.trainer.steps() + 1));
      run.trainer.save(path("killed"));
      if (::write(pipe, "", 1) != 1) ::_exit(1);
    }
  }
};

TEST_F(SavedTraining, ARunThatIsKilledAndResumedEqualsOneThatWasNot) {
  for (int round = 1; round <= 6; ++round) {
    std::array<int, 2> ends{};
    ASSERT_EQ(::pipe(ends.data()), 0);
    const pid_t child = ::fork();
    ASSERT_GE(child, 0);
    if (child == 0) train_for_ever(4 * round, ends[1]);
    ::close(ends[1]);
    char byte = 0;
    for (int save = 0; save < 2; ++save) EXPECT_EQ(::read(ends[0], &byte, 1), 1);
    ::usleep(static_cast<useconds_t>(round * 370));  // into a step, or into a save
    ::kill(child, SIGKILL);
    int status = 0;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    ::close(ends[0]);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << status;
  }
  SmallRun resumed(99), unbroken;
  resumed.trainer.load(path("killed"));
  EXPECT_GE(resumed.trainer.steps(), 12);
  resumed.train_until(30);
  unbroken.train_until(30);
  EXPECT_TRUE(same_bits(flattened(resumed.model), flattened(unbroken.model)));
  EXPECT_TRUE(saved(resumed) == saved(unbroken));
}

TEST_F(SavedTraining, ABadFileIsRefusedAndChangesNothing) {
  SmallRun run, other(2);
  run.train_until(1);
  other.train_until(2);
  const std::string before = saved(run), good = saved(other);
  const auto refuses = [&](const std::string& bytes, std::string_view cause) {
    EXPECT_TRUE(fails_with(cause, [&] { run.trainer.load(put("bad", bytes)); }));
    EXPECT_TRUE(saved(run) == before) << cause;
  };
  const auto replaced = [&](const std::string& from, const std::string& to) {
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  refuses(replaced(R"("version":"1")", R"("version":"2")"), "format version \"2\", but this attile reads version 1");
  refuses(replaced("attile.training", "attile.kv_cache"), "not a saved run");
  refuses(replaced("\"random\"", "\"rondom\""), "no tensor \"random\"");
  for (const std::size_t size : {std::size_t{5}, std::size_t{100}, good.size() - 1})
    refuses(good.substr(0, size), "cut short");
  refuses(good.substr(0, good.size() - 4) + bytes_of({std::nanf("")}), "such as NaN");

  refuses(saved(SmallRun(1, small_config(8))), "it is float32 [13, 8], but must be float32 [13, 16]");
  TransformerConfig config = small_config();
  config.decoder_layers = 1;
  refuses(saved(SmallRun(1, config)), "no tensor \"weights.decoder.layers.1.");
  config.decoder_layers = 3;
  refuses(saved(SmallRun(1, config)), "the model has no such parameter");
}

TEST_F(SavedTraining, AFailedSaveKeepsTheOldFile) {
  SmallRun run;
  const std::string old = saved(run, "run");
  run.train_until(1);
  {
    const FullDisk full(1000);
    EXPECT_TRUE(fails_with("cannot write", [&] { run.trainer.save(path("run")); }));
  }
  run.trainer.accumulate(Batch(reversals(run.trainer.random(), 1)));
  EXPECT_THROW(run.trainer.save(path("run")), std::logic_error);
  ASSERT_TRUE(run.trainer.step().applied());
  run.model.embedding->weight.view<float>()(0, 0) = std::nanf("");
  EXPECT_TRUE(is_refused([&] { run.trainer.save(path("run")); }, {"weights.embedding.weight", "NaN"}));
  EXPECT_TRUE(contents("run") == old);
  EXPECT_THAT(listing(), testing::ElementsAre("run"));
}

TEST_F(SavedTraining, LoadingDropsTheBatchesThatWait) {
  SmallRun run, unbroken;
  run.trainer.save(path("run"));
  run.trainer.accumulate(Batch(reversals(run.trainer.random(), 1)));
  run.trainer.load(path("run"));
  run.train_until(1);
  unbroken.train_until(1);
  EXPECT_TRUE(saved(run) == saved(unbroken));
}

// Never write this file again: it stands for those that users have. It is SmallRun(7, config) after 3 steps.
TEST_F(SavedTraining, Version1LoadsForEver) {
  TransformerConfig config = small_config(4);
  config.decoder_layers = 1;
  Transformer model(config);
  Trainer trainer(model, {.learning_rate = 0.01});
  trainer.load(test_file("version_1.safetensors"));
  EXPECT_EQ(trainer.steps(), 3);
  EXPECT_EQ(trainer.random().seed, 7);
  EXPECT_EQ(trainer.random().draws, 101);
  const Batch batch(std::vector<Example>{{{3, 1, 4}, {0, 4, 1, 3}}});
  EXPECT_NEAR(trainer.step(batch).loss.mean(), 2.5755373, 1e-5);  // from the weights
  EXPECT_NEAR(trainer.evaluate(batch).mean(), 2.3177144, 1e-5);   // and from the averages
}

}  // namespace
}  // namespace attile::test
