// inspect/ cuts a call's options down to a block of rows. This gives it every combination of them.
#include "attile/inspect/capture.hpp"
#include "generator.hpp"

namespace attile::test {
namespace {

/// As cross-attention, where every query is a row. With `selection`'s heads and rows alone, and zeros elsewhere.
Doubles captured_weights(const Problem& p, const Shape<4>& shape, const Selection& selection) {
  Capture capture(selection);
  with_inputs(p, [&](const auto& q, const auto& k, const auto& /*v*/) {
    capture.observe({.q = q, .k = k, .options = &p.options, .kind = AttentionKind::cross});
  });
  Doubles all(shape);
  for (Index sequence = 0; sequence < shape[0]; ++sequence) {
    const LayerWeights& layer = capture.at(0, AttentionKind::cross, sequence);
    const Index start = detail::entry(p.options.key_starts, sequence, 0);
    const View<const float, 3> weights = layer.weights();
    detail::for_each_index(weights.shape(), [&](const Shape<3>& at) {
      all.at(sequence, layer.heads().data()[at[0]], layer.rows().data()[at[1]], start + at[2]) = weights(at);
    });
  }
  return all;
}

TEST(RandomOptions, CapturedWeightsAreThoseOfTheWholeCall) {
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    Generator generator(5'000'000 + seed);
    Problem p = generator.problem(formats[seed % formats.size()]);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + p.description() + "," + generator.chosen());
    // The float64 kernels, which the other tests hold to the formula. A capture is taken before dropout.
    Problem wide = p;
    wide.format = formats[1];
    wide.options.dropout = {};
    Doubles expected = wide.weights();
    Selection selection;
    if (seed % 4 == 0) {
      selection = {.heads = {p.sizes.heads - 1}, .rows = {70, 1, 2, 3, 9}};
      detail::for_each_index(expected.shape(), [&](const Shape<4>& at) {
        if (at[1] != selection.heads[0] || std::count(selection.rows.begin(), selection.rows.end(), at[2]) == 0)
          expected(at) = 0;
      });
    }
    // Scores reach about 100, and an error in one is a relative error in its weight.
    const Tolerance allowed{256 * epsilon<float>, epsilon<float>};
    for_each_backend(
        [&] { EXPECT_TRUE(is_close(captured_weights(p, expected.shape(), selection), expected, allowed)); });
  }
}

}  // namespace
}  // namespace attile::test
