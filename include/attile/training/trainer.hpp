// Trainer: a Transformer's forward pass, loss, backward pass and update, tied together.
#pragma once

#include "attile/layers/backward.hpp"
#include "attile/training/batch.hpp"
#include "attile/training/saved_training.hpp"
#include "attile/training/schedule.hpp"

namespace attile {

struct TrainerOptions {
  Schedule learning_rate = 1e-3;
  AdamWOptions optimizer = {};
  double label_smoothing = 0;
  /// As in Pass.
  double dropout = 0;
  std::optional<double> attention_dropout = {};
  /// Keeps only each layer's input, and runs it again on the way back: less memory, more time, the same bits.
  bool checkpoint = false;
  std::uint64_t seed = 0;
  Threading threading = {};
};

struct [[nodiscard]] StepReport : Update {
  /// Of the batches that the step learnt from, before it.
  Loss loss;
};

inline namespace ATTILE_BUILD {

/// It borrows the model. T is the type of the activations: bf16 is mixed precision, over the model's float weights.
template <Element T = float>
class Trainer {
 public:
  explicit Trainer(Transformer& model, TrainerOptions options = {})
      : model_(model),
        options_(checked(model, std::move(options))),
        optimizer_(model, options_.optimizer),
        gradients_(make_gradients(model)),
        random_{options_.seed} {}

  /// accumulate(batch), then step().
  StepReport step(const Batch& batch, Observer* observer = nullptr) {
    // Before the batch is added, so that a caller who tries again does not count it twice.
    detail::check_not_negative("Trainer::step", "learning_rate", options_.learning_rate(steps() + 1));
    accumulate(batch, observer);
    return step();
  }

  /// Adds a batch's gradient to those that wait for the next step.
  Loss accumulate(const Batch& batch, Observer* observer = nullptr) {
    return learn(batch, observer, [&](const View<T, 3>& logits) {
      return cross_entropy_backward(logits, logits, batch.labels(), loss_options());
    });
  }
  /// The same, towards a teacher's logits for this batch.
  template <Array Teacher>
  Loss accumulate(const Batch& batch, const Teacher& teacher_logits, const Distillation& how,
                  Observer* observer = nullptr) {
    return learn(batch, observer, [&](const View<T, 3>& logits) {
      return distillation_backward(logits, logits, teacher_logits, batch.labels(), how, loss_options());
    });
  }

  /// Descends the mean loss over all the tokens since the last step, however they were split into batches. If a
  /// gradient is not finite, it drops those batches, changes nothing else, and says so in the report.
  StepReport step() {
    if (waiting_.count == 0) detail::fail<std::logic_error>("Trainer::step", {"no batch has been accumulated"});
    Update update = optimizer_.step(model_, gradients_, options_.learning_rate(steps() + 1), 1 / double(waiting_.count),
                                    options_.threading);
    return {std::move(update), std::exchange(waiting_, {})};
  }

  /// The cross-entropy with no dropout and no smoothing. It changes nothing.
  Loss evaluate(const Batch& batch, Observer* observer = nullptr) const {
    const Threading& threading = options_.threading;
    return cross_entropy(model_.logits<T>(batch.source(), batch.target(), batch.source_options(threading),
                                          batch.target_options(threading), observer),
                         batch.labels(), {.threads = threading.threads, .executor = threading.executor});
  }

  /// How many were applied.
  Index steps() const { return optimizer_.state.steps; }
  /// Dropout draws from this. Choose examples with it too, and a resumed run will see the same ones.
  RandomState& random() { return random_; }
  /// Of the summed loss of the batches that wait.
  const Transformer& gradients() const { return gradients_; }
  const AdamW& optimizer() const { return optimizer_; }

  void save(const std::filesystem::path& path) const {
    if (waiting_.count > 0) {
      detail::fail<std::logic_error>("Trainer::save", {"accumulated batches would be lost: call step() first"});
    }
    save_training(path, model_, optimizer_.state, random_);
  }
  /// Drops any batches that wait.
  void load(const std::filesystem::path& path) {
    load_training(path, model_, optimizer_.state, random_);
    drop_batches();
  }

 private:
  static TrainerOptions checked(const Transformer& model, TrainerOptions options) {
    if (!model.embedding) detail::fail("Trainer", {"the model needs a vocabulary in its config"});
    detail::check_threading("Trainer", options.threading);
    detail::check_share("Trainer", "label_smoothing", options.label_smoothing);
    detail::check_probability("Trainer", "dropout", options.dropout);
    detail::check_probability("Trainer", "attention_dropout", options.attention_dropout.value_or(0));
    return options;
  }

  LossOptions loss_options() const {
    return {.label_smoothing = options_.label_smoothing,
            .threads = options_.threading.threads,
            .executor = options_.threading.executor};
  }

  void drop_batches() {
    zero_gradients(gradients_);
    waiting_ = {};
  }

  /// to_gradient(logits) gives the loss, and overwrites the logits with its gradient.
  template <class ToGradient>
  Loss learn(const Batch& batch, Observer* observer, const ToGradient& to_gradient) {
    RandomState random = random_;  // a batch that is refused leaves no trace
    const Pass pass{.dropout = options_.dropout,
                    .attention_dropout = options_.attention_dropout,
                    .seed = random(),
                    .checkpoint = options_.checkpoint};
    const Options source = batch.source_options(options_.threading), target = batch.target_options(options_.threading);
    const View<T, 3> logits = tape_.forward(model_, batch.source(), batch.target(), pass, source, target, observer);
    const Loss loss = to_gradient(logits);
    try {
      tape_.backward(model_, logits, gradients_);
    } catch (...) {
      drop_batches();  // half a gradient cannot be taken back out
      throw;
    }
    random_ = random;
    waiting_ += loss;
    return loss;
  }

  Transformer& model_;
  TrainerOptions options_;
  AdamW optimizer_;
  Transformer gradients_;
  Tape<Transformer, T> tape_;
  RandomState random_;
  Loss waiting_;
};

}  // namespace ATTILE_BUILD
}  // namespace attile
