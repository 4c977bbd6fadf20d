#include "attile/tensor/tensor.hpp"

#include "attile/tensor/arrays.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

template <class X>
concept Sliceable = requires(X&& x) {
  std::forward<X>(x).slice(0, 0, 1);
};
static_assert(Sliceable<Tensor<float, 2>&> && !Sliceable<Tensor<float, 2>>);
static_assert(Viewable<Tensor<float, 2>&> && !Viewable<Tensor<float, 2>> && Array<Tensor<float, 2>>);
static_assert(Writable<Tensor<float, 2>&> && !Writable<const Tensor<float, 2>&>);
static_assert(!std::is_convertible_v<Tensor<float, 2>, View<const float, 2>>);

TEST(Tensor, IsMadeFromValues) {
  const Tensor<float, 2> listed({2, 2}, {1, 2, 3, 4});
  EXPECT_EQ(listed(1, 0), 3);
  EXPECT_TRUE(is_close(Tensor<bf16, 2>({2, 2}, std::vector<double>{1, 2, 3, 4}), listed, exact));
  EXPECT_TRUE(is_close(Tensor<int, 1>(std::vector<Index>{3, 4}), listed[1], exact));
  EXPECT_TRUE(is_close(Tensor<bool, 1>(std::vector<bool>{true, false}), Tensor<int, 1>({2}, {1, 0}), exact));
  EXPECT_TRUE(is_close(zeros<f16>(listed.shape()), full<float>({2, 2}, 0), exact));
  EXPECT_EQ((Tensor<Index, 1>({3}).size()), 3);
  EXPECT_EQ((Tensor<float, 0>()()), 0);
  EXPECT_TRUE(is_refused([] { Tensor<float, 2>({2, 2}, {1, 2, 3}); }, {"[2, 2]", "4 values, not 3"}));
  EXPECT_TRUE(is_refused([] { Tensor<float, 1>({2}, std::vector<float>(3)); }, {"2 values, not 3"}));
  EXPECT_TRUE(is_refused([] { zeros<float>({-1, 2}); }, {"negative"}));
  EXPECT_TRUE(is_refused([] { zeros<float>({Index{1} << 32, 0, Index{1} << 32}); }, {"too many"}));
}

TEST(Tensor, IsAValue) {
  Tensor<float, 1> first({2}, {1, 2});
  Tensor<float, 1> second = first;
  second[0] = 5;
  EXPECT_EQ(first[0], 1);
  const float* memory = second.data();
  first = std::move(second);
  EXPECT_EQ(first.data(), memory);
  first = Tensor<float, 1>(first.reverse(0));
  EXPECT_EQ(first[1], 5);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first.data()) % 64, 0U);
}

TEST(Tensor, MayBeEmpty) {
  const Tensor<float, 3> none({2, 0, 3});
  EXPECT_TRUE(none.empty());
  EXPECT_EQ(none[1].reverse(1).slice(1, 1, 2).cast<double>().shape(), (Shape<2>{0, 1}));
  EXPECT_EQ(none.reshape({0, 7}).shape(1), 7);
}

TEST(Tensor, CastsToTheNearest) {
  const Tensor<float, 1> x({4}, {1 + 0x1p-8F, 1 + 0x3p-8F, 1e5F, -0.25F});
  EXPECT_TRUE(is_close(x.cast<bf16>(), Tensor<float, 1>({4}, {1, 1 + 0x1p-6F, 99840, -0.25F}), exact));
  EXPECT_FALSE(detail::is_finite(element_cast<double>(x.cast<f16>()(2))));
  EXPECT_TRUE(is_close(x.cast<bf16>().cast<int>(), Tensor<int, 1>({4}, {1, 1, 99840, 0}), exact));
}

}  // namespace
}  // namespace attile::test
