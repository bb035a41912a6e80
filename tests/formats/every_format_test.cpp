// One suite for all formats: every writer against every reader.
#include <cmath>

#include "base/error.h"
#include "formats/common/annotations.h"
#include "formats/common/capability_check.h"
#include "formats/registry.h"
#include "model/names.h"
#include "sources/generated.h"
#include "support/helpers.h"
#include "support/property.h"

namespace ckpt::test {
namespace {

class RandomGraph {
 public:
  /// `richness` bounds what goes in, so that the poorer formats get their share of graphs.
  RandomGraph(Graph& graph, Structure richness) : graph_(graph), richness_(richness) {}

  Value container(int depth) {
    const Kind kind =
        depth == 0 ? Kind::dict : pick_from(std::vector{Kind::dict, Kind::list, Kind::tuple});
    const Value result = graph_.add_container(
        kind, {}, kind == Kind::dict && pick(0, 1) == 1 ? Flavor::ordered : Flavor::plain);
    if (kind != Kind::tuple) enclosing_.push_back(result);
    const std::int64_t count = pick(richness_ == Structure::flat_tensors || depth == 0 ? 1 : 0, 4);
    for (std::int64_t i = 0; i < count; ++i) {
      if (kind == Kind::dict) graph_.append(result, key(i));
      graph_.append(result, value(depth + 1));
    }
    if (kind != Kind::tuple) enclosing_.pop_back();
    return result;
  }

 private:
  Value key(std::int64_t position) {
    if (pick(0, 3) == 0) return graph_.add_integer(position);
    return graph_.add_string(
        pick_from(std::vector<std::string>{"w", "a.b", "权 重", "\"\n", std::string(40, 'k')}) +
        std::to_string(position));
  }

  Value value(int depth) {
    const std::int64_t choice = pick(0, richness_ == Structure::flat_tensors   ? 3
                                        : richness_ == Structure::plain_values ? 6
                                                                               : 7);
    if (choice == 0 || (choice == 3 && depth >= 3) || (choice == 2 && made_.empty()))
      return made_.emplace_back(tensor());
    if (choice == 1) return tensor();
    if (choice == 2) return pick_from(made_);
    if (choice == 3) return container(depth);
    return choice == 7 ? pick_from(enclosing_) : plain();
  }

  Value tensor() {
    static const std::vector<DType> common = {DType::boolean, DType::int8,    DType::int64,
                                              DType::float16, DType::float32, DType::float64};
    const DType dtype = pick(0, 19) == 0 ? pick_from(all_dtypes()) : pick_from(common);
    Shape shape(static_cast<std::size_t>(pick(0, 3)));
    for (std::int64_t& dimension : shape) dimension = pick_from(Shape{1, 2, 3, 17, 0});
    Tensor view = random_tensor(dtype, shape, graph_.size(), "");
    if (shape.size() >= 2 && bit_width(dtype) >= 8 && pick(0, 2) == 0) view = transposed(view);
    return graph_.add_tensor(
        {.view = view,
         .parameter = pick(0, 3) == 0,
         .annotations = pick(0, 1) == 1 ? AnnotationList{&kKeepStrides} : AnnotationList{}});
  }

  Value plain() {
    switch (pick(0, 7)) {
      case 0: return graph_.add_none();
      case 1: return graph_.add_bool(pick(0, 1) == 1);
      case 2:
        return graph_.add_integer(
            pick_from(Shape{0, -1, 255, 256, 1L << 31, INT64_MIN, INT64_MAX}));
      case 3: return graph_.add_unsigned(UINT64_MAX);
      case 4:
        return graph_.add_real(
            pick_from(std::vector<double>{0.1, -0.0, 3, 1e300, 5e-324, NAN, -HUGE_VAL}));
      case 5:
        return graph_.add_string(pick_from(
            std::vector<std::string>{"", "é\\\x01", "\xED\xA0\x80", std::string(700, 'x')}));
      case 6:
        return graph_.add_bytes(
            std::string(pick_from(std::vector<std::size_t>{0, 3, 700}), '\xC3'));
      default:
        return graph_.add_container(Kind::set,
                                    std::vector{graph_.add_integer(1), graph_.add_string("s")});
    }
  }

