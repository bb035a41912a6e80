#include "formats/dcp/torch_files.h"

#include <unordered_map>

#include "formats/dcp/metadata_pickle.h"
#include "formats/torch/writing.h"

namespace ckpt {
namespace {

constexpr std::string_view kTorchClasses = "torch.distributed.checkpoint.metadata";

class TorchMetadataWriter {
 public:
  TorchMetadataWriter(std::span<const StoredItem> items, const Runtime& runtime)
      : out_(2, runtime) {
    std::unordered_map<std::string_view, std::size_t> positions;
    for (const StoredItem& item : items) {
      if (item.length == 0) {
        empty_dicts_.push_back(&item);
        continue;
      }
      const auto [position, is_new] = positions.try_emplace(item.name, groups_.size());
      if (is_new) groups_.emplace_back();
      groups_[position->second].push_back(&item);
    }
  }

  PlannedBytes write() && {
    out_.instance(kTorchClasses, "Metadata", [&] {
      out_.field("state_dict_metadata").dict([&] {
        for (const Group& group : groups_) write_description(group);
      });
      out_.field("planner_data").dict([&] {
        for (const Group& group : groups_) {
          out_.string(group[0]->name);
          out_.path(group[0]->path);
        }
      });
      out_.field("storage_data").dict([&] {
        for (const Group& group : groups_) {
          for (std::size_t i = 0; i < group.size(); ++i) write_location(*group[i], i);
        }
      });
      if (empty_dicts_.empty()) return;
      out_.field(kEmptyDicts).list([&] {
        for (const StoredItem* item : empty_dicts_) out_.path(item->path);
      });
    });
    return out_.finish();
  }

 private:
  using Group = std::vector<const StoredItem*>;  // Those of one name.

  void write_size(std::string_view field, const Shape& shape) {
    out_.field(field).call("torch", "Size", [&] { out_.shape(shape); });
  }

  void write_properties(DType dtype) {
    out_.blank_instance(kTorchClasses, "TensorProperties");
    out_.tuple([&] {
      out_.symbol("torch", to_string(dtype));
      out_.call("torch.serialization", "_get_layout", [&] { out_.string("torch.strided"); });
      out_.boolean(false);  // requires_grad
      out_.call(kTorchClasses, "_MEM_FORMAT_ENCODING", [&] { out_.integer(0); });
      out_.boolean(false);  // pin_memory
    });
    out_.op(Op::build);
  }

  void write_description(const Group& group) {
    const StoredItem& first = *group[0];
    out_.string(first.name);
    if (!first.dtype) return out_.blank_instance(kTorchClasses, "BytesStorageMetadata");
    const DType dtype = *first.dtype;
    out_.instance(kTorchClasses, "TensorStorageMetadata", [&] {
      out_.field("properties").shared(fmt::format("properties {}", to_string(dtype)), [&] {
        write_properties(dtype);
      });
      write_size("size", first.whole_shape);
      out_.field("chunks").list([&] {
        for (const StoredItem* piece : group) {
          out_.instance(kTorchClasses, "ChunkStorageMetadata", [&] {
            write_size("offsets", piece->offset);
            write_size("sizes", piece->shape);
          });
        }
      });
    });
  }

  void write_location(const StoredItem& item, std::size_t position) {
    out_.instance(kTorchClasses, "MetadataIndex", [&] {
      out_.field("fqn").string(item.name);
      if (!item.dtype) return out_.field("index").op(Op::none);
      out_.field("index").integer(static_cast<std::int64_t>(position));
      write_size("offset", item.offset);
    });
    out_.instance("torch.distributed.checkpoint.filesystem", "_StorageInfo", [&] {
      out_.field("relative_path").common_string(torch_data_file_name(item.rank));
      out_.field("offset").integer(static_cast<std::int64_t>(item.begin));
      out_.field("length").integer(static_cast<std::int64_t>(item.length));
    });
  }

  MetadataPickle out_;
  std::vector<Group> groups_;
  Group empty_dicts_;
};

}  // namespace

std::string torch_data_file_name(unsigned rank) {
  return fmt::format("__{}_0.distcp", rank);
}

StoredItem TorchDataFile::append(const DcpEntry& entry, const PlannedBytes& item) {
  const std::uint64_t begin = bytes_.size();
  bytes_.append(item);
  return {entry.name, entry.path, rank_, begin, item.size()};
}

StoredItem TorchDataFile::add_piece(const DcpEntry& entry, const Shape& whole_shape,
                                    const Shape& offset, const Tensor& elements) {
  Graph graph;
  const Value piece = graph.add_tensor({.view = elements});
  StoredItem item = append(entry, torch_zip_of(graph, piece, runtime_));
  item.dtype = elements.dtype;
  item.whole_shape = whole_shape;
  item.offset = offset;
  item.shape = elements.shape;
  return item;
}

StoredItem TorchDataFile::add_value(const DcpEntry& entry, const Graph& graph) {
  const bool is_empty_dict = graph.is(entry.value, Kind::dict) && graph.items(entry.value).empty();
  return append(entry, is_empty_dict ? PlannedBytes() : torch_zip_of(graph, entry.value, runtime_));
}

PlannedFile TorchDataFile::finish() && {
  return {torch_data_file_name(rank_), std::move(bytes_)};
}

PlannedFile plan_torch_metadata(std::span<const StoredItem> items, const Runtime& runtime) {
  return {std::string(kTorchMetadata), TorchMetadataWriter(items, runtime).write()};
}

}  // namespace ckpt
