// The same numbers in memory of every kind of layout, with a border that nothing may touch.
#pragma once

#include "attile/tensor/copy.hpp"
#include "attile/tensor/random.hpp"
#include "support/compare.hpp"

namespace attile::test {

enum class Storage : std::uint8_t { dense, sliced, by_columns, by_tokens, spaced, reversed };

inline constexpr std::array all_storages{Storage::dense,     Storage::sliced, Storage::by_columns,
                                         Storage::by_tokens, Storage::spaced, Storage::reversed};

/// Seeded choices for a property test.
class Choices {
 public:
  explicit Choices(std::uint64_t seed) : random_(seed) {}

  Index below(Index limit) { return static_cast<Index>(random_.bits() % static_cast<std::uint64_t>(limit)); }
  Index one_of(std::initializer_list<Index> values) { return values.begin()[below(std::ssize(values))]; }
  bool flip() { return below(2) == 1; }
  Storage storage() { return all_storages.data()[below(std::ssize(all_storages))]; }
  std::uint64_t seed() { return random_.bits(); }

 private:
  detail::Random random_;
};

/// Random numbers of this shape.
template <class T>
class Stored {
 public:
  Stored(const Shape<4>& shape, Storage storage, std::uint64_t seed) {
    Shape<4> order{0, 1, 2, 3};
    if (storage == Storage::by_columns) order = {0, 1, 3, 2};
    if (storage == Storage::by_tokens) order = {0, 2, 1, 3};
    Shape<4> held{};
    for (std::size_t axis = 0; axis < 4; ++axis) held[axis] = shape[static_cast<std::size_t>(order[axis])];
    const Index step = storage == Storage::spaced ? 2 : 1, margin = storage == Storage::dense ? 0 : 1;
    const Index width = held[3] * step;
    memory_ = full<T>({held[0], held[1], held[2], width + 3 * margin}, border);
    view = memory_.slice(3, margin, margin + width, step).permute(order);
    if (storage == Storage::reversed) view = view.reverse(0).reverse(2).reverse(3);
    copy(view, randn<T>(shape, seed));
  }

  /// It overwrites the view, so ask last.
  bool border_is_intact() {
    view.fill(border);
    return std::all_of(memory_.begin(), memory_.end(), [](T value) { return value == border; });
  }

  View<T, 4> view;

 private:
  static inline const T border = T(30000.0F);
  Tensor<T, 4> memory_;
};

}  // namespace attile::test
