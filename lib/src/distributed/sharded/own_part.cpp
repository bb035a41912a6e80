#include "distributed/sharded/own_part.h"

#include <unordered_map>

#include "base/limits.h"
#include "base/text.h"
#include "check/scan.h"
#include "checkpoint/integrity.h"
#include "engine/write_engine.h"
#include "formats/dcp/torch_files.h"
#include "formats/dcp/torch_items.h"
#include "formats/dcp/writing.h"
#include "formats/torch/writing.h"
#include "model/facts/digest.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/concat.h"
#include "sources/views.h"

namespace ckpt::sharded {
namespace {

bool is_empty_dict(const Graph& graph, Value value) {
  return graph.is(value, Kind::dict) && graph.items(value).empty();
}

std::vector<Step> steps_of(const KeyPath& path) {
  std::vector<Step> steps;
  steps.reserve(path.size());
  for (const PathKey& key : path) {
    const auto* text = std::get_if<std::string>(&key);
    steps.push_back(text != nullptr ? Step{.key = *text} : Step{std::get<std::int64_t>(key)});
  }
  return steps;
}

Digest digest_of_planned(const PlannedBytes& bytes) {
  Digest digest;
  std::string block;
  for (std::uint64_t at = 0; at < bytes.size(); at += block.size()) {
    block.resize(std::min(kMiB, bytes.size() - at));
    bytes.read(at, std::as_writable_bytes(std::span(block)));
    digest += digest_of(block, at);
  }
  return digest;
}

std::vector<std::string> digests_of(const Graph& graph, const std::vector<Named>& tensors,
                                    const Runtime& runtime) {
  std::vector<std::string> digests;
  digests.reserve(tensors.size());
  for (Scan& scan : scan_tensors(graph, tensors, {.digests = true}, runtime)) {
    if (!scan.damage.empty())
      throw Error(ErrorKind::damaged, scan.damage, {}, tensors[digests.size()].name);
    digests.push_back(std::move(scan.digest));
  }
  return digests;
}

Tensor box_of(Tensor own, const HeldBox& box) {
  const std::size_t axes = own.shape.size();
  if (box.shape.size() != axes || box.offset.size() != axes || box.own_offset.size() != axes)
    fail_usage("a piece has another number of axes than the rank's tensor");
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const std::int64_t start = box.own_offset[axis];
    if (start < 0 || box.shape[axis] < 0 || box.shape[axis] > own.shape[axis] - start)
      fail_usage("a piece lies outside the rank's tensor");
    own = slice_along(std::move(own), axis, start, box.shape[axis]);
  }
  return own;
}

[[noreturn]] void fail_not_on_its_own(const std::string& name) {
  fail_unsupported(
      "{}: a tensor that is spread over the ranks must lie in dicts and lists, and not in a tuple "
      "or an object",
      quote(name));
}

ItemLocation location_in_file(unsigned rank, const Extent& extent) {
  return {torch_data_file_name(rank), extent.begin, extent.length};
}

}  // namespace

OwnPart::OwnPart(const Contents& source, const Sharding& sharding, const SaveOptions& options,
                 const Runtime& runtime)
    : runtime_(runtime),
      rank_(sharding.link->world().rank),
      ordered_(source),
      checked_(source, {}, options) {
  if (!is_empty_dict(source.graph, source.root)) {
    // For the refusals, changes and warnings of any save in this format.
    checked_.make({}, nullptr, runtime);
    checked_.free_file_contents();
    entries_ = torch_dcp_entries(checked_.contents());
  }
  add_items(sharding.spread);
}

void OwnPart::add_items(const std::map<std::string, SpreadTensor>& spread) {
  std::unordered_map<std::string_view, Value> tensors;
  for (const DcpEntry& entry : entries_) {
    if (is_torch_tensor(graph(), entry.value)) tensors.emplace(entry.name, entry.value);
  }
  std::unordered_map<Value, const SpreadTensor*> wholes;
  for (const auto& [name, whole] : spread) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) fail_not_on_its_own(name);
    wholes.emplace(found->second, &whole);
  }
  for (const DcpEntry& entry : entries_) {
    if (const auto whole = wholes.find(entry.value); whole != wholes.end()) {
      in_tensor(entry.name, [&] { add_pieces(entry, *whole->second); });
    } else if (tensors.contains(entry.name)) {
      const Tensor& view = graph().tensor(entry.value).view;
      items_.push_back({&entry, view, view.shape, Shape(view.shape.size())});
    } else {
      if (!wholes.empty() && !is_leaf(graph(), entry.value)) {
        graph().for_each_reachable(entry.value, [&](Value value) {
          if (wholes.contains(value)) fail_not_on_its_own(entry.name);
        });
      }
      items_.push_back({&entry});
    }
  }
}

