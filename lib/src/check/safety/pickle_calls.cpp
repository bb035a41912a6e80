#include "check/safety/pickle_calls.h"

#include "base/text.h"
#include "codecs/joblib/arrays.h"
#include "codecs/pickle_text.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/latin1_text.h"

namespace ckpt {
namespace {

using Form = Operand::Form;

constexpr std::uint64_t kLongestName = 4 * kKiB;
constexpr std::size_t kMostGlobals = 10'000;

bool is_text(const Operand& operand) {
  return !operand.encoded && operand.form >= Form::text && operand.form < Form::bytes;
}

bool is_name(const Operand& operand) {
  return is_text(operand) && operand.size <= kLongestName;
}

bool holds_bytes(const Operand& operand) {
  return operand.encoded || operand.form == Form::bytes || operand.form == Form::python2_text;
}

std::string text_in(const Source& source, const Operand& operand) {
  std::string text = read_string(source, operand.at, operand.size);
  if (operand.form == Form::escaped_text) return unescape_raw_unicode(text);
  return operand.form == Form::python2_quoted ? unescape_string_literal(trim(text)) : text;
}

}  // namespace

std::string PickleCalls::name_in(const Operand& text) const {
  if (is_name(text)) return text_in(*source_, text);
  // Only a call could have made text that does not stand in the file.
  if (facts_.makes_calls) fail_unsupported("the name of a global is computed or too long");
  fail_damaged("the name of a global is not a short text");
}

Operand PickleCalls::look_up(std::string module, std::string name) {
  modernize_global(module, name);
  return global({std::move(module), std::move(name)}, false);
}

Operand PickleCalls::global(Global named, bool is_attribute) {
  if (positions_.size() == kMostGlobals || named.name.size() > kLongestName)
    fail(ErrorKind::limit, "it names over {} globals, or an overlong one", kMostGlobals);
  const auto [found, is_new] = positions_.try_emplace(named, facts_.globals.size());
  if (is_new) facts_.globals.push_back({std::move(named)});
  NamedGlobal& entry = facts_.globals[found->second];
  entry.imported = entry.imported || !is_attribute;
  ++entry.free_uses;
  return {.form = Form::global, .at = found->second};
}

Operand PickleCalls::container(Form form, std::span<const Operand> items) {
  const std::uint64_t number = containers_.size();
  containers_.push_back(Sharing::none);
  if (form == Form::tuple) {
    constexpr std::size_t kMostKept = 8;
    newest_tuple_ = number;
    newest_items_.assign(items.begin(), items.size() > kMostKept ? items.begin() : items.end());
  }
  return {.form = form, .at = number};
}

void PickleCalls::note_reuse(const Operand& operand) {
  if (operand.form == Form::global) ++facts_.globals[operand.at].free_uses;
  if (operand.form != Form::tuple && operand.form != Form::dict) return;
  if (containers_[operand.at] == Sharing::given_to_eval) look_up("builtins", "eval");
  containers_[operand.at] = Sharing::shared;
}

bool PickleCalls::spells(const Operand& operand, std::string_view word) const {
  return is_name(operand) && text_in(*source_, operand) == word;
}

SourcePtr PickleCalls::bytes_of(const Operand& operand) const {
  if (operand.form == Form::escaped_text)
    return latin1_decoded(memory_source(text_in(*source_, operand)));
  SourcePtr stored = slice(source_, operand.at, operand.size);
  return operand.encoded ? latin1_decoded(std::move(stored)) : stored;
}

std::span<const Operand> PickleCalls::items_of(const Operand& tuple) const {
  if (tuple.form != Form::tuple || tuple.at != newest_tuple_) return {};
  return newest_items_;
}

// Paddle's `eval("data", {"data": array})`. That call puts all of Python's built-in functions into
// the dict, so nothing else may ever refer to it.
bool PickleCalls::is_paddle_eval(const Operand& arguments) {
  const std::span<const Operand> items = items_of(arguments);
  if (items.size() != 2 || !spells(items[0], "data") || items[1].form != Form::dict ||
      containers_[items[1].at] != Sharing::none || containers_[arguments.at] != Sharing::none)
    return false;
  containers_[items[1].at] = containers_[arguments.at] = Sharing::given_to_eval;
  return true;
}

Operand PickleCalls::call(const Operand& callable, const Operand& arguments) {
  facts_.makes_calls = true;
  if (callable.form != Form::global) return {};
  NamedGlobal& called = facts_.globals[callable.at];
  const std::span<const Operand> items = items_of(arguments);
  if (called.global.is("_codecs", "encode") && items.size() == 2 && !items[0].encoded &&
      (items[0].form == Form::text || items[0].form == Form::escaped_text)) {
    const bool seen = is_text(items[1]) && is_text(latin1_) && items[1].at == latin1_.at;
    if (!seen && !spells(items[1], "latin1") && !spells(items[1], "latin-1")) return {};
    latin1_ = items[1];
    return {.form = items[0].form, .encoded = true, .at = items[0].at, .size = items[0].size};
  }
  if (called.global.is("torch.storage", "_load_from_bytes") && items.size() == 1) {
    if (holds_bytes(items[0])) {
      if (!facts_.streams.contains(items[0].at))
        facts_.streams.emplace(items[0].at, bytes_of(items[0]));
      --called.free_uses;
    }
  } else if (called.global.is("builtins", "eval")) {
    if (is_paddle_eval(arguments)) --called.free_uses;
  } else if (called.global.is("builtins", "getattr") && items.size() == 2 &&
             items[0].form == Form::global && is_name(items[1])) {
    // Before protocol 4, this is how a class inside a class is named.
    --called.free_uses;
    const Global& owner = facts_.globals[items[0].at].global;
    return global({owner.module, owner.name + '.' + text_in(*source_, items[1])}, true);
  }
  return {};
}

Operand PickleCalls::new_object(const Operand& type) {
  facts_.makes_calls = true;
  if (type.form != Form::global) return {};
  NamedGlobal& named = facts_.globals[type.at];
  if (!is_joblib_wrapper_class(named.global.module, named.global.name)) return {};
  --named.free_uses;
  return {.form = Form::array_wrapper};
}

void PickleCalls::note_storage(const Operand& id) {
  const std::span<const Operand> fields = items_of(id);
  if (fields.size() >= 5 && fields[1].form == Form::global && is_name(fields[2]))
    facts_.storage_classes.emplace(text_in(*source_, fields[2]), fields[1].at);
}

}  // namespace ckpt
