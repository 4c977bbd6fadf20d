// What holds for the backward pass of every layer and option.

#include "layers/training_cases.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"
#include "support/executor.hpp"

namespace attile::test {
namespace {

constexpr Pass dropping{.dropout = 0.25, .attention_dropout = 0.125, .seed = 7};

void for_each_case(const std::function<void(const TrainingCase&)>& body, bool with_large = true) {
  std::vector<const TrainingCase*> cases;
  for (const TrainingCase& each : training_cases()) cases.push_back(&each);
  if (with_large) cases.push_back(&large_training_case());
  for (const TrainingCase* each : cases) {
    SCOPED_TRACE(each->name);
    body(*each);
  }
}

double dot(const Tensor<double, 3>& a, const Tensor<double, 3>& b) {
  double sum = 0;
  for (Index i = 0; i < a.size(); ++i) sum += a.data()[i] * b.data()[i];
  return sum;
}

void expect_same_bits(const Outcome& actual, const Outcome& expected) {
  EXPECT_TRUE(same_bits(actual.out, expected.out));
  for (std::size_t i = 0; i < expected.gradients.size(); ++i) {
    EXPECT_TRUE(same_bits(actual.gradients.at(i), expected.gradients[i])) << "array " << i;
  }
}

/// Each array's error, in the 2-norm, is within `relative` of that array. The floor, a tenth of the root mean square
/// over all of them, is for those such as a key's bias, whose true gradient is zero.
void expect_near(const Arrays& actual, const Arrays& expected, double relative, double factor = 1) {
  ASSERT_EQ(actual.size(), expected.size());
  double squares = 0, count = 0;
  for (const auto& array : expected) squares += dot(array, array), count += double(array.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(actual[i].shape(), expected[i].shape());
    Tensor<double, 3> error = actual[i];
    for (Index j = 0; j < error.size(); ++j) error.data()[j] = error.data()[j] / factor - expected[i].data()[j];
    const double floor = std::sqrt(squares / count * double(error.size())) / 10;
    EXPECT_LE(std::sqrt(dot(error, error)), relative * (std::sqrt(dot(expected[i], expected[i])) + floor))
        << "array " << i;
  }
}

TEST(Backward, TrainingForwardIsTheLayersOwn) {
  for_each_case([](const TrainingCase& each) {
    Tensor<double, 3> out = each.in_double(each.values, each.d_out, {.backwards = 0}).out;
    Tensor<double, 3> expected = each.infer(each.values);
    for (Index i = 0; i < out.size(); ++i) {
      if (each.d_out.data()[i] == 0) out.data()[i] = expected.data()[i] = 0;  // padding
    }
    EXPECT_TRUE(is_close(out, expected, tolerance<double>(largest(expected), 64)));
  });
}

// Along a random direction in each array in turn, which a wrong element anywhere in it would show in.
TEST(Backward, MatchesFiniteDifferences) {
  const auto check = [](const TrainingCase& each, const Pass& pass) {
    const Arrays gradients = each.in_double(each.values, each.d_out, {pass}).gradients;
    ASSERT_EQ(gradients.size(), each.values.size());
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Tensor<double, 3> direction = randn<double>(gradients[i].shape(), i + 50);
      const auto loss = [&](double step) {
        Arrays values = each.values;
        for (Index j = 0; j < direction.size(); ++j) values[i].data()[j] += step * direction.data()[j];
        return dot(each.in_double(values, each.d_out, {.pass = pass, .backwards = 0}).out, each.d_out);
      };
      const double step = 1e-6, size = std::sqrt(dot(gradients[i], gradients[i]));
      EXPECT_NEAR(dot(gradients[i], direction), (loss(step) - loss(-step)) / (2 * step), 1e-7 * (1 + size))
          << "array " << i << ", dropout " << pass.dropout;
    }
  };
  for_each_case(
      [&](const TrainingCase& each) {
        check(each, {});
        check(each, dropping);
      },
      false);
}

TEST(Backward, EveryTypeAndBackEndFollowsDouble) {
  for_each_case([](const TrainingCase& each) {
    const Outcome exact_one = each.in_double(each.values, each.d_out, {dropping});
    const auto check = [&](const char* type, const TrainingCase::Run& run, double relative) {
      SCOPED_TRACE(type);
      const Outcome outcome = run(each.values, each.d_out, {dropping});
      expect_near({outcome.out}, {exact_one.out}, relative);
      expect_near(outcome.gradients, exact_one.gradients, relative);
    };
    for_each_backend([&] {
      check("double", each.in_double, 64 * epsilon<double>);
      check("float", each.in_float, 64 * epsilon<float>);
      check("bf16", each.in_bf16, 16 * epsilon<bf16>);
    });
  });
}

TEST(Backward, GradientsAdd) {
  for_each_case([](const TrainingCase& each) {
    Pass pass = dropping;
    pass.checkpoint = true;
    const Arrays once = each.in_double(each.values, each.d_out, {pass}).gradients;
    const Arrays twice = each.in_double(each.values, each.d_out, {.pass = pass, .backwards = 2}).gradients;
    const auto inputs = static_cast<std::ptrdiff_t>(each.inputs);
    expect_same_bits({{}, {twice.begin(), twice.begin() + inputs}}, {{}, {once.begin(), once.begin() + inputs}});
    expect_near({twice.begin() + inputs, twice.end()}, {once.begin() + inputs, once.end()}, 64 * epsilon<double>, 2);
  });
}

TEST(Backward, CheckpointsChangeNoBit) {
  Pass checkpointing = dropping;
  checkpointing.checkpoint = true;
  for_each_case([&](const TrainingCase& each) {
    for (const auto& run : {each.in_float, each.in_bf16}) {
      expect_same_bits(run(each.values, each.d_out, {checkpointing}), run(each.values, each.d_out, {dropping}));
    }
  });
}

TEST(Backward, ThreadsChangeNoBit) {
  BackwardsExecutor many(7);
  for_each_case([&](const TrainingCase& each) {
    for_each_backend([&] {
      for (const auto& run : {each.in_float, each.in_bf16}) {
        const Outcome alone = run(each.values, each.d_out, {dropping, {1}});
        expect_same_bits(run(each.values, each.d_out, {dropping, {2}}), alone);
        expect_same_bits(run(each.values, each.d_out, {dropping, {.executor = &many}}), alone);
      }
    });
  });
}

}  // namespace
}  // namespace attile::test
