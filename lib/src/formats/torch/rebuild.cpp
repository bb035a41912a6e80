#include "formats/torch/rebuild.h"

#include <map>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "codecs/python_values.h"
#include "formats/common/annotations.h"
#include "formats/torch/containers.h"
#include "model/expect.h"
#include "model/outsized.h"
#include "sources/elementwise.h"

namespace ckpt {
namespace {

using Arguments = std::span<const Value>;

struct Storage {
  StoredBytes bytes;
  DType dtype = DType::uint8;
  std::int64_t offset = 0;
  std::optional<std::int64_t> count = {};  ///< Unset: all of it.
};

class Rebuilder {
 public:
  Rebuilder(Contents& contents, const StorageLookup& lookup)
      : contents_(contents), graph_(contents.graph), lookup_(lookup) {}

  void run() {
    graph_.for_each_node([&](Value value) {
      if (graph_.is(value, Kind::object)) lift(value);
    });
    std::vector<Value> bare_storages;
    graph_.for_each_reachable(contents_.root, [&](Value value) {
      if (storage_id_of(graph_, value) || is_embedded_storage(value))
        bare_storages.push_back(value);
    });
    for (const Value value : bare_storages) graph_.replace(value, whole_storage(storage_of(value)));
    if (!bare_storages.empty()) {
      contents_.warn("bare-storage", "",
                     "storages that belong to no tensor are listed as 1-D tensors, and stay "
                     "storages only in torch's formats");
    }
  }

 private:
  void lift(Value object) {
    const Value callable = graph_.part(object, Part::callable);
    const Arguments arguments = arguments_of(graph_, object);
    Value lifted = kAbsent;
    if (graph_.flavor(object) == Flavor::persistent) {
      lifted = module_class(graph_.items(arguments[0]));
    } else if (graph_.is_symbol(callable, "torch", "Size")) {
      lift_size(graph_, object);
    } else if (graph_.is_symbol(callable, "torch.nn.parameter", "Parameter")) {
      const Arguments state = graph_.items(graph_.part(object, Part::state));
      if (!arguments.empty())
        lifted = parameter(arguments[0], state.size() >= 3 ? state[state.size() - 3] : kAbsent);
    } else if (graph_.is(callable, Kind::symbol)) {
      lifted = call(callable, graph_.part(object, Part::arguments));
    }
    if (lifted != kAbsent) graph_.replace(object, lifted);
  }

  // The legacy stream wraps a module's class with its source code.
  Value module_class(Arguments id) const {
    return id.size() >= 2 && graph_.is_string(id[0], "module") && graph_.is(id[1], Kind::symbol)
               ? id[1]
               : kAbsent;
  }

  Value call(Value function, Value tuple) {
    const std::string_view module = graph_.symbol_module(function);
    const std::string_view name = graph_.symbol_name(function);
    const auto take = [&](std::size_t count) {
      return expect_sequence(graph_, tuple, "a tensor's arguments", count);
    };
    if (module == "torch.jit._pickle" && (name.starts_with("build_") || name == "restore_type_tag"))
      return take(1)[0];
    if ((module == "torch._tensor" || module == "torch.tensor") &&
        name.starts_with("_rebuild_from_type")) {
      return subclass(take(4));
    }
    return rebuild(function, tuple);
  }

