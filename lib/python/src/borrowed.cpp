#include "borrowed.h"

#include <optional>
#include <unordered_map>

#include "names.h"

namespace ckpt::python {
namespace {

constexpr int kDeepest = 500;

Tree integer_from(nb::handle value) {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow == 0) return {number};
  return {Tree::BigInteger{utf8_of(checked(PyNumber_ToBase(value.ptr(), 10)))}};
}

// Of a subclass too.
std::optional<Tree> scalar_from(nb::handle value) {
  PyObject* object = value.ptr();
  if (value.is_none()) return Tree{};
  if (PyBool_Check(object)) return Tree{object == Py_True};
  if (PyLong_Check(object)) return integer_from(value);
  if (PyFloat_Check(object)) return Tree{PyFloat_AsDouble(object)};
  if (PyUnicode_Check(object)) return Tree{utf8_of(value)};
  if (!PyBytes_Check(object)) return std::nullopt;
  const auto bytes = nb::borrow<nb::bytes>(value);
  return Tree{Tree::Bytes{{bytes.c_str(), bytes.size()}}};
}

bool has_builtin_type(nb::handle value) {
  PyObject* object = value.ptr();
  return value.is_none() || PyBool_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) ||
         PyDict_CheckExact(object) || PyList_CheckExact(object) || PyTuple_CheckExact(object) ||
         PySet_CheckExact(object);
}

class TreeFromPython {
 public:
  TreeFromPython(nb::handle adapt, TensorMemory& memory) : adapt_(adapt), memory_(memory) {}

  Tree convert_top(nb::handle value) {
    return path_.naming_failures([&] { return convert(value, {}); });
  }

 private:
  struct Place {
    nb::handle within = Py_None;
    int depth = 0;
    bool hashed = false;  ///< In a key, or a member of a set.

    Place deeper() const { return {within, depth + 1, hashed}; }
    Place in_key() const { return {within, depth, true}; }
  };

  struct Met {
    nb::object value;  // So that no other gets its address.
    std::uint32_t id;
    bool finished = false;
    bool simplified = false;  ///< A subclass in it became its base type.
  };

  // Outside objects, a subclass of a builtin type is saved as that type, and so loads anywhere.
  Tree convert(nb::handle value, Place place, bool may_recur = false) {
    if (place.within.is_none() || has_builtin_type(value)) {
      if (auto scalar = scalar_from(value)) {
        if (!has_builtin_type(value)) ++simplified_;
        return std::move(*scalar);
      }
    }
    if (place.depth > kDeepest)
      throw Error(ErrorKind::limit, "values are nested more than 500 levels deep");
    const auto known = met_.find(value.ptr());
    if (known != met_.end() && known->second.simplified && !place.within.is_none()) {
      met_.erase(known);
    } else if (known != met_.end()) {
      if (!known->second.finished && place.within.is_none() && !may_recur)
        throw Error(ErrorKind::limit, "this refers back to a container that it is in");
      ++parts_with_identity_;
      if (known->second.simplified) ++simplified_;
      return {Tree::None{}, known->second.id};
    }
    const nb::object adapted =
        has_builtin_type(value) ? nb::borrow(value)
                                : adapt_(value, place.within, place.hashed, to_str(path_.name()));
    if (auto scalar = scalar_from(adapted)) return std::move(*scalar);
    if (adapted.type().is(again_type_)) return convert(adapted.attr("value"), place.deeper(), true);

    Met& met = met_.emplace(value.ptr(), Met{nb::borrow(value), ++last_id_}).first->second;
    const std::uint64_t before = parts_with_identity_;
    const std::uint64_t simplified_before = simplified_;
    if (adapted.is(value) && !has_builtin_type(value) && !value.type().is(ordered_dict_))
      ++simplified_;
    Tree tree = convert_adapted(adapted, place.deeper());
    // A container of scalars alone is copied to each of its places, since a checkpoint may have
    // only so many more names than values.
    const bool copied = place.within.is_none() && parts_with_identity_ == before &&
                        !std::holds_alternative<Tree::Array>(tree.value) &&
                        !std::holds_alternative<Tree::Object>(tree.value);
    ++parts_with_identity_;
    if (copied) {
      met_.erase(value.ptr());
    } else {
      met.finished = true;
      met.simplified = simplified_ != simplified_before;
      tree.id = met.id;
    }
    return tree;
  }

