// The tensors that an adapter holds in full, and the sizes in the config that follow from them.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "sources/basic.h"
#include "sources/elementwise.h"
#include "transform/lora/changes.h"
#include "transform/lora/known_names.h"

namespace ckpt::lora {
namespace {

// Unset unless all floating-point matrices of the base have one.
std::optional<DType> common_dtype(const BaseModel& base) {
  std::set<DType> dtypes;
  for (const auto& [name, place] : base.places()) {
    if (place.node != nullptr && place.node->view.shape.size() >= 2 &&
        family(place.node->view.dtype) == Family::floating)
      dtypes.insert(place.node->view.dtype);
  }
  if (dtypes.size() != 1 || item_size(*dtypes.begin()) == 1) return std::nullopt;
  return *dtypes.begin();
}

// Only a whole module can be new, such as the head for another task.
std::string name_of_new(const Merge& merge, const std::string& name) {
  const BaseModel& base = merge.base;
  const std::string module(merge.adapter.config.saved_module_of(name));
  if (module.empty() || base.module_on_disk(module)) base.fail_missing(name);
  const std::string parent(parent_of(module));
  if (parent.empty()) {
    // A module of that name elsewhere may be the same one, in a file with another layout.
    const auto ends_so = [&](const Named& each) { return ends_with_path(each.name, name); };
    if (!is_among(module, kTaskHeads) && std::ranges::any_of(base.tensors(), ends_so))
      base.fail_missing(name);
    return name;
  }
  if (const auto on_disk = base.module_on_disk(parent))
    return *on_disk + name.substr(parent.size());
  if (!is_among(parent, kBasePrefixes)) base.fail_missing(name);
  return name.substr(parent.size() + 1);
}

// As loading it into the model does.
Tensor in_dtype_of_base(const Merge& merge, const std::string& name, const Tensor& tensor,
                        std::optional<DType> usual) {
  const TensorNode* node = merge.base.find(name)->node;
  const bool is_float = family(tensor.dtype) == Family::floating;
  const DType dtype = node != nullptr ? node->view.dtype
                      : is_float      ? usual.value_or(tensor.dtype)
                                      : tensor.dtype;
  if (dtype != tensor.dtype &&
      (family(dtype) != family(tensor.dtype) || !is_numeric(dtype) || !is_numeric(tensor.dtype))) {
    fail_usage("its {} is {}, but the base's is {}", quote(name), to_string(tensor.dtype),
               to_string(dtype));
  }
  return cast_tensor(tensor, dtype, {name, merge.job.options.allow_overflow});
}

bool is_named_for_words(std::string_view name) {
  return is_weight_of(name, kWordEmbeddings) || ends_with_any_path(parent_of(name), kWordHeads) ||
         name.ends_with("predictions.bias");
}

bool is_label_layer(const Merge& merge, std::string_view name) {
  return merge.adapter.config.predicts_labels() &&
         is_among(parent_of(name), "score classifier classifier.out_proj");
}

void require_all_resized(Merge& merge, const std::string& resized, std::int64_t old_size,
                         std::int64_t size) {
  for (const auto& [name, place] : merge.base.places()) {
    if (place.node == nullptr) continue;
    const Shape& shape = place.node->view.shape;
    const auto change = merge.changes.find(name);
    const Shape& now = change != merge.changes.end() ? change->second.start.shape : shape;
    const bool lags = name == "final_logits_bias"
                          ? now == Shape{1, old_size}
                          : !shape.empty() && !now.empty() && shape[0] == old_size &&
                                now[0] != size && is_named_for_words(name);
    if (!lags) continue;
    const Message problem = say("it gives {} a vocabulary of {}, but leaves {} at {}",
                                quote(resized), size, quote(name), old_size);
    if (!merge.adapter.config.lacks_word_head()) {
      fail_usage("{}", problem, advice("save the adapter with save_embedding_layers=True"));
    }
    merge.job.contents.warn(
        "vocabulary-differs", name,
        say("{}: {}, which its own task does not use", printable(merge.adapter.path), problem,
            with({{Option::exclude, quote(name)}}, "leaves that out")));
  }
}

void follow_vocabulary(Merge& merge, const std::string& name, std::int64_t old_size,
                       std::int64_t size) {
  require_all_resized(merge, name, old_size, size);
  if (!merge.base.config) return;
  for (const char* key : {"vocab_size", "text_config.vocab_size"}) {
    const Graph& graph = merge.base.config->graph();
    const Value value = merge.base.config->find(key);
    if (graph.is(value, Kind::integer) && graph.integer(value) == old_size)
      merge.set_in_config(key, std::to_string(size),
                          fmt::format("{} has that many rows", quote(name)));
  }
}

// The adapter does not name its labels, so they get the names that transformers gives by default.
void follow_labels(Merge& merge, const std::string& name, std::int64_t count) {
  constexpr std::int64_t kMostLabels = 100'000;
  if (!merge.base.config || count > kMostLabels) return;
  ModelConfig& config = *merge.base.config;
  const Value labels = config.find("id2label");
  const std::int64_t old_count =
      config.graph().is(labels, Kind::dict) ? std::ssize(config.graph().items(labels)) / 2 : 2;
  if (old_count == count && config.find("num_labels") == kAbsent) return;
  config.erase("num_labels");
  config.erase("_num_labels");
  if (old_count == count) return config.store_in(merge.job.contents);
  std::vector<std::string> names;
  std::vector<std::string> numbers;
  for (std::int64_t label = 0; label < count; ++label) {
    names.push_back(fmt::format(R"("{0}": "LABEL_{0}")", label));
    numbers.push_back(fmt::format(R"("LABEL_{0}": {0})", label));
  }
  const std::string why = fmt::format("{} has {}", quote(name), count_of(names.size(), "label"));
  merge.set_in_config("id2label", fmt::format("{{{}}}", join(names, ", ")), why);
  merge.set_in_config("label2id", fmt::format("{{{}}}", join(numbers, ", ")), why);
}

}  // namespace

void place_saved_tensors(Merge& merge) {
  const AdapterConfig& config = merge.adapter.config;
  const std::optional<DType> usual = common_dtype(merge.base);
  // All names are found first, since the first tensor of a new module would make it an old one.
  std::vector<std::string> names;
  names.reserve(merge.adapter.saved.size());
  for (const SavedTensor& saved : merge.adapter.saved) {
    const std::optional<std::string> name = merge.base.name_on_disk(saved.name);
    names.push_back(name ? *name : name_of_new(merge, saved.name));
  }
  std::set<std::string> trained;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const SavedTensor& saved = merge.adapter.saved[i];
    const std::string& name = names[i];
    merge.base.add(name, {Place::Origin::added});
    if (merge.is_left_out(name)) continue;
    merge.base.require_plain(name);
    const Tensor tensor = in_dtype_of_base(merge, name, saved.tensor, usual);
    Change& change = merge.changes.try_emplace(name, Change{tensor, true}).first->second;
    // Beside a trained copy of a module, the file may hold that once more, and the original.
    if (saved.is_of_base) {
      change.original = tensor;
    } else if (trained.insert(name).second) {
      change.start = tensor;
      change.stands_alone =
          !config.saved_module_of(saved.name).empty() && !config.flag("ensure_weight_tying");
    } else if (!have_same_data(change.start, tensor)) {
      fail_usage("it holds two different tensors for {}", quote(name));
    }
  }
}

void settle_sizes(Merge& merge) {
  bool is_vocabulary_settled = false;
  for (const auto& [name, change] : merge.changes) {
    const TensorNode* node = merge.base.find(name)->node;
    const Shape& shape = change.start.shape;
    const bool is_for_labels = is_label_layer(merge, name);
    if (is_for_labels && shape.size() == 2) follow_labels(merge, name, shape[0]);
    if (node == nullptr || node->view.shape == shape) continue;
    const Shape& old = node->view.shape;
    const bool differs_in_rows = !old.empty() && old.size() == shape.size() && shape[0] > 0 &&
                                 std::equal(old.begin() + 1, old.end(), shape.begin() + 1);
    if (differs_in_rows && is_for_labels) continue;
    if (!differs_in_rows ||
        !(is_named_for_words(name) || merge.base.has_row_per_word(node->view))) {
      fail_usage("its {} is {}, but the base's is {}, so it was made for another model",
                 quote(name), format_shape(shape), format_shape(old));
    }
    if (!std::exchange(is_vocabulary_settled, true))
      follow_vocabulary(merge, name, old[0], shape[0]);
  }
}

}  // namespace ckpt::lora