  Value rebuild(Value function, Value tuple) {
    if (!graph_.is(function, Kind::symbol) || graph_.symbol_module(function) != "torch._utils")
      return kAbsent;
    const std::string_view name = graph_.symbol_name(function);
    const auto take = [&](std::size_t count) {
      return expect_sequence(graph_, tuple, "a tensor's arguments", count);
    };
    const auto without_storage = [&](Layout layout, DType dtype, Shape shape) {
      Shape strides = c_strides(shape);
      return graph_.add_tensor({.view = {dtype, std::move(shape), std::move(strides), 0, nullptr},
                                .layout = layout,
                                .details = graph_.add_object(Flavor::reduce, function, tuple)});
    };
    if (name == "_rebuild_tensor") return dense(take(4), std::nullopt, 4);
    if (name == "_rebuild_tensor_v2") return dense(take(6), std::nullopt, 6);
    if (name == "_rebuild_tensor_v3") return dense(take(7), dtype_from(take(7)[6]), 7);
    if (name == "_rebuild_qtensor") return quantized(take(5));
    if (name == "_rebuild_parameter") return parameter(take(2)[0], take(2)[1]);
    if (name == "_rebuild_parameter_with_state")
      return with_attributes(parameter(take(4)[0], take(4)[1]), take(4)[3]);
    if (name.starts_with("_rebuild_device_tensor_from_") || name == "_rebuild_xla_tensor")
      return from_device(take(4));
    if (name == "_rebuild_meta_tensor_no_storage") {
      return without_storage(Layout::meta, dtype_from(take(2)[0]),
                             expect_shape(graph_, take(2)[1], "a tensor's shape"));
    }
    if (name == "_rebuild_sparse_tensor") {
      // (indices, values, size, ...) or (compressed indices, plain indices, values, size)
      const Arguments parts = expect_sequence(graph_, take(2)[1], "a sparse tensor's parts", 3);
      const std::size_t values = parts.size() > 3 && graph_.is(parts[2], Kind::tensor) ? 2 : 1;
      return without_storage(Layout::sparse, view_of(parts[values]).dtype,
                             expect_shape(graph_, parts[values + 1], "a tensor's shape"));
    }
    if (name == "_rebuild_nested_tensor") {
      const Tensor& buffer = view_of(take(4)[0]);
      return without_storage(Layout::nested, buffer.dtype, buffer.shape);
    }
    return kAbsent;
  }

  const Tensor& view_of(Value tensor) const {
    if (!graph_.is(tensor, Kind::tensor)) fail_damaged("a part of a tensor is not itself a tensor");
    return graph_.tensor(tensor).view;
  }

  DType dtype_from(Value symbol) const {
    if (!graph_.is(symbol, Kind::symbol)) fail_damaged("a tensor's dtype is not a dtype");
    if (const auto dtype = dtype_named(graph_.symbol_name(symbol))) return *dtype;
    fail_unsupported("the dtype {} is not supported", quote(graph_.dotted_name(symbol)));
  }

  bool is_embedded_storage(Value value) const {
    return is_call(graph_, value, "torch.storage", "_load_from_bytes") &&
           arguments_of(graph_, value).size() == 1;
  }

  Storage storage_of(Value value) {
    if (is_embedded_storage(value)) {
      auto [known, is_new] = embedded_.try_emplace(value);
      if (is_new) {
        const Tensor whole =
            read_embedded_storage(payload_of(graph_, arguments_of(graph_, value)[0]), contents_);
        known->second = {{whole.storage}, whole.dtype};
      }
      return known->second;
    }
    const auto id = storage_id_of(graph_, value);
    if (!id) fail_damaged("a tensor refers to something that is not a storage");
    Storage storage{lookup_(*id), id->dtype};
    if (storage.bytes.data->size() != id->bytes) {
      fail_damaged("storage {} has {} bytes where the pickle says {}", quote(id->key),
                   storage.bytes.data->size(), id->bytes);
    }
    if (id->window != kAbsent) {
      const Arguments window = expect_sequence(graph_, id->window, "a storage view", 3);
      storage.offset = expect_integer(graph_, window[1], "its offset");
      storage.count = expect_integer(graph_, window[2], "its size");
    }
    return storage;
  }

  // One source for each way of reading a storage, so that tied tensors stay tied.
  SourcePtr values_of(const StoredBytes& bytes, DType dtype, bool conjugate, bool negate) {
    if (!bytes.big_endian && !conjugate && !negate) return bytes.data;
    SourcePtr& values = derived_[{bytes.data.get(), dtype, conjugate, negate}];
    if (!values) {
      values = bytes.big_endian ? byte_swapped(bytes.data, dtype) : bytes.data;
      if (conjugate || negate) values = with_signs_applied(values, dtype, conjugate, negate);
    }
    return values;
  }

