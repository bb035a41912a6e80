#include "formats/torch/writing.h"

#include <unordered_map>

#include "base/bytes.h"
#include "base/error.h"
#include "codecs/numpy_types.h"
#include "codecs/pickle_writer.h"
#include "codecs/zip_writer.h"
#include "formats/common/annotations.h"
#include "formats/torch/storage_plan.h"
#include "formats/torch/storages.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

// Such as NumPy's random state, which has to come back as an array.
bool stays_array(const Graph& graph, Value value) {
  const TensorNode& tensor = graph.tensor(value);
  return tensor.has(kBareArray) && is_native_to(graph.origin(value), Framework::torch) &&
         is_numpy_dtype(tensor.view.dtype);
}

bool stays_storage(const TensorNode& tensor) {
  return tensor.has(kBareStorage) && storage_class_of(tensor.view.dtype);
}

std::vector<const TensorNode*> tensors_with_storage(const Graph& graph,
                                                    const std::vector<Value>& values) {
  std::vector<const TensorNode*> tensors;
  for (const Value value : values) {
    if (graph.tensor(value).view.storage && !stays_array(graph, value))
      tensors.push_back(&graph.tensor(value));
  }
  return tensors;
}

// The legacy stream of one storage, which is what `torch.storage._load_from_bytes` takes.
SourcePtr legacy_stream(std::string_view storage_class, std::int64_t count, const SourcePtr& data,
                        const Runtime& runtime) {
  std::string head;
  const auto add_pickle = [&](const std::function<void(PickleStream&)>& write) {
    PickleStream out(2, runtime);
    write(out);
    const PlannedBytes pickle = out.finish();
    std::string bytes(pickle.size(), '\0');
    pickle.read(0, writable_bytes(bytes));
    head += bytes;
  };
  constexpr int kLegacyVersion = 1001;
  add_pickle([](PickleStream& out) { out.big_integer(kLegacyMagic); });
  add_pickle([](PickleStream& out) { out.integer(kLegacyVersion); });
  add_pickle([](PickleStream& out) { out.op(Op::empty_dict); });
  add_pickle([&](PickleStream& out) {
    out.tuple([&] {
      out.string("storage");
      out.symbol("torch", storage_class);
      out.string("0");
      out.string("cpu");
      out.integer(count);
      out.op(Op::none);
    });
    out.op(Op::binpersid);
  });
  add_pickle([](PickleStream& out) {
    out.op(Op::empty_list);
    out.string("0");
    out.op(Op::append);
  });
  append_number(head, count);
  return joined({memory_source(std::move(head)), data});
}

class TorchPickler final : public PickleWriter {
 public:
  enum class Storages { in_records, embedded };

  TorchPickler(const Graph& graph, Value root, Storages where, int protocol, const Runtime& runtime)
      : PickleWriter(graph, root, Framework::torch, protocol, runtime),
        where_(where),
        runtime_(runtime),
        plan_(tensors_with_storage(graph, tensors())) {}

  /// After `dump`: the data of each key, which are numbered by first use.
  const std::vector<SourcePtr>& storages() const { return storages_; }

 private:
  // `weights_only` refuses everything of NumPy's, and a plain number is the same value.
  void write_numpy_scalar(Value number) override {
    where_ == Storages::embedded ? PickleWriter::write_numpy_scalar(number) : write_number(number);
  }

  void write_tensor(Value value) override {
    const TensorNode& tensor = graph().tensor(value);
    if (stays_array(graph(), value)) return write_array(tensor.view);
    if (stays_storage(tensor))
      return write_storage(plan_.placement_of(tensor.view).storage, tensor.view.dtype);
    if (!tensor.parameter) return write_data(tensor, true);
    const bool with_state = tensor.attributes != kAbsent;
    out().call("torch._utils", with_state ? "_rebuild_parameter_with_state" : "_rebuild_parameter",
               [&] {
                 write_data(tensor, false);
                 write_grad_and_hooks(tensor, true);
                 if (with_state) write(tensor.attributes);
               });
  }

  void write_data(const TensorNode& tensor, bool outermost) {
    const bool with_state = outermost && tensor.attributes != kAbsent;
    if (!with_state && tensor.subclass == kAbsent) {
      write_function(tensor);
      write_arguments(tensor, outermost);
      return out().op(Op::reduce);
    }
    out().call("torch._tensor", "_rebuild_from_type_v2", [&] {
      write_function(tensor);
      tensor.subclass != kAbsent ? write(tensor.subclass) : out().symbol("torch", "Tensor");
      write_arguments(tensor, outermost);
      with_state ? write(tensor.attributes) : out().op(Op::empty_dict);
    });
  }

