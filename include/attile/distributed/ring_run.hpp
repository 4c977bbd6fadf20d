// One rank's side of the ring. Queries stay where they are; for one sequence and a few heads at a time, each block of
// keys and values goes round. While a rank attends to one buffer and sends it on, the next block arrives in the other.
#pragma once

#include <thread>

#include "attile/distributed/agreement.hpp"
#include "attile/distributed/partial.hpp"
#include "attile/distributed/ring_plan.hpp"

namespace attile::detail::ranks::inline ATTILE_BUILD {

/// A checked call. Its arrays are this rank's slices, and have at least one sequence and head.
template <class Stored>
struct RingCall {
  const Partition& partition;
  const Options& options;
  Extents extents;  ///< of the whole sequence
  AnyView out, q;
  View<const Stored, 4> k, v;
};

/// The constructor takes the memory. After it, whatever can fail goes through Agreement::attempt, so a rank that has
/// failed still passes its blocks on.
template <class Real, class Stored>
class Ring {
 public:
  Ring(Agreement& agreement, const RingCall<Stored>& call, Index block_bytes, Index most_threads)
      : agreement_(agreement),
        call_(call),
        rank_(agreement.communicator().rank()),
        group_(call.q.shape[1] / call.k.shape(1)),
        tile_queries_(round_up(ceil_div(tile_rows, group_), 16)),
        plan_(call.partition, call.k.shape(1), (dim() + value_dim()) * Index{sizeof(Stored)}, block_bytes,
              most_threads),
        buffer_bytes_(padded_bytes(plan_.most_rows() * dim()) + padded_bytes(plan_.most_rows() * value_dim())),
        sums_in_out_(call.out.type == element_type_of<Real> && call.out.has_dense_rows()),
        memory_(2 * buffer_bytes_ + Partial<Real>::bytes(state_shape(plan_.heads())) + Partial<Real>::slack),
        transfers_(agreement.communicator(), buffer_bytes_),
        team_({call.options.threads, call.options.executor},
              Partial<Real>::bytes({1, group_, tile_queries_, value_dim()})) {}

  void run() {
    for (Index sequence = 0; sequence < call_.extents.sequences; ++sequence) {
      pattern_ = Pattern(call_.options, call_.extents, sequence);
      for (Index head = 0; head < call_.k.shape(1); head += plan_.heads()) {
        kv_heads_ = Range{head, head + plan_.heads()}.within({0, call_.k.shape(1)});
        agreement_.attempt([&] { start(); });
        for (Index block = 0; block < plan_.blocks(); ++block) circulate(block);
        agreement_.attempt([&] { finish(); });
      }
    }
  }

 private:
  /// About this many rows make a task. Messages move between tasks, so those are kept to about a millisecond.
  static constexpr Index tile_rows = 480;

  /// Some queries of the heads that read one K/V head.
  struct Tile {
    Index kv_head;
    Run queries;
    bool has_state = false;
  };
  template <class T>
  using Block = std::array<View<T, 3>, 2>;  ///< keys and values, each a contiguous [heads, tokens, dim]

  Index dim() const { return call_.k.shape(3); }
  Index value_dim() const { return call_.v.shape(3); }
  Range heads_of(Range kv_heads) const { return {kv_heads.begin * group_, kv_heads.end * group_}; }
  Range heads_of(const Tile& tile) const { return heads_of(Range{tile.kv_head, tile.kv_head + 1}); }

  static Index padded_bytes(Index elements) { return round_up(elements * Index{sizeof(Stored)}, cache_line); }
  Block<Stored> block_in(std::byte* buffer, Index tokens) const {
    std::byte* const values = buffer + padded_bytes(kv_heads_.size() * tokens * dim());
    return {View<Stored, 3>(reinterpret_cast<Stored*>(buffer), {kv_heads_.size(), tokens, dim()}),
            View<Stored, 3>(reinterpret_cast<Stored*>(values), {kv_heads_.size(), tokens, value_dim()})};
  }

  /// The weighted values are summed in the output itself if it can hold them.
  Shape<4> state_shape(Index kv_heads) const {
    return {1, kv_heads * group_, call_.q.shape[2], sums_in_out_ ? 0 : value_dim()};
  }
  /// A tile's part of q or the output.
  AnyView rows_of(const AnyView& array, const Tile& tile) const {
    const AnyView heads =
        narrowed(narrowed(array, 0, {pattern_.sequence(), pattern_.sequence() + 1}), 1, heads_of(tile));
    return narrowed(heads, 2, {tile.queries.first, tile.queries.first + tile.queries.size()});
  }
  Partial<Real> state_of(const Tile& tile) const {
    const Index head = tile.kv_head - kv_heads_.begin, first = tile.queries.first;
    Partial<Real> state = Partial<Real>::as_arrays(memory_.data() + 2 * buffer_bytes_, state_shape(kv_heads_.size()))
                              .slice(1, heads_of(Range{head, head + 1}))
                              .slice(2, {first, first + tile.queries.size()});
    if (sums_in_out_) state.weighted = typed<Real>(rows_of(call_.out, tile));
    return state;
  }

  /// A tile's queries are all real, or all padding.
  void start() {
    tiles_.clear();
    for (Index kv_head = kv_heads_.begin; kv_head < kv_heads_.end; ++kv_head) {
      for (const Run& run : call_.partition.runs(rank_)) {
        for (Index begin = run.begin, end = 0; begin < run.end; begin = end) {
          end = std::min(begin + tile_queries_, run.end);
          if (begin < pattern_.queries()) end = std::min(end, pattern_.queries());
          tiles_.push_back({kv_head, {begin, end, run.first + begin - run.begin}});
        }
      }
    }
  }

