// How a bad argument is reported.
#pragma once

#include <array>
#include <cstdio>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

#include "attile/tensor/element.hpp"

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

  void append_to(std::string& message) const {
    std::array<char, 32> digits{};
    if (kind_ == Kind::text) {
      message.append(static_cast<const char*>(data_), static_cast<std::size_t>(count_));
    } else if (kind_ == Kind::shape) {
      message += '[';
      for (Index axis = 0; axis < count_; ++axis) {
        std::snprintf(digits.data(), digits.size(), axis ? ", %td" : "%td", static_cast<const Index*>(data_)[axis]);
        message += digits.data();
      }
      message += ']';
    } else {
      if (kind_ == Kind::integer) std::snprintf(digits.data(), digits.size(), "%td", count_);
      if (kind_ == Kind::real) std::snprintf(digits.data(), digits.size(), "%g", real_);
      message += digits.data();
    }
  }

 private:
  enum class Kind : std::uint8_t { text, integer, real, shape };
  Kind kind_;
  const void* data_ = nullptr;
  Index count_ = 0;
  double real_ = 0;
};

/// Throws Error("attile::<function>: <parts>").
template <class Error = std::invalid_argument>
[[noreturn]] void fail(std::string_view function, std::initializer_list<MessagePart> parts) {
  std::string message = "attile::";
  message.append(function).append(": ");
  for (const MessagePart& part : parts) part.append_to(message);
  throw Error(message);
}

}  // namespace attile::detail
