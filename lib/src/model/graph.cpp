#include "model/graph.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/big_integer.h"
#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"

namespace ckpt {
namespace {

constexpr std::size_t kArenaBlock = 64 * kKiB;
// Between a symbol's module and name. Pickle's own text form cannot hold it in either.
constexpr char kSymbolSeparator = '\n';

constexpr std::size_t kLargeText = 16 * kKiB;

class LargeText final : public Source {
 public:
  explicit LargeText(std::string text) : text_(std::move(text)) {}
  const char* data() const { return text_.data(); }
  std::uint64_t size() const override { return text_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    text_.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
  }

 private:
  std::string text_;
};

bool is_lazy_flavor(Flavor flavor) {
  return flavor == Flavor::lazy || flavor == Flavor::lazy_latin1 || flavor == Flavor::lazy_python2;
}

template <class Visit>
void visit_references(const Graph& graph, Value value, const Visit& visit) {
  const auto visit_present = [&](std::span<const Value> references) {
    for (const Value reference : references) {
      if (reference != kAbsent) visit(reference);
    }
  };
  if (graph.kind(value) == Kind::tensor) {
    const TensorNode& tensor = graph.tensor(value);
    return visit_present(
        std::array{tensor.details, tensor.subclass, tensor.attributes, tensor.array_call});
  }
  visit_present(graph.items(value));
  if (graph.kind(value) != Kind::dict) return;
  const DictExtras extras = graph.extras(value);
  visit_present(std::array{extras.constructor, extras.attributes});
}

std::uint32_t checked_size(std::size_t size) {
  if (size > limits::kValueBytes) {
    fail(ErrorKind::limit, "a value has more than {} items", limits::kValueBytes);
  }
  return static_cast<std::uint32_t>(size);
}

}  // namespace

Graph::Graph() : nodes_(1) {}

Graph::Graph(const Graph& other) : Graph() {
  import(other, kAbsent);
}

bool Graph::has_text(const Node& node) {
  if (node.kind == Kind::string || node.kind == Kind::bytes) return !is_lazy_flavor(node.flavor);
  return node.kind == Kind::symbol || node.flavor == Flavor::big;
}

bool Graph::has_items(const Node& node) {
  return (node.kind >= Kind::list && node.kind <= Kind::dict) || node.kind == Kind::object;
}

void Graph::count_growth(std::size_t bytes) {
  if (bytes > growth_left_)
    fail(ErrorKind::limit, "shared values expand to over {} times the size of their pickle",
         limits::kGrowth);
  growth_left_ -= bytes;
}

void* Graph::allocate(std::size_t bytes) {
  count_growth(bytes);
  bytes = round_up(bytes, alignof(Value));
  if (bytes > kArenaBlock / 4) {
    return blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
  }
  if (bytes > free_.size()) {
    blocks_.push_back(std::make_unique_for_overwrite<std::byte[]>(kArenaBlock));
    free_ = {blocks_.back().get(), kArenaBlock};
  }
  void* memory = free_.data();
  free_ = free_.subspan(bytes);
  return memory;
}

const char* Graph::copy_text(std::string_view text) {
  auto* memory = static_cast<char*>(allocate(text.size()));
  std::copy(text.begin(), text.end(), memory);
  return memory;
}

Value* Graph::copy_items(std::span<const Value> items, std::size_t capacity) {
  auto* memory = static_cast<Value*>(allocate(capacity * sizeof(Value)));
  std::copy(items.begin(), items.end(), memory);
  return memory;
}

Value Graph::add(Kind kind, Flavor flavor) {
  if (nodes_.size() >= limits::kNodes) {
    fail(ErrorKind::limit, "there are more than {} values", limits::kNodes);
  }
  Node& added = nodes_.emplace_back();
  added.kind = kind;
  added.flavor = flavor;
  return static_cast<Value>(nodes_.size() - 1);
}

Value Graph::add_with_text(Kind kind, Flavor flavor, std::string_view text) {
  const Value value = add(kind, flavor);
  node(value).size = checked_size(text.size());
  node(value).text = copy_text(text);
  return value;
}

Value Graph::add_none() {
  return add(Kind::none);
}

Value Graph::add_bool(bool flag) {
  const Value value = add(Kind::boolean);
  node(value).integer = flag ? 1 : 0;
  return value;
}

Value Graph::add_integer(std::int64_t number) {
  const Value value = add(Kind::integer);
  node(value).integer = number;
  return value;
}

Value Graph::add_unsigned(std::uint64_t number) {
  std::string bytes;
  append_number(bytes, number);
  return add_big_integer(bytes + '\0');
}

Value Graph::add_big_integer(std::string_view bytes) {
  bytes = shortest_big_integer(bytes);
  if (bytes.size() > 8) return add_with_text(Kind::integer, Flavor::big, bytes);
  std::string extended(bytes);
  extended.resize(8, !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xFF' : '\0');
  return add_integer(load<std::int64_t>(extended.data()));
}

Value Graph::add_real(double number) {
  const Value value = add(Kind::real);
  node(value).real = number;
  return value;
}

Value Graph::add_string(std::string_view text) {
  if (text.size() >= kLargeText) return add_owned(Kind::string, std::string(text));
  return add_with_text(Kind::string, Flavor::plain, text);
}

Value Graph::add_bytes(std::string_view bytes) {
  if (bytes.size() >= kLargeText) return add_owned(Kind::bytes, std::string(bytes));
  return add_with_text(Kind::bytes, Flavor::plain, bytes);
}

Value Graph::add_text(std::string_view text) {
  return is_utf8(text, Surrogates::allow) ? add_string(text) : add_bytes(text);
}

Value Graph::add_owned(Kind kind, std::string text) {
  if (text.size() < kLargeText) return add_with_text(kind, Flavor::plain, text);
  count_growth(text.size());
  const Value value = add(kind);
  node(value).size = checked_size(text.size());
  const auto owner = std::make_shared<const LargeText>(std::move(text));
  node(value).text = owner->data();
  large_texts_.emplace(owner->data(), owner);
  return value;
}

Value Graph::add_lazy(Kind kind, Flavor flavor, SourcePtr source) {
  const Value value = add(kind, flavor);
  node(value).index = lazy_.size();
  lazy_.push_back(std::move(source));
  return value;
}

Value Graph::add_symbol(std::string_view module, std::string_view name) {
  if (module.find(kSymbolSeparator) != std::string_view::npos ||
      name.find(kSymbolSeparator) != std::string_view::npos) {
    fail_damaged("a class name holds a line break");
  }
  return add_with_text(Kind::symbol, Flavor::plain,
                       std::string(module) + kSymbolSeparator + std::string(name));
}

Value Graph::add_tensor(TensorNode tensor) {
  const Value value = add(Kind::tensor);
  node(value).index = tensors_.size();
  tensors_.push_back(std::move(tensor));
  return value;
}

Value Graph::add_container(Kind kind, std::span<const Value> items, Flavor flavor) {
  const Value value = add(kind, flavor);
  set_items(value, items);
  return value;
}

Value Graph::add_object(Flavor flavor, Value callable, Value arguments) {
  const std::array<Value, 6> parts = {callable, arguments};
  return add_container(Kind::object, parts, flavor);
}

Value Graph::add_copy(Value value) {
  const Value copy = add(Kind::none);
  replace(copy, value);
  if (has_items(node(value))) set_items(copy, items(value));
  if (kind(value) == Kind::tensor) {
    node(copy).index = tensors_.size();
    tensors_.push_back(tensor(value));
  }
  return copy;
}

Value Graph::import(const Graph& other, Value value) {
  const auto shift = static_cast<std::uint32_t>(size() - 1);
  const auto moved = [shift](Value old) {
    return old == kAbsent ? old : static_cast<Value>(static_cast<std::uint32_t>(old) + shift);
  };
  const std::size_t first_tensor = tensors_.size();
  for (TensorNode tensor : other.tensors_) {
    for (Value* slot :
         {&tensor.details, &tensor.subclass, &tensor.attributes, &tensor.array_call}) {
      *slot = moved(*slot);
    }
    tensors_.push_back(std::move(tensor));
  }
  const std::size_t first_lazy = lazy_.size();
  lazy_.insert(lazy_.end(), other.lazy_.begin(), other.lazy_.end());
  for (const auto& [dict, extras] : other.extras_) {
    extras_[moved(dict)] = {moved(extras.constructor), moved(extras.attributes)};
  }
  large_texts_.insert(other.large_texts_.begin(), other.large_texts_.end());
  other.for_each_node([&](Value old) {
    Node copy = other.node(old);
    if (has_text(copy) && !other.shared_text(old)) copy.text = copy_text(other.text(old));
    if (is_lazy_flavor(copy.flavor)) copy.index += first_lazy;
    if (copy.kind == Kind::tensor) copy.index += first_tensor;
    if (has_items(copy)) {
      copy.items = copy_items(other.items(old), copy.size);
      copy.has_spare_capacity = false;
      std::transform(copy.items, copy.items + copy.size, copy.items, moved);
    }
    node(add(copy.kind)) = copy;
  });
  return moved(value);
}

void Graph::compact(std::initializer_list<Value*> roots) {
  Graph kept;
  std::vector<Value> new_numbers(size(), kAbsent);
  for (const Value* root : roots) {
    for_each_reachable(*root, [&](Value old) {
      Value& number = new_numbers[static_cast<std::size_t>(old)];
      if (old == kAbsent || number != kAbsent) return;
      Node copy = node(old);
      if (has_text(copy) && !shared_text(old)) copy.text = kept.copy_text(text(old));
      if (has_items(copy)) copy.items = kept.copy_items(items(old), copy.size);
      copy.has_spare_capacity = false;
      number = kept.add(copy.kind);
      kept.node(number) = copy;
    });
  }
  const auto renumber = [&](Value& value) { value = new_numbers[static_cast<std::size_t>(value)]; };
  for (Node& each : kept.nodes_) {
    if (has_items(each)) std::for_each(each.items, each.items + each.size, renumber);
  }
  for (TensorNode& tensor : tensors_) {
    for (Value* slot : {&tensor.details, &tensor.subclass, &tensor.attributes, &tensor.array_call})
      renumber(*slot);
  }
  for (auto [old, extras] : extras_) {
    Value dict = old;
    for (Value* slot : {&dict, &extras.constructor, &extras.attributes}) renumber(*slot);
    if (dict != kAbsent) kept.extras_[dict] = extras;
  }
  for (Value* root : roots) renumber(*root);
  kept.tensors_ = std::move(tensors_);
  kept.lazy_ = std::move(lazy_);
  kept.large_texts_ = std::move(large_texts_);
  *this = std::move(kept);
}

void Graph::append(Value container, Value item) {
  Node& target = node(container);
  if (!target.has_spare_capacity || std::has_single_bit(target.size)) {
    target.items = copy_items(items(container), std::bit_ceil(checked_size(target.size + 1)));
    target.has_spare_capacity = true;
  }
  target.items[target.size++] = item;
}

void Graph::insert(Value dict, Value key, Value value) {
  append(dict, key);
  append(dict, value);
}

void Graph::set_item(Value container, std::size_t slot, Value item) {
  node(container).items[slot] = item;
}

void Graph::set_items(Value container, std::span<const Value> items) {
  Node& target = node(container);
  target.size = checked_size(items.size());
  target.items = copy_items(items, items.size());
  target.has_spare_capacity = false;
}

void Graph::set_part(Value object, Part part, Value value) {
  set_item(object, static_cast<std::size_t>(part), value);
}

void Graph::replace(Value value, Value replacement) {
  node(value) = node(replacement);
  node(value).has_spare_capacity = false;
  if (extras_.contains(replacement)) set_extras(value, extras(replacement));
}

void Graph::replace_with_newest(Value value) {
  node(value) = nodes_.back();
  nodes_.pop_back();
}

void Graph::mark_numpy_scalar(Value number, DType dtype) {
  if (flavor(number) == Flavor::big) return;
  node(number).flavor = Flavor::numpy_scalar;
  node(number).size = static_cast<std::uint32_t>(dtype);
}

void Graph::set_origin(Framework origin) {
  for (Node& each : nodes_) each.origin = origin;
}

bool Graph::is_lazy(Value value) const {
  return is_lazy_flavor(flavor(value));
}

bool Graph::is_string(Value value, std::string_view wanted) const {
  return is(value, Kind::string) && !is_lazy(value) && text(value) == wanted;
}

bool Graph::is_symbol(Value value, std::string_view module, std::string_view name) const {
  if (!is(value, Kind::symbol)) return false;
  const std::string_view both = text(value);
  return both.size() == module.size() + 1 + name.size() && both.ends_with(name) &&
         both.starts_with(module) && both[module.size()] == kSymbolSeparator;
}

std::string_view Graph::text(Value value) const {
  const Node& found = node(value);
  return has_text(found) ? std::string_view(found.text, found.size) : std::string_view();
}

SourcePtr Graph::shared_text(Value value) const {
  if (text(value).size() < kLargeText) return nullptr;
  const auto found = large_texts_.find(node(value).text);
  return found == large_texts_.end() ? nullptr : found->second;
}

std::string_view Graph::symbol_module(Value symbol) const {
  return text(symbol).substr(0, text(symbol).find(kSymbolSeparator));
}

std::string_view Graph::symbol_name(Value symbol) const {
  return text(symbol).substr(text(symbol).find(kSymbolSeparator) + 1);
}

std::string Graph::dotted_name(Value symbol) const {
  return fmt::format("{}.{}", symbol_module(symbol), symbol_name(symbol));
}

std::span<const Value> Graph::items(Value value) const {
  const Node& found = node(value);
  if (!has_items(found)) return {};
  return {found.items, found.size};
}

DictExtras Graph::extras(Value dict) const {
  const auto found = extras_.find(dict);
  return found == extras_.end() ? DictExtras{} : found->second;
}

Value Graph::find(Value dict, std::string_view key) const {
  Value found = kAbsent;
  if (!is(dict, Kind::dict)) return found;
  for_each_entry(dict, [&](Value candidate, Value value) {
    if (is_string(candidate, key)) found = value;
  });
  return found;
}

void Graph::for_each_reference(Value value, const std::function<void(Value)>& visit) const {
  visit_references(*this, value, visit);
}

void Graph::for_each_reachable(Value root, const std::function<void(Value)>& visit) const {
  std::vector<char> seen(size());
  std::vector<Value> pending;
  const auto discover = [&](Value value) {
    const auto index = static_cast<std::size_t>(value);
    if (index >= seen.size()) seen.resize(size());
    if (std::exchange(seen[index], 1) == 0) pending.push_back(value);
  };
  discover(root);
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    visit(value);
    if (kind(value) > Kind::bytes) visit_references(*this, value, discover);
  }
}

}  // namespace ckpt
