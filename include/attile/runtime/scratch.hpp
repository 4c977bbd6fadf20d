// Working memory that a thread keeps from call to call.
#pragma once

#include <cstddef>
#include <new>

#include "attile/runtime/system.hpp"
#include "attile/tensor/element.hpp"

namespace attile::detail {

inline constexpr Index cache_line = 64;

/// Lends at least `bytes` of the calling thread's memory until it goes out of scope. Buffers only grow, so a warm
/// call allocates nothing. Each level of nesting has its own buffer.
class Scratch {
 public:
  explicit Scratch(Index bytes) : buffer_(&per_thread<Buffer>()) {
    for (; buffer_->lent; buffer_ = buffer_->next) {
      if (!buffer_->next) buffer_->next = new Buffer;
    }
    if (buffer_->bytes < bytes) {
      buffer_->release();
      buffer_->data = ::operator new(static_cast<std::size_t>(bytes), alignment);
      buffer_->bytes = bytes;
    }
    buffer_->lent = true;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { buffer_->lent = false; }

  std::byte* data() const { return static_cast<std::byte*>(buffer_->data); }

 private:
  static constexpr std::align_val_t alignment{cache_line};

  struct Buffer {
    void* data = nullptr;
    Index bytes = 0;
    bool lent = false;
    Buffer* next = nullptr;

    void release() {
      ::operator delete(data, alignment);
      data = nullptr;
      bytes = 0;
    }
    ~Buffer() {
      release();
      delete next;
      // A static object's destructor may still call in. Volatile, or these stores to a dying object are dropped.
      *static_cast<volatile Index*>(&bytes) = 0;
      *static_cast<void* volatile*>(&data) = nullptr;
      *static_cast<Buffer* volatile*>(&next) = nullptr;
    }
  };

  Buffer* buffer_;
};

/// Deals out arrays from a block of memory, each on its own cache lines. Over no memory, it only counts the bytes.
class Arena {
 public:
  explicit Arena(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(Index count) {
    const Index start = used_;
    used_ += (count * Index{sizeof(T)} + cache_line - 1) & -cache_line;
    return memory_ ? reinterpret_cast<T*>(memory_ + start) : nullptr;
  }
  Index used() const { return used_; }

 private:
  std::byte* memory_;
  Index used_ = 0;
};

}  // namespace attile::detail
