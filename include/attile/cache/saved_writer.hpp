// Writes a cache straight from its pages, with no copy of it in memory.
#pragma once

#include "attile/cache/saved_format.hpp"

namespace attile::detail {

class CacheWriter {
 public:
  /// Numbers the pages in the order that the sequences first use them, so the file does not depend on the pool's past.
  explicit CacheWriter(const PageBook& book) : book_(book), fields_(saved_fields(book.layout)) {
    const Index page_tokens = book.options.page_tokens;
    std::vector<Page> renumbered(static_cast<std::size_t>(book.pool.size()), -1);
    for (const CachedSequence& sequence : book.sequences) {
      for (const Index number : {Index(sequence.id), sequence.length, sequence.dropped.begin, sequence.dropped.end}) {
        sequences_.push_back(number);
      }
      for_each_page(sequence, [&](Index number, Page page) {
        Page& saved = renumbered.data()[page];
        if (saved < 0) {
          saved = static_cast<Page>(pages_.size());
          pages_.push_back({book.pool.address(page), 0});
        }
        Index& tokens = pages_.data()[saved].tokens;
        tokens = std::max(tokens, std::min(page_tokens, sequence.length - number * page_tokens));
        table_.push_back(saved);
      });
    }
  }

  void write(const char* function, const std::filesystem::path& path) const {
    std::string text = header().dump();
    pad_header(text, safetensors_length_bytes);
    AtomicFile file(function, path);
    file.write(to_little_endian(text.size(), safetensors_length_bytes));
    file.write(text);
    write_list(file, sequences_);
    write_list(file, table_);
    for (const SavedField& field : fields_) write_field(file, field);
    file.commit();
  }

 private:
  struct UsedPage {
    std::byte* address;
    Index tokens;  ///< the slots that some sequence reaches; later ones may hold anyone's old tokens
  };

  Json header() const {
    const CacheOptions& options = book_.options;
    std::map<std::string, std::string> metadata = saved_options(options);
    metadata["format"] = saved_cache_format;
    metadata["version"] = std::to_string(saved_cache_version);
    metadata["next_id"] = std::to_string(Index(book_.next_id));
    Json entries = Json::object();
    entries[safetensors_metadata_key] = metadata;
    Index end = 0;
    const auto add = [&](const char* name, StoredType type, const std::vector<Index>& shape) {
      Index bytes = info_of(type).bytes;
      for (const Index size : shape) bytes *= size;
      entries[name] = {{"dtype", info_of(type).in_safetensors}, {"shape", shape}, {"data_offsets", {end, end + bytes}}};
      end += bytes;
    };
    add("sequences", StoredType::int64, {std::ssize(book_.sequences), saved_sequence_columns});
    add("page_table", StoredType::int32, {std::ssize(table_)});
    for (const SavedField& field : fields_) {
      add(field.name, field.type, {std::ssize(pages_), options.kv_heads, options.page_tokens, field.columns});
    }
    return entries;
  }

  template <class T>
  static void write_list(AtomicFile& file, const std::vector<T>& list) {
    if (!list.empty()) file.write({reinterpret_cast<const char*>(list.data()), list.size() * sizeof(T)});
  }

  void write_field(AtomicFile& file, const SavedField& field) const {
    const auto bytes = static_cast<std::size_t>(field.bytes());
    std::string rows;
    for (const UsedPage& page : pages_) {
      for (Index head = 0; head < book_.options.kv_heads; ++head) {
        rows.clear();
        for (Index slot = 0; slot < page.tokens; ++slot) {
          rows.append(reinterpret_cast<const char*>(field.in(page.address, head, slot)), bytes);
        }
        rows.resize(static_cast<std::size_t>(book_.options.page_tokens) * bytes, '\0');
        file.write(rows);
      }
    }
  }

  const PageBook& book_;
  std::vector<SavedField> fields_;
  std::vector<std::int64_t> sequences_;
  std::vector<Page> table_;
  std::vector<UsedPage> pages_;
};

}  // namespace attile::detail
