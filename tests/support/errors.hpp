// Checks the message of an error.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <stdexcept>
#include <string_view>

namespace attile::test {

/// Succeeds if call() throws a std::invalid_argument whose message holds all the words.
inline testing::AssertionResult is_refused(const std::function<void()>& call,
                                           std::initializer_list<std::string_view> words) {
  try {
    call();
  } catch (const std::invalid_argument& error) {
    const std::string_view message = error.what();
    for (const std::string_view word : words) {
      if (message.find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << '"' << message << "\" lacks \"" << word << '"';
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace attile::test
