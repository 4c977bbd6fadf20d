// Communicator: the ranks that share a sequence, and the messages between two of them.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "attile/tensor/error.hpp"

namespace attile::distributed {

/// Owns a duplicate of the caller's communicator, so neither's messages can match the other's. Every rank must make
/// it, call with it and destroy it, in the same order and one call at a time.
class Communicator {
 public:
  explicit Communicator(MPI_Comm ranks) {
    const char* const function = "Communicator";
    if (!is_running()) detail::fail(function, {"it must be made between MPI_Init and MPI_Finalize"});
    if (ranks == MPI_COMM_NULL) detail::fail(function, {"ranks is MPI_COMM_NULL"});
    int is_inter = 0;
    MPI_Comm_test_inter(ranks, &is_inter);
    if (is_inter) detail::fail(function, {"ranks is an intercommunicator, but must be one group"});
    if (const int code = MPI_Comm_dup(ranks, &own_); code != MPI_SUCCESS) {
      detail::fail<std::runtime_error>(function, {"MPI_Comm_dup failed with code ", code});
    }
    // Once a message is lost, no rank can tell the others, and they would wait for ever.
    MPI_Comm_set_errhandler(own_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(own_, &rank_);
    MPI_Comm_size(own_, &size_);
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// It may outlive MPI_Finalize, as a local of main does.
  ~Communicator() {
    if (is_running()) MPI_Comm_free(&own_);
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// For attile's own messages.
  friend MPI_Comm handle_of(const Communicator& communicator) { return communicator.own_; }

 private:
  static bool is_running() {
    int has_started = 0, has_ended = 0;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    return has_started && !has_ended;
  }

  MPI_Comm own_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 0;
};

}  // namespace attile::distributed

namespace attile::detail::ranks {

using distributed::Communicator;

/// MPI counts in int, so anything longer goes as several messages.
inline constexpr Index max_message_bytes = Index{1} << 26;

/// The messages in flight: two arrays out and two in, each pair of up to `most_bytes`. Only the constructor can throw.
class Transfers {
 public:
  Transfers(const Communicator& communicator, Index most_bytes) : handle_(handle_of(communicator)) {
    requests_.reserve(static_cast<std::size_t>(2 * (ceil_div(most_bytes, max_message_bytes) + 1)));
  }

  template <class T>
  void send(const T* data, Index count, int to) {
    start(MPI_Isend, reinterpret_cast<const std::byte*>(data), count * Index{sizeof(T)}, to);
  }
  template <class T>
  void receive(T* data, Index count, int from) {
    start(MPI_Irecv, reinterpret_cast<std::byte*>(data), count * Index{sizeof(T)}, from);
  }

  /// Most MPIs move a long message only while they are being called.
  void progress() {
    if (requests_.empty()) return;
    int are_done = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &are_done, MPI_STATUSES_IGNORE);
    if (are_done) requests_.clear();
  }

  void wait() {
    if (requests_.empty()) return;
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    requests_.clear();
  }

 private:
  template <class Call, class Byte>
  void start(const Call& call, Byte* data, Index bytes, int peer) {
    for (Index done = 0; done < bytes; done += max_message_bytes) {
      const auto count = static_cast<int>(std::min(bytes - done, max_message_bytes));
      call(data + done, count, MPI_BYTE, peer, 0, handle_, &requests_.emplace_back());
    }
  }

  MPI_Comm handle_;
  std::vector<MPI_Request> requests_;
};

}  // namespace attile::detail::ranks
