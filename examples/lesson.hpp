// What the numbered examples share: the softmax, printing, and checking a result against the library.
#pragma once

#include <attile/attile.hpp>
#include <attile/inspect/heat_map.hpp>
#include <iomanip>
#include <iostream>

using attile::Index;
using Matrix = Eigen::MatrixXd;
using Words = std::vector<std::string>;

/// Normal numbers, the same on every run.
inline Matrix random_matrix(Index rows, Index columns, std::uint64_t seed) {
  return attile::to_matrix(attile::randn<double>({rows, columns}, seed));
}

/// A projection that leaves numbers about the size that they were.
inline Matrix random_projection(Index width, std::uint64_t seed) {
  return random_matrix(width, width, seed) / std::sqrt(width);
}

/// Makes each row positive, with a sum of 1. Example 6 shows why the row's maximum is subtracted.
inline Matrix softmax(Matrix scores) {
  for (auto row : scores.rowwise()) {
    const double maximum = row.maxCoeff();
    for (double& score : row) score = std::exp(score - maximum);
    row /= row.sum();
  }
  return scores;
}

inline void heading(std::string_view text) { std::cout << "\n== " << text << "\n\n"; }

/// A matrix and its shape, with a name for each row if there are any.
inline void show(std::string_view title, const Matrix& matrix, const Words& rows = {}) {
  const bool whole = (matrix.array() == matrix.array().floor()).all();
  std::cout << title << "  [" << matrix.rows() << " x " << matrix.cols() << "]\n";
  std::cout << std::fixed << std::setprecision(whole ? 0 : 2);
  for (Index row = 0; row < matrix.rows(); ++row) {
    if (!rows.empty()) std::cout << std::setw(8) << rows.at(std::size_t(row));
    for (const double value : matrix.row(row)) std::cout << std::setw(7) << value;
    std::cout << '\n';
  }
  std::cout << std::defaultfloat << std::setprecision(3) << '\n';
}

/// A heat map, from the matrix's lowest element to its highest.
inline void picture(const std::string& title, const Matrix& matrix, const Words& rows = {}, const Words& columns = {}) {
  const attile::HeatMapOptions options{.title = title, .rows = rows, .columns = columns, .lowest = matrix.minCoeff()};
  std::cout << attile::terminal_heat_map(matrix, options) << '\n';
}

/// Prints its titles at once, and each row as it comes, with numbers to three digits.
class Table {
 public:
  Table(std::initializer_list<std::string_view> titles) {
    for (const std::string_view title : titles) {
      widths_.push_back(std::max(int(title.size()), 11) + 2);
      std::cout << std::setw(widths_.back()) << title;
    }
    std::cout << '\n' << std::setprecision(3);
  }
  void row(const auto&... cells) const {
    std::size_t column = 0;
    ((std::cout << std::setw(widths_.at(column++)) << cells), ...) << '\n';
  }

 private:
  std::vector<int> widths_;
};

/// Prints a claim that holds. One that does not ends the program with a failure.
inline void check(std::string_view claim, bool holds) {
  std::cout << (holds ? "checked: " : "FAILED: ") << claim << '\n';
  if (!holds) std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe): only the main thread calls this
}

/// Equal but for rounding. Where the library worked in floats, the examples allow a larger error.
inline bool same(const Matrix& a, const Matrix& b, double error = 1e-9) {
  return a.rows() == b.rows() && a.cols() == b.cols() && (a - b).norm() <= error * b.norm();
}
