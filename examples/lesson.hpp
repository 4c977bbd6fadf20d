// What the numbered examples share: printing a matrix, and checking it against the library.
#pragma once

#include <attile/attile.hpp>
#include <iomanip>
#include <iostream>

using attile::Index;
using Matrix = Eigen::MatrixXd;

/// Normal numbers, the same on every run.
inline Matrix random_matrix(Index rows, Index columns, std::uint64_t seed) {
  return attile::to_matrix(attile::randn<double>({rows, columns}, seed));
}

inline void show(std::string_view title, const Matrix& matrix) {
  std::cout << title << "  [" << matrix.rows() << " x " << matrix.cols() << "]\n"
            << std::fixed << std::setprecision(2) << attile::view_of(matrix) << "\n\n";
}

/// One character an element, from ' ' at the lowest value to '@' at the highest.
inline void picture(std::string_view title, const Matrix& matrix) {
  constexpr std::string_view shades = " .:-=+*#%@";
  const double lowest = matrix.minCoeff(), range = matrix.maxCoeff() - lowest;
  std::cout << title << '\n';
  for (const auto& row : matrix.rowwise()) {
    std::cout << "  |";
    for (const double value : row) std::cout << shades[std::size_t((value - lowest) / range * 9.99)];
    std::cout << "|\n";
  }
  std::cout << '\n';
}

/// Prints a claim that holds. One that does not ends the program with a failure.
inline void check(std::string_view claim, bool holds) {
  std::cout << (holds ? "checked: " : "FAILED: ") << claim << "\n\n";
  if (!holds) std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe): only main calls this
}

inline bool same(const Matrix& a, const Matrix& b) {
  return a.rows() == b.rows() && a.cols() == b.cols() && (a - b).norm() < 1e-9;
}