  void write_function(const TensorNode& tensor) {
    if (!tensor.view.storage) return write(graph().part(tensor.details, Part::callable));
    out().symbol("torch._utils", tensor.layout == Layout::quantized    ? "_rebuild_qtensor"
                                 : storage_class_of(tensor.view.dtype) ? "_rebuild_tensor_v2"
                                                                       : "_rebuild_tensor_v3");
  }

  void write_arguments(const TensorNode& tensor, bool outermost) {
    if (!tensor.view.storage) return write(graph().part(tensor.details, Part::arguments));
    const Tensor& view = tensor.view;
    const StoragePlan::Placement& placement = plan_.placement_of(view);
    out().tuple([&] {
      write_storage(placement.storage, view.dtype);
      out().integer(placement.offset);
      out().shape(view.shape);
      out().shape(placement.in_c_order ? c_strides(view.shape) : view.strides);
      if (tensor.layout == Layout::quantized) write(tensor.details);
      write_grad_and_hooks(tensor, outermost);
      if (!storage_class_of(view.dtype)) out().symbol("torch", to_string(view.dtype));
    });
  }

  void write_grad_and_hooks(const TensorNode& tensor, bool outermost) {
    out().boolean(outermost && tensor.requires_grad && is_inexact(tensor.view.dtype));
    out().call("collections", "OrderedDict", [] {});
  }

  void write_storage(std::size_t storage, DType dtype) {
    if (where_ == Storages::in_records) return write_storage_id(storage, dtype);
    // Torch cannot load an untyped storage from there, and takes bytes in its place.
    const DType stored = storage_class_of(dtype) ? dtype : DType::uint8;
    const SourcePtr& data = plan_.storage(storage);
    const auto count = static_cast<std::int64_t>(data->size() / item_size(stored));
    out().shared(fmt::format("storage {}", storage), [&] {
      out().call("torch.storage", "_load_from_bytes", [&] {
        out().bytes(legacy_stream(storage_class_of(stored).value(), count, data, runtime_));
      });
    });
  }

  void write_storage_id(std::size_t storage, DType dtype) {
    const auto [key, is_new] = keys_.try_emplace(storage, keys_.size());
    const std::string key_text = std::to_string(key->second);
    const SourcePtr& data = plan_.storage(storage);
    if (is_new) storages_.push_back(data);
    const auto type = storage_class_of(dtype);
    out().tuple([&] {
      out().string("storage");
      out().symbol(type ? "torch" : "torch.storage", type.value_or("UntypedStorage"));
      out().string(key_text);
      out().string("cpu");
      out().integer(static_cast<std::int64_t>(data->size() / (type ? item_size(dtype) : 1)));
    });
    out().op(Op::binpersid);
  }

  Storages where_;
  const Runtime& runtime_;
  StoragePlan plan_;
  std::unordered_map<std::size_t, std::size_t> keys_;
  std::vector<SourcePtr> storages_;
};

// There is no `.format_version` record: it would promise torch's own layout, to the byte.
ZipWriter torch_records_of(const Graph& graph, Value root, ZipWriter::Place place,
                           const Runtime& runtime) {
  TorchPickler pickler(graph, root, TorchPickler::Storages::in_records, 2, runtime);
  ZipWriter zip(place);
  zip.add("archive/data.pkl", pickler.dump());
  zip.add("archive/byteorder", PlannedBytes("little"));
  for (std::size_t key = 0; key < pickler.storages().size(); ++key) {
    zip.add(fmt::format("archive/data/{}", key), PlannedBytes(pickler.storages()[key]));
  }
  zip.add("archive/version", PlannedBytes("3\n"));
  return zip;
}

}  // namespace

OutputPlan write_torch(const Contents& contents, const WriteRequest& request) {
  if (request.name.ends_with(".safetensors")) {
    fail_usage(
        "torch.load takes any path that ends in .safetensors for that format; choose another name");
  }
  ZipWriter zip = torch_records_of(contents.graph, contents.root, ZipWriter::Place::whole_file,
                                   request.runtime);
  contents.graph.for_each_entry(contents.attachments, [&](Value name, Value bytes) {
    zip.add(fmt::format("archive/{}", contents.graph.text(name)),
            PlannedBytes(contents.graph.tensor(bytes).view.storage));
  });
  return single_file(request, zip.finish());
}

PlannedBytes torch_zip_of(const Graph& graph, Value root, const Runtime& runtime) {
  return torch_records_of(graph, root, ZipWriter::Place::inside_a_file, runtime).finish();
}

bool is_torch_tensor(const Graph& graph, Value value) {
  return graph.is(value, Kind::tensor) && !stays_array(graph, value) &&
         !stays_storage(graph.tensor(value));
}

PlannedBytes pickle_with_torch_tensors(const Graph& graph, Value root,
                                       const WriteRequest& request) {
  return TorchPickler(graph, root, TorchPickler::Storages::embedded, request.protocol(),
                      request.runtime)
      .dump();
}

}  // namespace ckpt
