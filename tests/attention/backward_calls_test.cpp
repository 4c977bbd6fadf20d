// What a backward call promises beside its values: its bits, its memory and its errors.
#include <thread>

#include "attile/attention/backward.hpp"
#include "attile/positions/relative_bias.hpp"
#include "attile/tensor/random.hpp"
#include "gradients.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

/// Large enough that a folded bias is summed in several parts. The second sequence has fewer parts than the first.
Training with_bias(const Format& format, Shape<4> shape, bool is_relative) {
  Training p({format,
              {.batch = 2, .heads = 6, .kv_heads = 2, .queries = 175, .keys = 520, .dim = 4},
              {.key_lengths = {520, 200}, .query_lengths = {175, 60}, .sinks = {0, 1, 2, 3, 4, 5}}});
  if (is_relative) {
    p.set_relative_bias(shape);
  } else if (shape[0] > 0) {
    p.options.bias = randn<float>(shape, 1);
  }
  return p;
}

// On 1 or 2 threads each of the 4 units is one task, unless they share a dense bias; on more, they run as a wavefront.
TEST(GradientBits, DependOnNeitherTheThreadCountNorTheExecutor) {
  const std::vector<std::pair<Shape<4>, bool>> biases{{{}, false},
                                                      {{2, 6, 175, 520}, false},
                                                      {{1, 6, 175, 520}, false},
                                                      {{1, 1, 175, 520}, false},
                                                      {{1, 6, 1, 520}, false},
                                                      {{2, 1, 175, 1}, false},
                                                      {{1, 6, 175, 520}, true}};
  std::size_t turn = 0;
  for (const auto& [shape, is_relative] : biases) {
    Training p = with_bias(formats[turn++ % 4], shape, is_relative);
    p.options.causal = !is_relative;
    SCOPED_TRACE(p.description() + ", bias " + testing::PrintToString(shape));
    const GradientOracle oracle(p);
    for_each_backend([&] {
      p.options.executor = nullptr;
      p.options.threads = 1;
      const AllGradients alone = p.gradients();
      EXPECT_TRUE(oracle.accepts(alone));
      p.options.threads = 0;
      EXPECT_TRUE(same_bits(p.gradients(), alone));
      for (const int threads : {3, 64}) {
        BackwardsExecutor executor(threads);
        p.options.executor = &executor;
        EXPECT_TRUE(same_bits(p.gradients(), alone)) << threads << " of the host's threads";
      }
    });
  }
}

TEST(GradientBits, OneHeadIsSharedOutAmongThreads) {
  for_each_format({.queries = 800, .keys = 800, .dim = 8}, [](Problem& problem) {
    Training p(problem);
    p.options = {.window = Window::last(500).keeping_first(2), .dropout = {.probability = 0.1}, .threads = 1};
    const AllGradients alone = p.gradients();
    p.options.threads = 0;
    EXPECT_TRUE(same_bits(p.gradients(), alone));
    BackwardsExecutor executor(4);
    p.options.executor = &executor;
    EXPECT_TRUE(same_bits(p.gradients(), alone));
    EXPECT_GT(executor.calls, 10);  // one for each anti-diagonal
  });
}

TEST(GradientBits, DependOnNeitherTheBatchSizeNorTheNeighbours) {
  for_each_format({.batch = 3, .heads = 2, .kv_heads = 1, .queries = 260, .keys = 520, .dim = 4}, [](Problem& problem) {
    Training whole(problem);
    whole.options = {.causal = true, .key_lengths = {30, 515, 520}, .bias = full<float>({3, 1, 1, 520}, 0.5)};
    Training one = whole;
    one.options = {.causal = true, .key_lengths = {515}, .bias = full<float>({1, 1, 1, 520}, 0.5)};
    for (Doubles* input : {&one.q, &one.k, &one.v, &one.d_out}) *input = Doubles(input->slice(0, 1, 2));
    AllGradients part = whole.gradients();
    for (Doubles* gradient : {&part.q, &part.k, &part.v, &part.bias}) *gradient = Doubles(gradient->slice(0, 1, 2));
    EXPECT_TRUE(same_bits(one.gradients(), part));
  });
}