  Tree convert_adapted(nb::handle value, Place place) {
    PyObject* object = value.ptr();
    if (PyDict_Check(object)) return {convert_dict(value, place)};
    if (PyList_Check(object)) return {Tree::List{convert_items(value, place)}};
    if (PyTuple_Check(object)) return {Tree::Tuple{convert_items(value, place)}};
    if (PyAnySet_Check(object)) return {Tree::Set{convert_items(value, place.in_key())}};
    Tree tree = value.type().is(call_type_) ? Tree{convert_call(value, place)}
                                            : Tree{convert_memory(value, place)};
    // Last, since the parts of an object have a say in it.
    tree.origin = nb::cast<Tree::Origin>(value.attr("origin"));
    return tree;
  }

  std::vector<Tree> convert_items(nb::handle value, Place place) {
    std::vector<Tree> items;
    if (has_builtin_type(value)) items.reserve(nb::len(value));
    for (const nb::handle item : value)
      items.push_back(path_.below({}, items.size(), [&] { return convert(item, place); }));
    return items;
  }

  Tree::Dict convert_dict(nb::handle value, Place place) {
    Tree::Dict dict;
    dict.ordered = nb::isinstance(value, ordered_dict_);
    // Through the class, since a dict whose keys are its attributes may have one named "items".
    for (const nb::handle entry : value.type().attr("items")(value)) {
      const nb::object key = entry[0];
      dict.values.push_back(path_.below(key, dict.keys.size(), [&] {
        dict.keys.push_back(convert(key, place.in_key()));
        return convert(entry[1], place);
      }));
    }
    if (dict.ordered && nb::hasattr(value, "_metadata"))
      dict.metadata.push_back(convert(value.attr("_metadata"), place));
    return dict;
  }

  Tree::Object convert_call(nb::handle call, Place place) {
    if (nb::cast<bool>(call.attr("is_object"))) place = {call, place.depth};
    Tree::Object object{.class_name = utf8_of(call.attr("class_name")),
                        .members = {},
                        .making = nb::cast<Tree::Making>(call.attr("making"))};
    const nb::object parts = call.attr("parts");
    for (const nb::handle part : parts) object.parts.push_back(convert(part, place));
    return object;
  }

  Tree::Array convert_memory(nb::handle memory, Place place) {
    const auto flag = [&](const char* name) { return nb::cast<bool>(memory.attr(name)); };
    Tree::Array array{.tensor = memory_.borrow(memory),
                      .parameter = flag("parameter"),
                      .internal_name = utf8_of(memory.attr("internal_name")),
                      .frozen = !flag("requires_grad"),
                      .requires_grad = flag("requires_grad"),
                      .bare = flag("bare")};
    const auto convert_optional = [&](const char* name, std::vector<Tree>& into) {
      const nb::object part = memory.attr(name);
      if (!part.is_none()) into.push_back(convert(part, {place.within, place.depth}));
    };
    convert_optional("subclass", array.subclass);
    convert_optional("attributes", array.attributes);
    return array;
  }

  nb::handle adapt_;
  TensorMemory& memory_;
  nb::object terms_ = nb::module_::import_("ckpt._terms");
  nb::object call_type_ = terms_.attr("Call");
  nb::object again_type_ = terms_.attr("Again");
  nb::object ordered_dict_ = nb::module_::import_("collections").attr("OrderedDict");
  KeyPath path_;
  std::unordered_map<PyObject*, Met> met_;
  std::uint32_t last_id_ = 0;
  std::uint64_t parts_with_identity_ = 0;
  std::uint64_t simplified_ = 0;
};

}  // namespace

Borrowed::Borrowed(nb::handle value, nb::handle adapt) {
  Tree tree = TreeFromPython(adapt, memory_).convert_top(value);
  memory_.join_overlapping(tree);
  checkpoint_ = from_tree(tree);
}

}  // namespace ckpt::python
