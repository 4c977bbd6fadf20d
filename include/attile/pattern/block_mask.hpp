// A mask stored by blocks, so that hidden blocks cost neither time nor memory.
#pragma once

#include <memory>
#include <vector>

#include "attile/pattern/band.hpp"
#include "attile/runtime/compiler.hpp"
#include "attile/tensor/arrays.hpp"
#include "attile/tensor/random.hpp"

namespace attile {

/// Made once and used in any number of calls; copies share their storage. A batch or head size of 1 broadcasts.
class BlockMask {
 public:
  BlockMask() = default;

  /// From rule(batch, head, query, key) -> bool, true where the query may attend, asked once for each index of
  /// shape = [batch, heads, queries, keys].
  template <std::predicate<int, int, int, int> Rule>
  static BlockMask from_rule(const Shape<4>& shape, const Rule& rule) {
    return from_bands("BlockMask::from_rule", shape, [&](Index batch, Index head, detail::Band& band) {
      for (Index first = 0; first < shape[3]; first += detail::block_keys) {
        const Index end = std::min(shape[3], first + detail::block_keys);
        for (Index query = band.queries().begin; query < band.queries().end; ++query) {
          detail::KeySet visible = 0;
          for (Index key = first; key < end; ++key) {
            const bool seen = rule(int(batch), int(head), int(query), int(key));
            visible |= detail::KeySet{seen} << (key - first);
          }
          band.show({query, query + 1}, first / detail::block_keys, visible);
        }
      }
    });
  }

  /// From rule(batch, head, query, show), which calls show(begin, end) for each run of keys that the query may attend
  /// to. Runs may overlap, and pass either end. Hidden keys cost nothing, so this is the one for long sequences.
  template <class Rule>
  static BlockMask from_ranges(const Shape<4>& shape, const Rule& rule) {
    return from_bands("BlockMask::from_ranges", shape, [&](Index batch, Index head, detail::Band& band) {
      for (Index query = band.queries().begin; query < band.queries().end; ++query)
        rule(batch, head, query, [&](Index begin, Index end) { band.show({query, query + 1}, {begin, end}); });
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
    return from_bands("BlockMask::from_blocks", shape, [&](Index batch, Index head, detail::Band& band) {
      for (Index row = band.queries().begin / block_size; row * block_size < band.queries().end; ++row) {
        for (Index column = 0; column < grid.shape(3); ++column) {
          if (!grid(batch, head, row, column)) continue;
          band.show({row * block_size, (row + 1) * block_size}, {column * block_size, (column + 1) * block_size});
        }
      }
    });
  }

  explicit operator bool() const { return storage_ != nullptr; }
  const Shape<4>& shape() const { return shape_; }

  bool operator()(Index batch, Index head, Index query, Index key) const {
    const detail::KeySet visible = band_sets(batch, head, query, key / detail::block_keys)[query % band_queries];
    return (visible >> key % detail::block_keys & 1) != 0;
  }

  // What the kernels ask. Queries are stored in bands.
  static constexpr Index band_queries = detail::Band::height;

  /// For each query of the band that holds this one, the keys of one key block that it sees.
  ATTILE_NOINLINE const detail::KeySet* band_sets(Index batch, Index head, Index query, Index key_block) const {
    const Cell& cell = first_cell_from(batch, head, query, key_block);
    return storage_->sets.data() + (cell.key_block == key_block ? cell.sets : hidden_sets);
  }

  /// The first key block, from this one on, in which any of these heads and queries may see a key.
  ATTILE_NOINLINE Index next_key_block(Index batch, detail::Range heads, detail::Range queries, Index key_block) const {
    Index next = no_block;
    for (Index head = heads.begin; head < (shape_[1] > 1 ? heads.end : heads.begin + 1); ++head) {
      for (Index query = queries.begin & -band_queries; query < queries.end; query += band_queries) {
        next = std::min(next, first_cell_from(batch, head, query, key_block).key_block);
        if (next == key_block) return next;
      }
    }
    return next;
  }

  /// The most key blocks that any band of a sequence's queries sees.
  Index most_key_blocks(Index batch) const { return storage_->most_cells.data()[shape_[0] > 1 ? batch : 0]; }

  /// What every mask is made by: paint(batch, head, band) shows each band's queries their keys.
  template <class Paint>
  static BlockMask from_bands(const char* function, const Shape<4>& shape, const Paint& paint) {
    detail::checked_size(function, shape);
    if (*std::max_element(shape.begin(), shape.end()) > max_size) {
      detail::fail(function, {"shape ", shape, " has a size past the limit of ", max_size});
    }
    auto storage = std::make_shared<Storage>();
    storage->sets.resize(band_queries, 0);
    storage->most_cells.resize(static_cast<std::size_t>(shape[0]));
    RecentSets recent{};
    detail::Band band(shape[3]);
    const Shape<3> bands{shape[0], shape[1], detail::ceil_div(shape[2], band_queries)};
    detail::for_each_index(bands, [&](const Shape<3>& at) {
      storage->bands.push_back(Index(storage->cells.size()));
      band.fill(
          {at[2] * band_queries, std::min(shape[2], (at[2] + 1) * band_queries)}, [&] { paint(at[0], at[1], band); },
          [&](Index block, const detail::Band::Sets& sets) { storage->add_cell(block, sets, recent); });
      Index& most = storage->most_cells.data()[at[0]];
      most = std::max(most, Index(storage->cells.size()) - storage->bands.back());
      storage->cells.push_back({no_block, hidden_sets});
    });
    storage->bands.push_back(Index(storage->cells.size()));
    BlockMask mask;
    mask.shape_ = shape;
    mask.storage_ = std::move(storage);
    return mask;
  }

 private:
  static constexpr Index max_size = std::numeric_limits<int>::max();
  static constexpr Index no_block = max_size;
  static constexpr Index hidden_sets = 0;
  /// Where the sets of recent cells start, by a hash of them. A regular pattern has only a few kinds of cell.
  using RecentSets = std::array<Index, 1024>;

  /// A band of queries and a block of keys that is not wholly hidden.
  struct Cell {
    Index key_block, sets;
  };
  struct Storage {
    std::vector<Index> bands;          // [batch, heads, bands] and one more: where each one's cells start
    std::vector<Cell> cells;           // each band's in order, and then one for no_block
    std::vector<detail::KeySet> sets;  // one for each query of a cell; cells that are alike share theirs
    std::vector<Index> most_cells;     // in any band, for each of the batch

    void add_cell(Index key_block, const detail::Band::Sets& cell, RecentSets& recent) {
      Index& start = recent[detail::mix_bits(detail::mix_bits(cell.front()) + cell.back()) % recent.size()];
      if (!std::equal(cell.begin(), cell.end(), sets.begin() + start)) {
        start = Index(sets.size());
        sets.insert(sets.end(), cell.begin(), cell.end());
      }
      cells.push_back({key_block, start});
    }
  };

  const Cell& first_cell_from(Index batch, Index head, Index query, Index key_block) const {
    const Index plane = (shape_[0] > 1 ? batch : 0) * shape_[1] + (shape_[1] > 1 ? head : 0);
    const Index* band =
        storage_->bands.data() + plane * detail::ceil_div(shape_[2], band_queries) + query / band_queries;
    const Cell* cells = storage_->cells.data();
    return *std::partition_point(cells + band[0], cells + band[1] - 1,
                                 [key_block](const Cell& cell) { return cell.key_block < key_block; });
  }

  Shape<4> shape_{};
  std::shared_ptr<const Storage> storage_;
};

}  // namespace attile