  Value whole_storage(const Storage& storage) {
    const auto count =
        static_cast<std::int64_t>(storage.bytes.data->size() / item_size(storage.dtype));
    Tensor view{storage.dtype,
                {storage.count.value_or(count)},
                {1},
                storage.offset,
                values_of(storage.bytes, storage.dtype, false, false)};
    check_view(view);
    TensorNode node{.view = std::move(view), .annotations = {&kBareStorage}};
    node.annotations.set(kKeepStrides, !storage.count);
    return graph_.add_tensor(std::move(node));
  }

  bool is_true(Value flag) const {
    return graph_.is(flag, Kind::boolean) && graph_.integer(flag) != 0;
  }

  // (storage, offset, size, stride, requires_grad, ...), and after `fixed` of them, the lazy signs.
  Value dense(Arguments arguments, std::optional<DType> own_dtype, std::size_t fixed) {
    const Storage storage = storage_of(arguments[0]);
    const Value signs = arguments.size() > fixed ? arguments[fixed] : kAbsent;
    Tensor view{own_dtype.value_or(storage.dtype),
                expect_shape(graph_, arguments[2], "a tensor's shape"),
                expect_shape(graph_, arguments[3], "a tensor's strides"), 0, nullptr};
    if (__builtin_add_overflow(storage.offset,
                               expect_integer(graph_, arguments[1], "a tensor's offset"),
                               &view.offset)) {
      fail_damaged("a tensor's offset is impossibly large");
    }
    view.storage = values_of(storage.bytes, view.dtype, is_true(graph_.find(signs, "conj")),
                             is_true(graph_.find(signs, "neg")));
    check_view(view);
    const bool outsized = is_outsized(view);
    return graph_.add_tensor({.view = std::move(view),
                              .requires_grad = arguments.size() > 4 && is_true(arguments[4]),
                              .outsized = outsized,
                              .annotations = {&kKeepStrides}});
  }

  Value quantized(Arguments arguments) {
    const Value tensor = dense(arguments.first(4), std::nullopt, 4);
    expect_sequence(graph_, arguments[4], "a tensor's quantization", 3);
    graph_.tensor(tensor).layout = Layout::quantized;
    graph_.tensor(tensor).details = arguments[4];
    return tensor;
  }

  Value parameter(Value data, Value requires_grad) {
    if (!graph_.is(data, Kind::tensor)) return kAbsent;
    const Value tensor = graph_.add_copy(data);
    graph_.tensor(tensor).parameter = true;
    graph_.tensor(tensor).requires_grad = requires_grad == kAbsent || is_true(requires_grad);
    return tensor;
  }

  Value with_attributes(Value tensor, Value state) {
    const bool is_empty = graph_.is(state, Kind::none) ||
                          (graph_.is(state, Kind::dict) && graph_.items(state).empty());
    if (tensor != kAbsent && !is_empty) graph_.tensor(tensor).attributes = state;
    return tensor;
  }

  // (function, class, arguments, state)
  Value subclass(Arguments arguments) {
    const Value tensor = with_attributes(rebuild(arguments[0], arguments[2]), arguments[3]);
    if (tensor != kAbsent && !graph_.is_symbol(arguments[1], "torch", "Tensor"))
      graph_.tensor(tensor).subclass = arguments[1];
    return tensor;
  }

  // (data on the CPU, dtype, device, requires_grad); NumPy has no bfloat16, so the data may be
  // wider.
  Value from_device(Arguments arguments) {
    const Tensor& data = view_of(arguments[0]);
    const DType dtype = dtype_from(arguments[1]);
    if (!data.storage || (dtype != data.dtype &&
                          (family(dtype) != Family::floating || data.dtype != DType::float32))) {
      fail_damaged("a {} tensor holds {} data", to_string(dtype), to_string(data.dtype));
    }
    return graph_.add_tensor({.view = cast_tensor(data, dtype, {}),
                              .requires_grad = is_true(arguments[3]),
                              .outsized = graph_.tensor(arguments[0]).outsized});
  }

  Contents& contents_;
  Graph& graph_;
  const StorageLookup& lookup_;
  std::map<Value, Storage> embedded_;
  std::map<std::tuple<const Source*, DType, bool, bool>, SourcePtr> derived_;
};

}  // namespace

void lift_torch_values(Contents& contents, const StorageLookup& lookup) {
  Rebuilder(contents, lookup).run();
}

}  // namespace ckpt
