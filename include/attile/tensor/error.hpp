// How a bad argument is reported.
#pragma once

#include <array>
#include <cstdio>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

#include "attile/tensor/element.hpp"

// Keeps the code that reports an error out of its callers.
#if (defined(__GNUC__) || defined(__clang__)) && !defined(ATTILE_STANDARD_CXX)
#define ATTILE_ON_FAILURE [[gnu::cold, gnu::noinline]]
#else
#define ATTILE_ON_FAILURE
#endif

namespace attile::detail {

/// One piece of a message: text, a number or a shape. It is formatted only on failure, so checks cost little.
class MessagePart {
 public:
  MessagePart(const char* text) : MessagePart(std::string_view(text)) {}
  MessagePart(const std::string& text) : MessagePart(std::string_view(text)) {}
  MessagePart(std::string_view text) : kind_(Kind::text), data_(text.data()), count_(Index(text.size())) {}
  MessagePart(std::integral auto number) : kind_(Kind::integer), count_(static_cast<Index>(number)) {}
  MessagePart(double number) : kind_(Kind::real), real_(number) {}
  template <std::size_t Rank>
  MessagePart(const std::array<Index, Rank>& shape) : MessagePart(shape.data(), Rank) {}
  MessagePart(const Index* shape, std::size_t rank) : kind_(Kind::shape), data_(shape), count_(Index(rank)) {}

  /// Every program compiles this, so it keeps to one out-of-line operation on a string.
  ATTILE_ON_FAILURE void append_to(std::string& message) const {
    if (kind_ == Kind::text) return append(message, static_cast<const char*>(data_), count_);
    std::array<char, 32> digits{};
    if (kind_ == Kind::integer)
      return append(message, digits.data(), std::snprintf(digits.data(), digits.size(), "%td", count_));
    if (kind_ == Kind::real)
      return append(message, digits.data(), std::snprintf(digits.data(), digits.size(), "%g", real_));
    append(message, "[", 1);
    for (Index axis = 0; axis < count_; ++axis) {
      append(
          message, digits.data(),
          std::snprintf(digits.data(), digits.size(), axis ? ", %td" : "%td", static_cast<const Index*>(data_)[axis]));
    }
    append(message, "]", 1);
  }

 private:
  ATTILE_ON_FAILURE static void append(std::string& message, const char* text, Index size) {
    message.append(text, static_cast<std::size_t>(size));
  }

  enum class Kind : std::uint8_t { text, integer, real, shape };
  Kind kind_;
  const void* data_ = nullptr;
  Index count_ = 0;
  double real_ = 0;
};

/// Throws Error("attile::<function>: <parts>").
template <class Error = std::invalid_argument>
[[noreturn]] ATTILE_ON_FAILURE void fail(std::string_view function, std::initializer_list<MessagePart> parts) {
  std::string message;
  for (const MessagePart& part : {MessagePart("attile::"), MessagePart(function), MessagePart(": ")})
    part.append_to(message);
  for (const MessagePart& part : parts) part.append_to(message);
  throw Error(message);
}

}  // namespace attile::detail
