// Reads a saved cache. Every count is checked against the bytes that the file holds before memory is taken for it.
#pragma once

#include <charconv>

#include "attile/cache/saved_format.hpp"

namespace attile::detail {

class CacheReader {
 public:
  explicit CacheReader(const FileBytes& file) : file_(file.context), contents_(parse_safetensors(file)) {
    if (!contents_.metadata.contains("format") || text("format") != saved_cache_format) {
      file_.fail({"it is not a saved cache: its format must be \"", saved_cache_format, "\""});
    }
    if (const Index version = number("version"); version != saved_cache_version) {
      file_.fail({"it has format version ", version, ", but this attile reads version ", saved_cache_version});
    }
  }

  /// Those that the cache was saved with.
  CacheOptions options() const {
    const auto* const type = std::find_if(saved_element_types.begin(), saved_element_types.end(),
                                          [&](StoredType each) { return name_of(each) == text("storage"); });
    if (type == saved_element_types.end()) file_.fail({"its storage \"", text("storage"), "\" is not known"});
    try {
      return checked(
          {.kv_heads = number("kv_heads"),
           .dim = number("dim"),
           .value_dim = number("value_dim"),
           .storage = static_cast<Storage>(type - saved_element_types.begin()),
           .window =
               Window::between(number("window_left"), number("window_right")).keeping_first(number("window_first")),
           .rollback_tokens = number("rollback_tokens"),
           .page_tokens = number("page_tokens"),
           .memory_limit = number("memory_limit")});
    } catch (const std::invalid_argument& error) {
      file_.fail({"its options are not valid (", error.what(), ")"});
    }
  }

  KVCache read(const CacheOptions& expected) const {
    for (const auto& [name, value] : saved_options(expected)) {
      if (name != "memory_limit" && text(name) != value)
        file_.fail({"its ", name, " is ", text(name), ", not ", value});
    }
    KVCache cache(expected);
    PageBook& book = book_of(cache);
    const std::vector<SavedField> fields = saved_fields(book.layout);
    const Index pages = rows_of("keys");
    for (const SavedField& field : fields) {
      checked_array(field.name, field.type, {pages, expected.kv_heads, expected.page_tokens, field.columns});
    }
    if (pages > book.pool.max_pages()) {
      file_.fail({"it has ", pages, " pages of ", book.layout.bytes, " bytes, but the memory limit allows ",
                  book.pool.max_pages()});
    }
    read_sequences(book);
    check_sharing(book, pages);
    read_pages(book, fields, pages);
    return cache;
  }

 private:
  const std::string& text(const std::string& key) const {
    const auto found = contents_.metadata.find(key);
    if (found == contents_.metadata.end()) file_.fail({"its metadata has no \"", key, "\""});
    return found->second;
  }

  Index number(const std::string& key) const {
    const std::string& digits = text(key);
    Index value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc{} || end != digits.data() + digits.size() || value < 0) {
      file_.fail({"its ", key, " is \"", digits, "\", but must be an integer from 0 to 2^63 - 1"});
    }
    return value;
  }

  const StoredArray& array(const char* name) const {
    const auto found = contents_.arrays.find(name);
    if (found == contents_.arrays.end()) file_.fail({"it has no tensor \"", name, "\""});
    return found->second;
  }

  Index rows_of(const char* name) const { return array(name).shape().empty() ? 0 : array(name).shape().front(); }

  const StoredArray& checked_array(const char* name, StoredType type, const std::vector<Index>& shape) const {
    const StoredArray& found = array(name);
    if (found.type() != type || found.shape() != shape) {
      file_.about(name).fail({"it is [", joined(found.shape()), "] of ", name_of(found.type()), ", but must be [",
                              joined(shape), "] of ", name_of(type)});
    }
    return found;
  }