/// The arrays of a float call. Its gradients, but for the bias's, start as 7.
struct Step {
  using Floats = Tensor<float, 4>;
  Floats q, k, v, d_out, out, d_q, d_k, d_v;
  Tensor<float, 1> d_sinks;
  RelativeBias<float> bias, d_bias;
  Options options;
  ExtraGradients<float> extras;
  SavedState<float> saved;

  /// `longest` is less than `tokens` for packed sequences.
  Step(Index heads, Index tokens, Index longest)
      : q(randn<float>({1, heads, tokens, 8}, 1)),
        k(q),
        v(q),
        d_out(q),
        out(q.shape()),
        d_q(full<float>(q.shape(), 7)),
        d_k(d_q),
        d_v(d_q),
        d_sinks(full<float>({heads}, 7)),
        bias(heads, longest, longest),
        d_bias(bias),
        options{.bias = bias, .sinks = std::vector<float>(std::size_t(heads)), .dropout = {.probability = 0.1}},
        extras{.bias = d_bias.view(), .sinks = d_sinks.view()} {}

  void forward() { attention_into(out, q, k, v, options, saved); }
  void backward() { attention_backward_into(d_q, d_k, d_v, d_out, q, k, v, out, saved, options, extras); }

  /// On a new thread, which has no scratch memory yet.
  double cold_bytes() {
    const auto both = [this] { forward(), backward(); };
    return double(bytes_allocated_by([&] { std::thread(both).join(); }));
  }
};

TEST(GradientMemory, WarmCallsAllocateNothing) {
  for (const Index heads : {1, 4}) {
    for (const int threads : {1, 2}) {
      Step step(heads, 600, 600);
      step.options.threads = threads;
      const auto both = [&] { step.forward(), step.backward(); };
      both();
      EXPECT_EQ(bytes_allocated_by(both), 0U) << heads << " heads, " << threads << " threads";
    }
  }
}

TEST(GradientMemory, IsLinearInTheTokensWhateverTheThreads) {
  for (const int threads : {1, 8}) {
    BackwardsExecutor executor(threads);
    const auto bytes_for = [&](Index tokens) {
      Step step(1, tokens, tokens);
      step.options.window = Window::last(16);
      step.options.executor = &executor;
      return step.cold_bytes();
    };
    bytes_for(48);  // the process's first thread allocates a little more
    // For each token: three rows of 16 sums, 16 lines of the bias's gradient, the saved state and the sink's term.
    constexpr Index more = 256 * 48;  // whole panels on every instruction set
    EXPECT_LE((bytes_for(2 * more) - bytes_for(more)) / more, 4 * (3 * 16 + 2 * 16 + 3)) << threads << " threads";
  }
}

TEST(GradientMemory, ShortPackedSequencesDoNotPayForALongOne) {
  const auto bytes_with = [](Index short_ones) {
    Step step(1, 6000, 4096);
    step.options.window = Window::last(16);
    step.options.key_lengths.assign(std::size_t(short_ones), 1);
    step.options.key_lengths.push_back(4096);
    step.options.packed = true;
    step.options.threads = 1;
    return step.cold_bytes();
  };
  EXPECT_LT((bytes_with(200) - bytes_with(100)) / 100, 1000);
}

void expect_refusal(const std::function<void(Step&)>& spoil, std::initializer_list<std::string_view> words) {
  Step step(2, 5, 5);
  step.forward();
  step.d_bias.view().fill(7);
  spoil(step);
  EXPECT_TRUE(is_refused([&] { step.backward(); }, words));
  EXPECT_TRUE(is_refused([&] { step.backward(); }, {"attention_backward_into"}));
  for (const Numbers& gradient : std::vector<Numbers>{step.d_q, step.d_k, step.d_v, step.d_bias, step.d_sinks})
    EXPECT_EQ(gradient.values, std::vector<double>(gradient.values.size(), 7));
}

