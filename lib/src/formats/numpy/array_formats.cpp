// One array, and the zip of them.
#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "codecs/npy_header.h"
#include "codecs/numpy_objects.h"
#include "codecs/numpy_types.h"
#include "codecs/zip_writer.h"
#include "formats/common/pickled.h"
#include "formats/numpy/formats.h"
#include "formats/numpy/plain_pickle.h"
#include "formats/registry.h"
#include "model/expect.h"
#include "model/names.h"
#include "sources/basic.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {
namespace {

constexpr std::string_view kMemberSuffix = ".npy";

TensorNode raw_array(Graph& graph, const NpyHeader& header, SourcePtr data) {
  const Value shape = graph.add_container(Kind::tuple);
  for (const std::int64_t dimension : header.shape)
    graph.append(shape, graph.add_integer(dimension));
  const std::array details = {graph.add_string(header.descr), graph.add_bool(header.fortran_order),
                              shape};
  const auto size = static_cast<std::int64_t>(data->size());
  return {.view = make_tensor(DType::uint8, {size}, std::move(data)),
          .layout = Layout::numpy_raw,
          .details = graph.add_container(Kind::tuple, details)};
}

Value read_array(Contents& contents, const ZipMember& member) {
  const SourcePtr& file = member.data;
  const NpyHeader header = read_npy_header(*file);
  if (header.holds_objects) {
    member.require_modest_inflation();
    Contents pickled;
    warn_of_trailing_bytes(pickled, read_pickle_into(pickled, file, header.data_offset),
                           file->size());
    pickled.root = unwrap_object_array(pickled.graph, pickled.root);
    finish_plain_pickle(pickled);
    if (pickled.framework == Framework::torch) contents.framework = Framework::torch;
    member.check();
    return contents.absorb(pickled);
  }
  const std::uint64_t size = element_count({static_cast<std::int64_t>(element_count(header.shape)),
                                            static_cast<std::int64_t>(header.item_size)});
  SourcePtr data = slice(file, header.data_offset, size);
  warn_of_trailing_bytes(contents, header.data_offset + size, file->size());
  TensorNode tensor = header.dtype
                          ? TensorNode{.view = array_tensor({*header.dtype, header.big_endian,
                                                             header.fortran_order, header.shape},
                                                            std::move(data))}
                          : raw_array(contents.graph, header, std::move(data));
  return contents.graph.add_tensor(std::move(tensor));
}

PlannedBytes array_file(const Graph& graph, Value value) {
  const TensorNode& tensor = graph.tensor(value);
  const DType dtype = tensor.view.dtype;
  const std::span<const Value> raw = graph.items(tensor.details);
  PlannedBytes content(
      tensor.layout == Layout::numpy_raw
          ? npy_preamble(graph.text(raw[0]), graph.integer(raw[1]) != 0,
                         expect_shape(graph, raw[2], "the shape"))
          : npy_preamble(fmt::format("'{}{}'", numpy_byte_order(dtype), numpy_code(dtype)), false,
                         tensor.view.shape));
  content.append(dense_bytes(tensor.view));
  return content;
}

Evidence probe_npy(Input& input) {
  return input.head().starts_with(kNpyMagic) ? Evidence::content : Evidence::none;
}

Contents read_npy(Input& input) {
  Contents contents;
  contents.framework = Framework::numpy;
  contents.root = read_array(contents, {input.name(), input.file(), nullptr, input.file()->size()});
  return contents;
}

OutputPlan write_npy(const Contents& contents, const WriteRequest& request) {
  return single_file(request, array_file(contents.graph,
                                         named_tensors(contents.graph, contents.root).at(0).value));
}

Evidence probe_npz(Input& input) {
  if (input.zip() == nullptr) return Evidence::none;
  const std::vector<ZipMember>& members = input.zip()->members();
  const auto is_array = [](const ZipMember& member) {
    return member.name.ends_with(kMemberSuffix);
  };
  // A zipped folder may have some arrays beside its checkpoint.
  const auto is_checkpoint = [&](const ZipMember& member) {
    return !is_array(member) && has_format_suffix(member.name);
  };
  if (!input.has_suffix(".npz") && std::ranges::any_of(members, is_checkpoint))
    return Evidence::none;
  return members.empty() || std::any_of(members.begin(), members.end(), is_array) ? Evidence::suffix
                                                                                  : Evidence::none;
}

Contents read_npz(Input& input) {
  input.file();
  if (input.zip() == nullptr) fail_unsupported("this is not a zip file, so it is not an npz");
  Contents contents;
  contents.framework = Framework::numpy;
  contents.root = contents.graph.add_dict();
  const std::vector<ZipMember>& members = input.zip()->members();
  Prefetcher headers(reads_remotely(*input.file()), members.size(),
                     [&](std::size_t item, const Prefetcher::Want& want) {
                       constexpr std::uint64_t kUsualHeader = 512;
                       want(members[item].data, {0, kUsualHeader});
                     });
  for (const ZipMember& member : members) {
    headers.reach(static_cast<std::size_t>(&member - members.data()));
    if (!member.name.ends_with(kMemberSuffix)) {
      warn_of_stray(contents, member.name);
      continue;
    }
    const std::string name = without_suffix(member.name, kMemberSuffix);
    contents.graph.insert(contents.root, name,
                          in_tensor(name, [&] { return read_array(contents, member); }));
  }
  contents.checksums = input.zip()->checksums();
  warn_of_unread_bytes(contents, *input.zip());
  return contents;
}

OutputPlan zip_of(const std::vector<Named>& members, const WriteRequest& request,
                  const std::function<PlannedBytes(Value)>& file_of) {
  ZipWriter zip;
  std::set<std::string_view> names;
  for (const Named& member : members) names.insert(member.name);
  for (const Named& member : members) {
    if (member.name.ends_with(kMemberSuffix) &&
        names.contains(without_suffix(member.name, kMemberSuffix))) {
      fail_unsupported("NumPy would take {} for the file of {}", quote(member.name),
                       quote(without_suffix(member.name, kMemberSuffix)), use({Option::rename}));
    }
    zip.add(member.name + std::string(kMemberSuffix), file_of(member.value));
  }
  return single_file(request, zip.finish());
}

OutputPlan write_npz(const Contents& contents, const WriteRequest& request) {
  return zip_of(named_tensors(contents.graph, contents.root), request,
                [&](Value tensor) { return array_file(contents.graph, tensor); });
}

// As `numpy.save` writes any other value: an array of objects, whose data is a pickle.
PlannedBytes pickled_array_file(Graph& graph, Value value, Framework framework,
                                const WriteRequest& request) {
  const Value array = wrap_in_object_array(graph, value);
  const std::span<const Value> state = graph.items(graph.part(array, Part::state));
  PlannedBytes content(
      npy_preamble("'|O'", false,
                   state.size() > 1 ? expect_shape(graph, state[1], "an array's shape") : Shape{}));
  content.append(write_plain_pickle(graph, array, framework, request));
  return content;
}

OutputPlan write_pickled_npy(const Contents& contents, const WriteRequest& request) {
  Graph graph = contents.graph;
  return single_file(request,
                     pickled_array_file(graph, contents.root, contents.framework, request));
}

OutputPlan write_pickled_npz(const Contents& contents, const WriteRequest& request) {
  Graph graph = contents.graph;
  std::vector<Named> members;
  graph.for_each_entry(contents.root, [&](Value key, Value value) {
    members.push_back({std::string(graph.text(key)), value});
  });
  return zip_of(members, request, [&](Value value) {
    const Framework origin = graph.origin(value);
    const bool plain = graph.is(value, Kind::tensor) && origin != Framework::torch &&
                       graph.tensor(value).array_call == kAbsent &&
                       is_numpy_dtype(graph.tensor(value).view.dtype);
    return plain ? array_file(graph, value)
                 : pickled_array_file(graph, value,
                                      origin == Framework::none ? contents.framework : origin,
                                      request);
  });
}

// `numpy.load` needs allow_pickle for those, so only a file that had them gets them.
bool has_pickled_values(const Contents& contents, std::string_view format) {
  bool found = false;
  if (!contents.came_from(format)) return found;
  contents.graph.for_each_node(
      [&](Value value) { found = found || contents.graph.origin(value) != Framework::none; });
  return found;
}

std::optional<Format> pickled_npy(const Contents& contents) {
  if (!has_pickled_values(contents, "npy") || contents.graph.is(contents.root, Kind::tensor))
    return std::nullopt;
  Format format = npy_format();
  format.abilities.layouts = {Layout::dense};
  format.abilities.name_problem = nullptr;
  format.write = write_pickled_npy;
  return holding_pickled_values(std::move(format), contents);
}

std::optional<Format> pickled_npz(const Contents& contents) {
  const Graph& graph = contents.graph;
  bool named = has_pickled_values(contents, "npz") && graph.is(contents.root, Kind::dict);
  graph.for_each_entry(contents.root,
                       [&](Value key, Value) { named = named && graph.is(key, Kind::string); });
  if (!named) return std::nullopt;
  Format format = npz_format();
  format.write = write_pickled_npz;
  return holding_pickled_values(std::move(format), contents);
}

std::string_view member_name_problem(std::string_view name) {
  if (name.size() > 65000) return "it is too long for a zip file";
  if (name.find('\0') != std::string_view::npos) return "it holds a NUL character";
  return is_utf8(name) ? "" : "it is not UTF-8";
}

Abilities array_abilities(Structure structure) {
  return {.structure = structure,
          .dtypes = numpy_dtypes(),
          .layouts = {Layout::dense, Layout::numpy_raw},
          .name_problem = member_name_problem};
}

}  // namespace

Format npz_format() {
  return {.name = "npz",
          .description = "NumPy's zip of arrays",
          .suffixes = {".npz"},
          .framework = Framework::numpy,
          .abilities = array_abilities(Structure::flat_tensors),
          .probe = probe_npz,
          .read = read_npz,
          .wider_variant = pickled_npz,
          .write = write_npz};
}

Format npy_format() {
  return {.name = "npy",
          .description = "one NumPy array",
          .suffixes = {".npy"},
          .framework = Framework::numpy,
          .abilities = array_abilities(Structure::one_tensor),
          .probe = probe_npy,
          .read = read_npy,
          .wider_variant = pickled_npy,
          .write = write_npy};
}

}  // namespace ckpt
