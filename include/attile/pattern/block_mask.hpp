// A mask stored by blocks, so that hidden blocks cost neither time nor memory.
#pragma once

#include <memory>
#include <vector>

#include "attile/pattern/key_set.hpp"
#include "attile/tensor/arrays.hpp"

namespace attile {

/// Made once and used in any number of calls; copies share their storage. A batch or head size of 1 broadcasts.
class BlockMask {
 public:
  BlockMask() = default;

  /// From rule(batch, head, query, key) -> bool, true where the query may attend, asked once for each index of
  /// shape = [batch, heads, queries, keys].
  template <std::predicate<int, int, int, int> Rule>
  static BlockMask from_rule(const Shape<4>& shape, const Rule& rule) {
    return build("BlockMask::from_rule", shape, 1, [&](Index batch, Index head, Index query, detail::Range keys) {
      detail::KeySet visible = 0;
      for (Index key = keys.begin; key < keys.end; ++key) {
        const bool seen = rule(int(batch), int(head), int(query), int(key));
        visible |= detail::KeySet{seen} << (key - keys.begin);
      }
      return visible;
    });
  }

  /// From blocks[batch, head, query / block_size, key / block_size], true where a whole block may attend.
  template <Array Blocks>
  requires std::same_as < ScalarOf<Blocks>,
  bool > &&(rank_of<Blocks> == 2 || rank_of<Blocks> == 4) static BlockMask
         from_blocks(const Blocks& blocks, Index block_size, Index queries, Index keys) {
    const detail::Input<Blocks> input(blocks);
    const View<const bool, 4> grid = input.view().template with_rank<4>();
    const Shape<4> shape{grid.shape(0), grid.shape(1), queries, keys};
    detail::checked_size("BlockMask::from_blocks", shape);
    if (block_size < 1 || block_size > max_size || grid.shape(2) != detail::ceil_div(queries, block_size) ||
        grid.shape(3) != detail::ceil_div(keys, block_size)) {
      detail::fail("BlockMask::from_blocks", {"blocks ", grid.shape(), " of size ", block_size, " do not tile ",
                                              queries, " queries and ", keys, " keys"});
    }
    const auto expand = [&](Index batch, Index head, Index query, detail::Range range) {
      detail::KeySet visible = 0;
      for (Index block = range.begin / block_size; block * block_size < range.end; ++block) {
        if (!grid(batch, head, query / block_size, block)) continue;
        visible |= detail::key_set({block * block_size, std::min(range.end, (block + 1) * block_size)}, range.begin);
      }
      return visible;
    };
    return build("BlockMask::from_blocks", shape, block_size, expand);
  }

  explicit operator bool() const { return storage_ != nullptr; }
  const Shape<4>& shape() const { return shape_; }

  bool operator()(Index batch, Index head, Index query, Index key) const {
    return (visible(batch, head, query, key / detail::block_keys) >> key % detail::block_keys & 1) != 0;
  }

  /// The keys of one key block that a query sees.
  detail::KeySet visible(Index batch, Index head, Index query, Index key_block) const {
    const Band& band = band_of(batch, head, query);
    if (key_block < band.first_block || key_block >= band.first_block + band.blocks) return 0;
    return storage_->sets.data()[cell_of(band, key_block) + query % band_queries];
  }

  /// A range of keys outside which these heads and queries see nothing, within the given key blocks.
  detail::Range bounds(Index batch, detail::Range heads, detail::Range queries, detail::Range key_blocks) const {
    detail::Range found{key_blocks.end, key_blocks.begin};
    for (Index head = heads.begin; head < (shape_[1] > 1 ? heads.end : heads.begin + 1); ++head) {
      for (Index query = queries.begin & -band_queries; query < queries.end; query += band_queries) {
        const Band& band = band_of(batch, head, query);
        const detail::Range blocks = key_blocks.within({band.first_block, band.first_block + band.blocks});
        if (blocks.empty()) continue;
        if (blocks.size() == 1 && cell_of(band, blocks.begin) == hidden_cell) continue;
        found = {std::min(found.begin, blocks.begin), std::max(found.end, blocks.end)};
      }
    }
    return {found.begin * detail::block_keys, found.end * detail::block_keys};
  }

 private:
  static constexpr Index band_queries = 64;
  static constexpr Index max_size = std::numeric_limits<int>::max();
  static constexpr Index hidden_cell = 0;
  static constexpr Index visible_cell = band_queries;

  /// The cells of `band_queries` queries, from their first key block that is not hidden to their last.
  struct Band {
    Index first_block, blocks, first_cell;
  };
  struct Storage {
    std::vector<Band> bands;           // [batch, heads, queries / band_queries]
    std::vector<Index> cells;          // where each cell's sets start; the wholly hidden and visible ones share theirs
    std::vector<detail::KeySet> sets;  // one for each query of a cell

    Index add_cell(const auto& cell) {
      for (const Index start : {hidden_cell, visible_cell, Index(sets.size()) - band_queries}) {
        if (std::equal(cell.begin(), cell.end(), sets.begin() + start)) return start;
      }
      sets.insert(sets.end(), cell.begin(), cell.end());
      return Index(sets.size()) - band_queries;
    }
  };

  const Band& band_of(Index batch, Index head, Index query) const {
    const Index plane = (shape_[0] > 1 ? batch : 0) * shape_[1] + (shape_[1] > 1 ? head : 0);
    return storage_->bands.data()[plane * detail::ceil_div(shape_[2], band_queries) + query / band_queries];
  }

  Index cell_of(const Band& band, Index key_block) const {
    return storage_->cells.data()[band.first_cell + key_block - band.first_block];
  }

  /// keys_of(batch, head, query, range) gives a KeySet, the same for each run of `alike` queries.
  template <class KeysOf>
  static BlockMask build(const char* function, const Shape<4>& shape, Index alike, const KeysOf& keys_of) {
    detail::checked_size(function, shape);
    if (*std::max_element(shape.begin(), shape.end()) > max_size) {
      detail::fail(function, {"shape ", shape, " has a size past the limit of ", max_size});
    }
    auto storage = std::make_shared<Storage>();
    storage->sets.resize(band_queries, 0);
    storage->sets.resize(2 * band_queries, ~detail::KeySet{0});
    const Shape<3> bands{shape[0], shape[1], detail::ceil_div(shape[2], band_queries)};
    detail::for_each_index(bands, [&](const Shape<3>& at) {
      Band band{0, 0, Index(storage->cells.size())};
      for (Index block = 0; block * detail::block_keys < shape[3]; ++block) {
        const detail::Range keys{block * detail::block_keys, std::min(shape[3], (block + 1) * detail::block_keys)};
        std::array<detail::KeySet, band_queries> cell{};
        for (Index row = 0, query = at[2] * band_queries; row < band_queries && query < shape[2];) {
          const Index run = std::min(alike - query % alike, band_queries - row);
          std::fill_n(cell.begin() + row, run, keys_of(at[0], at[1], query, keys));
          row += run;
          query += run;
        }
        const Index start = storage->add_cell(cell);
        if (start == hidden_cell) continue;
        if (band.blocks == 0) band.first_block = block;
        band.blocks = block + 1 - band.first_block;
        storage->cells.resize(static_cast<std::size_t>(band.first_cell + band.blocks), hidden_cell);
        storage->cells.back() = start;
      }
      storage->bands.push_back(band);
    });
    BlockMask mask;
    mask.shape_ = shape;
    mask.storage_ = std::move(storage);
    return mask;
  }

  Shape<4> shape_{};
  std::shared_ptr<const Storage> storage_;
};

}  // namespace attile
