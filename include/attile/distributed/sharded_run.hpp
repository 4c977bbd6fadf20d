// One rank's side of decoding: attend to the keys held here, then merge that state with every other rank's.
#pragma once

#include "attile/cache/cache_options.hpp"
#include "attile/distributed/agreement.hpp"
#include "attile/distributed/part_options.hpp"
#include "attile/distributed/partial.hpp"

namespace attile::detail::ranks::inline ATTILE_BUILD {

/// MPI's reduction over records, as Partial::as_records lays them out.
template <class Real>
void merge_records(void* from, void* into, int* rows, MPI_Datatype* record) {
  int bytes = 0;
  MPI_Type_size(*record, &bytes);
  const Shape<4> shape{1, 1, *rows, bytes / Index{sizeof(Real)} - 2};
  Partial<Real>::as_records(into, shape).merge(Partial<Real>::as_records(from, shape));
}

/// Collective. Leaves every rank with the merge of all ranks' records.
template <class Real>
void merge_over_ranks(const Communicator& communicator, std::byte* records, Index rows, Index value_dim) {
  const Index record_bytes = Partial<Real>::bytes({1, 1, 1, value_dim});
  MPI_Datatype record{};
  MPI_Type_contiguous(static_cast<int>(record_bytes), MPI_BYTE, &record);
  MPI_Type_commit(&record);
  MPI_Op merge{};
  MPI_Op_create(merge_records<Real>, /*commute=*/0, &merge);  // in rank order, so that all ranks round alike
  for (Index done = 0, most = max_message_bytes / record_bytes; done < rows; done += most) {
    const auto count = static_cast<int>(std::min(most, rows - done));
    MPI_Allreduce(MPI_IN_PLACE, records + done * record_bytes, count, record, merge, handle_of(communicator));
  }
  MPI_Op_free(&merge);
  MPI_Type_free(&record);
}

/// What a rank holds.
struct Shard {
  AnyView k, v;                    ///< [sequences, kv_heads, the most tokens of any, dim]
  Window window;                   ///< the options', or else a sliding cache's
  std::optional<Storage> storage;  ///< of a cache
};

template <class Real>
class ShardedCall {
 public:
  /// `partitions` has one entry, or one for each sequence.
  ShardedCall(const char* function, const Communicator& communicator, std::span<const Partition> partitions,
              const AnyView& q, const Shard& shard, const Options& options)
      : agreement_(function, communicator), partitions_(partitions), q_(q), shard_(shard), options_(options) {}

  /// How many tokens of a sequence this rank should hold.
  Index count(Index sequence) const { return partition_of(sequence).count(agreement_.communicator().rank()); }

  /// check_shard() checks the keys held against count(), make_out(value_dim) gives the output, and attend(state,
  /// options) writes the state over the keys held. All three may throw.
  template <class CheckShard, class MakeOut, class Attend>
  void run(const CheckShard& check_shard, const MakeOut& make_out, const Attend& attend) {
    const FloatModeScope mode(Subnormals::kept);
    const Shape<4> shape = with_columns(q_.shape, shard_.v.shape[3]);
    AnyView out;
    std::optional<Scratch> memory;
    // The output is not written until all have agreed, so the work need not wait for that.
    agreement_.attempt([&] {
      check_partitions();
      check_shard();
      std::vector<Pairing> pairings = check_whole();
      out = make_out(shape[3]);
      check_output(agreement_.function(), out, q_, shard_.k, shard_.v, options_);
      const Index bytes = Partial<Real>::bytes(shape);
      std::byte* const records = memory.emplace(2 * bytes + Partial<Real>::slack).data();
      attend_runs(pairings, Partial<Real>::as_records(records, shape),
                  Partial<Real>::as_records(records + bytes, shape), attend);
    });
    agreement_.same("the cache's storage", Digest().add(shard_.storage ? static_cast<int>(*shard_.storage) : -1));
    agreement_.same_arrays(q_, shard_.k, shard_.v);
    agreement_.same("q's tokens", q_.shape[2]);
    agreement_.same("the partition", Digest().add_each(partitions_));
    agreement_.same_options(options_, shard_.window);
    agreement_.settle();
    merge_over_ranks<Real>(agreement_.communicator(), memory->data(), shape[0] * shape[1] * shape[2], shape[3]);
    Partial<Real>::as_records(memory->data(), shape)
        .finish(out, options_.sinks.empty() ? nullptr : options_.sinks.data());
  }