  void circulate(Index block) {
    const int ranks = call_.partition.ranks();
    const auto back = [&](int steps) { return (rank_ + ranks - steps) % ranks; };
    const auto buffer = [&](int step) { return memory_.data() + step % 2 * buffer_bytes_; };
    Block<const Stored> held = own_block(block, buffer(0));
    for (int step = 0; step < ranks; ++step) {
      const int owner = back(step), next_owner = back(step + 1), hops = plan_.hops(pattern_, owner, block);
      const Block<Stored> next = block_in(buffer(step + 1), plan_.tokens(next_owner, block));
      if (plan_.hops(pattern_, next_owner, block) > step) {
        for (const auto& array : next) transfers_.receive(array.data(), array.size(), back(1));
      }
      if (hops > step) {
        for (const auto& array : held) transfers_.send(array.data(), array.size(), (rank_ + 1) % ranks);
      }
      if (hops >= step) agreement_.attempt([&] { attend(held, owner, block); });
      transfers_.wait();
      held = {next[0], next[1]};
    }
  }

  /// Where it lies if it is all in one piece, and otherwise a copy in the buffer.
  Block<const Stored> own_block(Index block, std::byte* buffer) const {
    Block<const Stored> own{call_.k[pattern_.sequence()], call_.v[pattern_.sequence()]};
    for (auto& array : own) array = array.slice(0, kv_heads_.begin, kv_heads_.end);
    if (plan_.blocks() == 1 && own[0].is_contiguous() && own[1].is_contiguous()) return own;
    const Block<Stored> packed = block_in(buffer, plan_.tokens(rank_, block));
    plan_.for_each_piece(rank_, block, [&](const Run& piece, Index index) {
      for (std::size_t i = 0; i < 2; ++i) {
        copy_elements(packed[i].slice(1, piece.first, piece.first + piece.size()),
                      own[i].slice(1, index, index + piece.size()));
      }
    });
    return {packed[0], packed[1]};
  }

  void attend(const Block<const Stored>& held, int owner, Index block) {
    const std::thread::id caller = std::this_thread::get_id();  // the only thread that may call MPI
    team_.run(std::ssize(tiles_), work_for(held[0].shape(1)), [&](Index index, std::byte* scratch) {
      Tile& tile = tiles_.data()[index];
      Run waiting;
      plan_.for_each_piece(owner, block, [&](Run piece, Index /*index*/) {
        if (can_move_up(waiting, piece.begin, tile)) {
          piece = {piece.begin - waiting.size(), piece.end, waiting.first};
        } else {
          attend_piece(tile, held, waiting, scratch);
        }
        if (std::this_thread::get_id() == caller) transfers_.progress();
        waiting = piece;
      });
      attend_piece(tile, held, waiting, scratch);
    });
  }

  /// Whether a tile's scores stay the same if these keys are moved to end at `end`. They then join the next piece,
  /// which saves a call and a merge.
  bool can_move_up(const Run& keys, Index end, const Tile& tile) const {
    const Range seen_by_all = pattern_.common_run({tile.queries.begin, tile.queries.end});
    return keys.size() > 0 && seen_by_all.begin <= keys.begin && end <= seen_by_all.end &&
           call_.options.alibi_slopes.empty() && !call_.options.mask && !call_.options.bias;
  }

  void attend_piece(Tile& tile, const Block<const Stored>& held, const Run& piece, std::byte* scratch) const {
    const Range queries{tile.queries.begin, tile.queries.end}, keys{piece.begin, piece.end};
    if (!reaches(pattern_, queries, keys)) return;
    const auto part_of = [&](const View<const Stored, 3>& array) {
      return array[tile.kv_head - kv_heads_.begin].slice(0, piece.first, piece.first + piece.size());
    };
    const Partial<Real> total = state_of(tile);
    const Partial<Real> spare = Partial<Real>::as_arrays(scratch, total.weighted.shape());
    const Range sequence{pattern_.sequence(), pattern_.sequence() + 1};
    const Pairing pairing{pattern_, queries, {piece.begin, piece.end, 0}};
    PartOptions(call_.options, call_.options.window, {sequence, heads_of(tile), queries, keys}, {.threads = 1})
        .for_each_call({&pairing, 1}, [&](const Options& options) {
          attend_part<Real, Stored>(agreement_.function(), tile.has_state ? spare : total, rows_of(call_.q, tile),
                                    part_of(held[0]), part_of(held[1]), options);
          if (std::exchange(tile.has_state, true)) total.merge(spare);
        });
  }

  void finish() {
    const std::vector<float>& sinks = call_.options.sinks;
    constexpr Index costs_as_many_keys = 8;
    team_.run(std::ssize(tiles_), work_for(costs_as_many_keys), [&](Index index, std::byte* /*scratch*/) {
      const Tile& tile = tiles_.data()[index];
      const Partial<Real> state = state_of(tile);
      if (!tile.has_state) state.clear();
      state.finish(rows_of(call_.out, tile), sinks.empty() ? nullptr : sinks.data() + heads_of(tile).begin);
    });
  }

  double work_for(Index keys) const {
    return double(kv_heads_.size() * group_ * call_.q.shape[2]) * double(keys * (dim() + value_dim()));
  }

  Agreement& agreement_;
  RingCall<Stored> call_;
  int rank_;
  Index group_, tile_queries_;
  RingPlan plan_;
  Index buffer_bytes_;
  bool sums_in_out_;
  Scratch memory_;  // two buffers, then the state
  Transfers transfers_;
  Team team_;

  // What is going round now.
  Pattern pattern_;
  Range kv_heads_;
  std::vector<Tile> tiles_;
};

}  // namespace attile::detail::ranks::inline ATTILE_BUILD
