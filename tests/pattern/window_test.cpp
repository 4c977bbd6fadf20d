#include "attile/pattern/window.hpp"

#include <limits>

#include "support/errors.hpp"

namespace attile::test {
namespace {

TEST(Window, OnlyLastCountsTheQuerysOwnPosition) {
  EXPECT_EQ(Window::last(3), Window::between(2, 0));
  EXPECT_EQ(Window::last(1), Window::around(0));
  EXPECT_EQ(Window::around(3), Window::between(3, 3));
  EXPECT_EQ(Window::between(2, 5).left(), 2);
  EXPECT_EQ(Window::between(2, 5).right(), 5);
}

TEST(Window, HugeSizesMeanNoLimit) { EXPECT_EQ(Window::around(std::numeric_limits<Index>::max()), Window()); }

TEST(Window, KeepingFirstChangesNeitherSide) {
  const Window kept = Window::last(8).keeping_first(4);
  EXPECT_EQ(kept.first(), 4);
  EXPECT_EQ(kept.keeping_first(0), Window::last(8));
}

TEST(Window, RefusesNegativeSizes) {
  EXPECT_TRUE(is_refused([] { Window::last(0); }, {"Window::last", "0"}));
  EXPECT_TRUE(is_refused([] { Window::last(-3); }, {"Window::last", "-3"}));
  EXPECT_TRUE(is_refused([] { Window::around(-1); }, {"Window::around", "-1"}));
  EXPECT_TRUE(is_refused([] { Window::between(4, -1); }, {"Window::between", "-1", "unbounded"}));
  EXPECT_TRUE(is_refused([] { Window::between(-1, 4); }, {"Window::between", "-1"}));
  EXPECT_TRUE(is_refused([] { Window().keeping_first(-2); }, {"keeping_first", "-2"}));
}

}  // namespace
}  // namespace attile::test
