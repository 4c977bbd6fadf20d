#include "attile/tensor/view.hpp"

#include <numeric>

#include "support/errors.hpp"
#include "tensor/layouts.hpp"

namespace attile::test {
namespace {

std::vector<double> values_of(const Numbers& numbers) { return numbers.values; }

class ViewOfCounting : public testing::Test {
 protected:
  ViewOfCounting() { std::iota(memory.begin(), memory.end(), 0.0F); }

  std::array<float, 24> memory{};
  View<float, 3> x{memory.data(), {2, 3, 4}};
  using Values = std::vector<double>;
};

TEST_F(ViewOfCounting, IndexesAndSlices) {
  EXPECT_EQ(x(1, 2, 3), 23);
  EXPECT_EQ(x[1][0][2], 14);
  EXPECT_EQ(values_of(x.select(2, 1)), (Values{1, 5, 9, 13, 17, 21}));
  EXPECT_EQ(values_of(x[0].slice(0, 0, 3, 2).slice(1, 1, 3)), (Values{1, 2, 9, 10}));
  EXPECT_EQ(values_of(x[0][1].reverse(0)), (Values{7, 6, 5, 4}));
  EXPECT_EQ(values_of(x[0][1].slice(0, 1, 4, std::numeric_limits<Index>::max())), (Values{5}));
  EXPECT_TRUE(x.slice(1, 3, 3).empty());
  EXPECT_EQ(x.permute({2, 0, 1})(3, 1, 2), x(1, 2, 3));
  EXPECT_EQ(x.transpose().shape(), (Shape<3>{2, 4, 3}));
}

TEST_F(ViewOfCounting, BroadcastsAsNumPyDoes) {
  const auto column = x[0].slice(1, 0, 1).broadcast({2, 3, 2});
  EXPECT_EQ(values_of(column), (Values{0, 0, 4, 4, 8, 8, 0, 0, 4, 4, 8, 8}));
  static_assert(!Writable<decltype(column)>);
  EXPECT_TRUE(is_refused([&] { column[0].matrix(); }, {"View::matrix", "positive strides"}));
}

TEST_F(ViewOfCounting, FillsOnlyItsOwnElements) {
  x[0].slice(1, 1, 3).fill(-1);
  EXPECT_EQ(values_of(x[0]), (Values{0, -1, -1, 3, 4, -1, -1, 7, 8, -1, -1, 11}));
}

TEST_F(ViewOfCounting, ComesOutAsEigenMaps) {
  x.select(2, 0).matrix() *= 2;
  EXPECT_EQ(x(1, 1, 0), 32);
  EXPECT_TRUE(is_close(x[1].transpose().matrix(), x[1].transpose(), exact));
  EXPECT_EQ(x[1][2].array().sum(), 40 + 21 + 22 + 23);
  EXPECT_EQ(x.slice(1, 0, 0)[0].matrix().size(), 0);
}

TEST_F(ViewOfCounting, SaysWhatIsWrong) {
  EXPECT_TRUE(is_refused([&] { x.at(0, 3, 0); }, {"View::at", "[0, 3, 0]", "[2, 3, 4]"}));
  EXPECT_TRUE(is_refused([&] { x[-1]; }, {"View::select", "-1"}));
  EXPECT_TRUE(is_refused([&] { x.shape(3); }, {"no axis 3"}));
  EXPECT_TRUE(is_refused([&] { x.slice(1, 2, 4); }, {"View::slice", "2 to 4"}));
  EXPECT_TRUE(is_refused([&] { x.slice(1, 0, 2, 0); }, {"by 0"}));
  EXPECT_TRUE(is_refused([&] { x.permute({0, 1, 1}); }, {"View::permute", "[0, 1, 1]"}));
  EXPECT_TRUE(is_refused([&] { x.permute({0, 1, -1}); }, {"View::permute"}));
  EXPECT_TRUE(is_refused([&] { x.reshape({5, 5}); }, {"[2, 3, 4]", "[5, 5]"}));
  EXPECT_TRUE(is_refused([&] { x.transpose().reshape({24}); }, {"copy it"}));
  EXPECT_TRUE(is_refused([&] { x.transpose().array(); }, {"not contiguous"}));
  EXPECT_TRUE(is_refused([&] { x.broadcast({2, 6, 4}); }, {"does not broadcast"}));
  EXPECT_TRUE(is_refused([&] { View<float, 2>(nullptr, {2, 2}); }, {"null"}));
  EXPECT_TRUE(is_refused([&] { View<float, 2>(x.data(), {2, -2}); }, {"negative"}));
  EXPECT_TRUE(is_refused([&] { View<float, 2>(x.data(), {Index{1} << 40, Index{1} << 40}); }, {"too many"}));
}

/// Whether some strides give these elements this shape, found by trying the only ones that could.
bool can_be_seen_as(const View<float, 4>& view, const Shape<3>& target) {
  std::vector<float*> elements;
  detail::for_each_index(view.shape(), [&](const Shape<4>& at) { elements.push_back(&view(at)); });
  const View<float*, 3> wanted(elements.data(), target);
  const Shape<3> strides{wanted(1 % target[0], 0, 0) - elements[0], wanted(0, 1 % target[1], 0) - elements[0],
                         wanted(0, 0, 1 % target[2]) - elements[0]};
  bool fits = true;
  detail::for_each_index(target, [&](const Shape<3>& at) {
    fits = fits && wanted(at) - elements[0] == at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
  });
  return fits;
}

TEST(View, ReshapesWheneverStridesAllow) {
  Choices choose(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto size = [&] { return choose.one_of({1, 2, 3, 4, 6}); };
    const Stored<float> x({size(), size(), size(), size()}, choose.storage(), 1);
    const Index first = std::gcd(x.view.size(), size() * size()), second = std::gcd(x.view.size() / first, size());
    const Shape<3> target{first, second, x.view.size() / first / second};
    if (can_be_seen_as(x.view, target)) {
      ASSERT_EQ(values_of(x.view.reshape(target)), values_of(x.view));
    } else {
      ASSERT_TRUE(is_refused([&] { x.view.reshape(target); }, {"cannot be seen"}));
    }
  }
}

}  // namespace
}  // namespace attile::test
