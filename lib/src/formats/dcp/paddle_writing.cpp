#include <map>
#include <unordered_set>

#include "formats/dcp/metadata_pickle.h"
#include "formats/dcp/writing.h"
#include "formats/paddle/pickle.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

constexpr std::string_view kPaddleClasses = "paddle.distributed.flex_checkpoint.dcp.metadata";

std::string paddle_data_file_name(std::size_t number) {
  return fmt::format("{}_0.distcp", number);
}

class PaddleDcpWriter {
 public:
  PaddleDcpWriter(const Contents& contents, const WriteRequest& request)
      : graph_(contents.graph),
        request_(request),
        entries_(entries_of(contents, [](const std::string&, Value) { return false; })),
        out_(4, request.runtime) {
    for_each_piece(
        contents, entries_, [](Value) { return true; }, request.options,
        [&](const DcpEntry& entry, const DcpPiece& piece) { add(entry, piece); });
  }

  OutputPlan write() && {
    OutputPlan plan;
    for (const auto& [number, dict] : files_) {
      plan.push_back(
          {paddle_data_file_name(number), write_paddle_pickle(data_, dict, request_, {})});
    }
    out_.instance(kPaddleClasses, "Metadata", [&] {
      out_.field("state_dict_metadata").dict([&] { write_descriptions(); });
      out_.field("storage_metadata").dict([&] { write_locations(); });
      out_.field("flat_mapping").dict([&] { write_paths(); });
    });
    plan.push_back({std::string(kPaddleMetadata), out_.finish()});
    return plan;
  }

 private:
  struct StoredPiece {
    const DcpEntry* entry = nullptr;
    std::size_t file = 0;
    Shape offset;
    Shape shape;
  };

  void add(const DcpEntry& entry, const DcpPiece& piece) {
    // A file holds just one piece of a name.
    const std::size_t file = piece.section * request_.options.ranks.value_or(1) + piece.rank;
    const auto [dict, is_new] = files_.try_emplace(file);
    if (is_new) dict->second = data_.add_dict();
    Tensor elements = piece.elements;
    // A tie gets its own copy, also where both names come to lie in one file.
    if (!views_.insert(view_key(elements)).second)
      elements = make_tensor(elements.dtype, elements.shape, joined({dense_bytes(elements)}));
    const Value array = data_.add_tensor(
        {.view = elements, .internal_name = graph_.tensor(entry.value).internal_name});
    data_.insert(dict->second, data_.add_string(entry.name), array);
    pieces_.push_back({&entry, file, piece.offset, elements.shape});
  }

  void write_box(const StoredPiece& piece) {
    out_.field("global_offset").shape(piece.offset);
    out_.field("local_shape").shape(piece.shape);
    out_.field("is_flattened").boolean(false);
    out_.field("flattened_range").op(Op::none);
  }

  void write_descriptions() {
    auto piece = pieces_.begin();
    for (const DcpEntry& entry : entries_) {
      const Tensor& whole = graph_.tensor(entry.value).view;
      out_.string(entry.name);
      out_.list([&] {
        for (; piece != pieces_.end() && piece->entry == &entry; ++piece) {
          out_.instance(kPaddleClasses, "LocalTensorMetadata", [&] {
            write_box(*piece);
            out_.field("dtype").common_string(to_string(whole.dtype));
            out_.field("global_shape").shape(whole.shape);
          });
        }
      });
    }
  }

  void write_locations() {
    for (const StoredPiece& piece : pieces_) {
      out_.instance(kPaddleClasses, "LocalTensorIndex", [&] {
        out_.field("tensor_key").string(piece.entry->name);
        write_box(piece);
        out_.field("replica_id").op(Op::none);
      });
      out_.common_string(paddle_data_file_name(piece.file));
    }
  }

  // Paddle nests only dicts, so a position in a list becomes a key.
  void write_paths() {
    for (const DcpEntry& entry : entries_) {
      KeyPath path = entry.path;
      for (PathKey& key : path) {
        if (const auto* index = std::get_if<std::int64_t>(&key)) key = std::to_string(*index);
      }
      out_.string(entry.name);
      out_.path(path);
    }
  }

  const Graph& graph_;
  const WriteRequest& request_;
  std::vector<DcpEntry> entries_;
  Graph data_;
  std::map<std::size_t, Value> files_;  // A dict in `data_` for each.
  std::vector<StoredPiece> pieces_;     // In the order of their entries.
  std::unordered_set<std::string> views_;
  MetadataPickle out_;
};

}  // namespace

OutputPlan write_paddle_dcp(const Contents& contents, const WriteRequest& request) {
  return PaddleDcpWriter(contents, request).write();
}

}  // namespace ckpt
