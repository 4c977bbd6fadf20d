// Every size and stride works.
#include "attile/attile.hpp"
#include "attile/positions/alibi.hpp"
#include "problem.hpp"

namespace attile::test {
namespace {

void expect_right_in_every_format(const Sizes& sizes, const Options& options = {}) {
  for (const Format& format : formats) expect_right_output(Problem(format, sizes, options));
}

TEST(Shapes, EveryRowCountUpToSeveralPanels) {
  for (Index queries = 1; queries <= 66; ++queries) {
    expect_right_in_every_format({.queries = queries, .keys = 67, .dim = 5}, {.causal = queries % 2 == 0});
  }
}

TEST(Shapes, EachWayToGroupAFewRows) {
  for (Index queries = 1; queries <= 15; ++queries)
    expect_right_in_every_format({.queries = queries, .keys = 70, .dim = 75, .value_dim = 41});
}

// Their scores fill a whole vector of rows, over more keys than the scratch has to spare.
TEST(Shapes, WeightsOfAFewRowsInLanes) {
  const auto q = randn<float>({2, 5, 2}, 1), k = randn<float>({2, 100'000, 2}, 2);
  const auto expected = reference::attention_weights(Tensor<double, 3>(view_of(q)), Tensor<double, 3>(view_of(k)));
  for_each_backend([&] { EXPECT_TRUE(is_close(attention_weights(q, k), expected)); });
}

TEST(Shapes, BothSidesOfEachTaskEdge) {
  for (const Index edge : {72, 96, 144, 192, 288, 384}) {
    for (const Index queries : {edge - 1, edge, edge + 1}) {
      expect_right_in_every_format({.queries = queries, .keys = edge, .dim = 4}, {.causal = true});
    }
  }
}

TEST(Shapes, BothSidesOfEachKeyEdge) {
  for (const Index edge : {2, 5, 8, 12, 16, 32, 48, 64, 128, 256, 512, 1024, 4096, 8192}) {
    for (const Index keys : {edge - 1, edge, edge + 1}) {
      for (const Index queries : {1, 17}) expect_right_in_every_format({.queries = queries, .keys = keys, .dim = 3});
    }
  }
}

TEST(Shapes, EveryDimAroundTheVectorWidths) {
  for (const Index dim : {1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 80, 96, 127, 128, 129, 256, 576}) {
    for (const Index queries : {1, 5, 30}) {
      expect_right_in_every_format({.queries = queries, .keys = 37, .dim = dim, .value_dim = 6});
      expect_right_in_every_format({.queries = queries, .keys = 37, .dim = 6, .value_dim = dim});
    }
  }
}

TEST(Shapes, EveryGroupSize) {
  for (const Index group : {2, 3, 4, 5, 7, 8, 12, 13, 16, 48, 71, 200}) {
    for (const Index queries : {1, 3}) {
      expect_right_in_every_format({.heads = 2 * group, .kv_heads = 2, .queries = queries, .keys = 70, .dim = 4},
                                   {.causal = true, .alibi_slopes = alibi_slopes(2 * group)});
    }
  }
}

TEST(Shapes, ConsecutiveHeadsShareAKeyValueHead) {
  for_each_format({.heads = 6, .kv_heads = 2, .dim = 1}, [](Problem& p) {
    p.v = Doubles({1, 2, 1, 1}, {10, 20});
    EXPECT_TRUE(is_close(p.output(), Doubles({1, 6, 1, 1}, {10, 10, 10, 20, 20, 20}), exact));
  });
}

TEST(Shapes, AnySizeMayBeZero) {
  for (const auto size :
       {&Sizes::batch, &Sizes::heads, &Sizes::queries, &Sizes::keys, &Sizes::dim, &Sizes::value_dim}) {
    for (const Index queries : {2, 40}) {
      Sizes sizes{.batch = 2, .heads = 2, .queries = queries, .keys = 600, .dim = 3};
      sizes.*size = 0;
      sizes.kv_heads = sizes.heads;
      for_each_format(sizes, [](Problem& p) {
        const Oracle oracle(p);
        EXPECT_TRUE(oracle.accepts_output(p.output()));
        EXPECT_TRUE(oracle.accepts(p.merged()));
        EXPECT_EQ(p.weights().shape(), (Shape<4>{p.sizes.batch, p.sizes.heads, p.sizes.queries, p.sizes.keys}));
      });
    }
  }
}

TEST(Layouts, GiveTheSameAsAContiguousCopy) {
  for_each_path([](Problem& p) {
    p.options.causal = true;
    const Doubles contiguous = p.output();
    for (const Layout& layout :
         {Layout{.touches_end = false}, Layout{.order = {0, 2, 1, 3}}, Layout{.order = {3, 2, 1, 0}},
          Layout{.gaps = {0, 0, 1, 0}}, Layout{.gaps = {1, 2, 3, 1}}, Layout{.signs = {-1, -1, -1, 1}},
          Layout{.signs = {1, 1, 1, -1}}}) {
      p.q_layout = p.k_layout = p.v_layout = p.out_layout = layout;
      // The bf16 dot product needs dense rows and rounds its weights, so there the two agree only to rounding.
      const bool dense_rows = layout.order[3] == 3 && layout.gaps[3] == 0 && layout.signs[3] == 1;
      const bool other_kernel = !dense_rows && p.format.query == ElementType::bfloat16 && has_bf16_dot();
      EXPECT_TRUE(other_kernel ? Oracle(p).accepts_output(p.output()) : same_bits(p.output(), contiguous));
    }
  });
}

TEST(Layouts, WeightsTakeKeysThatLieByColumns) {
  for (const Index queries : {3, 50}) {  // fewer than the dims, and more
    for_each_format({.heads = 2, .kv_heads = 1, .queries = queries, .keys = 70, .dim = 20}, [](Problem& p) {
      p.k_layout = {.order = {0, 1, 3, 2}};
      EXPECT_TRUE(Oracle(p).accepts_weights(p.weights()));
    });
  }
}

TEST(Layouts, OffsetsPassThirtyTwoBits) {
  constexpr Index stride = (Index{1} << 31) + 16;  // only the pages that are touched take memory
  constexpr std::size_t bytes = (stride + 1024) * sizeof(f16);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "no room for 4 GB of addresses";
  for (std::size_t axis = 0; axis < 4; ++axis) {
    for (const Index heads : {2, 20}) {
      const Tensor<f16, 4> x = randn<f16>({2, 2, 2, 2}, 1), q = randn<f16>({2, heads, 2, 2}, 2);
      Shape<4> strides = x.strides();
      strides[axis] = stride;
      const View<f16, 4> far(static_cast<f16*>(memory), x.shape(), strides);
      detail::for_each_index(x.shape(), [&](const Shape<4>& at) { far(at) = x(at); });
      for_each_backend([&] {
        EXPECT_TRUE(same_bits(attention(q, far, far), attention(q, x, x)));
        const View<f16, 4> far_out(far.data() + 512, x.shape(), strides);
        attention_into(far_out, far, x, x);
        EXPECT_TRUE(same_bits(far_out, attention(x, x, x)));
      });
    }
  }
  munmap(memory, bytes);
}

TEST(Ranks, LowerOnesAreOneSequenceAndOneHead) {
  const auto q = randn<float>({1, 4, 20, 8}, 1), k = randn<float>({1, 2, 30, 8}, 2), v = randn<float>({1, 2, 30, 5}, 3);
  const Tensor<float, 4> out = attention(q, k, v), weights = attention_weights(q, k);
  EXPECT_EQ(out.shape(), (Shape<4>{1, 4, 20, 5}));
  EXPECT_TRUE(same_bits(attention(q[0], k[0], v[0]), out[0]));
  EXPECT_TRUE(is_close(attention(q[0][3], k[0][1], v[0][1]), out[0][3]));
  EXPECT_TRUE(same_bits(attention_weights(q[0], k[0]), weights[0]));
  EXPECT_TRUE(is_close(attention_weights(q[0][3], k[0][1]), weights[0][3]));
}

TEST(Ranks, EigenMatricesGoInAndComeOut) {
  const auto x = randn<float>({40, 24}, 1);
  const Eigen::MatrixXf columns = x.matrix();
  const Eigen::MatrixXf transposed = columns.transpose();
  const Options causal{.causal = true};
  const Tensor<float, 2> expected = attention(x, x, x, causal);

  const Eigen::MatrixXf y = attention(columns, x.matrix(), transposed.transpose(), causal);
  EXPECT_TRUE(same_bits(y, expected));
  EXPECT_TRUE(same_bits(attention(-columns, -columns, columns, causal), expected));

  Eigen::MatrixXf wide = Eigen::MatrixXf::Ones(42, 30);
  attention_into(wide.block(1, 2, 40, 8), columns, columns, columns.leftCols(8), causal);
  EXPECT_TRUE(is_close(wide.block(1, 2, 40, 8), expected.slice(1, 0, 8)));
  EXPECT_EQ((wide.array() != 1).count(), 40 * 8);
}

}  // namespace
}  // namespace attile::test