TEST(GradientErrors, NameTheArgumentAndWriteNothing) {
  const auto other = full<float>({1, 2, 6, 8}, 7);
  expect_refusal([&](Step& s) { s.v = other; }, {"v is [1, 2, 6, 8]"});
  expect_refusal([&](Step& s) { s.out = other; }, {" out is [1, 2, 6, 8]", "[1, 2, 5, 8]"});
  expect_refusal([&](Step& s) { s.d_out = other; }, {"d_out is [1, 2, 6, 8]", "[1, 2, 5, 8]"});
  expect_refusal([&](Step& s) { s.d_q = other; }, {"d_q is [1, 2, 6, 8]", "[1, 2, 5, 8]"});
  expect_refusal([&](Step& s) { s.d_k = other; }, {"d_k is [1, 2, 6, 8]"});
  expect_refusal([&](Step& s) { s.d_v = other; }, {"d_v is [1, 2, 6, 8]"});
  expect_refusal([](Step& s) { s.saved = {}; }, {"state", "[0, 0, 0]"});
  expect_refusal([](Step& s) { s.saved.values.pop_back(); }, {"state holds 19"});
  expect_refusal([](Step& s) { s.options.temperature = 0; }, {"temperature"});
  expect_refusal([](Step& s) { s.options.score_rule = [](float x, int, int, int, int) { return x; }; }, {"score_rule"});
  expect_refusal([](Step& s) { s.options.bias = {}; }, {"no bias"});
  expect_refusal([](Step& s) { s.extras.bias = s.extras.bias->slice(1, 0, 1); }, {"[1, 1, 5, 5]", "[1, 2, 5, 5]"});
  expect_refusal([](Step& s) { s.options.sinks = {}; }, {"2 entries, for 0 sinks"});
  expect_refusal([](Step& s) { s.extras.sinks = s.d_sinks.slice(0, 0, 1); }, {"1 entries", "2 heads"});
}

TEST(GradientErrors, AGradientMayOverlapNothing) {
  const auto bias_in = [](float* data, const Shape<4>& strides) { return View<float, 4>(data, {1, 2, 5, 5}, strides); };
  expect_refusal([](Step& s) { s.extras.bias = s.bias.view(); }, {"bias's gradient", "overlaps bias"});
  expect_refusal(
      [&](Step& s) {
        s.extras.bias = bias_in(s.d_q.data(), {0, 25, 5, 1});
      },
      {"d_q", "overlaps the bias's"});
  expect_refusal([&](Step& s) { s.extras.bias = bias_in(s.out.data(), {0, 25, 5, 1}); }, {"overlaps out"});
  expect_refusal([&](Step& s) { s.extras.bias = bias_in(s.extras.bias->data(), {0, 8, -1, 1}); }, {"overlaps itself"});
  expect_refusal([&](Step& s) { s.extras.bias = bias_in(s.extras.bias->data(), {0, 5, 0, 1}); }, {"overlaps itself"});
  expect_refusal([](Step& s) { s.extras.sinks = View<float, 1>(s.d_sinks.data(), {2}, {0}); }, {"sinks'", "itself"});

  Step s(2, 5, 5);
  s.forward();
  EXPECT_TRUE(
      is_refused([&] { attention_backward_into(s.d_out, s.d_k, s.d_v, s.d_out, s.q, s.k, s.v, s.out, s.saved); },
                 {"d_q", "overlaps d_out"}));
  EXPECT_TRUE(is_refused([&] { attention_backward_into(s.d_q, s.d_k, s.d_k, s.d_out, s.q, s.k, s.v, s.out, s.saved); },
                         {"d_k", "overlaps d_v"}));
}

TEST(GradientErrors, ARefusedForwardCallKeepsTheState) {
  Step s(2, 5, 5);
  s.forward();
  const std::vector<float> before = s.saved.values;
  EXPECT_TRUE(is_refused([&] { attention(s.q, s.k, s.v.slice(2, 0, 4), {}, s.saved); }, {"attention:", "v is"}));
  EXPECT_TRUE(is_refused([&] { attention_into(s.q, s.q, s.k, s.v, {}, s.saved); }, {"attention_into:", "overlaps q"}));
  EXPECT_EQ(s.saved.values, before);
}

}  // namespace
}  // namespace attile::test
