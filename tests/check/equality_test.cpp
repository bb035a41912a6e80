#include <random>

#include "ckpt/tree.h"
#include "support/helpers.h"
#include "support/property.h"

namespace ckpt::test {
namespace {

/// Makes the checkpoint of a seed. It differs in the `changed`-th of its things, if there is one.
class Maker {
 public:
  Maker(std::int64_t seed, std::int64_t changed)
      : random_(static_cast<unsigned>(seed)), changed_(changed) {}

  Checkpoint make() {
    Tree top = dict(3);
    top.origin = Tree::Origin::python;
    return from_tree(top);
  }

  std::int64_t things() const { return things_; }

 private:
  unsigned below(unsigned end) { return static_cast<unsigned>(random_() % end); }

  template <class T>
  T either(T usual, T other) {
    return things_++ == changed_ ? std::move(other) : std::move(usual);
  }

  static Tree text(std::string word) { return {std::move(word)}; }
  static Tree number(std::int64_t value) { return {value}; }
  static Tree pair(std::int64_t a, std::int64_t b) { return {Tree::Tuple{{number(a), number(b)}}}; }

  static Tree symbol(const std::string& name) {
    return {Tree::Object{.class_name = name,
                         .members = {},
                         .making = Tree::Making::name,
                         .parts = {text("models"), text(name)}},
            0, Tree::Origin::python};
  }

  Tree scalar() {
    switch (below(6)) {
      case 0: return either(number(1), number(2));
      case 1: return either(number(1), Tree{1.0});
      case 2: return either(Tree{0.0}, Tree{-0.0});
      case 3: return either(Tree{false}, Tree{Tree::None{}});
      case 4: return either(text("ab"), Tree{Tree::Bytes{"ab"}});
      default: return {Tree::Set{{number(1), either(number(2), number(3))}}};
    }
  }

  Tree key(unsigned kind) {
    switch (kind % 5) {
      case 0: return either(text("w"), text("v"));
      case 1: return either(number(7), text("7"));
      case 2: return either(pair(0, 1), pair(1, 0));
      case 3: return either(Tree{0.5}, Tree{0.75});
      default: return either(Tree{true}, Tree{false});
    }
  }

  Tree tensor(int depth) {
    std::vector<std::int32_t> bits = {1, 2, 3};
    const unsigned element = below(3);
    bits[element] ^= either(0, 1 << below(31));
    const DType dtype = either(DType::float32, DType::int32);
    Tree::Array array{tensor_of(dtype, either<Shape>({3, 1}, {1, 3}), bits)};
    if (depth > 0 && below(3) == 0) {
      array.subclass = {symbol(either<std::string>("Tagged", "Marked"))};
      const Tree name = either(text("scale"), text("shift"));
      array.attributes = {{Tree::Dict{{name}, {value(depth - 1)}}}};
    }
    return {std::move(array)};
  }

  Tree dict(int depth) {
    Tree::Dict entries;
    const unsigned first = below(5);
    for (unsigned i = 0, count = 1 + below(4); i < count; ++i) {
      entries.keys.push_back(key(first + i));
      entries.values.push_back(value(depth - 1));
    }
    return {std::move(entries)};
  }

  Tree list(int depth) {
    Tree::List items{{value(depth - 1), value(depth - 1)}};
    if (either(false, true)) items.items.push_back(number(0));
    return {std::move(items)};
  }

  Tree object(int depth) {
    const Tree callable = symbol(either<std::string>("Sigmoid", "Tanh"));
    const Tree state{Tree::Dict{{text("member")}, {value(depth - 1)}}};
    return {Tree::Object{.class_name = "",
                         .members = {},
                         .making = Tree::Making::new_object,
                         .parts = {callable, {Tree::Tuple{}}, {}, state, {}, {}}},
            0, Tree::Origin::python};
  }

  Tree value(int depth) {
    switch (below(depth > 0 ? 5 : 2)) {
      case 0: return scalar();
      case 1: return tensor(depth);
      case 2: return dict(depth);
      case 3: return list(depth);
      default: return object(depth);
    }
  }

  std::mt19937 random_;
  std::int64_t changed_;
  std::int64_t things_ = 0;
};

}  // namespace

TEST_CASE("Any one change to a random checkpoint is seen in its file and by its manifest") {
  const Scratch scratch;
  SaveOptions options = to_format("torch");
  options.force = true;
  check_property(300, [&] {
    const std::int64_t seed = pick(0, 1'000'000);
    Maker usual(seed, -1);
    const Checkpoint expected = usual.make();
    save(Maker(seed, pick(0, usual.things() - 1)).make(), scratch / "changed", options);
    SaveOptions with_manifest = options;
    with_manifest.manifest = scratch / "manifest.json";
    save(expected, scratch / "same", with_manifest);

    require(differences(expected, open(scratch / "same")).empty(), "a copy differs");
    const Checkpoint changed = open(scratch / "changed");
    require(!differences(expected, changed).empty(), "the change was not seen");
    require(!differences(changed, expected).empty(), "the change was not seen the other way");
    VerifyOptions check;
    check.manifest = with_manifest.manifest;
    require(verify(open(scratch / "same"), check).findings.empty(), "the manifest does not fit");
    const VerifyReport report = verify(changed, check);
    require(!report.findings.empty() || !report.warnings.empty(), "the manifest missed it");
  });
}

}  // namespace ckpt::test
