// Twenty steps beside PyTorch's, from the same weights. make_pytorch_run.py wrote the file, and has the same settings.
#include <attile/models/pytorch.hpp>

#include "support/backends.hpp"
#include "training/small_run.hpp"

namespace attile::test {
namespace {

/// [examples, tokens], padded with -1.
Batch batch_of(View<const Index, 2> sources, View<const Index, 2> targets, BatchLayout layout) {
  const auto real = [](View<const Index, 1> ids) {
    return std::vector(ids.data(), std::find(ids.data(), ids.data() + ids.size(), -1));
  };
  std::vector<Example> examples;
  for (Index i = 0; i < sources.shape(0); ++i) examples.push_back({real(sources[i]), real(targets[i])});
  return Batch(examples, layout);
}

/// Each step's loss and gradient norm must be within these shares of PyTorch's in float64. A bf16 run drifts from any
/// other by chance, so each of its steps starts from the float run's weights, and shows only its own rounding.
template <class T>
void expect_to_follow_pytorch(double loss_error, double norm_error) {
  StateDict file(test_file("pytorch_run.safetensors"), precision_of<Accumulator<T>>);
  const auto sources = file.tensor<Index, 3>("sources"), targets = file.tensor<Index, 3>("targets");
  for (const bool first : {false, true}) {
    const auto expected = file.tensor<double, 2>(first ? "norm_first" : "norm_after");
    Transformer model = load_torch_transformer(
        file, "body",
        {2, first ? NormOrder::first : NormOrder::after, first ? Activation::gelu : Activation::relu, 1e-5});
    model.embedding = Embedding(11, 8, uninitialized);
    model.embedding->scale = std::sqrt(8.0);
    file.read(model.embedding->weight, "embedding.weight");
    convert_parameters(model, precision_of<Accumulator<T>>);

    const TrainerOptions options{.learning_rate = warmup_schedule(8, 8, 0.2),
                                 .optimizer = {.beta2 = 0.98, .epsilon = 1e-9, .weight_decay = 0.1, .max_norm = 1.5},
                                 .label_smoothing = 0.1};
    Trainer<Accumulator<T>> trainer(model, options);
    Tensor<double, 2> run({20, 2});
    for (Index step = 0; step < 20; ++step) {
      const Batch batch = batch_of(sources[step], targets[step], step % 2 ? BatchLayout::packed : BatchLayout::padded);
      std::optional<StepReport> mixed;
      if constexpr (std::is_same_v<T, bf16>) {
        Transformer copy = model;
        mixed = Trainer<T>(copy, options).step(batch);
      }
      const StepReport report = mixed.value_or(trainer.step(batch));
      run(step, 0) = report.loss.mean();
      run(step, 1) = report.gradient_norm;
    }
    EXPECT_TRUE(is_close(run.select(1, 0), expected.select(1, 0), {.relative = loss_error})) << first;
    EXPECT_TRUE(is_close(run.select(1, 1), expected.select(1, 1), {.relative = norm_error})) << first;
  }
}

TEST(PyTorchRun, IsFollowedInDouble) {
  for_each_backend([] { expect_to_follow_pytorch<double>(1e-12, 1e-11); });
}
TEST(PyTorchRun, IsFollowedInFloat) {
  for_each_backend([] { expect_to_follow_pytorch<float>(1e-5, 1e-4); });
}
TEST(PyTorchRun, IsFollowedInMixedPrecision) {
  for_each_backend([] { expect_to_follow_pytorch<bf16>(0.01, 0.2); });
}

}  // namespace
}  // namespace attile::test
