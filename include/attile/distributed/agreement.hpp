// How all ranks fail together. One that threw alone, or expected other messages, would leave the rest waiting.
#pragma once

#include <exception>

#include "attile/distributed/communicator.hpp"
#include "attile/distributed/partition.hpp"

namespace attile::detail::ranks {

using distributed::Partition;
using distributed::Run;

/// One number that stands for many.
class Digest {
 public:
  Digest& add(std::integral auto number) {
    state_ = mix_bits(state_ + static_cast<std::uint64_t>(number) + 0x9E37'79B9'7F4A'7C15);
    return *this;
  }
  Digest& add(double number) { return add(bits_of(number)); }
  Digest& add(const Partition& partition) {
    for (int rank = 0; rank < partition.ranks(); ++rank) {
      add(partition.runs(rank).size());
      for (const Run& run : partition.runs(rank)) add(run.begin).add(run.end);
    }
    return *this;
  }
  Digest& add_each(const auto& list) {
    for (const auto& value : list) add(value);
    return *this;
  }
  std::int64_t value() const { return static_cast<std::int64_t>(state_); }

 private:
  std::uint64_t state_ = 0;
};

/// Gathers one call's facts and its first error, and then compares them with the other ranks'.
class Agreement {
 public:
  Agreement(const char* function, const Communicator& communicator) : function_(function), ranks_(communicator) {
    same("which function they call", Digest().add_each(std::string_view(function)));
  }

  const char* function() const { return function_; }
  const Communicator& communicator() const { return ranks_; }

  /// Calls step(), unless an earlier one failed, and keeps what it throws for settle().
  template <class Step>
  void attempt(const Step& step) {
    if (error_) return;
    try {
      step();
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  /// Facts that every rank must state alike, and in the same order.
  void same(const char* name, Index size) { facts_.at(count_++) = {name, size, true}; }
  void same(const char* name, const Digest& digest) { facts_.at(count_++) = {name, digest.value(), false}; }

  void same_arrays(const AnyView& q, const AnyView& k, const AnyView& v) {
    same("q's element type", Digest().add(static_cast<int>(q.type)));
    same("k's element type", Digest().add(static_cast<int>(k.type)));
    same("the batch size", q.shape[0]);
    same("q's heads", q.shape[1]);
    same("k's heads", k.shape[1]);
    same("q's dim", q.shape[3]);
    same("v's dim", v.shape[3]);
  }

  /// All but the threads, and the elements of a mask or bias.
  void same_options(const Options& options, const Window& window) {
    same("causal", Digest().add(options.causal));
    same("window", Digest().add(window.left()).add(window.right()).add(window.first()));
    same("prefix_lengths", Digest().add_each(options.prefix_lengths));
    same("key_lengths", Digest().add_each(options.key_lengths));
    same("query_lengths", Digest().add_each(options.query_lengths));
    same("key_starts", Digest().add_each(options.key_starts));
    same("query_offsets", Digest().add_each(options.query_offsets));
    same("mask", Digest().add_each(options.mask.shape()));
    same("bias", Digest().add_each(options.bias.shape()).add(static_cast<int>(options.bias.any_view().type)));
    same("alibi_slopes", Digest().add_each(options.alibi_slopes));
    same("sinks", Digest().add_each(options.sinks));
    same("scale", options.scale ? Digest().add(*options.scale) : Digest());
    same("temperature", Digest().add(options.temperature));
    same("softcap", Digest().add(options.softcap));
    same("clip", Digest().add(options.clip));
    same("products", Digest().add(options.products.integer_loops != nullptr));
  }

  /// Collective. If any rank has failed or any fact differs, every rank throws. Returns the largest `wish` of all.
  Index settle(Index wish = 0) {
    // The message's size is fixed, whatever each rank was asked. The largest ~x is the smallest x.
    struct Extremes {
      std::int64_t wish, failed_from_last, largest[max_facts], smallest[max_facts];
    } all{wish, error_ ? ranks_.size() - ranks_.rank() : 0, {}, {}};
    for (std::size_t i = 0; i < max_facts; ++i) all.smallest[i] = ~(all.largest[i] = facts_[i].value);
    MPI_Allreduce(MPI_IN_PLACE, &all, 2 + 2 * max_facts, MPI_INT64_T, MPI_MAX, handle_of(ranks_));

    if (all.failed_from_last > 0) share_error(ranks_.size() - static_cast<int>(all.failed_from_last));
    for (std::size_t i = 0; i < count_; ++i) {
      const Fact& fact = facts_[i];
      if (all.largest[i] == ~all.smallest[i]) continue;
      if (!fact.is_size) fail(function_, {"the ranks disagree on ", fact.name});
      fail(function_, {"the ranks disagree on ", fact.name, ": from ", ~all.smallest[i], " to ", all.largest[i],
                       ", and ", fact.value, " here on rank ", ranks_.rank()});
    }
    return all.wish;
  }

 private:
  static constexpr std::size_t max_facts = 28;
  struct Fact {
    const char* name = nullptr;
    std::int64_t value = 0;
    bool is_size = false;
  };

  /// A rank that failed throws its own exception, and the others the message of the first that did.
  [[noreturn]] void share_error(int first) const {
    struct Report {
      bool is_bad_argument = false;
      char text[1023] = "an unknown exception";
    } report;
    try {
      if (error_) std::rethrow_exception(error_);
    } catch (const std::exception& error) {
      report.is_bad_argument = dynamic_cast<const std::invalid_argument*>(&error) != nullptr;
      std::snprintf(report.text, sizeof report.text, "%s", error.what());
    } catch (...) {  // NOLINT(bugprone-empty-catch): it has no message to share
    }
    MPI_Bcast(&report, sizeof report, MPI_BYTE, first, handle_of(ranks_));
    if (error_) std::rethrow_exception(error_);
    if (report.is_bad_argument) fail(function_, {"rank ", first, " has a bad argument: ", report.text});
    fail<std::runtime_error>(function_, {"rank ", first, " failed: ", report.text});
  }

  const char* function_;
  const Communicator& ranks_;
  std::array<Fact, max_facts> facts_{};
  std::size_t count_ = 0;
  std::exception_ptr error_;
};

/// Throws unless the partition is for these ranks.
inline void check_ranks(const Agreement& call, const Partition& partition) {
  const int size = call.communicator().size();
  if (partition.ranks() == size) return;
  fail(call.function(), {"the partition is for ", partition.ranks(), " ranks, but the communicator has ", size});
}

}  // namespace attile::detail::ranks