  Graph& graph_;
  Structure richness_;
  std::vector<Value> made_;
  std::vector<Value> enclosing_;
};

// Those that need more than the values have tests of their own.
std::vector<const Format*> general_formats() {
  std::vector<const Format*> formats;
  for (const Format& format : all_formats()) {
    if (format.write != nullptr && !format.needs_more_than_values) formats.push_back(&format);
  }
  return formats;
}

// tests/remote/test_formats.py runs this suite again, with a real server.
std::vector<Store> stores() {
  if (!s3_test_folder().empty()) return {Store::s3};
  return {Store::local, Store::memory};
}

// Unset if the format says that it cannot hold the checkpoint; then it must write nothing.
std::optional<Checkpoint> through(const Checkpoint& source, const Format& format,
                                  const std::string& stem, std::optional<int> protocol = {}) {
  const std::string path = stem + std::string(format.suffixes.empty() ? "" : format.suffixes[0]);
  SaveOptions options = to_format(format.name);
  if (format.protocols.size() > 1) options.protocol = protocol;
  if (format.takes(Option::ranks)) options.ranks = 3;
  const std::string outcome = error_from([&] { save(source, path, options); });
  if (!find_obstacles(contents_of(source), format).empty() ||
      outcome.find("without tensors") != std::string::npos) {
    require(outcome.starts_with("unsupported") && resolve(path).type() == PathType::missing,
            outcome);
    return std::nullopt;
  }
  require(outcome == "no error", outcome);
  Checkpoint result = open(path);
  require(result.format() == format.name,
          fmt::format("{} reads back as {}", format.name, result.format()));
  return result;
}

}  // namespace

TEST_CASE("Random value graphs survive any two formats or are refused", "[every-format]") {
  const Store store = GENERATE(from_range(stores()));
  const std::vector<const Format*> formats = general_formats();
  int completed = 0;
  const int runs = store == Store::s3 ? 45 : 1500;
  check_property(runs, [&] {
    Checkpoint source;
    Contents& contents = contents_of(source);
    contents.root = RandomGraph(contents.graph, pick_from(std::vector{Structure::flat_tensors,
                                                                      Structure::plain_values,
                                                                      Structure::python_objects}))
                        .container(0);
    const Scratch scratch(store);
    std::optional<Checkpoint> current = source;
    bool flattened = false;
    for (const auto* stem : {"first", "second"}) {
      const Format& format = *pick_from(formats);
      current = through(*current, format, scratch / stem, static_cast<int>(pick(2, 4)));
      if (!current) return;
      std::vector<Finding> findings = verify(source, *current).findings;
      // A format that has only names turns integer keys into text, and says so.
      if (flattened)
        std::erase_if(findings, [](const Finding& each) { return each.name.ends_with("#key"); });
      flattened =
          format.abilities.structure < Structure::plain_values || format.abilities.rebuilds_dicts;
      const std::string found = kinds_in(findings);
      require(found.empty(),
              fmt::format("after {}: {} in {}", format.name, found, json_of(source)));
    }
    ++completed;
  });
  CHECK(completed > runs / 3);
}

TEST_CASE("Every reader feeds every writer", "[every-format]") {
  const Store store = GENERATE(from_range(stores()));
  const Checkpoint source = checkpoint_of(R"({"tensor": "float32:30x7"})");
  for (const Format* first : general_formats()) {
    const Scratch scratch(store);
    const Checkpoint middle = through(source, *first, scratch / "first").value();
    for (const Format* second : general_formats()) {
      // A real server takes its time, so there each format feeds just a file and a folder.
      if (store == Store::s3 && second->name != "torch" && second->name != "oneflow-dir") continue;
      INFO(first->name << " to " << second->name);
      CHECK(differences(source, through(middle, *second, scratch / second->name).value()).empty());
    }
  }
}

TEST_CASE("Every format holds every dtype that it lists", "[every-format]") {
  const Store store = GENERATE(from_range(stores()));
  for (const Format* format : general_formats()) {
    const Scratch scratch(store);
    for (const DType dtype : format->abilities.dtypes) {
      if (family(dtype) == Family::quantized) continue;
      // A real server takes its time, and dtypes are all the same to it.
      if (store == Store::s3 && dtype != DType::boolean && dtype != DType::bfloat16) continue;
      INFO(format->name << " " << to_string(dtype));
      Checkpoint source;
      source.add("tensor", random_tensor(dtype, {4, 3}, 0, ""));
      CHECK(differences(source, through(source, *format, scratch / to_string(dtype)).value())
                .empty());
    }
  }
}

TEST_CASE("Formats that can share keep ties and the others keep both names", "[every-format]") {
  const Store store = GENERATE(from_range(stores()));
  Checkpoint source;
  const Tensor shared = random_tensor(DType::float32, {100}, 0, "");
  source.add("a", shared);
  source.add("b", shared);
  for (const Format* format : general_formats()) {
    const Scratch scratch(store);
    const auto result = through(source, *format, scratch / "tied");
    if (!result) continue;
    INFO(format->name);
    CHECK(differences(source, *result).empty());
    CHECK((view_key(result->tensor("a")) == view_key(result->tensor("b"))) ==
          format->abilities.shares_ties);
  }
}

}  // namespace ckpt::test
