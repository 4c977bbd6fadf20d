// Cross-entropy and distillation. Each gives its loss and its gradient from one pass over the logits.
#pragma once

#include "attile/kernels/rowwise.hpp"
#include "attile/kernels/training.hpp"
#include "attile/layers/embedding.hpp"
#include "attile/tensor/elementwise.hpp"
#include "attile/training/checks.hpp"

namespace attile {

/// The target of a token that does not count, such as padding. It is PyTorch's default ignore_index.
inline constexpr Index no_target = -100;

/// A sum over tokens. Unlike means, those of batches with unequal padding can be added.
struct Loss {
  double sum = 0;
  Index count = 0;  ///< of the tokens that were not ignored

  /// 0 for no tokens.
  double mean() const { return count > 0 ? sum / double(count) : 0; }
  Loss& operator+=(const Loss& other) {
    sum += other.sum;
    count += other.count;
    return *this;
  }
};

struct LossOptions {
  /// This share of each target is spread evenly over all the classes.
  double label_smoothing = 0;
  /// A token with this target adds no loss and gets a gradient of zeros, whatever its logits hold.
  Index ignored = no_target;
  /// The gradient is that of Loss::sum, times this.
  double gradient_scale = 1;
  int threads = 0;
  Executor* executor = nullptr;
};

/// (1 - hard_weight) * temperature^2 * KL(teacher || student) + hard_weight * cross-entropy.
struct Distillation {
  /// Divides both models' logits in the first term.
  double temperature = 1;
  double hard_weight = 0;
};

namespace detail {
inline namespace ATTILE_BUILD {

/// One checked call. The views are [1, batch, tokens, classes]; the teacher and the gradient may be absent.
struct LossCall {
  AnyView gradient, logits, teacher;
  View<const Index, 2> targets;
  LossTerms terms;
  LossOptions options;

  template <class Real>
  Loss run() const {
    const Index tokens = targets.shape(1), classes = logits.shape[3], step = round_up(classes, 16);
    const Index run = std::clamp<Index>(8192 / std::max<Index>(step, 1), 1, 64), tasks = ceil_div(targets.size(), run);
    const PlaneCopies<Real> copies = kernels::plane_copies<Real>(active_isa());
    const auto loss_of_row = kernels::training_loops<Real>(active_isa()).loss;
    // Each task has a sum of its own, and they are added in order, so the threads change no bit.
    const Activations<Loss> parts({1, 1, 0}, tasks);
    Team team({options.threads, options.executor}, 5 * step * Index{sizeof(Real)});
    team.run(tasks, 64 * double(targets.size()) * double(step), [&](Index task, std::byte* scratch) {
      Real* const spare = reinterpret_cast<Real*>(scratch);
      const DenseRows<Real> for_logits{spare + 3 * step, step}, for_teacher{spare + 4 * step, step};
      Loss part;
      for (Index i = task * run; i < std::min(targets.size(), (task + 1) * run); ++i) {
        const auto row = [&](const AnyView& all) {
          return Plane::of(all, 0, i / tokens).block(i % tokens, 0, 1, classes);
        };
        const Index target = targets(i / tokens, i % tokens);
        const DenseRows<Real> to = gradient ? copies.writable(row(gradient), for_logits) : DenseRows<Real>{};
        if (target != options.ignored) {
          const Real* const taught = teacher ? copies.readable(row(teacher), for_teacher).data : nullptr;
          part += {loss_of_row(
                       terms, {classes, target, copies.readable(row(logits), for_logits).data, taught, to.data, spare}),
                   1};
        } else if (gradient) {
          std::fill_n(to.data, to.data == for_logits.data ? step : classes, Real(0));
        }
        if (gradient) copies.commit(to, row(gradient));
      }
      (*parts)(0, 0, task) = part;
    });
    Loss total;
    for (Index task = 0; task < tasks; ++task) total += (*parts)(0, 0, task);
    return total;
  }
};

inline LossTerms checked_terms(const char* function, const Distillation& how, const LossOptions& options) {
  check_threading(function, {options.threads, options.executor});
  check_share(function, "label_smoothing", options.label_smoothing);
  check_share(function, "hard_weight", how.hard_weight);
  check_setting(function, "gradient_scale", options.gradient_scale, true, "finite");
  check_setting(function, "temperature", how.temperature, how.temperature >= 1e-6 && how.temperature <= 1e6,
                "from 1e-6 to 1e6");
  return {how.hard_weight, 1 - how.hard_weight, options.label_smoothing, how.temperature, options.gradient_scale};
}

/// The gradient and the teacher are views, or nullptr.
template <class Gradient, class T, std::size_t Rank, class Teacher, std::size_t IdRank>
Loss checked_loss(const char* function, const Gradient& gradient, const View<const T, Rank>& logits,
                  const Teacher& teacher, const View<const Index, IdRank>& targets, const Distillation& how,
                  const LossOptions& options) {
  static_assert(Element<T> && Rank == IdRank + 1,
                "attile: logits must hold float, double, bf16 or f16, and have one more axis than the targets");
  const FloatModeScope mode(Subnormals::kept);
  LossCall call{{}, logits, {}, targets.template with_rank<2>(), checked_terms(function, how, options), options};
  if (!std::equal(targets.shape().begin(), targets.shape().end(), logits.shape().begin())) {
    fail(function, {"targets is ", targets.shape(), ", but logits is ", logits.shape()});
  }
  for_each_index(targets.shape(), [&](const Shape<IdRank>& at) {
    if (const Index target = targets(at);
        target != options.ignored && (target < 0 || target >= logits.shape().back())) {
      fail(function, {"the target at ", at, " is ", target, ", but logits is ", logits.shape(), " and ignored is ",
                      options.ignored});
    }
  });
  if constexpr (!std::is_null_pointer_v<Teacher>) {
    static_assert(Element<ScalarOf<Teacher>> && Teacher::rank == Rank, "attile: teacher must have the logits' rank");
    if (teacher.shape() != logits.shape())
      fail(function, {"teacher is ", teacher.shape(), ", but logits is ", logits.shape()});
    call.teacher = teacher;
  }
  if constexpr (!std::is_null_pointer_v<Gradient>) {
    check_like_input(function, gradient, logits);
    check_apart(function, gradient, "targets", targets);
    if constexpr (!std::is_null_pointer_v<Teacher>) check_apart(function, gradient, "teacher", teacher);
    call.gradient = gradient;
  }
  return logits.empty() ? Loss{} : call.template run<Accumulator<T>>();
}

}  // namespace ATTILE_BUILD
}  // namespace detail

inline namespace ATTILE_BUILD {

/// Logits are [(batch,) tokens, classes], and targets [(batch,) tokens].
template <Array X, TokenIds Ids>
Loss cross_entropy(const X& logits, const Ids& targets, const LossOptions& options = {}) {
  const detail::Input<X> x(logits);
  const detail::Input<Ids> ids(targets);
  return detail::checked_loss("cross_entropy", nullptr, x.view(), nullptr, ids.view(), {.hard_weight = 1}, options);
}

/// Also writes the gradient of the sum to `out`, which may be the logits themselves.
template <Writable Out, Array X, TokenIds Ids>
Loss cross_entropy_backward(Out&& out, const X& logits, const Ids& targets, const LossOptions& options = {}) {
  const detail::Input<X> x(logits);
  const detail::Input<Ids> ids(targets);
  return detail::checked_loss("cross_entropy_backward", view_of(out), x.view(), nullptr, ids.view(), {.hard_weight = 1},
                              options);
}

/// The teacher's logits have the student's shape, and any element type. With no hard_weight, the targets only say which
/// tokens count.
template <Array X, Array Teacher, TokenIds Ids>
Loss distillation_loss(const X& logits, const Teacher& teacher, const Ids& targets, const Distillation& how = {},
                       const LossOptions& options = {}) {
  const detail::Input<X> x(logits);
  const detail::Input<Teacher> taught(teacher);
  const detail::Input<Ids> ids(targets);
  return detail::checked_loss("distillation_loss", nullptr, x.view(), taught.view(), ids.view(), how, options);
}

template <Writable Out, Array X, Array Teacher, TokenIds Ids>
Loss distillation_backward(Out&& out, const X& logits, const Teacher& teacher, const Ids& targets,
                           const Distillation& how = {}, const LossOptions& options = {}) {
  const detail::Input<X> x(logits);
  const detail::Input<Teacher> taught(teacher);
  const detail::Input<Ids> ids(targets);
  return detail::checked_loss("distillation_backward", view_of(out), x.view(), taught.view(), ids.view(), how, options);
}

}  // namespace ATTILE_BUILD
}  // namespace attile
