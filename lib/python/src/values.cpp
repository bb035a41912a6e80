#include "values.h"

#include <unordered_map>

#include "names.h"

namespace ckpt::python {
namespace {

class PythonFromTree {
 public:
  explicit PythonFromTree(nb::handle maker) : maker_(maker) {}

  nb::object convert_top(const Tree& tree) {
    return path_.naming_failures([&] { return convert(tree, false); });
  }

 private:
  struct Place {
    Tree::Origin origin;
    bool hashed;  ///< In a key, or a member of a set.
  };

  struct Shared {
    nb::object value;  ///< Null until it is finished.
    std::vector<nb::object> references;
  };

  nb::object convert(const Tree& tree, bool hashed) {
    const auto make_value = [&] {
      return std::visit(
          [&](const auto& value) {
            return make(value, {tree.origin, hashed});
          },
          tree.value);
    };
    if (tree.id == 0) return make_value();
    const auto [known, is_new] = shared_.try_emplace(tree.id);
    Shared& shared = known->second;
    if (is_new) {
      shared.value = make_value();
      for (const nb::object& reference : shared.references)
        reference.attr("_target") = shared.value;
    }
    return shared.value.is_valid() ? shared.value
                                   : shared.references.emplace_back(maker_.attr("reference")());
  }

  static nb::object make(Tree::None /*none*/, Place /*place*/) { return nb::none(); }
  static nb::object make(bool flag, Place /*place*/) { return nb::bool_(flag); }
  static nb::object make(std::int64_t number, Place /*place*/) { return nb::int_(number); }
  static nb::object make(double number, Place /*place*/) { return nb::float_(number); }
  static nb::object make(const std::string& text, Place /*place*/) { return to_str(text); }
  static nb::object make(const Tree::BigInteger& number, Place /*place*/) {
    return checked(PyLong_FromString(number.decimal.c_str(), nullptr, 10));
  }
  static nb::object make(const Tree::Bytes& bytes, Place /*place*/) {
    return nb::bytes(bytes.data.data(), bytes.data.size());
  }
  nb::object make(const Tree::List& list, Place /*place*/) { return list_of(list.items, false); }
  nb::object make(const Tree::Tuple& tuple, Place place) {
    return nb::tuple(list_of(tuple.items, place.hashed));
  }

  // ckpt 0.1 wrote the frozen sets among keys as sets.
  nb::object make(const Tree::Set& set, Place place) {
    const nb::list members = list_of(set.items, true);
    return checked(place.hashed ? PyFrozenSet_New(members.ptr()) : PySet_New(members.ptr()));
  }

  nb::object make(const Tree::Array& array, Place place) {
    // An attribute is no reason to refuse the tensor that has it.
    if (open_tensors_ > 0 && !array.unreadable.empty())
      return maker_.attr("left_out")(to_str(path_.name()));
    ++open_tensors_;
    const auto optional = [&](const std::vector<Tree>& part) {
      return part.empty() ? nb::none() : convert(part[0], false);
    };
    const nb::object subclass = optional(array.subclass);
    const nb::object attributes = optional(array.attributes);
    --open_tensors_;
    return maker_.attr("tensor")(nb::cast(array, nb::rv_policy::copy), place.origin, subclass,
                                 attributes, to_str(path_.name()));
  }

  nb::object make(const Tree::Object& object, Place place) {
    nb::list parts;
    for (const Tree& part : object.parts) parts.append(convert(part, false));
    return maker_.attr("foreign")(to_str(object.class_name), object.making, parts, place.origin);
  }

  nb::object make(const Tree::Dict& dict, Place /*place*/) {
    const bool ordered = dict.ordered || !dict.metadata.empty();
    nb::object result =
        ordered ? nb::module_::import_("collections").attr("OrderedDict")() : nb::dict();
    for (std::size_t i = 0; i < dict.keys.size(); ++i) {
      const nb::object key = convert(dict.keys[i], true);
      result[key] = path_.below(key, i, [&] { return convert(dict.values[i], false); });
    }
    for (const Tree& metadata : dict.metadata) result.attr("_metadata") = convert(metadata, false);
    return result;
  }

  nb::list list_of(const std::vector<Tree>& items, bool hashed) {
    nb::list list;
    for (std::size_t i = 0; i < items.size(); ++i)
      list.append(path_.below({}, i, [&] { return convert(items[i], hashed); }));
    return list;
  }

  nb::handle maker_;
  KeyPath path_;
  std::unordered_map<std::uint32_t, Shared> shared_;
  int open_tensors_ = 0;
};

}  // namespace

nb::object to_python(const Tree& tree, nb::handle maker) {
  return PythonFromTree(maker).convert_top(tree);
}

}  // namespace ckpt::python