  void read_sequences(PageBook& book) const {
    const auto rows =
        checked_array("sequences", StoredType::int64, {rows_of("sequences"), saved_sequence_columns}).load<Index, 2>();
    const auto table = checked_array("page_table", StoredType::int32, {rows_of("page_table")}).load<Page, 1>();
    const Index next_id = number("next_id");
    if (next_id > Window::unbounded) file_.fail({"its next_id is ", next_id, ", past the limit of 2^60"});
    book.next_id = SequenceId{next_id};

    const Page* next = table.begin();
    for (Index row = 0; row < rows.shape(0); ++row) {
      const Index id = rows(row, 0);
      if (id <= (row > 0 ? rows(row - 1, 0) : -1) || id >= next_id) {
        file_.fail({"it has sequence ", id, ", but ids must ascend from 0 and be below next_id, ", next_id});
      }
      CachedSequence sequence{SequenceId{id}, rows(row, 1), {rows(row, 2), rows(row, 3)}};
      const Index held = pages_held_by(sequence, book);
      if (held > table.end() - next) file_.fail({"its page_table ends within sequence ", id});
      sequence.pages.assign(next, next + held);
      next += held;
      book.sequences.push_back(std::move(sequence));
    }
    if (next != table.end()) file_.fail({"its page_table has ", table.end() - next, " entries too many"});
  }

  /// Refuses a length or dropped pages that no appends and truncates could have left.
  Index pages_held_by(const CachedSequence& sequence, const PageBook& book) const {
    const auto [begin, end] = sequence.dropped;
    const Index page_tokens = book.options.page_tokens;
    if (sequence.length < 0 || sequence.length > max_tokens) {
      file_.fail({"sequence ", Index(sequence.id), " has length ", sequence.length, "; the limit is ", max_tokens});
    }
    const Index first_needed = (sequence.length - book.options.window.left()) / page_tokens;
    if ((begin != 0 || end != 0) && (begin != book.kept_pages() || end <= begin || end > first_needed)) {
      file_.fail({"sequence ", Index(sequence.id), " has dropped pages ", begin, " up to ", end,
                  ", which its length and the window do not allow"});
    }
    return ceil_div(sequence.length, page_tokens) - (end - begin);
  }

  /// Every page is used, and at one position: forks share pages, but nothing moves one.
  void check_sharing(const PageBook& book, Index pages) const {
    std::vector<Index> positions(static_cast<std::size_t>(pages), -1);
    for (const CachedSequence& sequence : book.sequences) {
      for_each_page(sequence, [&](Index number, Page page) {
        if (page < 0 || page >= pages) {
          file_.fail({"sequence ", Index(sequence.id), " names page ", page, ", but there are ", pages, " pages"});
        }
        const Index before = std::exchange(positions.data()[page], number);
        if (before >= 0 && before != number) file_.fail({"page ", page, " is used at two positions"});
      });
    }
    const auto unused = std::find(positions.begin(), positions.end(), -1);
    if (unused != positions.end()) file_.fail({"page ", unused - positions.begin(), " is in no sequence"});
  }

  void read_pages(PageBook& book, const std::vector<SavedField>& fields, Index pages) const {
    book.pool.reserve(pages);
    for (Index i = 0; i < pages; ++i) {
      const Page page = book.pool.take();  // a new pool gives them in order
      book.pool.references(page) = 0;
      std::memset(book.pool.address(page), 0, static_cast<std::size_t>(book.layout.bytes));
    }
    for (const CachedSequence& sequence : book.sequences) {
      for (const Page page : sequence.pages) ++book.pool.references(page);
    }
    for (const SavedField& field : fields) {
      AnyView from;
      with_stored_type(field.type, [&]<class T>(T /*tag*/) { from = array(field.name).view<T, 4>(); });
      for_each_index(Shape<3>{pages, from.shape[1], from.shape[2]}, [&](const Shape<3>& at) {
        std::byte* const to = field.in(book.pool.address(static_cast<Page>(at[0])), at[1], at[2]);
        std::memcpy(to, from.row(at[0], at[1], at[2]), static_cast<std::size_t>(field.bytes()));
        if (field.type == StoredType::uint32) check_outliers(to, field.half->int8, at[0]);
      });
    }
  }

  /// The kernels index by these unchecked. They are read from our copy, which a change to the file cannot reach.
  void check_outliers(const std::byte* words, kernels::Int8Row format, Index page) const {
    for (Index i = 0; i < format.outliers; ++i) {
      const auto word = read_element<std::uint32_t>(reinterpret_cast<const char*>(words) + 4 * i, false);
      const Index channel = word & kernels::Int8Row::index_mask;
      if (channel >= format.dim) {
        file_.fail({"an outlier in page ", page, " names channel ", channel, ", but dim is ", format.dim});
      }
    }
  }

  FileContext file_;
  SafetensorsContents contents_;
};

}  // namespace attile::detail