 private:
  const Partition& partition_of(Index sequence) const {
    return partitions_.data()[partitions_.size() == 1 ? 0 : sequence];
  }

  void check_partitions() const {
    const char* const function = agreement_.function();
    check_can_be_split(function, options_);
    const Index sequences = shard_.k.shape[0];
    if (partitions_.size() != 1 && std::ssize(partitions_) != sequences) {
      fail(function, {"partitions has ", partitions_.size(), " entries for ", sequences, " sequences"});
    }
    for (const Partition& partition : partitions_) check_ranks(agreement_, partition);
    if (partitions_.size() > 1 && (options_.mask || options_.bias)) {
      fail(function, {"a mask or a bias needs one partition for all sequences"});
    }
    constexpr Index max_value_dim = max_message_bytes / Index{sizeof(Real)} - 2;
    if (shard_.v.shape[3] > max_value_dim) fail(function, {"v's dim is past the limit of ", max_value_dim});
  }

  /// Checks the call as if this rank held every key. Returns each sequence's pattern and queries.
  std::vector<Pairing> check_whole() const {
    std::vector<Index> lengths;
    Index longest = 0;
    for (Index sequence = 0; sequence < shard_.k.shape[0]; ++sequence) {
      longest = std::max(longest, lengths.emplace_back(partition_of(sequence).tokens()));
    }
    Extents extents = check_attention(agreement_.function(), q_, with_tokens(shard_.k, longest),
                                      with_tokens(shard_.v, longest), options_, lengths.data());
    extents.window = &shard_.window;
    std::vector<Pairing> pairings;
    for (Index sequence = 0; sequence < extents.sequences; ++sequence) {
      const Pattern pattern(options_, extents, sequence);
      pairings.push_back({pattern, {0, pattern.queries()}, {}});
    }
    return pairings;
  }

  /// The first run of every sequence goes in one call, then the second of each, and so on.
  template <class Attend>
  void attend_runs(std::vector<Pairing>& pairings, const Partial<Real>& total, const Partial<Real>& spare,
                   const Attend& attend) const {
    const int rank = agreement_.communicator().rank();
    total.clear();
    if (total.weighted.empty()) return;
    std::size_t most_runs = 0;
    for (const Partition& partition : partitions_) most_runs = std::max(most_runs, partition.runs(rank).size());
    bool has_state = false;
    for (std::size_t i = 0; i < most_runs; ++i) {
      for (Pairing& pairing : pairings) {
        const std::vector<Run>& runs = partition_of(pairing.pattern.sequence()).runs(rank);
        pairing.keys = i < runs.size() ? runs[i] : Run{};
      }
      // A mask's keys are moved so that this run's lie at their indices in the slice.
      const Index shift = pairings[0].keys.begin - pairings[0].keys.first;
      const std::array scores{Range{0, q_.shape[0]}, Range{0, q_.shape[1]}, Range{0, q_.shape[2]},
                              Range{shift, shift + shard_.k.shape[2]}};
      PartOptions(options_, shard_.window, scores, {options_.threads, options_.executor})
          .for_each_call(pairings, [&](const Options& options) {
            if (has_state) spare.clear();  // rows of padding get no maximum or sum
            attend(has_state ? spare : total, options);
            if (std::exchange(has_state, true)) total.merge(spare);
          });
    }
  }

  Agreement agreement_;
  std::span<const Partition> partitions_;
  AnyView q_;
  Shard shard_;
  const Options& options_;
};

}  // namespace attile::detail::ranks::inline ATTILE_BUILD
