// The task: each day from 1950 to 2049, written in eight ways, and as its ISO date.
// No text has two meanings, since a numeric day always comes first and these years differ in their last two digits.
#pragma once

#include <array>
#include <attile/training/batch.hpp>
#include <chrono>
#include <string>
#include <vector>

namespace dates {

using attile::Index;
using Date = std::chrono::year_month_day;

inline std::string two_digits(unsigned number) { return std::to_string(100 + number % 100).substr(1); }

inline std::string iso(const Date& date) {
  return std::to_string(int{date.year()}) + '-' + two_digits(unsigned{date.month()}) + '-' +
         two_digits(unsigned{date.day()});
}

inline std::vector<std::string> spellings(const Date& date) {
  constexpr std::array months{"January", "February", "March",     "April",   "May",      "June",
                              "July",    "August",   "September", "October", "November", "December"};
  constexpr std::array weekdays{"Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"};
  constexpr std::array endings{"th", "st", "nd", "rd"};
  const unsigned d{date.day()}, m{date.month()};
  const std::string day = std::to_string(d), month = months[m - 1], year = std::to_string(int{date.year()});
  const std::string nth = day + endings[d % 10 > 3 || d / 10 == 1 ? 0 : d % 10], mon = month.substr(0, 3),
                    yy = year.substr(2);
  const std::string weekday = weekdays[std::chrono::weekday(date).c_encoding()];
  return {weekday + ", " + nth + ' ' + month + ' ' + year,  // Wednesday, 3rd March 2021
          day + ' ' + month + ' ' + year,                   // 3 March 2021
          month + ' ' + day + ", " + year,                  // March 3, 2021
          mon + ' ' + nth + " '" + yy,                      // Mar 3rd '21
          two_digits(d) + '-' + mon + '-' + year,           // 03-Mar-2021
          two_digits(d) + '/' + two_digits(m) + '/' + yy,   // 03/03/21
          day + '.' + std::to_string(m) + '.' + year,       // 3.3.2021
          year + ' ' + mon + ' ' + day};                    // 2021 Mar 3
}

/// One day in 20 is kept from training, in every spelling.
struct Split {
  std::vector<Date> training, unseen;

  explicit Split(attile::RandomState& random) {
    using namespace std::chrono;
    for (sys_days day = 1950y / January / 1; day < sys_days(2050y / January / 1); day += days(1)) {
      (random() % 20 == 0 ? unseen : training).emplace_back(day);
    }
  }
};

// A token is a character. Ids count from the space, and two that no date uses mark the answer's start and end.
inline constexpr char start = '^', end = '$';
inline constexpr Index vocabulary = 'z' - ' ' + 1;

inline Index id_of(char character) { return character - ' '; }
inline char character_of(Index id) { return static_cast<char>(id + ' '); }

inline attile::Example example(const std::string& text, const Date& date) {
  attile::Example pair;
  for (const char character : text) pair.source.push_back(id_of(character));
  for (const char character : start + iso(date) + end) pair.target.push_back(id_of(character));
  return pair;
}

}  // namespace dates
