#pragma once

#include <string>
#include <string_view>

#include "codecs/pickle_stream.h"
#include "formats/dcp/common.h"

namespace ckpt {

/// Writes the dataclasses that both frameworks' metadata is made of.
class MetadataPickle : public PickleStream {
 public:
  using PickleStream::PickleStream;

  /// Text that comes many times is stored once.
  void common_string(std::string_view text) {
    shared(std::string("string ").append(text), [&] { string(text); });
  }

  template <class Write>
  void dict(Write&& write_keys_and_values) {
    op(Op::empty_dict);
    op(Op::mark);
    write_keys_and_values();
    op(Op::setitems);
  }

  template <class Write>
  void list(Write&& write_items) {
    op(Op::empty_list);
    op(Op::mark);
    write_items();
    op(Op::appends);
  }

  void blank_instance(std::string_view module, std::string_view type) {
    symbol(module, type);
    op(Op::empty_tuple);
    op(Op::newobj);
  }

  /// `write_fields` calls `field`, and then writes its value, for each.
  template <class Write>
  void instance(std::string_view module, std::string_view type, Write&& write_fields) {
    blank_instance(module, type);
    dict(write_fields);
    op(Op::build);
  }

  MetadataPickle& field(std::string_view name) {
    common_string(name);
    return *this;
  }

  void path(const KeyPath& keys) {
    tuple([&] {
      for (const PathKey& key : keys) {
        const auto* text = std::get_if<std::string>(&key);
        text != nullptr ? string(*text) : integer(std::get<std::int64_t>(key));
      }
    });
  }
};

}  // namespace ckpt