void OwnPart::add_pieces(const DcpEntry& entry, const SpreadTensor& whole) {
  const Tensor& own = graph().tensor(entry.value).view;
  const std::size_t before = items_.size();
  for (const HeldBox& box : whole.boxes) {
    if (element_count(box.shape) > 0)
      items_.push_back({&entry, box_of(own, box), whole.shape, box.offset});
  }
  if (items_.size() > before) return;
  const Shape shape = element_count(whole.shape) == 0 ? whole.shape : Shape{0};
  items_.push_back({&entry, make_tensor(own.dtype, shape, memory_source({})), whole.shape,
                    Shape(whole.shape.size())});
}

std::vector<Holding> OwnPart::holdings() const {
  Graph views;
  std::vector<Named> pieces;
  for (const Item& item : items_) {
    if (item.elements)
      pieces.push_back({item.entry->name, views.add_tensor({.view = *item.elements})});
  }
  const std::vector<std::string> digests = digests_of(views, pieces, runtime_);
  auto digest = digests.begin();

  std::vector<Holding> all;
  all.reserve(items_.size());
  for (const Item& item : items_) {
    Holding& holding = all.emplace_back(Holding{item.entry->name, steps_of(item.entry->path)});
    const Value value = item.entry->value;
    if (item.elements) {
      holding.digest = *digest++;
      holding.size = byte_size(*item.elements);
      holding.dtype = item.elements->dtype;
      holding.whole_shape = item.whole_shape;
      holding.offset = item.offset;
      holding.shape = item.elements->shape;
    } else if (!is_empty_dict(graph(), value)) {
      const PlannedBytes bytes = torch_zip_of(graph(), value, runtime_);
      // Equal sets can be pickled in different orders.
      const bool is_plain = is_leaf(graph(), value) && !graph().is(value, Kind::tensor);
      holding.digest = (is_plain ? digest_of(graph(), value) : digest_of_planned(bytes)).hex();
      holding.size = bytes.size();
    }
  }
  return all;
}

std::vector<Extent> OwnPart::plan(Duties duties) {
  duties_ = std::move(duties);
  TorchDataFile file(rank_, runtime_);
  for (const std::size_t duty : duties_) {
    const Item& item = items_.at(duty);
    const StoredItem stored =
        item.elements ? file.add_piece(*item.entry, item.whole_shape, item.offset, *item.elements)
                      : file.add_value(*item.entry, graph());
    extents_.push_back({stored.begin, stored.length});
  }
  if (!file.is_empty()) file_.push_back(std::move(file).finish());
  return extents_;
}

void OwnPart::write(OutputFolder& output) const {
  write_files(file_, output, runtime_);
  require_checksums(checked_.contents(), runtime_);
}

void OwnPart::compare_with_file(const Folder& folder) const {
  Contents values;
  TorchItems file(folder, values);
  for (std::size_t i = 0; i < duties_.size(); ++i) {
    const Item& item = items_[duties_[i]];
    const ItemLocation location = location_in_file(rank_, extents_[i]);
    if (location.length == 0) continue;
    const Value read = file.value(location);
    if (item.elements && !(values.graph.is(read, Kind::tensor) &&
                           have_same_data(*item.elements, values.graph.tensor(read).view))) {
      fail_damaged("{} did not read back equal, and nothing was saved", quote(item.entry->name));
    }
  }
  values.root = values.graph.add_dict();
  for (const Finding& finding : check_checksums(values, RecordScope::all, runtime_))
    fail_damaged("the output did not read back whole, and nothing was saved: {}", finding.message);
}

std::vector<std::string> OwnPart::read_back(const OutputFolder& output,
                                            const ReadBack& request) const {
  if (!request.verify && request.to_digest.empty()) return {};
  const FolderPtr folder = output.read_back();
  if (request.verify) compare_with_file(*folder);
  Contents read;
  TorchItems files(*folder, read);
  std::vector<Named> tensors;
  tensors.reserve(request.to_digest.size());
  for (const WrittenTensor& tensor : request.to_digest) {
    std::vector<TensorBox> boxes;
    boxes.reserve(tensor.pieces.size());
    for (const WrittenPiece& piece : tensor.pieces) {
      boxes.push_back({piece.offset, piece.shape,
                       files.piece(location_in_file(piece.rank, piece.extent), tensor.name,
                                   tensor.dtype, piece.shape)});
    }
    const Tensor whole = concat_boxes(tensor.dtype, tensor.shape, std::move(boxes));
    tensors.push_back({tensor.name, read.graph.add_tensor({.view = whole})});
  }
  return digests_of(read.graph, tensors, runtime_);
}

}  // namespace ckpt::sharded
