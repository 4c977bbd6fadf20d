// Tokens are arbitrary bytes. These make them text that a terminal, an SVG file or a page shows and never obeys.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <string_view>

namespace attile {
namespace detail {

struct Character {
  char32_t code;
  std::size_t bytes;  ///< 0 if the text does not start with valid UTF-8
};

inline Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < bytes) return {lead, 0};
  char32_t code = lead & (0x7FU >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if ((byte & 0xC0) != 0x80) return {lead, 0};
    code = code << 6 | static_cast<char32_t>(byte & 0x3F);
  }
  constexpr std::array<char32_t, 5> least{0, 0, 0x80, 0x800, 0x1'0000};
  const bool is_valid = code >= least[bytes] && code <= 0x10'FFFF && (code < 0xD800 || code > 0xDFFF);
  return is_valid ? Character{code, bytes} : Character{lead, 0};
}

/// Controls, line breaks, marks that reorder the text around them, and the two codes that XML forbids.
inline bool is_control(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  return code < 0x20 || within(0x7F, 0x9F) || code == 0x61C || within(0x200E, 0x200F) || within(0x2028, 0x202E) ||
         within(0x2066, 0x2069) || within(0xFFFE, 0xFFFF);
}

inline std::string hexadecimal(char32_t code, int digits) {
  std::string text;
  while (digits-- > 0) text += "0123456789ABCDEF"[code >> 4 * digits & 15];
  return text;
}

/// With a point, whatever the locale.
inline std::string number_text(double value, int precision = 3, std::chars_format form = std::chars_format::general) {
  std::array<char, 340> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, form, precision).ptr};
}

}  // namespace detail

/// The token as valid UTF-8 on one line. Controls become \n, \t, \r, \x1B or \u202E, and stray bytes \xFF.
inline std::string printable(std::string_view token) {
  std::string text;
  while (!token.empty()) {
    const auto [code, bytes] = detail::first_character(token);
    if (bytes > 0 && !detail::is_control(code)) {
      text += token.substr(0, bytes);
    } else if (code == '\n' || code == '\t' || code == '\r') {
      text += code == '\n' ? "\\n" : code == '\t' ? "\\t" : "\\r";
    } else {
      text += (bytes > 1 ? "\\u" : "\\x") + detail::hexadecimal(code, bytes > 1 ? 4 : 2);
    }
    token.remove_prefix(std::max<std::size_t>(bytes, 1));
  }
  return text;
}

namespace detail {

/// For the content of an element of XML or HTML.
inline std::string markup_text(std::string_view token) {
  std::string text;
  for (const char byte : printable(token)) {
    text += byte == '<' ? "&lt;" : byte == '>' ? "&gt;" : byte == '&' ? "&amp;" : std::string_view(&byte, 1);
  }
  return text;
}

/// A JSON string that is also safe inside a <script> element, since it holds no "<".
inline std::string script_string(std::string_view token) {
  std::string text = "\"";
  for (const char byte : printable(token)) {
    text += byte == '<' ? "\\u003C" : byte == '"' ? "\\\"" : byte == '\\' ? "\\\\" : std::string_view(&byte, 1);
  }
  return text + '"';
}

}  // namespace detail
}  // namespace attile
